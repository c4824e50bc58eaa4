"""Compiles matrix products with Triton, and writes their inputs and NumPy's answers.

Usage: layouts.py ARCH

For each product it writes NAME.hsaco, NAME.in and NAME.out into the current folder, and prints
the name, the kernel, its waves and its bytes of LDS. The values are small, so every sum is exact.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

ARCH = sys.argv[1]
# The input has the two factors and their scales, each in a part of this many bytes.
PART = tl.constexpr(1 << 17)
SIZE, DEPTH, STEP = tl.constexpr(32), tl.constexpr(256), tl.constexpr(128)
# The bits of the exponent and of the mantissa, and the bias.
FORMATS = {
    "bf16": (8, 7, 127),
    "fp8e4b8": (4, 3, 8),
    "fp8e5b16": (5, 2, 16),
    "fp8e4nv": (4, 3, 7),
    "fp8e5": (5, 2, 15),
    "e4m3": (4, 3, 7),
    "e5m2": (5, 2, 15),
    "e2m1": (2, 1, 1),
}
random = np.random.default_rng(1)


@triton.jit
def tile(base, top, left, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows, columns = top + tl.arange(0, ROWS), left + tl.arange(0, COLUMNS)
    return tl.load(base + rows[:, None] * width + columns[None, :])


@triton.jit
def store(out, total):
    index = tl.arange(0, SIZE)
    tl.store(out + index[:, None] * SIZE + index[None, :], total.to(tl.float32))


@triton.jit
def plain(data, out, SUM: tl.constexpr, PRECISION: tl.constexpr):
    second = data + PART * 8 // data.dtype.element_ty.primitive_bitwidth
    total = tl.zeros((SIZE, SIZE), SUM)
    for k in range(0, DEPTH, 64):
        a, b = tile(data, 0, k, DEPTH, SIZE, 64), tile(second, k, 0, SIZE, 64, SIZE)
        total = tl.dot(a, b, total, input_precision=PRECISION, out_dtype=SUM)
    store(out, total)


@triton.jit
def scaled(data, out, A: tl.constexpr, B: tl.constexpr, ALONG_K: tl.constexpr):
    """Two numbers of four bits share a byte: in B either along k or across it."""
    IN_A: tl.constexpr = 2 if A == "e2m1" else 1
    IN_B: tl.constexpr = 2 if B == "e2m1" else 1
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for k in range(0, DEPTH, STEP):
        a = tile(data, 0, k // IN_A, DEPTH // IN_A, SIZE, STEP // IN_A)
        if ALONG_K:
            b = tile(data + PART, k // IN_B, 0, SIZE, STEP // IN_B, SIZE)
        else:
            b = tile(data + PART, k, 0, SIZE // IN_B, STEP, SIZE // IN_B)
        of_a = tile(data + 2 * PART, 0, k // 32, DEPTH // 32, SIZE, STEP // 32)
        of_b = tile(data + 3 * PART, 0, k // 32, DEPTH // 32, SIZE, STEP // 32)
        total = tl.dot_scaled(a, of_a, A, b, of_b, B, total, rhs_k_pack=ALONG_K)
    store(out, total)


def encode(values, kind, packed_axis):
    if kind not in FORMATS:
        return values.astype(kind.replace("fp", "float").replace("i8", "int8"))
    exponent, mantissa, bias = FORMATS[kind]
    fraction, power = np.frexp(np.abs(values))
    size = (power + bias - 2 + 2 * fraction) * 2**mantissa
    bits = np.where(values == 0, 0, size + (values < 0) * 2 ** (exponent + mantissa))
    if kind == "e2m1":
        bits = bits.swapaxes(0, packed_axis)
        bits = (bits[0::2] + 16 * bits[1::2]).swapaxes(0, packed_axis)
    return bits.astype("u2" if kind == "bf16" else "u1")


def write(name, kernel, pointer, constants, rows, kinds, along_k=True, waves=1):
    name = f"{name}_{rows}_{waves}"
    types = [f"*{pointer}", "*fp32"] + ["constexpr"] * len(constants)
    hints = [["tt.divisibility", 16], ["tt.pointer_range", 32]]
    signature = dict(zip(kernel.arg_names, types, strict=True))
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, {(0,): hints, (1,): hints}),
        target=GPUTarget("hip", ARCH, 64),
        options={"num_warps": waves, "matrix_instr_nonkdim": rows},
    )
    a, b = random.choice([-6, -3, -2, -1, 0, 1, 2, 3, 4], (2, SIZE.value, DEPTH.value))
    powers = random.integers(-1, 2, (2, SIZE.value, DEPTH.value // 32)) * (
        kernel is scaled
    )
    parts = [encode(a, kinds[0], 1), encode(b.T, kinds[1], int(not along_k))]
    parts += list((127 + powers).astype("u1"))
    a, b = np.stack([a, b]) * np.repeat(2.0**powers, 32, axis=2)
    Path(f"{name}.hsaco").write_bytes(compiled.asm["hsaco"])
    Path(f"{name}.in").write_bytes(
        b"".join(part.tobytes().ljust(PART.value) for part in parts)
    )
    Path(f"{name}.out").write_bytes((a @ b.T).astype("f4").tobytes())
    print(name, compiled.metadata.name, waves, compiled.metadata.shared)


SMALL = {
    "gfx90a": [],
    "gfx942": ["fp8e4b8", "fp8e5b16"],
    "gfx950": ["fp8e4nv", "fp8e5"],
}
for kind, rows in product(["fp16", "bf16", "fp32", "i8", *SMALL[ARCH]], [16, 32]):
    constants = {"SUM": tl.int32 if kind == "i8" else tl.float32, "PRECISION": "ieee"}
    write(kind, plain, kind, constants, rows, [kind] * 2)
write("fp64", plain, "fp64", {"SUM": tl.float64, "PRECISION": "ieee"}, 16, ["fp64"] * 2)
for rows in 16, 32:
    if ARCH == "gfx942":
        write(
            "xf32",
            plain,
            "fp32",
            {"SUM": tl.float32, "PRECISION": "tf32"},
            rows,
            ["fp32"] * 2,
        )
    if ARCH == "gfx950":
        for a, b, along_k in [
            ("e4m3", "e5m2", True),
            ("e4m3", "e2m1", True),
            ("e2m1", "e5m2", True),
            ("e2m1", "e2m1", False),
        ]:
            constants = {"A": a, "B": b, "ALONG_K": along_k}
            write(f"{a}_{b}", scaled, "u8", constants, rows, [a, b], along_k, 4)
            # With a single wave Triton converts and scales the factors before it multiplies.
            if along_k and rows == 16:
                write(f"{a}_{b}", scaled, "u8", constants, rows, [a, b])

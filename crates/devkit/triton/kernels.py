"""Compiles three Triton kernels for an AMD GPU that need not be present.

Usage: kernels.py ARCH FOLDER

For each kernel it writes NAME.hsaco, and NAME.launch with what a launcher must know: the
work-items of a workgroup, and its bytes of dynamic LDS.
"""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

WAVE = 64


@triton.jit
def add(a, b, out, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    total = tl.load(a + index, mask=inside) + tl.load(b + index, mask=inside)
    tl.store(out + index, total, mask=inside)


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    index = tl.program_id(0) * width + column
    row = tl.load(x + index, mask=column < width, other=float("-inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + index, powers / tl.sum(powers), mask=column < width)


@triton.jit
def matmul(a, b, out, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr):
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        across = start + tl.arange(0, STEP)[None, :]
        down = start + tl.arange(0, STEP)[:, None]
        left = tl.load(a + row * k + across, mask=(row < m) & (across < k), other=0)
        right = tl.load(b + down * n + column, mask=(down < k) & (column < n), other=0)
        total = tl.dot(left, right, total)
    tl.store(out + row * n + column, total, mask=(row < m) & (column < n))


# An argument's type, then `:16` where the launcher passes only multiples of 16.
KERNELS = [
    (add, "*fp32:16 *fp32:16 *fp32:16 i32", {"BLOCK": 1024}),
    (softmax, "*fp32:16 *fp32:16 i32", {"BLOCK": 1024}),
    (
        matmul,
        "*fp16:16 *fp16:16 *fp32:16 i32 i32:16 i32:16",
        {"TILE": 64, "STEP": 32},
    ),
]


def hints(argument):
    """What Triton's own launcher would tell the compiler about such an argument."""
    aligned = [["tt.divisibility", 16]] if argument.endswith(":16") else []
    small = [["tt.pointer_range", 32]] if argument.startswith("*") else []
    return aligned + small


def main(arch, folder):
    for kernel, arguments, constants in KERNELS:
        arguments = arguments.split()
        types = [argument.split(":")[0] for argument in arguments]
        types += ["constexpr"] * len(constants)
        source = ASTSource(
            kernel,
            dict(zip(kernel.arg_names, types, strict=True)),
            constants,
            {(index,): hints(argument) for index, argument in enumerate(arguments)},
        )
        compiled = triton.compile(source, target=GPUTarget("hip", arch, WAVE))
        facts = compiled.metadata
        stem = Path(folder, facts.name)
        stem.with_suffix(".hsaco").write_bytes(compiled.asm["hsaco"])
        stem.with_suffix(".launch").write_text(
            f"{facts.num_warps * WAVE} {facts.shared}\n"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

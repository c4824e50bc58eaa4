"""Writes cases for `against_numpy.rs`: some assembly, with the state before and after it.

A script's arguments are the target and its mnemonics. The state is v0 to v63 and 8 KiB of
memory, and starts out random. While a case runs, s[4:5] holds the memory's address and v64 the
lane's number. Registers from v66 and s8 on are free, as are 8 KiB of LDS.
"""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np

TARGET, *MNEMONICS = sys.argv[1:]
LANES = np.arange(64)
MEMORY = 8192
random = np.random.default_rng(1)
np.seterr(all="ignore")

TYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "xf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8": ml_dtypes.float8_e4m3fnuz if TARGET == "gfx942" else ml_dtypes.float8_e4m3fn,
    "bf8": ml_dtypes.float8_e5m2fnuz if TARGET == "gfx942" else ml_dtypes.float8_e5m2,
    "fp6": ml_dtypes.float6_e2m3fn,
    "bf6": ml_dtypes.float6_e3m2fn,
    "fp4": ml_dtypes.float4_e2m1fn,
    "i8": np.int8,
    "i32": np.int32,
}

KERNEL = """
.text
.globl {name}
.p2align 8
.type {name},@function
{name}:
s_load_dwordx2 s[2:3], s[0:1], 0
v_mov_b32 v64, v0
v_lshlrev_b32 v65, 8, v0
s_waitcnt lgkmcnt(0)
s_add_u32 s4, s2, 16384
s_addc_u32 s5, s3, 0
.irp r, {quads}
global_load_dwordx4 v[\\r:\\r+3], v65, s[2:3] offset:4*\\r
.endr
s_waitcnt vmcnt(0)
{body}
s_mov_b64 exec, -1
.irp r, {quads}
global_store_dwordx4 v65, v[\\r:\\r+3], s[2:3] offset:4*\\r
.endr
s_endpgm
.rodata
.p2align 6
.amdhsa_kernel {name}
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.amdhsa_kernarg_size 16
.amdhsa_group_segment_fixed_size 8192
.amdhsa_private_segment_fixed_size 64
.amdhsa_next_free_vgpr 136
.amdhsa_next_free_sgpr 48
.amdhsa_accum_offset 72
.amdhsa_float_denorm_mode_32 3
.end_amdhsa_kernel
"""
# After each line, so that no case has to think of waits and hazards.
PAUSE = "\ns_waitcnt 0\ns_nop 15\ns_nop 3\n"

CASES = []


def width(dtype):
    """The bits of one element."""
    if np.issubdtype(dtype, np.integer):
        return 8 * np.dtype(dtype).itemsize
    return ml_dtypes.finfo(dtype).bits


def raw(values):
    return np.ascontiguousarray(values).view(f"u{values.itemsize}")


def spell(values, bits):
    """For each lane, the bits of its elements, lowest first."""
    octets = np.ascontiguousarray(values).reshape(64, -1, 1).view(np.uint8)
    return np.unpackbits(octets, axis=2, bitorder="little")[:, :, :bits].reshape(64, -1)


def registers(first, count, file="v"):
    return f"{file}[{first}:{first + count - 1}]"


def set_mode(first, bits, value):
    return f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, {first}, {bits}), {value}"


class State:
    def __init__(self, registers, memory):
        self.registers, self.memory = registers, memory

    def put(self, register, bits, offset):
        all_bits = spell(self.registers, 32)
        all_bits[:, 32 * register + offset :][:, : bits.shape[1]] = bits
        self.registers[:] = np.packbits(all_bits, axis=1, bitorder="little").view("u4")

    def tobytes(self):
        return self.registers.tobytes() + self.memory.tobytes()


class Case:
    """What is not named by `expect` must keep its value."""

    def __init__(self, *lines):
        self.lines = lines
        self.before = State(
            random.integers(1 << 32, size=(64, 64), dtype="u4"),
            random.integers(256, size=MEMORY, dtype="u1"),
        )
        self.after = State(self.before.registers.copy(), self.before.memory.copy())
        self.significant = State(
            np.full((64, 64), 0xFFFFFFFF, "u4"), np.full(MEMORY, 0xFF, "u1")
        )
        CASES.append(self)

    def __getitem__(self, register):
        return self.before.registers[:, register].copy()

    def give(self, register, values, offset=0):
        """Packs each lane's row of `values` into registers, from bit `offset` on."""
        for state in self.before, self.after:
            state.put(register, spell(values, width(values.dtype)), offset)
        return self

    def expect(self, register, values, offset=0):
        bits = width(values.dtype)
        self.after.put(register, spell(values, bits), offset)
        if bits >= 8 and not np.issubdtype(values.dtype, np.integer):
            # A NaN may have any sign and payload.
            nan = raw(np.array([np.nan], values.dtype))[0]
            mask = np.where(np.isnan(values), nan, ~np.zeros_like(raw(values)))
            self.significant.put(register, spell(mask, bits), offset)
        return self

    def fill(self, values):
        """Puts `values` at the start of memory."""
        for state in self.before, self.after:
            state.memory[: values.nbytes] = raw(values).view("u1").ravel()
        return self


def write():
    quads = ",".join(map(str, range(0, 64, 4)))
    kernels = (
        KERNEL.format(
            name=f"case{number}", quads=quads, body=PAUSE.join(case.lines) + PAUSE
        )
        for number, case in enumerate(CASES)
    )
    Path("cases.s").write_text("".join(kernels))
    titles = (
        "; ".join(line[:90] for line in case.lines).replace("\n", "; ")
        for case in CASES
    )
    Path("titles").write_text("\n".join(titles))
    states = (
        state for case in CASES for state in (case.before, case.after, case.significant)
    )
    Path("states").write_bytes(b"".join(state.tobytes() for state in states))

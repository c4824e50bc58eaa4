"""ALU and control instructions that portable source does not reach."""

import numpy as np
from harness import LANES, MNEMONICS, TARGET, TYPES, Case, random, write


def parts(dwords, dtype):
    return dwords.view(dtype).reshape(64, -1).astype(np.int64)


def fit(values, dtype, clamp):
    info = np.iinfo(dtype)
    return (values.clip(info.min, info.max) if clamp else values).astype(dtype)


def varied(case):
    """Gives v0 to v7 numbers of all sizes and both signs, and some zero bytes."""
    for register in range(8):
        shifted = case[register].view("i4") >> random.integers(-8, 32, 64).clip(0)
        case.give(register, shifted.astype("i4"))
    return case


def integers(clamp):
    suffix = " clamp" * clamp
    for sign, bits in np.ndindex(2, 3):
        letter = "ui"[sign]
        to, source = [(32, 24), (32, 16), (16, 16)][bits]
        name = f"v_mad_{letter}{to}" + f"_{letter}{source}" * (to != source)
        case = varied(Case(f"{name} v8, v0, v1, v2{suffix}"))
        a, b, c = (
            parts(case[register] << (32 - size), f"{letter}4") >> (32 - size)
            for register, size in enumerate([source, source, to])
        )
        case.expect(8, fit(a * b + c, f"{letter}{to // 8}", clamp))

        size = 4 << bits
        name = f"v_dot{32 // size}_{letter}32_{letter}{size}"
        case = varied(Case(f"{name} v8, v0, v1, v2{suffix}"))
        total = parts(case[2], f"{letter}4")
        for shift in range(0, 32, size):
            a, b = (
                parts(case[r] << shift, f"{letter}4") >> (32 - size) for r in (0, 1)
            )
            total = total + a * b
        case.expect(8, fit(total, f"{letter}4", clamp))

    for name, signs in (
        ("addc", [1, 1, 1]),
        ("subb", [1, -1, -1]),
        ("subbrev", [-1, 1, -1]),
    ):
        case = Case(
            "v_cmp_lt_u32 vcc, 20, v64",
            f"v_{name}_co_u32_e64 v8, vcc, v0, v1, vcc{suffix}",
            "v_cndmask_b32 v9, 0, 1, vcc",
        )
        exact = np.stack([varied(case)[0], case[1], LANES > 20], axis=1) @ signs
        case.expect(8, fit(exact, "u4", clamp)).expect(
            9, (exact >> 32 != 0).astype("u4")
        )

    for name, sums, result in [
        ("v_msad_u8 v8, v0, v2, v4", "u4", 1),
        ("v_qsad_pk_u16_u8 v[8:9], v[0:1], v2, v[4:5]", "u2", 4),
        ("v_mqsad_pk_u16_u8 v[8:9], v[0:1], v2, v[4:5]", "u2", 4),
        ("v_mqsad_u32_u8 v[8:11], v[0:1], v2, v[4:7]", "u4", 4),
    ]:
        case = varied(Case(name + suffix))
        octets, reference = (
            np.hstack([parts(case[r], "u1") for r in (0, 1)]),
            parts(case[2], "u1"),
        )
        counted = (reference != 0) | name.startswith("v_qsad")
        distances = [
            (np.abs(octets[:, start : start + 4] - reference) * counted).sum(axis=1)
            for start in range(result)
        ]
        old = np.hstack([parts(case[r], sums) for r in range(4, 8)])[:, :result]
        case.expect(8, fit(old + np.stack(distances, axis=1), sums, clamp))


def dot_products(kind):
    """The numbers are small integers, so the sums are exact."""
    a, b = random.integers(-50, 50, (2, 64, 2)).astype(float)
    c = random.integers(-50, 50, 64).astype("f4")
    name = f"v_dot2_f32_{kind}"
    for line, expected in [
        (f"{name} v2, v0, v1, v2", (a * b).sum(axis=1) + c),
        (f"v_dot2c_f32_{kind} v2, v0, v1", (a * b).sum(axis=1) + c),
        (f"{name} v2, v0, 2.0, v2 op_sel_hi:[1,0,1]", 2 * a.sum(axis=1) + c),
        (
            f"{name} v2, v0, v1, v2 op_sel:[1,0,0] op_sel_hi:[0,1,1] neg_lo:[0,1,1]",
            (a[:, ::-1] * b * [-1, 1]).sum(axis=1) - c,
        ),
    ]:
        if TARGET == "gfx90a" or "op_sel" not in line:
            case = (
                Case(line).give(0, a.astype(TYPES[kind])).give(1, b.astype(TYPES[kind]))
            )
            case.give(2, c).expect(2, expected.astype("f4"))


def cube():
    """OpenGL's table of cube map faces."""
    direction = random.normal(size=(64, 3)).astype("f4")
    x, y, z = direction.T
    axis = np.abs(direction).argmax(axis=1)
    major = direction[LANES, axis]
    face = 2 * axis + (major < 0)
    s, t = (
        np.choose(face, [-z, z, x, x, x, -x]),
        np.choose(face, [-y, -y, z, -z, -y, -y]),
    )
    for name, expected in ("id", face), ("sc", s), ("tc", t), ("ma", 2 * major):
        case = Case(f"v_cube{name}_f32 v3, v0, v1, v2").give(0, direction)
        case.expect(3, expected.astype("f4"))


def swizzles():
    """The two orders for Fourier transforms are those that the ISA guide lists."""
    half = np.arange(32)
    reversed_bits = np.array([int(f"{lane:05b}"[::-1], 2) for lane in half])
    for offset, sources in [
        (0xC000 | 3 << 5, np.roll(half, -3)),
        (0xC400 | 3 << 5, np.roll(half, 3)),
        (0xC000 | 1 << 5 | 0x18, np.roll(half.reshape(4, 8), -1, axis=1).ravel()),
        (0xE000, reversed_bits),
        (0xE010, np.append(reversed_bits[:16] // 2, reversed_bits[:16] // 2 + 16)),
    ]:
        case = Case(f"ds_swizzle_b32 v1, v0 offset:{offset}")
        case.expect(1, case[0][np.append(sources, sources + 32)])


def control():
    def everywhere(value):
        return np.full(64, value, "u4")

    for vcc in 0, 1 << 40:
        case = Case(
            f"s_mov_b32 vcc_lo, 0\ns_mov_b32 vcc_hi, {vcc >> 32}\ns_mov_b64 vcc, vcc",
            "v_mov_b32 v0, src_vccz",
            "s_mov_b64 exec, 0\ns_mov_b32 s8, src_execz\ns_mov_b64 exec, -1",
            "v_mov_b32 v1, s8\nv_mov_b32 v2, src_execz",
            "s_getreg_b32 s8, hwreg(HW_REG_STATUS, 9, 2)\nv_mov_b32 v3, s8",
        )
        for register, value in enumerate([not vcc, 1, 0, 2 * (not vcc)]):
            case.expect(register, everywhere(value))

    for taken in 0, 10, 50, 64:
        case = Case(
            f"v_cmp_gt_u32 s[20:21], {taken}, v64\ns_mov_b32 s22, 0",
            "s_cbranch_i_fork s[20:21], 2\nv_add_u32 v0, 1, v0\ns_branch 1\n"
            "v_add_u32 v0, 2, v0\ns_cbranch_join s22",
            # The stack has taken the place of the registers that hold the state's address.
            "s_sub_u32 s2, s4, 16384\ns_subb_u32 s3, s5, 0",
        )
        case.expect(0, case[0] + 1 + (LANES < taken))

    case = Case(
        "s_set_gpr_idx_on 5, gpr_idx(SRC0)",
        "v_mov_b32 v0, v10",
        "s_set_gpr_idx_mode gpr_idx(SRC1,DST)",
        "v_xor_b32 v20, v1, v2",
        "s_set_gpr_idx_off",
    )
    case.expect(0, case[15]).expect(25, case[1] ^ case[7])

    case = Case(
        "s_setreg_imm32_b32 hwreg(HW_REG_TRAPSTS, 0, 5), 21",
        "s_getreg_b32 s8, hwreg(HW_REG_TRAPSTS, 2, 3)\nv_mov_b32 v0, s8",
        "s_cbranch_cdbguser 1\nv_mov_b32 v1, 7\ns_icache_inv",
    )
    case.expect(0, everywhere(5)).expect(1, everywhere(7))


def gfx950():
    for table in 0x80, 0x01, 0xCA, 0x96, 0x1E, 0x63:
        case = Case(
            f"v_bitop3_b32 v3, v0, v1, v2 bitop3:{table}",
            f"v_bitop3_b16 v4, v0, v1, v2 bitop3:{table} op_sel:[0,0,0,1]",
        )
        a, b, c = (np.unpackbits(case[register].view("u1")) for register in range(3))
        result = np.packbits(table >> (4 * a + 2 * b + c) & 1).view("u4")
        case.expect(3, result).expect(4, result.astype("u2"), 16)

    for distance in 16, 32:
        case = Case(f"v_permlane{distance}_swap_b32 v0, v1")
        runs = np.stack([case[0], case[1]]).reshape(2, -1, 2, distance)
        case.expect(0, runs.swapaxes(0, 2).reshape(2, 64).T)
    for flags, missing in ("", 0), (" bound_ctrl:1", 1), (" fi:1", 2):
        case = Case("s_mov_b32 exec_hi, 0", f"v_permlane32_swap_b32_e64 v0, v1{flags}")
        low = [case[1][:32], np.zeros(32, "u4"), case[0][32:]][missing]
        case.expect(1, np.append(low, case[1][32:]))

    for name, choose in ("minimum", np.minimum), ("maximum", np.maximum):
        for prefix, kind, count in ("v", "f32", 1), ("v_pk", "f16", 2):
            values = random.choice([np.nan, -np.inf, -2, 1, 3, 7], (3, 64, count))
            values = values.astype(TYPES[kind])
            case = Case(f"{prefix}_{name}3_{kind} v3, v0, v1, v2").give(
                0, np.hstack(values)
            )
            case.expect(3, choose.reduce(values))

    for octet, high in ("i1", 0), ("u1", 1):
        case = varied(
            Case(f"v_ashr_pk_{octet[0]}8_i32 v8, v0, v1, v2 op_sel:[0,0,0,{high}]")
        )
        shifted = np.hstack([parts(case[r], "i4") for r in (0, 1)]) >> parts(
            case[2] & 31, "u4"
        )
        case.expect(8, fit(shifted, octet, True), 16 * high)

    case = Case("v_prng_b32 v1, v0")
    case.expect(1, case[0] << 1 ^ np.where(case[0] >> 31, 197, 0).astype("u4"))
    dot_products("bf16")


integers(clamp=False)
integers(clamp=True)
case = Case("v_lerp_u8 v3, v0, v1, v2")
a, b, c = (parts(case[register], "u1") for register in range(3))
case.expect(3, ((a + b + c % 2) // 2).astype("u1"))
if "v_mad_legacy_f32" in MNEMONICS:
    values = random.choice([0, 2, -3, np.inf], (64, 3)).astype("f4")
    a, b, c = values.T
    case = Case("v_mad_legacy_f32 v3, v0, v1, v2").give(0, values)
    case.expect(3, np.where((a == 0) | (b == 0), 0, a * b) + c)
dot_products("f16")
cube()
swizzles()
control()
if TARGET == "gfx950":
    gfx950()
write()

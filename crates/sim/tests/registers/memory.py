"""Buffers, scalar memory, and the less common ways in and out of LDS."""

import numpy as np
from harness import (
    LANES,
    MNEMONICS,
    TARGET,
    TYPES,
    Case,
    random,
    registers,
    spell,
    write,
)

# Memory's second half is copied to the start of LDS before, and back after.
MIRROR = 4096
RETURNS = "glc" if TARGET == "gfx90a" else "sc0"
DWORD_FORMAT = 4 << 15


def with_lds(*lines):
    def copy(*steps):
        return "\n".join(
            "\ns_waitcnt 0\n".join(steps).format(at=at) + "\ns_waitcnt 0\ns_nop 2"
            for at in range(0, MIRROR, 1024)
        )

    return Case(
        f"v_lshlrev_b32 v66, 4, v64\nv_add_u32 v67, {MIRROR}, v66",
        copy(
            "global_load_dwordx4 v[68:71], v67, s[4:5] offset:{at}",
            "ds_write_b128 v66, v[68:71] offset:{at}",
        ),
        *lines,
        "s_mov_b64 exec, -1",
        copy(
            "ds_read_b128 v[68:71], v66 offset:{at}",
            "global_store_dwordx4 v67, v[68:71], s[4:5] offset:{at}",
        ),
    )


def describe(records, flags=DWORD_FORMAT, stride=0, swizzled=False):
    """Puts a descriptor of the memory in s[8:11]."""
    return (
        f"s_mov_b32 s8, s4\ns_or_b32 s9, s5, {swizzled << 31 | stride << 16}\n"
        f"s_mov_b32 s10, {records}\ns_mov_b32 s11, {flags}"
    )


def words(state):
    return state.memory.view("u4")


def span(starts, count):
    return np.asarray(starts)[:, None] + np.arange(count)


def both_ways(descriptor, operands, given, places, inside, count=1):
    """A load and a store of the dwords at `places`, with `given` in v0 and v1."""
    size = "dword" + f"x{count}" * (count > 1)
    for direction in "load", "store":
        case = Case(
            descriptor, f"buffer_{direction}_{size} {registers(4, count)}, {operands}"
        )
        case.give(0, given.astype("u4"))
        if direction == "load":
            case.expect(4, np.where(inside, words(case.before)[places], 0))
        else:
            data = case.before.registers[:, 4 : 4 + count]
            words(case.after)[places[inside]] = data[inside]


def halves():
    """A `d16` load clears the other half of its register."""
    for name, kind, shift in ("short_d16", "u2", 0), ("sbyte_d16_hi", "i1", 16):
        case = Case(f"global_load_{name} v4, v0, s[4:5]")
        case.give(0, (np.arange(64) * np.dtype(kind).itemsize).astype("u4"))
        loaded = case.before.memory.view(kind)[:64].astype("u2")
        case.expect(4, loaded.astype("u4") << shift)


def buffers():
    order = random.permutation(64)
    # The limit takes in everything, falls between two accesses, or splits one.
    for limit in 4000, 528, 536:
        places = span(4 * order + 4, 4)
        operands = "v0, s[8:11], 32 offen offset:16"
        inside = 4 * places + 32 < limit
        both_ways(describe(limit), operands, 16 * order, places + 8, inside, 4)
    places, everywhere = span(order, 1), np.full((64, 1), True)
    both_ways(describe(4000, 0), "v0, s[8:11], 0 offen", 4 * order, places, ~everywhere)

    offsets = 4 * random.integers(5, size=64)
    given, inside = np.stack([order, offsets], axis=1), span(order, 1) < 50
    operands = "v[0:1], s[8:11], 0 idxen offen"
    both_ways(
        describe(50, stride=20),
        operands,
        given,
        span(5 * order + offsets // 4, 1),
        inside,
    )
    for code in range(4):
        # Records take turns dword by dword, in groups of 8 to 64.
        layout = (
            np.arange(64 * 5).reshape(-1, 5, 8 << code).swapaxes(1, 2).reshape(64, 5)
        )
        descriptor = describe(50, DWORD_FORMAT | code << 21, 20, True)
        both_ways(
            descriptor, operands, given, span(layout[order, offsets // 4], 1), inside
        )
    by_lane = describe(0, 1 << 23, 12)
    both_ways(
        by_lane, "off, s[8:11], 0 offset:4", order, span(3 * LANES + 1, 1), everywhere
    )

    for name in (name for name in MNEMONICS if "buffer_atomic_pk" in name):
        old, added = (np.arange(256).reshape(2, 64, 2) / 3).astype(
            TYPES[name.split("_")[-1]]
        )
        case = Case(describe(160), f"{name} v1, v0, s[8:11], 0 offen {RETURNS}")
        case.fill(old).give(0, 4 * LANES.astype("u4")).give(1, added)
        case.expect(1, np.where(LANES[:, None] < 40, old, np.zeros_like(old)))
        words(case.after)[:40] = (old + added).view("u4")[:40, 0]


def typed():
    straight = 4 | 5 << 3 | 6 << 6 | 7 << 9
    for data_format, dtype, number_format, divisor in [
        (10, "u1", 0, 255),
        (10, "i1", 1, 127),
        (12, "u2", 0, 65535),
        (12, "u2", 2, 1),
        (10, "i1", 3, 1),
        (10, "u1", 4, None),
        (12, "i2", 5, None),
        (12, "f2", 7, 1),
        (14, "f4", 7, 1),
    ]:
        least = 0 if dtype[0] == "u" else -127
        stored = random.integers(least, 128, (64, 4)).astype(dtype)
        wide = (stored / divisor).astype("f4") if divisor else stored.astype("i4")
        short = wide.astype("f2" if divisor else "i2")
        flags = straight | number_format << 12 | data_format << 15
        descriptor = describe(64, flags, 4 * stored.itemsize)
        place = "v64, s[8:11], 0 idxen"
        named = f"v64, s[8:11], 0 format:{data_format | number_format << 4} idxen"
        case = Case(
            descriptor,
            f"buffer_load_format_xyzw v[0:3], {place}",
            f"buffer_load_format_d16_xyz v[4:5], {place}",
            f"buffer_load_format_d16_hi_x v6, {place}",
            "s_mov_b32 s11, 0",
            f"tbuffer_load_format_xy v[8:9], {named}",
        )
        case.fill(stored).expect(0, wide).expect(4, short[:, :3])
        case.expect(6, short[:, 0], 16).expect(8, wide[:, :2])
        for line, given, count in [
            (f"buffer_store_format_xyzw v[0:3], {place}", wide, 4),
            (f"tbuffer_store_format_d16_xyz v[0:1], {named}", short, 3),
        ]:
            case = Case(descriptor, line).give(0, given)
            case.after.memory.view(dtype)[:256].reshape(64, 4)[:, :count] = stored[
                :, :count
            ]

    # Ten bits a channel and two for alpha, shown as alpha, 1, blue and 0. Some lanes are outside.
    flags = 7 | 1 << 3 | 6 << 6 | 4 << 12 | 9 << 15
    case = Case(
        describe(60, flags, 4), "buffer_load_format_xyzw v[0:3], v64, s[8:11], 0 idxen"
    )
    packed = words(case.before)[:64] * (LANES < 60)
    shown = [packed >> 30, packed * 0 + 1, packed >> 20 & 1023, packed * 0]
    case.expect(0, np.stack(shown, axis=1))


def past_registers():
    order = random.permutation(64)
    sizes = {
        "ubyte": "u1",
        "sbyte": "i1",
        "ushort": "u2",
        "sshort": "i2",
        "dword": "u4",
    }
    if TARGET == "gfx950":
        sizes |= {"dwordx3": "u4", "dwordx4": "u4"}
    for size, dtype in sizes.items():
        count = int(size[-1]) if "x" in size else 1
        from_global = f"global_load_lds_{size} v0, s[4:5] offset:32"
        if TARGET == "gfx90a":
            from_global = f"global_load_{size} v0, s[4:5] offset:32 lds"
        from_buffer = f"buffer_load_{size} v0, s[8:11], 0 offen offset:32 lds"
        for line, limit in (from_global, 2000), (from_buffer, 800):
            case = with_lds(
                describe(limit), "s_movk_i32 m0, 256\ns_mov_b32 exec_hi, 0xffff", line
            )
            case.give(0, 16 * order.astype("u4"))
            starts = 16 * order + 32
            data = case.before.memory.view(dtype)[span(starts // int(dtype[1]), count)]
            slots = span((MIRROR + 288) // 4 + LANES * (4 if count > 1 else 1), count)
            words(case.after)[slots[:48]] = (data * (starts < limit)[:, None])[:48]
    with_lds(
        describe(2000),
        "s_mov_b32 m0, 0x7fffffff",
        "buffer_load_dword v66, s[8:11], 0 offen lds",
    )

    if "scratch_load_lds_dword" in MNEMONICS:
        case = with_lds(
            "s_mov_b32 s8, 4\ns_mov_b32 m0, 0",
            "scratch_store_dword off, v0, s8 offset:8",
            "scratch_load_lds_dword off, s8 offset:8",
        )
        words(case.after)[MIRROR // 4 + 2 + LANES] = case[0]
    if "buffer_store_lds_dword" in MNEMONICS:
        line = "buffer_store_lds_dword s[8:11], 0 offset:8 lds"
        case = with_lds(describe(0, 1 << 23, 4), "s_mov_b32 m0, 64", line)
        words(case.after)[2 + LANES] = words(case.before)[MIRROR // 4 + 18 + LANES]


def lds():
    def cells(state, dtype="u4"):
        return state.memory[MIRROR:].view(dtype)

    case = with_lds(
        "s_mov_b32 m0, 16",
        "ds_read_addtid_b32 v0 offset:8",
        "ds_write_addtid_b32 v1 offset:1024",
        "s_mov_b64 exec, 0x70",
        "ds_append v2 offset:2000",
        "ds_consume v3 offset:2004",
    )
    case.expect(0, cells(case.before)[6 + LANES])
    cells(case.after)[260 + LANES] = case[1]
    for register, cell, change in (2, 504, 3), (3, 505, -3):
        old = cells(case.before)[cell]
        case.expect(register, np.where((LANES >= 4) & (LANES < 7), old, case[register]))
        cells(case.after)[cell] = (int(old) + change) % (1 << 32)

    for name, dtype, offsets, distances in [
        ("ds_wrxchg2_rtn_b32 v[8:9], v0, v2, v4", "u4", (3, 100), (3, 100)),
        ("ds_wrxchg2st64_rtn_b64 v[8:11], v0, v[2:3], v[4:5]", "u8", (2, 1), (128, 64)),
    ]:
        case = with_lds(f"{name} offset0:{offsets[0]} offset1:{offsets[1]}")
        case.give(0, (LANES * int(dtype[1])).astype("u4"))
        places = LANES[:, None] + distances
        case.expect(8, cells(case.before, dtype)[places])
        data = case.before.registers.view(dtype)
        cells(case.after, dtype)[places] = data[:, np.array([8, 16]) // int(dtype[1])]

    def conditional(old, new, _):
        old, new = old.view("u4"), new.view("u4")
        return np.where(new >> 31, new & 0x7FFFFFFF, old).view("u8")

    for name, dtype, combine in [
        (
            "ds_wrap_rtn_b32",
            "u4",
            lambda old, a, b: np.where(old >= a, old - a, old + b),
        ),
        ("ds_cmpst_rtn_f32", "f4", lambda old, a, b: np.where(old == a, b, old)),
        ("ds_cmpst_rtn_f64", "f8", lambda old, a, b: np.where(old == a, b, old)),
        ("ds_condxchg32_rtn_b64", "u8", conditional),
    ]:
        size = int(dtype[1])
        old, a, b = (
            random.choice([0.0, -0.0, np.nan, 1.5], (3, 64))
            .astype(f"f{size}")
            .view(dtype)
        )
        if dtype[0] == "u":
            old, a, b = random.integers(256, size=(3, 64 * size), dtype="u1").view(
                dtype
            )
        shown = [registers(first, size // 4) for first in (8, 2, 4)][
            : 3 - ("cond" in name)
        ]
        case = with_lds(f"{name} {shown[0]}, v0, {', '.join(shown[1:])}")
        case.give(0, (LANES * size).astype("u4")).give(2, a).give(4, b).expect(8, old)
        cells(case.before, dtype)[:64], cells(case.after, dtype)[:64] = (
            old,
            combine(old, a, b),
        )

    for name in (name for name in MNEMONICS if "_tr_" in name):
        bits = int(name.split("_b")[-1])
        size = 12 if bits == 6 else 8
        case = with_lds(f"{name} {registers(2, size // 4)}, v0 offset:64")
        starts = 16 * random.permutation(64)
        case.give(0, starts.astype("u4"))
        read = spell(cells(case.before, "u1")[span(starts + 64, size)], 8)
        if bits == 6:
            read = read.reshape(2, 4, 2, 4, -1).swapaxes(1, 2)
        columns = read.reshape(4, -1, 16, bits).swapaxes(1, 2).reshape(64, -1)
        case.expect(2, np.packbits(columns, axis=1, bitorder="little"))


def scalar():
    load = "\n".join(f"v_readfirstlane_b32 s{16 + r}, v{r}" for r in range(4))
    show = "\n".join(f"v_mov_b32 v{8 + r}, s{16 + r}" for r in range(4))

    def run(*lines):
        case = Case(describe(56), load, *lines, "s_dcache_wb", show)
        return case, case.before.registers[0, :4].copy()

    def shows(case, values):
        case.expect(8, np.tile(values, (64, 1)))

    case, data = run("s_store_dwordx4 s[16:19], s[4:5], 48")
    words(case.after)[12:16] = data
    shows(case, data)
    case, data = run("s_buffer_store_dwordx4 s[16:19], s[8:11], 48")
    words(case.after)[12:14] = data[:2]
    shows(case, data)
    case, data = run(
        "s_mov_b32 s12, 40", "s_buffer_load_dwordx4 s[16:19], s[8:11], s12 offset:4"
    )
    shows(case, words(case.before)[11:15] * np.array([1, 1, 1, 0], "u4"))

    for space, base in ("s", "s[4:5]"), ("s_buffer", "s[8:11]"):
        for name, dtype, combine in [
            ("add", "u4", np.add),
            ("sub_x2", "u8", np.subtract),
            ("smin", "i4", np.minimum),
            ("umax_x2", "u8", np.maximum),
            ("xor", "u4", np.bitwise_xor),
        ]:
            size = int(dtype[1])
            returns = " glc" * (name != "xor")
            operand = registers(16, size // 4, "s")
            case, data = run(f"{space}_atomic_{name} {operand}, {base}, 8{returns}")
            cell = case.after.memory[8 : 8 + size].view(dtype)
            old, cell[:] = cell.copy(), combine(cell, data.view(dtype)[:1])
            if returns:
                data.view(dtype)[:1] = old
            shows(case, data)
        for equal in False, True:
            case, data = run(f"{space}_atomic_cmpswap_x2 s[16:19], {base}, 0 glc")
            case.fill(data[2:] + np.array([0, not equal], "u4"))
            shows(case, np.append(words(case.before)[:2], data[2:]))
            if equal:
                words(case.after)[:2] = data[:2]

    if TARGET != "gfx90a":
        case, data = run(
            "s_mov_b64 s[12:13], 0\ns_mov_b32 s14, 8",
            "scratch_store_dword off, v4, s14",
            "s_scratch_load_dwordx2 s[18:19], s[12:13], s14 offset:20",
            "s_scratch_store_dword s16, s[12:13], 512",
            "scratch_load_dword v5, off, s14",
        )
        shows(case, np.append(data[:2], case[4][5:7]))
        case.expect(5, np.append(data[0], case[4][1:]))


halves()
buffers()
typed()
past_registers()
lds()
scalar()
write()

"""Conversions to and from the small floating-point formats, against `ml_dtypes`."""

import re

import numpy as np
from harness import (
    LANES,
    MNEMONICS,
    TYPES,
    Case,
    random,
    registers,
    set_mode,
    width,
    write,
)

DATA, SEED, SCALE, RESULT = 0, 62, 63, 32
NAME = re.compile(
    r"v_cvt_(scalef32_)?(sr_)?(?:(pk|pk32|2xpk16)_)?(b?f16|f32|[fb][pf][468])_(b?f16|f32|[fb][pf][468])"
)


def codes(dtype):
    """Every value of a format of at most 16 bits."""
    return (
        np.arange(1 << width(dtype)).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)
    )


def sizes(dtype):
    """Its finite values from zero up."""
    values = codes(dtype).astype(float)
    return np.unique(np.abs(values[np.isfinite(values)]))


def awkward(dtype, shape, beyond):
    """Values of the format, the ties between them, and their neighbours."""
    steps = sizes(dtype)
    if beyond:
        steps = np.append(steps, 2 * steps[-1] - steps[-2])
    # Both ends of the range come up often.
    index = random.integers(-len(steps) // 4, len(steps) * 5 // 4, shape)
    index = index.clip(0, len(steps) - 2)
    fraction = random.choice(
        [0, 0.25, 0.5, 0.5, 0.5 - 2**-12, 0.5 + 2**-12, 0.9], shape
    )
    values = steps[index] + fraction * np.diff(steps)[index]
    if beyond and width(dtype) >= 8:
        values[:4, 0] = np.inf, np.nan, 1e30, 1e-30
    return values * random.choice([-1, 1], shape)


def stochastic(values, seeds, dtype):
    """Rounds away from zero if the seed, as a fraction of a step, reaches the next value."""
    steps = sizes(dtype)
    below = (np.searchsorted(steps, np.abs(values), "right") - 1).clip(
        0, len(steps) - 2
    )
    fraction = (np.abs(values) - steps[below]) / np.diff(steps)[below]
    chances = [seeds]
    while len(chances) < values.shape[1]:
        chances.append(chances[-1] << 1 ^ (chances[-1] >> 31) * 197)
    up = fraction + np.stack(chances, axis=1) / 2.0**32 >= 1
    return np.copysign(steps[below + up], values)


def conversion(name, position, saturate=False):
    scaled, seeded, packing, to, source = NAME.fullmatch(name).groups()
    to, source = TYPES[to], TYPES[source]
    count = {None: 1, "pk": 2}.get(packing, 32)
    read, written = count * width(source), count * width(to)
    scale = 2.0 ** (random.integers(-3, 4, (64, 1)) * bool(scaled))
    seeds = random.integers(1 << 32, size=64, dtype="u4")
    if width(source) < width(to):
        every = codes(source)
        order = LANES[:, None] + 64 * (position * count + np.arange(count))
        given = every[(order + order // 64 * (count > 2)) * 257 % len(every)]
        exact = given.astype(float) * scale
    else:
        given = (awkward(to, (64, count), not seeded) * scale).astype(source)
        if seeded:
            given[~np.isfinite(given)] = 0
        exact = given.astype(float) / scale
        if seeded:
            exact = stochastic(exact, seeds, to)
        if saturate or width(to) < 8:
            exact = exact.clip(-sizes(to)[-1], sizes(to)[-1])

    two = packing == "2xpk16" or (packing == "pk" and read == 64 and not seeded)
    parts = [given[:, 0::2], given[:, 1::2]] if two else [given]
    dwords = -(-read // 32 // len(parts))
    # A source of 32 registers leaves no room for another.
    places = [DATA + 16 * which for which in range(len(parts))]
    result = 0 if written == 1024 else RESULT
    places = [RESULT] if written == 1024 else places
    operands = [registers(result, -(-written // 32))]
    operands += [registers(place, max(dwords, 1)) for place in places]
    operands += [f"v{SEED}"] * bool(seeded) + [f"v{SCALE}"] * bool(scaled)

    read_at = position * read % 32 if width(source) <= 8 else 0
    written_at = position * written % 32
    selectors = [0] * len(operands)
    if read_at:
        selectors[:2] = read_at // read & 1, read_at // read >> 1
    if written == 8:
        selectors = [*selectors[:2], position & 1, position >> 1]
    elif written == 16:
        selectors[-1] = position & 1
    modifiers = f" op_sel:{selectors}" if any(selectors) else ""
    if read_at and not scaled:
        modifiers = f" src0_sel:{'BYTE' if read == 8 else 'WORD'}_{read_at // read}"

    line = f"{name} {', '.join(operands)}{modifiers}"
    case = Case(*[set_mode(23, 1, 1)] * saturate, line)
    for place, part in zip(places, parts):
        case.give(place, part, read_at)
    # Only the exponent of a scale counts.
    case.give(SEED, seeds).give(SCALE, (1.5 * scale).astype("f4"))
    case.expect(result, exact.astype(to), written_at)


for name in filter(NAME.fullmatch, MNEMONICS):
    if name not in ("v_cvt_f16_f32", "v_cvt_f32_f16"):
        for position in range(2 if "pk32" in name or "pk16" in name else 4):
            conversion(name, position)
    if re.fullmatch("v_cvt_(scalef32_)?pk_[fb][pf]8_f32", name):
        conversion(name, 0, saturate=True)

if "v_cvt_pk_fp8_f32" in MNEMONICS:
    values = awkward(TYPES["fp8"], (64, 2), False).astype("f4")
    expected = np.stack([-values[:, 0], np.abs(values[:, 1])], axis=1)
    case = Case("v_cvt_pk_fp8_f32 v2, -v0, |v1|").give(0, values)
    case.expect(2, expected.astype(TYPES["fp8"]))
if "v_cvt_f32_bf16" in MNEMONICS:
    values = random.normal(size=(64, 2)).astype(TYPES["bf16"])
    case = Case("v_cvt_f32_bf16_sdwa v1, -v0 src0_sel:WORD_1", "v_cvt_f32_bf16 v2, 2.0")
    case.give(0, values).expect(1, -values[:, 1].astype("f4"))
    case.expect(2, np.full(64, 2, "f4"))

for kind, source in np.ndindex(2, 2):
    integer, least = [("i2", -1), ("u2", 0)][kind]
    values = random.uniform(-1.2, 1.2, (64, 2)).astype(["f2", "f4"][source])
    scaled = np.rint(values.astype(float).clip(least, 1) * np.iinfo(integer).max)
    types = f"{integer[0]}16_f{width(values.dtype)}"
    case = Case(f"v_cvt_pknorm_{types} v2, v0, v1").expect(2, scaled.astype(integer))
    case.give(0, values[:, 0]).give(1, values[:, 1])
    if not source:
        case = Case(f"v_cvt_norm_{types} v2, v0").give(0, values[:, 0])
        case.expect(2, (scaled * [1, 0]).astype(integer))

values = random.uniform(-50, 300, 64).astype("f4")
octets = np.rint(values).clip(0, 255).astype("u1")
case = Case("v_cvt_pk_u8_f32 v1, v0, 2, v1", "v_cvt_pkaccum_u8_f32 v2, v0, 1")
case.give(0, values).expect(1, octets, 16).expect(2, octets, 8)
write()

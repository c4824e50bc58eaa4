"""Rounding and denormal modes, against the host's floating-point unit."""

import ctypes

import numpy as np
from harness import MNEMONICS, TYPES, Case, random, registers, set_mode, write

libm = ctypes.CDLL("libm.so.6")
for function, number in (libm.fma, ctypes.c_double), (libm.fmaf, ctypes.c_float):
    function.restype, function.argtypes = number, [number] * 3
# The x86 values of `fesetround`, in the order of MODE: nearest, up, down and toward zero.
DIRECTIONS = [0, 0x800, 0x400, 0xC00]
# Each instruction works on this many sets of operands, of eight registers each.
SETS = 8


def fma(a, b, c):
    function = libm.fmaf if a.dtype == "f4" else libm.fma
    return np.array([*map(function, a.tolist(), b.tolist(), c.tolist())], a.dtype)


OPERATIONS = {
    "add": (2, np.add),
    "sub": (2, np.subtract),
    "mul": (2, np.multiply),
    "fma": (3, fma),
}


def operands(dtype):
    """Edge values, and numbers near 1, near the denormals and near overflow."""
    info = np.finfo(dtype)
    powers = [0, 0, 0, 0, -info.nmant, info.minexp, info.minexp - 5, info.maxexp - 1]
    values = np.ldexp(random.uniform(-2, 2, 64), random.choice(powers, 64)).astype(
        dtype
    )
    edges = [
        0,
        -0.0,
        1,
        -1,
        np.inf,
        np.nan,
        info.max,
        -info.max,
        info.smallest_subnormal,
    ]
    values[:20] = random.choice(edges, 20)
    return values


def rounded(mode, dtype, compute, *sources):
    """The host has no arithmetic in half precision, so that is rounded in a second step."""
    if dtype == np.float16:
        wide = rounded(mode, np.float64, compute, *(x.astype(float) for x in sources))
        near = wide.astype(dtype)
        wrong = [False, near < wide, near > wide, np.abs(near) > np.abs(wide)][mode]
        return np.where(
            wrong, np.nextafter(near, dtype([0, np.inf, -np.inf, 0][mode])), near
        )
    libm.fesetround(DIRECTIONS[mode])
    result = compute(*sources).astype(dtype)
    libm.fesetround(0)
    return result


def flush(values, flushes):
    tiny = np.abs(values) < np.finfo(values.dtype).smallest_normal
    return np.where(tiny & flushes, values * 0, values)


def cases(setting, name, sources, compute):
    sets = [sources() for _ in range(SETS)]
    results = [compute(*given) for given in sets]
    lines = []
    for number, (given, result) in enumerate(zip(sets, results)):
        shown = [
            registers(8 * number + 2 * which, -(-values.itemsize // 4))
            for which, values in enumerate([result, *given])
        ]
        lines.append(f"{name} {', '.join(shown)}")
    case = Case(setting, *lines)
    for number, (given, result) in enumerate(zip(sets, results)):
        for which, values in enumerate(given):
            case.give(8 * number + 2 + 2 * which, values)
        case.expect(8 * number, result)
        # Only the newer opcodes keep the other half.
        if result.itemsize == 2 and name != "v_fma_f16":
            case.expect(8 * number, np.zeros(64, "u2"), 16)


def arithmetic(name, dtype, count, compute):
    field = 2 * (dtype != np.float32)

    def sources():
        given = [operands(dtype) for _ in range(count)]
        # Sums that cancel, wholly or but for the product's rounding error.
        given[-1][50:] = -(given[0] * given[1] if count == 3 else given[0])[50:]
        return given

    for mode in 1, 2, 3:
        cases(
            set_mode(field, 2, mode),
            name,
            sources,
            lambda *given, mode=mode: rounded(mode, dtype, compute, *given),
        )
    for kept in 0, 1, 2:

        def flushing(*given, kept=kept):
            given = (flush(values, not kept & 1) for values in given)
            return flush(rounded(0, dtype, compute, *given), not kept & 2)

        cases(set_mode(4 + field, 2, kept), name, sources, flushing)


def conversion(to, source, values):
    for mode in 1, 2, 3:
        cases(
            set_mode(2 * (to != "f32"), 2, mode),
            f"v_cvt_{to}_{source}",
            lambda: [values()],
            lambda given, mode=mode: rounded(mode, TYPES[to], np.copy, given),
        )


def scaling(kind):
    """Extended precision holds each of these results exactly."""
    dtype = TYPES[kind]
    for mode in 1, 2, 3:
        cases(
            set_mode(2 * (kind != "f32"), 2, mode),
            f"v_ldexp_{kind}",
            lambda: [operands(dtype), random.integers(-60, 10, 64, "i4")],
            lambda a, power, mode=mode: rounded(
                mode, dtype, np.copy, np.ldexp(a.astype(np.longdouble), power)
            ),
        )


for kind in "f16", "f32", "f64":
    for operation, (count, compute) in OPERATIONS.items():
        if f"v_{operation}_{kind}" in MNEMONICS:
            arithmetic(f"v_{operation}_{kind}", TYPES[kind], count, compute)
    scaling(kind)
conversion("f32", "f64", lambda: operands(np.float32) * random.uniform(0.5, 2, 64))
conversion(
    "f16", "f32", lambda: operands(np.float16) * random.uniform(0.5, 2, 64).astype("f4")
)
for to, integer in ("f32", "i4"), ("f32", "u4"), ("f16", "i2"), ("f16", "u2"):
    conversion(
        to,
        f"{integer[0]}{8 * int(integer[1])}",
        lambda integer=integer: random.integers(1 << 32, size=64).astype(integer),
    )

# One precision's mode leaves the others alone, and a class test sees denormals in any mode.
a, b = operands(np.float64), operands(np.float64)
case = Case(set_mode(0, 8, 0xC1), "v_add_f64 v[4:5], v[0:1], v[2:3]")
case.give(0, a).give(2, b).expect(4, a + b)
case = Case(
    set_mode(4, 4, 0), "v_cmp_class_f32 vcc, v0, v1", "v_cndmask_b32 v2, 0, 1, vcc"
)
case.give(0, np.ones(64, "u4")).give(1, np.full(64, 0x80, "u4"))
case.expect(2, np.ones(64, "u4"))

# FP16_OVFL keeps finite results finite. Without DX10_CLAMP a NaN passes a clamp.
a, b = operands(np.float16), operands(np.float16)
exact = a.astype(float) * b
limited = np.where(np.isfinite(exact), exact.clip(-65504, 65504), exact)
case = Case(set_mode(23, 1, 1), "v_mul_f16 v2, v0, v1").give(0, a).give(1, b)
case.expect(2, limited.astype("f2")).expect(2, np.zeros(64, "u2"), 16)
a = np.resize(np.array([np.nan, 0.5, 3, -1], "f4"), 64)
case = Case(
    "v_mul_f32 v1, 1.0, v0 clamp", set_mode(8, 1, 0), "v_mul_f32 v2, 1.0, v0 clamp"
)
case.give(0, a).expect(1, np.nan_to_num(a).clip(0, 1)).expect(2, a.clip(0, 1))
write()

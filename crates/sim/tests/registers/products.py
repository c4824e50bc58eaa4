"""Every MFMA and SMFMAC instruction, against NumPy's product.

Operands lie in lanes as AMD's ISA guides say. Their values are small multiples of 1/2, so
every sum is exact whatever its order.
"""

import re

import numpy as np
from harness import (
    MNEMONICS,
    TARGET,
    TYPES,
    Case,
    random,
    registers,
    width,
    write,
)

A, B, INDICES, SCALES, C = 0, 8, 16, 18, 32
CHOSEN = ["fp8", "bf8", "fp6", "bf6", "fp4"]
NAME = re.compile(
    r"v_(?:mfma|smfmac)(?:_scale)?_(\w32|f64)_(\d+)x\d+x(\d+)_?(?:\d+b_)?(\w+?)(?:_1k)?"
)
# For each BLGP, the group of 16 lanes that each group reads.
GROUPS = ["0123", "0101", "2323", "1230", "0000", "1111", "2222", "3333"]


def values(shape, kind):
    if kind == "i8":
        return random.integers(-128, 128, shape).astype(float)
    return random.choice([-6, -4, -3, -1.5, -1, -0.5, 0, 0.5, 1, 2, 3, 4, 6], shape)


def to_lanes(factor, kind):
    """From [block, row of A or column of B, k]."""
    blocks, size, depth = factor.shape
    groups = 64 // (blocks * size)
    runs = 2 if depth // groups * width(TYPES[kind]) == 256 else 1
    parts = factor.reshape(blocks, size, runs, groups, -1)
    return parts.transpose(3, 0, 1, 2, 4).reshape(64, -1).astype(TYPES[kind])


def result_to_lanes(matrix):
    """From [block, row, column]."""
    blocks, size, _ = matrix.shape
    block, i, j = np.indices(matrix.shape)
    if matrix.dtype == np.float64:
        lane, item = 16 * (i % 4) + 4 * block + j, i // 4
    elif size == 32:
        lane, item = 32 * (i // 4 % 2) + j, 16 * block + 4 * (i // 8) + i % 4
    elif size == 16:
        lane, item = 16 * (i // 4) + j, 4 * block + i % 4
    else:
        lane, item = 4 * block + j, i
    lanes = np.zeros((64, blocks * size * size // 64), matrix.dtype)
    lanes[lane, item] = matrix
    return lanes


def dwords(lanes):
    return lanes.shape[1] * width(lanes.dtype) // 32


class Product:
    def __init__(self, name, kinds=None):
        self.name = name
        self.result, size, depth, types = NAME.fullmatch(name).groups()
        self.size, self.depth = int(size), int(depth)
        self.kinds = kinds or (types.split("_") * 2)[:2]
        # An instruction with little depth does several products at once.
        several = {32: 2, 16: 4, 4: 16}[self.size]
        shallow = {"f32": 1, "xf32": 0, "f64": 0}.get(types, 4)
        if TARGET == "gfx90a" and name.endswith("bf16"):
            shallow = 2
        self.blocks = several if self.depth == shallow else 1
        if (types, self.size) == ("f64", 4):
            self.blocks = 4
        shape = (self.blocks, self.size, self.depth)
        self.a, self.b = (values(shape, kind) for kind in self.kinds)
        limit = 1 << 31 if self.result == "i32" else 1000
        self.c = random.integers(-limit, limit, (self.blocks, self.size, self.size))

    def lanes(self, matrix):
        if self.result == "i32":
            matrix = matrix.astype(np.int64)
        return result_to_lanes(matrix.astype(TYPES[self.result]))

    def case(
        self, modifiers="", *, a=None, b=None, c=None, third=None, files="vvv", first=()
    ):
        """Expects the product of `a`, `b` and `c`, where they differ from what is given."""
        given = (
            to_lanes(self.a, self.kinds[0]),
            to_lanes(self.b, self.kinds[1]),
            self.lanes(self.c),
        )
        a_text, b_text, c_text = (
            registers(start, dwords(lanes), file)
            for start, lanes, file in zip((A, B, C), given, files)
        )
        line = f"{self.name} {c_text}, {a_text}, {b_text}, {third or c_text}{modifiers}"
        if "a" in files:
            there = "\n".join(f"v_accvgpr_write_b32 a{r}, v{r}" for r in range(64))
            back = "\n".join(f"v_accvgpr_read_b32 v{r}, a{r}" for r in range(64))
            case = Case(there, line, back)
        else:
            case = Case(*first, line)
        for start, lanes in zip((A, B, C), given):
            case.give(start, lanes)
        a = self.a if a is None else a
        b = self.b if b is None else b
        c = self.c if c is None else c
        return case.expect(C, self.lanes(a @ b.transpose(0, 2, 1) + c))


def dense(name):
    product = Product(name)
    product.case()
    product.case(files="aaa")
    product.case(third="2" if product.result == "i32" else "2.0", c=2)
    if product.result == "f64":
        for negated in range(3 * (TARGET != "gfx90a")):
            signs = [-1 if which == negated else 1 for which in range(3)]
            flags = [int(sign < 0) for sign in signs]
            a, b, c = (x * s for x, s in zip((product.a, product.b, product.c), signs))
            product.case(f" neg:{flags}", a=a, b=b, c=c)
    elif product.blocks > 1:
        cbsz = random.integers(1, product.blocks.bit_length())
        abid = random.integers(1 << cbsz)
        chosen = (np.arange(product.blocks) >> cbsz << cbsz) + abid
        product.case(f" cbsz:{cbsz} abid:{abid}", a=product.a[chosen])


def variations(name):
    """What does not depend on the shape, on one instruction with four blocks of 16 lanes."""
    product = Product(name)
    for blgp, groups in enumerate(GROUPS):
        product.case(f" blgp:{blgp}", b=product.b[[int(group) for group in groups]])
    product.case(first=["s_mov_b64 exec, 5"])
    # C is somewhere else than D.
    moves = "\n".join(f"v_swap_b32 v{C + r}, v{C + 16 + r}" for r in range(16))
    case = product.case(third=registers(C + 16, 16), first=[moves])
    case.expect(C + 16, product.lanes(product.c))


def small_numbers(name):
    """xf32 drops 13 bits, and gfx90a takes half-precision denormals for zero."""
    product = Product(name)
    if "xf32" in name:
        product.a, kept = product.a * (1 + 2.0**-12), product.a
    else:
        product.a = product.a * 2.0**-20
        kept = product.a * (TARGET != "gfx90a")
    product.c[:] = 0
    product.case(third="0", a=kept)


def sparse(name):
    sets = 32 // (Product(name).depth * Product(name).size // 64)
    for cbsz, abid in (0, 0), (0, sets - 1), (1, 1):
        product = Product(name)
        size, depth = product.size, product.depth
        places = np.sort(random.random((1, size, depth // 4, 4)).argsort()[..., :2])
        product.a = product.a[..., : depth // 2]
        whole = np.zeros((1, size, depth // 4, 4))
        np.put_along_axis(whole, places, product.a.reshape(places.shape), 3)
        modifiers = f" cbsz:{cbsz} abid:{abid}"
        case = product.case(
            modifiers, a=whole.reshape(1, size, -1), third=f"v{INDICES}"
        )
        lanes = to_lanes(places.reshape(1, size, -1), product.kinds[0]).astype(int)
        count = lanes.shape[1]
        shift = 0 if cbsz else 2 * count * abid
        bits = (lanes << 2 * np.arange(count)).sum(axis=1)
        case.give(INDICES, bits.astype(f"u{count // 4}"), shift)


def chosen_formats(name):
    for cbsz, blgp in np.ndindex(5, 5):
        product = Product(name, [CHOSEN[cbsz], CHOSEN[blgp]])
        formats = f" cbsz:{cbsz} blgp:{blgp}"
        if "scale" not in name:
            product.case(formats)
            continue
        # On the diagonal, the scales are huge and tiny, and cancel.
        far = 124 * (cbsz == blgp)
        powers = [random.integers(-1, 2, 64) + shift for shift in (far, -far)]
        a, b = (
            factor * np.repeat(2.0 ** power.reshape(-1, product.size).T, 32, axis=1)
            for factor, power in zip((product.a, product.b), powers)
        )
        first, second = random.integers(4, size=2)
        selectors = f"op_sel:[{first & 1},{second & 1},0] op_sel_hi:[{first >> 1},{second >> 1},0]"
        case = product.case(
            f", v{SCALES}, v{SCALES + 1} {selectors}{formats}", a=a, b=b
        )
        case.give(SCALES, (127 + powers[0]).astype("u1"), 8 * first)
        case.give(SCALES + 1, (127 + powers[1]).astype("u1"), 8 * second)


for name in MNEMONICS:
    if name.endswith("f8f6f4"):
        chosen_formats(name)
    elif name.startswith("v_smfmac"):
        sparse(name)
    elif name.startswith("v_mfma") and name != "v_mfma_ld_scale_b32":
        dense(name)
    if re.fullmatch("v_mfma_f32_16x16x4(_4b_)?f16", name):
        variations(name)
    if re.fullmatch("v_mfma_f32_(32x32x8_?f16|.*xf32)", name):
        small_numbers(name)
write()

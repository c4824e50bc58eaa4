"""Writes inputs for the Triton kernels, and NumPy's answers, into the folder named."""

import sys
from pathlib import Path

import numpy as np


def write(kernel, sizes, answer, **inputs):
    files = {"sizes": np.int32(sizes), "answer": np.float64(answer), **inputs}
    for name, array in files.items():
        array.tofile(Path(sys.argv[1], f"{kernel}.{name}"))


# No size is a multiple of a kernel's block, so every mask is used.
normal = np.random.default_rng(1).standard_normal

a, b = np.float32(normal((2, 10_007)))
write("add", [a.size], a + b, a=a, b=b)

x = np.float32(3 * normal((37, 781)))
powers = np.exp(np.float64(x))
write("softmax", [x.shape[1]], powers / powers.sum(axis=1, keepdims=True), x=x)

m, n, k = 150, 176, 112
a, b = np.float16(normal((m, k))), np.float16(normal((k, n)))
write("matmul", [m, n, k], np.float64(a) @ np.float64(b), a=a, b=b)

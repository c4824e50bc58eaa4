"""Loads each ROCTx library named, privately as PyTorch does, and uses them all for each line of input."""

import ctypes
import os
import sys

libraries = [ctypes.CDLL(path) for path in sys.argv[1:]]
for library in libraries:
    library.roctxRangeStartA.restype = ctypes.c_uint64
    library.roctxRangePushA(b"loaded")
    library.roctxRangePop()
print("ready", os.getpid(), flush=True)
for line in sys.stdin:
    ids = [
        library.roctxRangeStartA(b"copy %d" % index)
        for index, library in enumerate(libraries)
    ]
    for library, id in reversed(list(zip(libraries, ids))):
        library.roctxRangeStop(ctypes.c_uint64(id))
        assert library.roctxRangePop() == -1
    print("done 0 0", flush=True)
print("PASS")

"""What a user writes in place of `wavetap report`: loads each CSV file and groups it by name.

Prints the seconds that this took, without starting Python, then the events and the kernels' time.
"""

import importlib
import sys
import time
from pathlib import Path

NAMES = {
    "kernel_trace": "Kernel_Name",
    "hip_api_trace": "Function",
    "memory_copy_trace": "Direction",
    "marker_api_trace": "Function",
}

pandas = importlib.import_module("pandas")
start = time.perf_counter()
groups = {}
for kind, name in NAMES.items():
    for path in Path(sys.argv[1]).glob(f"*_{kind}.csv"):
        rows = pandas.read_csv(path)
        durations = rows["End_Timestamp"] - rows["Start_Timestamp"]
        groups[kind] = durations.groupby(rows[name]).agg(["count", "sum", "mean"])
seconds = time.perf_counter() - start
events = sum(group["count"].sum() for group in groups.values())
print(seconds, events, groups["kernel_trace"]["sum"].sum())

"""Launches kernels as PyTorch does in a backward pass: one from the caller, the rest from a worker."""

import ctypes
import os
import sys
import threading

library = ctypes.CDLL(sys.argv[1])
PR_SET_NAME = 15
BACKWARD = """
def backward():
    library.launch()
    on_a_thread(b"pt_autograd_0")
    on_a_thread(b"pt_data_pin")
"""


def on_a_thread(name):
    def work():
        ctypes.CDLL(None).prctl(PR_SET_NAME, name)
        library.launch()

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


exec(compile(BACKWARD, "torch/autograd/__init__.py", "exec"))  # noqa: S102


def first():
    globals()["backward"]()


def second():
    globals()["backward"]()


library.set_up()
print("ready", os.getpid(), flush=True)
for _ in sys.stdin:
    first()
    second()
    library.launch()
    on_a_thread(b"pt_autograd_0")
    library.wait_for_gpu()
    print("done 0 0", flush=True)
print("PASS")

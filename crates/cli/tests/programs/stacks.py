"""Launches a kernel from several places, and prints each stack as Python itself sees it."""

import ctypes
import os
import sys
import threading

# The first releases the GIL around a call, and the second holds it.
library = ctypes.CDLL(sys.argv[1])
holding = ctypes.PyDLL(sys.argv[1])


def seen(function):
    frame, frames = sys._getframe(1), []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        frames.insert(0, f"{name}@{code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    print("stack", ";".join(frames), flush=True)
    return function


def released():
    seen(library.launch)()


class Größe:
    def __init__(self):
        self.測定()

    def 測定(self):
        seen(holding.launch)()


def generator():
    yield released()
    yield released()


def made_at_run_time():
    """Each of these code objects is likely to get the address of the one before."""
    for index in range(3):
        exec(compile("\n" * index + "released()", f"<made {index}>", "exec"))  # noqa: S102


def through_native_code():
    library.call_back(ctypes.CFUNCTYPE(None)(released))


def awkward():
    # Enough for the interpreter to specialize the call.
    for _ in range(30):
        Größe()
    list(generator())
    made_at_run_time()
    through_native_code()
    thread = threading.Thread(target=released)
    thread.start()
    thread.join()


library.set_up()
print("ready", os.getpid(), flush=True)
for line in sys.stdin:
    if line == "places\n":
        released()
        Größe()
    else:
        awkward()
    library.wait_for_gpu()
    print("done 0 0", flush=True)
print("PASS")

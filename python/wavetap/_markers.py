"""Ranges, marks and pausing, from inside a program. With no profiler they do nothing."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from pathlib import Path

from ._command import Error

_LIBRARY = "librocprofiler-sdk-roctx.so.1"


@functools.cache
def _roctx() -> ctypes.CDLL:
    """The machine's own comes first, since a second of that name would hide it."""
    for place in _LIBRARY, str(Path(__file__).with_name(_LIBRARY)):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(place)
    raise Error(
        f"cannot load {_LIBRARY}\n"
        "help: install the wheel, or put the lib folder of `wavetap setup` in LD_LIBRARY_PATH"
    )


def _text(name: str) -> bytes:
    return name.encode(errors="backslashreplace").replace(b"\0", b"\\0")


@contextlib.contextmanager
def range(name: str) -> Iterator[None]:
    """A `with` block or a decorator. The GPU work that this thread submits in it belongs to it."""
    roctx = _roctx()
    roctx.roctxRangePushA(_text(name))
    try:
        yield
    finally:
        roctx.roctxRangePop()


def mark(name: str) -> None:
    """Names an instant."""
    _roctx().roctxMarkA(_text(name))


def pause() -> None:
    """Stops the recording of this whole process, until `resume`."""
    _roctx().roctxProfilerPause(ctypes.c_uint64(0))


def resume() -> None:
    """Ends a pause, or begins a region for `--selected-regions`."""
    _roctx().roctxProfilerResume(ctypes.c_uint64(0))

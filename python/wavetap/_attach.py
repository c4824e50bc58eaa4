"""Attaching, as a context manager."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ._command import Error, executable
from ._trace import Trace

_PROMPT = "Press Enter to detach..."


class Attachment:
    """A recording. Once its `with` block has ended it has a trace and a summary."""

    def __init__(self) -> None:
        self.summary = ""
        self._path: Path | None = None

    @property
    def trace(self) -> Trace:
        if self._path is None:
            raise Error("there is no trace yet\nhelp: use it after the `with` block")
        return Trace(self._path)


@contextlib.contextmanager
def attach(
    pid: int, *options: str, folder: str | os.PathLike[str] = "."
) -> Iterator[Attachment]:
    """Records process `pid` during a `with` block, into a new file in `folder`.

    `options` are those of `wavetap attach`, such as "--kernel-trace".
    """
    if any(option.startswith("--attach-duration-msec") for option in options):
        raise ValueError("the `with` block sets the duration")
    attachment = Attachment()
    # The end of its input detaches, so the recording also ends if this process dies.
    with subprocess.Popen(
        [executable(), "attach", str(pid), "-d", Path(folder).absolute(), *options],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdin and process.stderr
        said = []
        for line in process.stderr:
            if line.strip() == _PROMPT:
                break
            said.append(line)
        else:
            raise Error("".join(said).strip())
        try:
            yield attachment
        finally:
            # A line and not only the end: a forked child may hold the pipe open.
            with contextlib.suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), b"\n")
            attachment.summary = process.stderr.read()
            for line in attachment.summary.splitlines():
                if line.startswith("Wrote ") and line.endswith(".wavetap"):
                    attachment._path = Path(line.removeprefix("Wrote "))
    if process.returncode != 0:
        raise Error(attachment.summary.strip())

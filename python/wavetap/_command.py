"""Finds and runs the wavetap command, which does all the work."""

from __future__ import annotations

import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path


class Error(Exception):
    """wavetap failed. The text is its own message, with the cause and the remedy."""


def executable() -> Path:
    """The command: the one in WAVETAP, that of this wheel, or the one on the PATH."""
    if named := os.environ.get("WAVETAP"):
        return Path(named)
    try:
        files = metadata.files("wavetap") or []
    except metadata.PackageNotFoundError:
        files = []
    own = [Path(file.locate()) for file in files if file.name == "wavetap"]
    if own and own[0].is_file():
        return own[0].resolve()
    if found := shutil.which("wavetap"):
        return Path(found)
    raise Error(
        "cannot find the wavetap command\n"
        "help: install the wheel, or give the command's path in WAVETAP"
    )


def run(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        [executable(), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        raise Error(done.stderr.strip() or f"wavetap ended with {done.returncode}")
    return done

"""A trace as tables."""

from __future__ import annotations

import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from ._command import Error, run

if TYPE_CHECKING:
    import pandas  # type: ignore[import-not-found, import-untyped, unused-ignore]
    import polars  # type: ignore[import-not-found, unused-ignore]

Table = Literal["kernels", "copies", "calls", "ranges", "allocations", "processes"]


class Trace:
    """A trace in any format that wavetap reads, or a folder of ranks."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        if not self.path.exists():
            raise Error(f"there is no {str(self.path)!r}\nhelp: check the path")
        self._export: tempfile.TemporaryDirectory[str] | None = None

    def __repr__(self) -> str:
        return f"wavetap.open({str(self.path)!r})"

    def pandas(self, table: Table = "kernels") -> pandas.DataFrame:
        """Its integers are nullable, since a float cannot hold a time in nanoseconds."""
        import pandas

        frame = pandas.read_parquet(self._table(table), dtype_backend="numpy_nullable")
        return frame.astype({"rank": "int64"})

    def polars(self, table: Table = "kernels") -> polars.DataFrame:
        import polars

        return polars.read_parquet(self._table(table), hive_partitioning=True)

    def report(self) -> dict[str, Any]:
        """What `wavetap report --json` prints."""
        document: dict[str, Any] = json.loads(run("report", "--json", self.path).stdout)
        return document

    def query(self, sql: str) -> list[dict[str, Any]]:
        """The rows that `wavetap query` gives."""
        done = run("query", "--format=json", "--", self.path, sql)
        _pass_on(done.stderr)
        rows: list[dict[str, Any]] = json.loads(done.stdout)
        return rows

    def _table(self, table: Table) -> Path:
        if table not in get_args(Table):
            names = ", ".join(get_args(Table))
            raise ValueError(f"there is no table {table!r}; there are {names}")
        if self._export is None:
            export = tempfile.TemporaryDirectory(prefix="wavetap-")
            _pass_on(
                run("export", self.path, "-d", export.name, "-f", "parquet").stderr
            )
            self._export = export
        return Path(self._export.name, "parquet", table)


def open(path: str | os.PathLike[str]) -> Trace:
    """Opens a trace, or a folder of ranks. It is read when a table is first asked for."""
    return Trace(path)


def _pass_on(messages: str) -> None:
    """Lost records and simulated times must not go unnoticed."""
    lines = [
        line
        for line in messages.splitlines()
        if line and not line.startswith(("Wrote ", "Lost records: none"))
    ]
    if lines:
        warnings.warn("\n".join(lines), stacklevel=3)

"""A PySpark job: the kernel statistics and stragglers of `wavetap report`, from Parquet.

    spark-submit spark.py DATA_SET [OUTPUT]

DATA_SET is the folder `parquet` that `-f parquet` wrote, at any address that Spark reads. The
result is JSON, in the file OUTPUT or on standard output. This file needs only PySpark.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import SparkSession  # type: ignore[import-not-found, unused-ignore]

TABLES = ["kernels", "calls", "processes"]

# DuckDB takes these queries too.
KERNELS = """
    SELECT name, count(*) AS calls, coalesce(sum(duration_ns), 0) AS total_ns,
      min(duration_ns) AS min_ns, max(duration_ns) AS max_ns,
      CAST(percentile_disc(0.5) WITHIN GROUP (ORDER BY duration_ns) AS BIGINT) AS p50_ns,
      CAST(percentile_disc(0.99) WITHIN GROUP (ORDER BY duration_ns) AS BIGINT) AS p99_ns,
      count(duration_ns) AS timed
    FROM (SELECT name, if(probed = 0, duration_ns, NULL) AS duration_ns FROM kernels)
    GROUP BY name ORDER BY total_ns DESC, name
"""
RANKS = """
    SELECT rank, count(DISTINCT trace) AS traces, sum(lost) AS lost, sum(kernel) AS kernels,
      coalesce(sum(kernel * ns), 0) AS kernel_ns, coalesce(sum((1 - kernel) * ns), 0) AS wait_ns
    FROM (
      SELECT rank, trace, lost, 0 AS kernel, 0 AS ns FROM processes
      UNION ALL SELECT rank, NULL, 0, 1 - collective, (1 - probed) * duration_ns FROM kernels
      UNION ALL SELECT rank, NULL, 0, 0, duration_ns FROM calls WHERE domain = 'mpi'
    ) GROUP BY rank ORDER BY rank
"""

Row = dict[str, Any]


def conclude(kernels: list[Row], ranks: list[Row]) -> Row:
    """Takes the rows of the two queries. The keys are those of `wavetap report --json`."""
    if not ranks:
        raise ValueError(
            "the data set has no process\nhelp: see that the job used a GPU"
        )
    for row in ranks:
        if row.pop("traces") > 1:
            raise ValueError(
                f"rank {row['rank']} is in the data set more than once\n"
                "help: keep each run in a folder of its own, and export it once"
            )
    for row in kernels:
        timed = row.pop("timed")
        row["mean_ns"] = row["total_ns"] // timed if timed else None

    def median(values: list[int]) -> int:
        return sorted(values)[(len(values) - 1) // 2]

    all_wait = all(row["wait_ns"] for row in ranks)

    def load(row: Row) -> int:
        return int(-row["wait_ns"] if all_wait else row["kernel_ns"])

    typical = median([load(row) for row in ranks])
    least = median([row["kernel_ns"] + row["wait_ns"] for row in ranks]) // 10
    ranks.sort(key=load, reverse=True)
    for row in ranks:
        row["lag_ns"] = max(0, load(row) - typical)
    times = [row["kernel_ns"] for row in ranks]
    job = {
        "imbalance": max(times) * len(times) / sum(times) - 1 if any(times) else None,
        "evidence": "waiting" if all_wait else "kernel_time",
        "stragglers": [row["rank"] for row in ranks if row["lag_ns"] > least],
        "ranks": ranks,
    }
    return {"kernels": kernels, "job": job}


def report(spark: SparkSession, data_set: str) -> Row:
    """Leaves the temporary views `kernels`, `calls` and `processes` for further queries."""
    for table in TABLES:
        spark.read.parquet(f"{data_set}/{table}").createOrReplaceTempView(table)
    kernels, ranks = (
        [row.asDict() for row in spark.sql(query).collect()]
        for query in (KERNELS, RANKS)
    )
    return conclude(kernels, ranks)


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.appName("wavetap")
    # The other codecs need native libraries that some machines lack.
    spark = builder.config("spark.io.compression.codec", "zstd").getOrCreate()
    try:
        text = json.dumps(report(spark, sys.argv[1]), indent=2) + "\n"
    except ValueError as error:
        sys.exit(f"wavetap: {error}")
    finally:
        spark.stop()
    if len(sys.argv) == 3:
        Path(sys.argv[2]).write_text(text)
    else:
        sys.stdout.write(text)


if __name__ == "__main__":
    main()

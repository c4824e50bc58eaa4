"""Runs the Spark job's queries in DuckDB, on the data set that is named."""

import json
import sys

import duckdb
from wavetap import spark


def rows(query):
    result = duckdb.sql(query)
    return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]


for table in spark.TABLES:
    duckdb.sql(f"CREATE VIEW {table} AS FROM '{sys.argv[1]}/{table}/*/*.parquet'")
print(json.dumps(spark.conclude(rows(spark.KERNELS), rows(spark.RANKS))))

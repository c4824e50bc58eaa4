"""Usage: parquet_readers.py DATA_SET SQL

Checks that DuckDB, Arrow and Polars read the same from each table, and prints the query's rows.
"""

import json
import os
import sys

import duckdb
import polars
import pyarrow.dataset

os.chdir(sys.argv[1])
for table in os.listdir():
    duckdb.sql(f"CREATE VIEW {table} AS FROM '{table}/*/*.parquet'")
    arrow = pyarrow.dataset.dataset(table, partitioning="hive").to_table()
    expected = polars.read_parquet(table)
    for other in duckdb.sql(f"FROM {table}").pl(), polars.from_arrow(arrow):
        assert expected.drop("rank").equals(other.drop("rank")), (expected, other)
print(json.dumps(duckdb.sql(sys.argv[2]).fetchall()))

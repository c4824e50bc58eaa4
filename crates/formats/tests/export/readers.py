"""Reads exports with Python's own parsers and otf2-print: `readers.py FORMAT FILE...`.

Prints each record as [category, name, start, end], in one JSON array.
"""

import csv
import gzip
import json
import re
import sqlite3
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

csv.field_size_limit(1 << 24)


def read_csv(path):
    category = re.search(r"_([a-z][a-z_]+)_trace\.csv$", path)
    if not category:
        return
    with open(path, newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            name = next(
                row[key]
                for key in ["Function", "Kernel_Name", "Direction", "Operation"]
                if key in row
            )
            times = int(row["Start_Timestamp"]), int(row["End_Timestamp"])
            yield category[1].replace("kernel", "kernel_dispatch"), name, *times


def read_json(path):
    [process] = json.loads(Path(path).read_text(encoding="utf-8"))[
        "rocprofiler-sdk-tool"
    ]
    strings = process["strings"]
    messages = {entry["key"]: entry["value"] for entry in strings["marker_api"]}
    agents = {agent["id"]["handle"] for agent in process["agents"]}
    for category, records in process["buffer_records"].items():
        for record in records:
            name = strings["buffer_records"][record["kind"]]["operations"][
                record["operation"]
            ]
            if category == "kernel_dispatch":
                assert record["dispatch_info"]["agent_id"]["handle"] in agents
                name = process["kernel_symbols"][record["dispatch_info"]["kernel_id"]][
                    "formatted_kernel_name"
                ]
            elif category == "marker_api":
                name = messages[record["correlation_id"]["internal"]]
            elif record.get("name"):
                name += " " + record["name"]
            yield category, name, record["start_timestamp"], record["end_timestamp"]


def read_rocpd(path):
    query = sqlite3.connect(path).execute
    assert query("pragma integrity_check").fetchall() == [("ok",)]
    assert query("pragma foreign_key_check").fetchall() == []
    for (view,) in query(
        "select name from sqlite_master where type = 'view'"
    ).fetchall():
        query(f"select * from {view}").fetchall()
    for kind, name, notes, *times in query(
        "select category, name, extdata, start, end from regions_and_samples"
    ):
        api, text = kind.split("_")[0].lower(), json.loads(notes).get("message")
        if text:
            name = text if api == "marker" else f"{name} {text}"
        yield api if api == "ompt" else f"{api}_api", name, *times
    yield from query("select lower(category), name, start, end from kernels")
    yield from query("select lower(category), name, start, end from memory_copies")
    for kind, action, *times in query(
        "select category, type, start, end from memory_allocations"
    ):
        action = (
            "ALLOCATE" if (kind, action) == ("MEMORY_ALLOCATION", "ALLOC") else action
        )
        yield kind.lower(), f"{kind}_{action}", *times


def read_chrome(path):
    for event in json.loads(
        Path(path).read_text(encoding="utf-8"), parse_float=Decimal
    )["traceEvents"]:
        if event["ph"] == "X":
            yield (
                event["cat"],
                event["name"],
                int(event["ts"] * 1000),
                int((event["ts"] + event["dur"]) * 1000),
            )


def read_rocprof(path):
    for event in json.loads(Path(path).read_text(encoding="utf-8"))["traceEvents"]:
        if event.get("ph") == "X":
            yield (
                event["pid"],
                event["name"],
                int(event["args"]["BeginNs"]),
                int(event["args"]["EndNs"]),
            )


def read_otf2(path):
    printed = subprocess.run(
        ["otf2-print", "--warnings-as-errors", path], capture_output=True, check=True
    )
    assert not printed.stderr, printed.stderr
    event = r'^(ENTER|LEAVE) +(\d+) +(\d+) +Region: "(.*?)" <\d+>\n(?: +ADDITIONAL[^\n]*?"category" <\d+>; STRING; "(\w+)")?'
    stacks = {}
    for kind, location, time, name, category in re.findall(
        event, printed.stdout.decode(), re.MULTILINE | re.DOTALL
    ):
        stack = stacks.setdefault(location, [])
        if kind == "ENTER":
            stack.append((category, name, int(time)))
        else:
            assert stack[-1][1] == name
            yield *stack.pop(), int(time)
    assert not any(stacks.values())


def read_sql(path):
    """Answers the queries that follow the path. A row's cells are joined by spaces."""
    database = sqlite3.connect(path)
    for sql in sys.argv[3:]:
        yield [" ".join(map(str, row)) for row in database.execute(sql)]


def read_keys(path):
    """The path and type of every value, with the elements of an array taken together."""

    def walk(value, at):
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from walk(inner, f"{at}.{key}")
        elif isinstance(value, list):
            yield f"{at} list"
            for inner in value[:40]:
                yield from walk(inner, f"{at}[]")
        else:
            yield f"{at} {type(value).__name__}"

    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
        yield from sorted(set(walk(json.load(file)["rocprofiler-sdk-tool"][0], "")))


reader = globals()["read_" + sys.argv[1]]
paths = sys.argv[2:3] if reader is read_sql else sys.argv[2:]
json.dump([record for path in paths for record in reader(path)], sys.stdout)

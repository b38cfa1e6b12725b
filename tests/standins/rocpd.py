"""Writes a recording of rocprofv3 as its database: tables with the names and columns of the views in AMD's schema."""

import contextlib
import csv
import json
import sqlite3

_SPAN = {"start": "Start_Timestamp", "end": "End_Timestamp"}
_KERNELS = {
    "name": "Kernel_Name",
    "kernel_id": "Kernel_Id",
    "stack_id": "Correlation_Id",
    "scratch_size": "Scratch_Size",
    **{f"{size.lower()}_{axis.lower()}": f"{size}_Size_{axis}" for size in ("Grid", "Workgroup") for axis in "XYZ"},
    "lds_size": "LDS_Block_Size",
    **_SPAN,
}
_REGIONS = {"name": "Function", "category": "Domain", "stack_id": "Correlation_Id", "extdata": "extdata", **_SPAN}
_COUNTERS = {
    **{name.lower(): name for name in ("Dispatch_Id", "Kernel_Name", "Grid_Size", "Workgroup_Size", "Counter_Name")},
    **{name.lower(): name for name in ("LDS_Block_Size", "Scratch_Size", "VGPR_Count")},
    "pid": "Process_Id",
    "value": "Counter_Value",
    **_SPAN,
}
_AGENTS = {"id": "Node_Id", "type": "Agent_Type", "name": "Name", "product_name": "Product_Name", "extdata": "extdata"}


def write(path, recording, counters):
    def rows(kind):
        return [row for file in recording.glob(f"*{kind}.csv") for row in csv.DictReader(file.read_text().splitlines())]

    calls = [{**row, "extdata": "{}"} for row in rows("hip_api_trace")]
    calls += [
        {**row, "Function": "roctxThreadRangeA", "extdata": json.dumps({"message": row["Function"]})}
        for row in rows("marker_api_trace")
    ]
    agents = [
        {**row, "extdata": json.dumps({name.lower(): int(text) for name, text in row.items() if text.isdigit()})}
        for row in rows("agent_info")
    ]
    tables = {
        "kernels": (_KERNELS, rows("kernel_trace")),
        "regions": (_REGIONS, calls),
        "counters_collection": (_COUNTERS, counters),
        "rocpd_info_agent": (_AGENTS, agents),
    }
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for name, (columns, found) in tables.items():
            declared = ", ".join(f'"{column}" NUMERIC' for column in columns)
            database.execute(f"CREATE TABLE {name} ({declared})")
            values = [[row[source] for source in columns.values()] for row in found]
            database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})", values)

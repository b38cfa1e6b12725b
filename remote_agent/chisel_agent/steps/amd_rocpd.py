"""Exports rocprofv3's SQLite databases as the CSV files that it used to write itself."""

from __future__ import annotations

import contextlib
import csv
import os

from chisel_agent.steps import amd_trace

_SPAN = 'start AS Start_Timestamp, "end" AS End_Timestamp'
_CALLS = f"stack_id AS Correlation_Id, {_SPAN} FROM regions WHERE category"
# A launch's registers are left out of the trace, since the two views do not count them alike in every release.
_QUERIES = {
    "kernel_trace": f"""
        SELECT name AS Kernel_Name, kernel_id AS Kernel_Id, stack_id AS Correlation_Id, {_SPAN},
            grid_x * grid_y * grid_z AS Grid_Size, workgroup_x * workgroup_y * workgroup_z AS Workgroup_Size
        FROM kernels""",
    "hip_api_trace": f"SELECT {_CALLS} LIKE 'HIP%'",
    "marker_api_trace": f"""
        SELECT coalesce(json_extract(extdata, '$.message'), name) AS Function, {_CALLS} LIKE 'MARKER%'""",
    "counter_collection": f"""
        SELECT dispatch_id AS Dispatch_Id, pid AS Process_Id, kernel_name AS Kernel_Name, grid_size AS Grid_Size,
            workgroup_size AS Workgroup_Size, lds_block_size AS LDS_Block_Size, scratch_size AS Scratch_Size,
            vgpr_count AS VGPR_Count, counter_name AS Counter_Name, value AS Counter_Value, {_SPAN}
        FROM counters_collection""",
    "agent_info": """
        SELECT id AS Node_Id, type AS Agent_Type, name AS Name, product_name AS Product_Name,
            json_extract(extdata, '$.cu_count') AS Cu_Count, json_extract(extdata, '$.num_xcc') AS Num_Xcc,
            json_extract(extdata, '$.max_waves_per_cu') AS Max_Waves_Per_Cu
        FROM rocpd_info_agent""",
}
_ENDING = "results.db"


def export_trace(folder: str, into: str, with_ranges: bool) -> None:
    kinds = ["kernel_trace", *(["hip_api_trace", "marker_api_trace"] if with_ranges else [])]
    for number, path in enumerate(amd_trace.files(folder, _ENDING)):
        _export(path, os.path.join(into, f"{number}_"), kinds)


def replace_counters(folder: str) -> None:
    """A pass's database also lists its launches, which are slowed by the counting and must not join the timeline."""
    import sqlite3

    for path in amd_trace.files(folder, _ENDING):
        with contextlib.suppress(sqlite3.DatabaseError):  # a pass that was killed; its kernels are reported as missing
            _export(path, path[: -len(_ENDING)], ["counter_collection", "agent_info"])
        os.remove(path)


def _export(path: str, prefix: str, kinds: list[str]) -> None:
    import sqlite3  # not every Python has it, and only this format needs it

    with contextlib.closing(sqlite3.connect(path)) as database:
        for kind in kinds:
            rows = database.execute(_QUERIES[kind])
            with open(f"{prefix}{kind}.csv", "w", newline="") as file:
                writer = csv.writer(file, lineterminator="\n")
                writer.writerow(column[0] for column in rows.description)
                writer.writerows(rows)

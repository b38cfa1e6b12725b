"""A made-up program's trace, in the layout of ROCm 7."""

import contextlib
import csv
import json
import sqlite3

COPY, SCALE, COLLECTIVE = "void copy<float>(float*, int)", "scale(float*)", "ncclDevKernel_Generic()"
# AMD's own test data for an 8 MiB copy on an MI300X.
VCOPY = {
    "TCC_EA0_RDREQ_sum": 65775,
    "TCC_EA0_RDREQ_32B_sum": 0,
    "TCC_BUBBLE_sum": 65536,
    "TCC_EA0_WRREQ_sum": 131072,
    "TCC_EA0_WRREQ_64B_sum": 131072,
}
_HOST = "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp"
_KERNELS = (
    "Agent_Id Stream_Id Kernel_Id Kernel_Name Correlation_Id Start_Timestamp End_Timestamp LDS_Block_Size Scratch_Size "
    "VGPR_Count Workgroup_Size_X Workgroup_Size_Y Workgroup_Size_Z Grid_Size_X Grid_Size_Y Grid_Size_Z"
)
_COPIES = "Direction Stream_Id Source_Agent_Id Destination_Agent_Id Correlation_Id Start_Timestamp End_Timestamp"
_AGENTS = "Node_Id Agent_Type Name Product_Name Cu_Count Num_Xcc Max_Waves_Per_Cu"


def write_loop(folder, process=41):
    """Six steps of a small and a large copy, a collective, and a kernel that spills, in a range called tail."""
    step = [(1, COPY, 256, 100), (1, COPY, 65536, 4000), (2, COLLECTIVE, 256, 9000), (3, SCALE, 65536, 1000)]
    kernels, calls, ranges = [], [], [["MARKER_CORE_API", "a mark", process, 7, 0, 5, 5]]
    for link, (number, name, items, time_ns) in enumerate(step * 6, 1):
        start, scratch = link * 10_000, 48 * (name == SCALE)
        calls.append(["HIP_RUNTIME_API_EXT", "hipLaunchKernel", process, 7, link, start - 500, start - 100])
        kernels.append(
            ["Agent 2", 1, number, name, link, start, start + time_ns, 0, scratch, 8, 256, 1, 1, items, 1, 1]
        )
        if name == SCALE:
            ranges.append(["MARKER_CORE_RANGE_API", "tail", process, 7, 100 + link, start - 600, start - 50])
    tables = {
        "kernel_trace": (_KERNELS, kernels),
        "hip_api_trace": (_HOST, calls),
        "marker_api_trace": (_HOST, ranges),
        "memory_copy_trace": (_COPIES, [["MEMORY_COPY_HOST_TO_DEVICE", 1, "Agent 0", "Agent 2", 99, 1000, 2000]]),
        "agent_info": (_AGENTS, [[2, "GPU", "gfx942", "AMD Instinct MI300X", 304, 8, 32]]),
    }
    folder.mkdir(exist_ok=True)
    for name, (header, rows) in tables.items():
        with open(folder / f"{process}_{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([header.split(), *rows])
    return folder


def make_rocpd(path):
    """The views and columns of schema version 3 that chisel reads. No real database is published with its values."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("""
            CREATE TABLE rocpd_info_process_0000_ab (pid, environment);
            INSERT INTO rocpd_info_process_0000_ab VALUES (1, '{"KEY": "canary-77"}');
            CREATE VIEW rocpd_info_agent (type, name, product_name) AS VALUES ('CPU', 'x', 'x'), ('GPU', 'gfx942', 'unknown');
            CREATE VIEW kernel_symbols (id, arch_vgpr_count) AS VALUES (5, 24);
            CREATE VIEW kernels (name, start, end, kernel_id, lds_size, grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z)
                AS VALUES ('f(int, float)', 1550151853029637, 1550151853042437, 5, 512, 1000, 1, 1, 256, 1, 1),
                          ('sum', 1550151853039637, 1550151853052437, 5, 0, 64, 1, 1, 64, 1, 1),
                          ('f(int, float)', 1550151853064037, 1550151853075237, 5, 512, 1000, 1, 1, 256, 1, 1);
            CREATE VIEW top_kernels (name, total_duration) AS VALUES ('f(int, float)', 24.0);
            CREATE VIEW memory_copies (name, start, end, size)
                AS VALUES ('MEMORY_COPY_HOST_TO_DEVICE', 1550151853000000, 1550151853001000, 4096);
            CREATE VIEW counters_collection (dispatch_id, kernel_name, counter_name, value)
                AS VALUES (1, 'f(int, float)', 'SQ_WAVES', 10), (3, 'f(int, float)', 'SQ_WAVES', 20);
        """)
    return path


def make_json(path, *, counters=False):
    """Three dispatches, each in a range, and one copy, in the layout of rocprofv3's JSON."""
    sizes = {"workgroup_size": {"x": 256, "y": 1, "z": 1}, "grid_size": {"x": 65536, "y": 1, "z": 1}}

    def record(number, start_ns, length_ns, **more):
        times = {"start_timestamp": start_ns, "end_timestamp": start_ns + length_ns}
        return {**times, "thread_id": 5, "correlation_id": {"internal": number}, **more}

    dispatches = [
        record(
            n, n * 100_000, 40_000, dispatch_info={"kernel_id": 1, "dispatch_id": n, "agent_id": {"handle": 7}, **sizes}
        )
        for n in (1, 2, 3)
    ]
    values = [{"counter_id": {"handle": 4}, "value": 512.0}] * 2
    process = {
        "metadata": {"pid": 5, "node": {"hostname": "node"}},
        "agents": [
            {"id": {"handle": 7}, "type": 2, "node_id": 2, "name": "gfx942", "product_name": "AMD Instinct MI300X"}
        ],
        "counters": [{"id": {"handle": 4}, "name": "SQ_WAVES"}],
        "kernel_symbols": [{"kernel_id": 1, "formatted_kernel_name": "blur(float*)"}],
        "strings": {
            "buffer_records": [
                {"kind": "MEMORY_COPY", "operations": ["MEMORY_COPY_HOST_TO_DEVICE"]},
                {"kind": "MARKER_CORE_RANGE_API", "operations": ["roctxThreadRangeA"]},
            ],
            "marker_api": [{"key": n, "value": "step"} for n in (1, 2, 3)],
        },
        "buffer_records": {
            "kernel_dispatch": dispatches,
            "memory_copy": [record(9, 1000, 500, dst_agent_id={"handle": 7}, bytes=4096)],
            "marker_api": [record(n, n * 100_000 - 5000, 50_000, kind=1) for n in (1, 2, 3)],
        },
        "callback_records": {
            "counter_collection": [{"dispatch_data": one, "records": values} for one in dispatches if counters]
        },
    }
    path.write_text(json.dumps({"rocprofiler-sdk-tool": [process]}))
    return path

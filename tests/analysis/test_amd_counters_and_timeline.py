"""AMD's formulas, and the timeline from rocprofv3's files."""

import contextlib
import sqlite3

import pytest

from chisel.analysis.kernel import amd_counters
from chisel.model import counter_names
from chisel.model.profile import Kernel
from chisel.model.run import Gpu
from chisel.profilers import read as readers
from support import rocprof, shared_sample

MI300X = Gpu("AMD Instinct MI300X", "amd", "gfx942")
DEVICE = {"Cu_Count": 304, "Num_Xcc": 8, "Max_Waves_Per_Cu": 32}


def neutral(metrics, gpu=MI300X):
    return amd_counters.neutral(Kernel("f", 2, counted_launches=2, counted_total_ns=20_000, metrics=metrics), gpu)


def test_traffic_is_that_of_amds_own_check():
    found = neutral(rocprof.VCOPY)
    assert found["dram_bytes"] == 8_403_904 + 8_388_608
    assert found["dram_pct"] == pytest.approx(100 * 16_792_512 / 53e6)
    assert neutral({"FETCH_SIZE": 2, "WRITE_SIZE": 1})["dram_bytes"] == 3072
    assert "dram_pct" not in neutral(rocprof.VCOPY, Gpu("AMD gfx942", "amd", "gfx942"))


def test_shares_of_a_thousand_cycles():
    counters = {
        "GRBM_GUI_ACTIVE": 8 * 1000,
        "SQ_WAVE_CYCLES": 304 * 16 * 1000 / 4,
        "SQ_VALU_MFMA_BUSY_CYCLES": 304 * 4 * 100,
        "SQ_ACTIVE_INST_VALU": 304 * 300,
        "SQ_THREAD_CYCLES_VALU": 304 * 300 * 16,
        "SQ_LDS_BANK_CONFLICT": 3,
        "SQ_LDS_IDX_ACTIVE": 4,
        "TCC_HIT_sum": 9,
        "TCC_MISS_sum": 1,
        **{f"SQ_INSTS_VALU_{name}_F32": 1 for name in ("ADD", "MUL", "TRANS", "FMA")},
        "SQ_INSTS_VALU_MFMA_MOPS_BF16": 2,
    }
    expected = {"occupancy_pct": 50, "tensor_pct": 10, "compute_pct": 30, "active_lanes_pct": 25, "l2_hit_pct": 90}
    expected |= {"bank_conflict_pct": 75, "flops_fp32": 320, "flops_tensor_fp16": 1024}
    assert neutral(counters | DEVICE) == pytest.approx({**expected, "multiprocessors": 304, "duration_ns": 10_000})
    assert set(expected) <= set(counter_names.COUNTERS)
    assert "occupancy_pct" not in neutral(counters)
    assert "flops_fp32" not in neutral(counters | DEVICE, Gpu("Radeon", "amd", "gfx1100"))


def test_half_of_a_formula_gives_nothing():
    halves = {"FETCH_SIZE": 8, "SQ_INSTS_VALU_FMA_F32": 1, "SQ_LDS_BANK_CONFLICT": 0, "SQ_LDS_IDX_ACTIVE": 0}
    assert neutral(halves) == {"duration_ns": 10_000}


def events(timeline, kind):
    return [
        (timeline.labels[label].name, track.process, link)
        for track in timeline.of(kind)
        for label, link in zip(track.labels, track.links, strict=True)
    ]


def test_csv_files_of_two_processes_make_one_timeline(tmp_path):
    rocprof.write_loop(tmp_path)
    (tmp_path / "52_kernel_trace.csv").write_text(
        (tmp_path / "41_kernel_trace.csv").read_text().replace("000,", "001,")
    )
    profile = readers.read_all([tmp_path])
    timeline = profile.timeline
    calls = {event[1:] for event in events(timeline, "call")}
    assert calls == {event[1:] for event in events(timeline, "kernel") if event[1] == 41}
    assert (len(calls), len(events(timeline, "kernel"))) == (24, 48)
    assert [event[0] for event in events(timeline, "range")] == ["tail"] * 6
    assert events(timeline, "copy") == [("host_to_device", 41, 99)]
    assert {track.device for track in timeline.of("kernel", "copy")} == {2}
    assert [amd_counters.neutral(kernel, profile.gpu) for kernel in profile.kernels] == [{}, {}, {"scratch_bytes": 48}]


def test_a_damaged_list_of_calls_keeps_the_kernels(tmp_path):
    calls = rocprof.write_loop(tmp_path) / "41_hip_api_trace.csv"
    calls.write_bytes(calls.read_bytes()[:-12])
    profile = readers.read_all([tmp_path])
    assert (len(profile.kernels), profile.timeline.of("call")) == (3, [])
    assert "cut off" in profile.warnings[0]


def test_a_database_and_its_csv_have_each_call_once(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "41_results.db")) as database:
        database.executescript("""
            CREATE TABLE rocpd_metadata (tag);
            CREATE VIEW kernels (name, start, end, pid, agent_abs_index, stream_id, stack_id, corr_id) AS VALUES ('f', 50, 60, 41, 2, 1, 8, 0);
            CREATE VIEW regions (category, name, start, end, pid, tid, stack_id, extdata)
                AS VALUES ('HIP_RUNTIME_API_EXT', 'hipLaunchKernel', 20, 30, 41, 7, 8, '{}'),
                          ('HSA_CORE_API', 'hsa_signal_store', 22, 24, 41, 7, 9, '{}'),
                          ('MARKER_CORE_RANGE_API', 'roctxThreadRangeA', 10, 40, 41, 7, 7, '{"message": "step"}');
        """)
    header = "Domain,Function,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n"
    (tmp_path / "41_hip_api_trace.csv").write_text(header + "HIP_RUNTIME_API_EXT,hipLaunchKernel,7,8,20,30\n")
    timeline = readers.read_all([tmp_path]).timeline
    assert events(timeline, "kernel") + events(timeline, "call") == [("f", 41, 8), ("hipLaunchKernel", 41, 8)]
    assert events(timeline, "range")[0][0] == "step"


def test_published_files():
    profile = readers.read_all([shared_sample("amd/mi350x-flash-attn-rocm7")])
    assert len(events(profile.timeline, "kernel")) == 45
    (markers,) = readers.read(shared_sample("amd/amd-docs-rocm7.0/marker_api_trace.csv"))
    assert events(markers.timeline, "range")[0][0] == "hipMemcpy"
    profile = readers.read_all([shared_sample("amd/gfx950-lds-counters-rocm7")])
    assert amd_counters.neutral(profile.kernels[0], profile.gpu)["multiprocessors"] == 256


def test_each_architecture_has_its_own_formula_for_traffic():
    sized = {f"TCC_EA0_RDREQ_{size}B_sum": count for size, count in ((128, 100), (64, 10), (32, 1))}
    gfx950, gfx90a = (Gpu("AMD", "amd", name) for name in ("gfx950", "gfx90a"))
    assert neutral({**sized, "WRITE_SIZE": 0}, gfx950)["dram_bytes"] == 12_800 + 640 + 32
    assert "dram_bytes" not in neutral(rocprof.VCOPY, gfx950)
    old = {"TCC_EA_RDREQ_sum": 11, "TCC_EA_RDREQ_32B_sum": 1, "TCC_EA_WRREQ_sum": 3, "TCC_EA_WRREQ_64B_sum": 2}
    assert neutral(old, gfx90a)["dram_bytes"] == 672 + 160

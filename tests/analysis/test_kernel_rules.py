"""Which cause leads where several fit. The counters are made up, in the proportions of real kernels on an H200."""

import pytest

from chisel.analysis import diagnose
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.model.timeline import Shape

USUAL = {"issue_pct": 15, "multiprocessors": 132, "waves": 20, "duration_ns": 1e6, "instructions": 1e8}


def findings(threads=256, shared_bytes=0, **counters):
    shape = Shape(grid=(65536, 1, 1), block=(threads, 1, 1), registers=32, shared_bytes=shared_bytes)
    return diagnose.of_kernel(LaunchCounters({**USUAL, **counters}, shape))


def accesses(kind, ideal_sectors, efficiency):
    sectors = {f"{kind}_sectors": ideal_sectors / efficiency, f"ideal_{kind}_sectors": ideal_sectors}
    return {**sectors, f"{kind}_efficiency_pct": 100 * efficiency}


@pytest.mark.parametrize(("threads", "cause"), [(32, "low_occupancy"), (256, "memory_latency")])
def test_blocks_of_one_warp_are_blamed_for_the_waiting_that_they_cannot_hide(threads, cause):
    occupancy = {"occupancy_pct": 48, "occupancy_limit_pct": 50, "blocks_by_slots": 32, "blocks_by_registers": 84}
    (found,) = findings(threads, dram_pct=33, stall_memory_pct=90, **occupancy)
    assert found.cause == cause and ("only 32 threads" in found.evidence) == (threads == 32)


def test_shared_memory_does_not_count_against_a_saturated_l2():
    stencil = {"wavefronts": 5e6, "load_instructions": 6e6, **accesses("load", 2e6, 0.5), **accesses("store", 2e6, 0.5)}
    found = findings(l2_pct=85, l1_pct=70, dram_pct=27, dram_bytes=1.2e8, **stencil)
    assert [(one.cause, one.share) for one in found] == [("uncoalesced_loads", 0.25), ("uncoalesced_stores", 0.25)]


def test_wide_loads_count_with_their_width():
    product = {"flops_fp32": 6.4e9, "fused_fp32": 3.2e9, "load_instructions": 7e6, **accesses("load", 6e7, 1)}
    first, *_ = findings(l1_pct=93, dram_pct=9, dram_bytes=2.3e8, stall_memory_pct=68, **product)
    assert (first.cause, first.advice) == ("low_reuse", "Stage tiles of both inputs in shared memory.")
    assert "at least 1.92 GB" in first.evidence and "for each multiply-add" not in first.evidence


@pytest.mark.parametrize(("shared_bytes", "cause"), [(0, "low_reuse"), (16384, "uncoalesced_loads")])
def test_fragments_from_global_memory_need_tiles_and_not_other_indices(shared_bytes, cause):
    product = {"flops_tensor_fp16": 1e11, "tensor_pct": 4, "load_instructions": 1e8, **accesses("load", 5e8, 0.5)}
    (found,) = findings(shared_bytes=shared_bytes, l1_pct=90, dram_pct=2, dram_bytes=5e8, **product)
    assert found.cause == cause


@pytest.mark.parametrize(("wide_loads", "causes"), [(0, ["double_precision"]), (5e6, [])])
def test_doubles_are_doubted_in_a_kernel_on_bytes(wide_loads, causes):
    doubles = {"fp64_pct": 36, "flops_fp64": 1e9, "conversions": 0, "fp64_ratio": 2, "wide_loads": wide_loads}
    found = findings(dram_pct=35, stores=5e5, **doubles, **accesses("load", 5e6, 1))
    assert [one.cause for one in found] == causes


@pytest.mark.parametrize(("loaded", "moved", "causes"), [(2, 3, ["instruction_overhead"]), (16, 3, []), (1, 16, [])])
def test_a_thread_for_each_half_is_overhead_though_no_unit_is_saturated(loaded, moved, causes):
    traffic = {"dram_bytes": 65536 * 256 * moved, **accesses("load", 65536 * 256 * loaded / 32, 1)}
    found = findings(issue_pct=48, l1_pct=59, dram_pct=10, stall_memory_pct=27, **traffic)
    assert [one.cause for one in found] == causes

"""Jobs on several GPUs, and folders that hold more than one recording."""

import contextlib
import shutil
import sqlite3

import pytest

from chisel.profilers import read_worker
from support import FIXTURES, NVIDIA, shared_sample
from support.commands import run_command
from support.traces import ALL_REDUCE, Trace, causes, diagnosed

FAULTS = FIXTURES / "faults"


def totals(profile):
    return sum(kernel.launches for kernel in profile.kernels), sum(kernel.total_ns for kernel in profile.kernels)


def test_exposed_and_hidden_communication_read_differently():
    exposed, hidden = (diagnosed(FAULTS / f"{name}_nccl.json") for name in ("exposed", "overlapped"))
    assert (totals(exposed), causes(exposed)) == ((12, 60_000_000), ["exposed_communication"])
    assert (exposed.ranks[0].exposed_communication_ns, exposed.ranks[0].compute_ns) == (48_000_000, 12_000_000)
    assert "80% of each step" in exposed.findings[0].evidence and "AllReduce" in exposed.findings[0].evidence
    assert (totals(hidden), causes(hidden)) == ((12, 107_988_000), ["gpu_busy"])
    assert hidden.ranks[0].exposed_communication_ns == 0 and "hidden" in hidden.findings[0].evidence


def test_the_late_rank_is_named_and_shown(tmp_path):
    run = run_command("analyze", FAULTS / "straggler", "--json", "-o", tmp_path).json
    assert [(one["cause"], one["rank"]) for one in run["leading"]] == [("straggler", 1)]
    assert "computes for 9.50 ms of each step, and rank 0 for 3.00 ms" in run["leading"][0]["evidence"]
    assert [(rank["rank"], rank["compute_ns"]) for rank in run["ranks"]] == [(0, 18_000_000), (1, 57_000_000)]
    for text in (run_command("show", "-o", tmp_path).stdout, (tmp_path / run["run_id"] / "report.html").read_text()):
        assert "Exposed comm." in text and "70.0%" in text


def job(folder, late, marks=(), collective=ALL_REDUCE, ranks=4):
    """Each rank is GPU 0 and process 9 of its own node. `late` delays rank 2 by 10 ms in each step."""
    for rank in range(ranks):
        trace = Trace(distributedInfo={"rank": rank}, host_name=f"node{rank}")
        for step in range(8):
            for mark in marks:
                trace.work(mark, 1)
            if late and rank == 2:
                late(trace)
            trace.model()
            end = 1_000_000 + (step + 1) * (29_000 if late else 25_000)
            message = {"Collective name": "allreduce", "In msg nelems": 10**6, "Out msg nelems": 10**6, "dtype": "Half"}
            trace.launch(collective, end - trace.gpu, stream=20, **(message if collective == ALL_REDUCE else {}))
            trace.host = trace.gpu
        trace.save(folder / f"node{rank}/trace.json")
    return diagnosed(folder)


@pytest.mark.parametrize(
    ("late", "words"),
    [
        (lambda trace: trace.work("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 10_000), "its data"),
        (lambda trace: trace.work("logging", 10_000), "its host"),
        (lambda trace: trace.launch("resize", 10_000), "The largest difference is in resize"),
    ],
)
def test_why_a_rank_is_late(tmp_path, late, words):
    profile = job(tmp_path, late)
    straggler = next(finding for finding in profile.findings if finding.cause == "straggler")
    assert straggler.rank == 2 and "Rank 2 on node2" in straggler.evidence and words in straggler.evidence
    assert [(rank.rank, rank.host, rank.device) for rank in profile.ranks] == [(n, f"node{n}", 0) for n in range(4)]
    assert profile.warnings == []
    for part in (*profile.ranks, *(rank.step for rank in profile.ranks)):
        parts = part.compute_ns, part.exposed_communication_ns, part.copy_ns, part.idle_ns
        assert sum(parts) == pytest.approx(part.span_ns, abs=2)


@pytest.mark.parametrize(
    ("marks", "collective", "words"),
    [
        (["DistributedDataParallel.forward"], ALL_REDUCE, "no_sync"),
        (["FSDP::all_gather"], "ncclDevKernel_AllGather_RING_LL", "HSDP"),
        (["_ReduceFromModelParallelRegion"], ALL_REDUCE, "Tensor parallelism"),
        ([], "ncclDevKernel_SendRecv", "micro-batches"),
        ([], "void rccl_main_kernel<false>(ncclDevComm*)", "async_op"),
    ],
)
def test_advice_fits_the_kind_of_parallelism(tmp_path, marks, collective, words):
    profile = job(tmp_path, None, marks, collective)
    assert causes(profile) == ["exposed_communication"] and words in profile.findings[0].advice
    (main,) = profile.collectives
    if collective == ALL_REDUCE:
        assert main.total_bytes == main.count * 2 * 10**6 and main.bytes_per_s == pytest.approx(2e6 / 8e-3, rel=0.01)


def test_ranks_read_in_other_processes_give_the_same_profile(tmp_path, monkeypatch):
    alone = job(tmp_path, None)
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setattr(read_worker, "_BYTES_FOR_A_WORKER", 1)
    monkeypatch.setattr(read_worker.os, "cpu_count", lambda: 2)
    assert diagnosed(tmp_path) == alone


def test_the_nsys_traces_of_two_nodes(tmp_path):
    for number, host in enumerate(("node10", "node9")):
        with contextlib.closing(
            sqlite3.connect(shutil.copy(NVIDIA / "torch_train.sqlite", tmp_path / f"{host}.sqlite"))
        ) as file:
            file.execute("INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES (0, '', 'Hostname', 0, ?)", [host])
            file.execute("UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + ?", [number * 1000])
            file.commit()
    profile, alone = diagnosed(tmp_path), diagnosed(NVIDIA / "torch_train.sqlite")
    assert [(rank.host, rank.busy_ns) for rank in profile.ranks] == [
        (host, alone.ranks[0].busy_ns) for host in ("node9", "node10")
    ]
    assert profile.gpu_span_ns == alone.gpu_span_ns + 1000


@pytest.mark.parametrize(("second_pid", "words"), [(9, "separate profiler windows"), (10, "separate runs")])
def test_recordings_a_minute_apart_are_not_one_timeline(tmp_path, second_pid, words):
    for start, pid in ((10**6, 9), (61 * 10**6, second_pid)):
        trace = Trace(start, pid)
        for _ in range(6):
            trace.model()
        trace.save(tmp_path / f"{start}.json")
    profile = diagnosed(tmp_path)
    assert totals(profile) == (204, 204_000_000) and words in profile.warnings[0]
    expected = (204_000_000, ["gpu_busy"]) if second_pid == 9 else (None, [])
    assert (profile.gpu_span_ns, causes(profile)) == expected


def test_two_public_ranks():
    profile = diagnosed(shared_sample("public/hta-two-ranks"))
    assert totals(profile) == (2258, 1_257_545_000) and "exposed_communication" in causes(profile)
    shares = [
        (round(100 * one.idle_ns / one.span_ns), round(100 * one.exposed_communication_ns / one.span_ns))
        for one in profile.ranks
    ]
    assert shares == [(55, 28), (53, 25)]

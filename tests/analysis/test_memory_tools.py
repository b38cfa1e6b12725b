"""The memory tools on an H100's recordings, and on small ones written here for what no recording shows."""

import gzip
import json
import re
from pathlib import Path

import pytest

import chisel
from chisel.analysis import memory as tools
from chisel.analysis.memory import blame
from chisel.cli import profile
from chisel.profilers.memory import buffer_names
from chisel.profilers.read import read
from chisel_probes.memory import finish, torch_history
from support import FIXTURES, memory, write

RECORDINGS = FIXTURES / "memory"
CHECKS = {
    "patterns": memory.check_patterns,
    "corners": memory.check_corners,
    "training": memory.check_training,
    "timeline": memory.check_training_timeline,
}


def analyzed(tools, *events):
    lines = [
        {"chisel_memory": 1, "tools": tools.split(","), "probes": []},
        {"event": "process", "pid": 1, "time_ns": 0},
        *events,
    ]
    Path("m.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return chisel.analyze("m.jsonl")


def allocation(number, size, time_ns=1, memory="device", device=0):
    places = [["k.cu", number, f"cudaMalloc(&b{number}, n);"]]
    which = {"id": number, "address": number << 30, "bytes": size, "places": places}
    return {"event": "allocation", "memory": memory, "time_ns": time_ns, "device": device, **which}


def kernel(name="k", unseen=""):
    return {"event": "kernel", "id": 1, "name": name, "unseen": unseen}


def launch(*buffers, is_examined=True, **more):
    rows = [[number, 0, 1, 32, 128, 4, 4, 128, 4] for number in buffers]
    details = {"sites": [[0, number, 0, 4, 1, 32, 4, 4] for number in buffers]} if is_examined else {}
    shape = {"grid": [1, 1, 1], "block": [32, 1, 1]}
    return {
        "event": "launch",
        "kernel": 1,
        "time_ns": 5,
        "device": 0,
        **shape,
        "buffers": rows,
        "cut": [],
        **details,
        **more,
    }


@pytest.mark.parametrize("name", CHECKS)
def test_a_recording_gives_what_is_known_on_paper(name):
    run = chisel.analyze(RECORDINGS / f"{name}.jsonl.gz")
    CHECKS[name](run.to_json())
    assert chisel.load_run(run.directory).analyses == run.analyses


def test_the_help_lists_every_tool():
    assert profile._MEMORY_TOOLS.split(",") == list(tools.BUILT_IN)


def test_a_recording_can_be_given_to_other_tools():
    assert list(chisel.analyze(RECORDINGS / "patterns.jsonl.gz", memory=True).analyses) == ["footprint"]
    assert list(chisel.analyze(RECORDINGS / "patterns.jsonl.gz", memory=["reuse", "blocks"]).analyses) == [
        "reuse",
        "blocks",
    ]


def test_a_tool_whose_probe_was_off_is_refused():
    with pytest.raises(chisel.UsageError, match="--memory=reuse"):
        chisel.analyze(RECORDINGS / "timeline.jsonl.gz", memory="reuse")


def test_a_finding_of_the_counters_gains_its_buffer():
    (reading,) = read(RECORDINGS / "patterns.jsonl.gz")
    launches = {name.partition("(")[0]: own for name, own in reading.recording.by_kernel().items()}
    contended = chisel.Kernel(
        "histogram", 1, counted_launches=1, findings=[chisel.Finding("atomic_contention", "Slow.", "", 9)]
    )
    blame.sharpen(contended, launches["histogram"])
    (finding,) = contended.findings
    assert re.fullmatch(r"Slow. 100% of the atomics is on `bins` \(.*patterns.cu:\d+\).", finding.evidence)
    assert (finding.saving_ns, "atomicAdd" in finding.source.text) == (9, True)
    cleared = chisel.Kernel("gather", 1, counted_launches=1)
    blame.sharpen(cleared, launches["gather"])
    assert not cleared.findings  # the counters know whether it matters


@pytest.mark.parametrize(
    "gap",
    [
        [kernel(), launch(1), {"event": "passed", "kernel": 1, "why": "sample", "launches": 3}],
        [kernel(unseen="tma"), launch(1)],
        [kernel(), launch(1, cut=["ranges"])],
        [kernel(), launch(1), {"event": "full", "time_ns": 9}],
        [kernel(), launch(1), launch(failed=1)],
    ],
)
def test_nothing_is_called_unused_where_accesses_are_missing(gap):
    whole = analyzed("footprint", allocation(1, 128), allocation(2, 64), kernel(), launch(1))
    assert (whole.analyses["footprint"].tables["unused"].title, whole.warnings) == ("Used by no kernel", [])
    run = analyzed("footprint", allocation(1, 128), allocation(2, 64), *gap)
    assert run.analyses["footprint"].tables["unused"].title == "Not seen in the traced launches" and run.warnings


def test_processes_that_number_their_gpus_differently_share_each_ones_curve():
    def process(pid, uuids, *events):
        devices = [
            {"event": "device", "device": n, "name": "H100", "uuid": u, "l2_bytes": 9} for n, u in enumerate(uuids)
        ]
        return [{"event": "process", "pid": pid, "time_ns": 0}, *devices, *events]

    freed = {"event": "free", "buffer": 1, "time_ns": 4}
    first = process(7, "ab", allocation(1, 100, 1, device=1), allocation(2, 5, 1), freed)
    run = analyzed("timeline", *first, *process(8, "b", allocation(1, 30, 2), allocation(2, 40, 6)))
    peaks = memory.pick(memory.rows(run.to_json(), "timeline", "peaks"), "gpu", "peak_bytes", "left_bytes")
    assert peaks == {"GPU 0": (5, 5), "GPU 1": (130, 70)}


def test_a_thinned_curve_keeps_its_peak():
    events = []
    for number in range(1, 3000):
        events += [allocation(number, 999 if number == 1234 else 10, 2 * number)]
        events += [{"event": "free", "buffer": number, "time_ns": 2 * number + 1}]
    (curves,) = analyzed("timeline", *events).analyses["timeline"].curves
    assert max(size for _, size in curves.points["allocated"]) == 999 and len(curves.points["allocated"]) < 700


def test_sparse_managed_memory_is_not_prefetched_whole():
    events = [allocation(1, 64 << 20, memory="managed"), allocation(2, 2 << 20, memory="managed"), kernel()]
    run = analyzed("tensors", *events, *[launch(1, 2, ranges=[[512, 32], [1024, 32]])] * 2)
    assert memory.pick(memory.rows(run.to_json(), "tensors", "prefetch"), "buffer", "advice") == {
        "b1": ("only the 2 MiB that it reaches",),
        "b2": ("all of it; advise read-mostly",),
    }


def test_names_stay_text_in_the_page_and_in_a_spreadsheet():
    name = "=1+1<script>\x1b[2J"
    details = {"cells": [[1 << 30, 0, 8, 1]], "chosen_block": 0}
    named = {"event": "name", "buffer": 1, "text": name}
    run = analyzed("heatmap", {**allocation(1, 128), "places": []}, named, kernel(name), launch(1, **details))
    assert "1<script>" not in (run.directory / "report.html").read_text()
    assert memory.rows(run.to_json(), "heatmap", "sectors")[0]["buffer"] == "'" + name


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("CHECK(cudaMalloc((void**)&d_a, n));", "d_a"),
        ("cudaMallocManaged(reinterpret_cast<void**>(&grid->cells[i]), n);", "grid->cells[i]"),
        ("cuMemAlloc(&pointer, n);", "pointer"),
        ("const float* x = upload(host);", "x"),
        ("thrust::device_vector<float> keys(n);", "keys"),
        ("cudaMalloc(pointer, n & mask);", "allocation 1"),
        ("if (run(n) == 0) done();", "allocation 1"),
    ],
)
def test_an_allocation_is_named_by_its_line(line, name):
    buffer = chisel.Buffer("", "device")
    buffer_names.give({buffer: [chisel.Source("k.cu", 1, line)]})
    assert buffer.name == name


def test_a_history_that_lost_its_start_gives_no_sums():
    entry = {"action": "alloc", "addr": 1, "size": 8, "time_us": 1}
    assert [event["event"] for event in torch_history.events_of([[entry] * 200_000, [entry]], "/")] == [
        "problem",
        "tensor",
    ]


def test_a_damaged_recording_is_refused_with_its_line():
    lines = gzip.decompress((RECORDINGS / "corners.jsonl.gz").read_bytes()).splitlines(keepends=True)
    at = next(index for index, line in enumerate(lines) if b'"buffers":[[' in line)
    for damaged in (
        lines[at][:90],
        lines[at].replace(b'"buffers":[[', b'"buffers":[[-'),
        b'{"event":"launch"}\n',
        b'{"event":"fre"}',
        b"[]",
    ):
        Path("m.jsonl").write_bytes(b"".join([*lines[:at], damaged]))
        with pytest.raises(chisel.InputError, match=rf"line {at + 1}\b"):
            chisel.analyze("m.jsonl")
    Path("m.gz").write_bytes((RECORDINGS / "corners.jsonl.gz").read_bytes()[:-900])
    with pytest.raises(chisel.InputError, match="damaged"):
        chisel.analyze("m.gz")


def test_launches_that_were_not_examined_are_counted():
    late = [{**kernel("late"), "id": 2}, launch(1, is_examined=False, kernel=2)]
    run = analyzed("reuse", allocation(1, 128), kernel(), launch(1, edges=[]), launch(1, is_examined=False), *late)
    assert (
        "1 of the 3 traced launches" in run.analyses["reuse"].notes[0] and "1 kernel came too late" in run.warnings[0]
    )


def test_a_cached_binarys_lines_are_read_in_this_workspace(monkeypatch):
    own = Path("workspaces").resolve()
    write(own, {"first/0/k.cu": "edited since", "second/1/k.cu": "as compiled"})
    monkeypatch.chdir(own / "second/1")
    places = finish._quoted([[f"{own}/first/0/k.cu", 1], ["/usr/include/cuda.h", 9]], str(own))
    assert places == [[f"{own}/second/1/k.cu", 1, "as compiled"]]

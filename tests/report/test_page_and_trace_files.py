"""report.html and trace.json.gz, as files. test_browser.py looks at them."""

import gzip
import json
import random
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

import pytest

from chisel.model.profile import Line, Roofline, Steady
from chisel.model.timeline import Label, Timeline
from chisel.profilers import read as readers
from chisel.report import html, perfetto, run_files, timeline_rows
from chisel.report.html.source import Files
from chisel.store import runs
from support import NVIDIA, write
from support.pictured import EPOCH_NS, HOSTILE, STEP_NS, make_run


def slices(exported):
    return [event for event in json.loads(gzip.decompress(exported))["traceEvents"] if event["ph"] == "X"]


def tangled(seed, count, tracks=3):
    chance, timeline = random.Random(seed), Timeline()
    for _ in range(count):
        start = chance.randrange(10**7)
        track = timeline.track("kernel", f"GPU 0, stream {chance.randrange(tracks)}")
        track.add(start, start + int(10 ** chance.uniform(0, 4.6)), timeline.label(Label(f"k{chance.randrange(5)}")))
    return timeline


def test_a_loaded_run_keeps_its_timeline_and_shows_what_changed(tmp_path):
    run = make_run(tmp_path)
    run_files.save(run)
    packed, trace = run_files.packed_timeline(run), (run.directory / runs.TRACE).read_bytes()
    loaded = runs.load(run.directory)
    loaded.droplet = replace(loaded.droplet, run_cost_usd=4.56)
    run_files.save(loaded)
    assert packed["span"] == 10 * STEP_NS
    assert (run_files.packed_timeline(run), (run.directory / runs.TRACE).read_bytes()) == (packed, trace)
    assert "$4.56" in (run.directory / runs.REPORT).read_text("utf-8")


def test_a_new_trace_replaces_the_old_one(tmp_path):
    run = make_run(tmp_path)
    run_files.save(run)
    run.timeline = make_run(tmp_path, steps=20).timeline
    run_files.save(run)
    assert run_files.packed_timeline(run)["span"] == 20 * STEP_NS


def test_saving_a_run_without_kernels_loads_no_report(tmp_path):
    code = (
        "import pathlib, sys; from chisel.store import runs; from chisel.report import run_files; run_files.save(runs.create(pathlib.Path('r'), 'run'));"
        "print([name for name in sys.modules if name.startswith('chisel.report.')])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip()
        == "['chisel.report.run_files']"
    )


@pytest.mark.parametrize(
    "command",
    ["KEY=hunter2 ./a", "env KEY='x hunter2' ./a", 'export KEY="x\\" hunter2"; ./a', "sh -c 'KEY=hunter2 ./a'"],
)
def test_a_variable_in_the_command_loses_its_value(tmp_path, command):
    page = html.render(replace(make_run(tmp_path), command=f"{command} --size=3"))
    assert ("hunter2" in page, "KEY=..." in page, "--size=3" in page) == (False, True, True)


def test_the_copy_of_a_source_must_agree_with_the_profile(tmp_path):
    write(tmp_path, {"s/a/k.cu": "one\nfirst\n", "s/b/k.cu": "one\n  second\n"})
    files = Files(tmp_path / "s")
    assert files.lines_of("/remote/b/k.cu", []) == {1: "one", 2: "  second"}
    assert files.lines_of("k.cu", [Line("k.cu", 2, "second", 9.0, 1)]) == {1: "one", 2: "  second"}
    assert files.lines_of("k.cu", [Line("k.cu", 2, "third", 9.0, 1)]) == {2: "third"}


@pytest.mark.parametrize(
    "point",
    [
        Roofline(0, 1e6, 1000),
        Roofline(1e6, 0, 1000),
        Roofline(1e6, 1e6, 0),
        Roofline(1e6, 1e6, 1000),
        Roofline(1, 1e9, 1000, None, None, 3e12),
    ],
)
def test_a_roofline_without_work_traffic_or_peaks_invents_none(tmp_path, point):
    run = make_run(tmp_path)
    run.kernels[0].roofline = point
    section = html.render(run).partition('id="roofline"')[2].partition("</section>")[0]
    assert ("<circle" in section) == bool(point.flops and point.dram_bytes and point.duration_ns)
    assert "peak," not in section


@pytest.mark.parametrize("seed", range(4))
def test_thinning_bounds_the_size_and_loses_no_time(monkeypatch, seed):
    timeline, steady = tangled(seed, 6000), Steady(4 * 10**6, 9 * 10**6, 0, 0, 0, 0)
    whole = timeline_rows.arrange(timeline, steady)
    monkeypatch.setattr(timeline_rows, "MOST_SLICES", 1000)
    thin = timeline_rows.arrange(timeline, steady)
    before, after = ([event for lane in layout.lanes for row in lane.rows for event in row] for layout in (whole, thin))
    assert whole.exact is None
    assert len(after) <= 1100
    assert sum(event[3] for event in after) + thin.left_out == 6000
    assert sum(event[4] for event in after) == sum(event[4] for event in before)
    inside = {event for event in before if thin.exact[0] <= event[0] < thin.exact[1]}
    assert thin.exact[0] >= steady.start_ns and len(inside) > 450 and inside <= set(after)
    for row in (row for lane in thin.lanes for row in lane.rows):
        assert all(row[index - 1][1] <= row[index][0] for index in range(1, len(row)))


def test_hundreds_of_streams_leave_room_for_the_host():
    timeline = tangled(0, 3000, tracks=300)
    timeline.track("call", "Thread 1").add(0, 1, 0)
    layout = timeline_rows.arrange(timeline, None)
    assert (len(layout.lanes), layout.lanes[-1].kind) == (48, "call")
    assert layout.left_out + sum(len(row) for lane in layout.lanes for row in lane.rows) == 3001


def test_the_exported_trace_has_every_kernel_of_a_recording_tied_to_its_call():
    profile = readers.read_all([NVIDIA / "torch_train.sqlite"])
    events = slices(perfetto.export(profile.timeline, profile.steady))
    kernels = [event for event in events if event.get("cat") == "kernel"]
    assert len(kernels) == sum(kernel.launches for kernel in profile.kernels)
    assert round(sum(event["dur"] for event in kernels) * 1000) == sum(kernel.total_ns for kernel in profile.kernels)
    assert {event["bind_id"] for event in kernels} <= {event["bind_id"] for event in events if "flow_out" in event}


def test_slices_on_one_exported_thread_always_nest():
    events, open_until = slices(perfetto.export(tangled(1, 3000), None)), defaultdict(list)
    for event in events:
        start, ends = round(event["ts"] * 1000), open_until[event["tid"]]
        ends[:] = [end for end in ends if end > start]
        ends.append(start + round(event["dur"] * 1000))
        assert ends[-1] == min(ends)
    assert len(events) == 3000 and len(open_until) > 3


def test_a_huge_export_keeps_a_stretch_of_the_steady_state_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "MOST_EVENTS", 21)
    run = make_run(tmp_path, HOSTILE)
    steady, note, *events = slices(perfetto.export(run.timeline, run.steady))
    assert (steady["name"], steady["ts"] * 1000) == ("Steady state", run.steady.start_ns - EPOCH_NS)
    assert "70 events" in note["name"]
    assert (len(events), min(event["ts"] for event in events)) == (21, steady["ts"])


def test_ranges_that_all_overlap_get_a_thread_each_and_reuse_it():
    timeline = Timeline()
    for start in range(300):
        timeline.track("range", "Thread 1").add(start, start + 40, timeline.label(Label("100%d request")))
    events = slices(perfetto.export(timeline, None))
    assert len({event["tid"] for event in events}) == 40
    assert {event["name"] for event in events} == {"100%d request"}

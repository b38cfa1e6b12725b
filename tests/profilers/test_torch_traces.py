"""PyTorch's Chrome traces. The totals were summed from the fixture by its External ids, which the reader does not follow."""

import gzip
import json
from collections import Counter

import pytest

from chisel.errors import InputError
from chisel.profilers import read as readers
from support import NVIDIA

TRACE = NVIDIA / "torch_train.pt.trace.json.gz"
TEXT = gzip.decompress(TRACE.read_bytes())


def totals(profile):
    return sum(kernel.launches for kernel in profile.kernels), sum(kernel.total_ns for kernel in profile.kernels)


def event(category, name, start, length, pid=9, tid=9, **arguments):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": start,
        "dur": length,
        "args": arguments,
    }


def test_a_real_trace():
    profile = readers.read_all([TRACE])
    assert (totals(profile), profile.gpu.name, profile.gpu.architecture) == ((80, 3_163_263), "NVIDIA H200", "sm_90")
    assert (profile.kernels[0].grid, profile.kernels[0].shared_bytes) == ((64, 2, 1), 49152)
    assert (profile.copies[0].direction, profile.copies[0].total_bytes) == ("host_to_device", 44_060_672)
    times = Counter()
    for operator in profile.operators:
        times[operator.name] += operator.gpu_ns
    assert times.most_common(3) == [("aten::copy_", 5_393_893), ("aten::addmm", 1_380_800), ("aten::mm", 1_371_650)]
    assert sum(sum(operator.kernels.values()) for operator in profile.operators) == 3_163_263
    first = next(operator for operator in profile.operators if operator.kernels)
    assert (first.shapes, first.count) == ("float[1024], float[512, 4096], float[4096, 1024]", 5)


def test_its_timeline_links_each_kernel_to_a_call():
    timeline = readers.read_all([TRACE]).timeline
    calls, work = (
        {(track.process, link) for track in timeline.of(*kinds) for link in track.links}
        for kinds in (["call"], ["kernel", "copy"])
    )
    assert (len(work), work - calls) == (99, set())
    assert [timeline.labels[label].name for track in timeline.of("range") for label in track.labels].count("step") == 5
    assert len(timeline.of("operator")) == 2  # the backward pass has a thread of its own


def test_beside_nsys_it_adds_only_operators():
    profile = readers.read_all([TRACE, NVIDIA / "torch_train.sqlite"])
    assert totals(profile) == totals(readers.read_all([NVIDIA / "torch_train.sqlite"]))
    assert profile.timeline.of("operator") == []
    launched = {name for operator in profile.operators for name in operator.kernels}
    assert launched == {kernel.name for kernel in profile.kernels}


def test_ncus_counters_find_pytorchs_kernels():
    profile = readers.read_all([TRACE, NVIDIA / "torch_train.csv"])
    assert (totals(profile)[1], sum(kernel.counted_total_ns or 0 for kernel in profile.kernels)) == (
        3_163_263,
        1_277_728,
    )


def test_a_folder_counts_a_trace_once_and_passes_over_other_json(tmp_path):
    (tmp_path / "a.json.gz").write_bytes(TRACE.read_bytes())
    (tmp_path / "a.json").write_text(TEXT.decode(), encoding="utf-16")
    (tmp_path / "config.json").write_text('{"layers": 2}')
    (tmp_path / "another-tool.json").write_text(json.dumps({"traceEvents": [event("kernel", "f", 1, 1)]}))
    (tmp_path / "data.tar.gz").write_bytes(gzip.compress(b"weights"))
    profile = readers.read_all([tmp_path])
    assert (totals(profile), profile.operators) == ((80, 3_163_263), readers.read_all([TRACE]).operators)


@pytest.mark.parametrize("link", ["correlation", "External id"])
def test_rocm(tmp_path, link):
    events = [
        event("cpu_op", "aten::linear", 10, 50, **{"External id": 1}),
        event(
            "cpu_op",
            "aten::mm",
            11,
            20,
            **{"External id": 2, "Input Dims": [[2, 3], []], "Input type": ["c10::Half", ""]},
        ),
        event("cuda_runtime", "hipExtModuleLaunchKernel", 12, 3, **{link: 1}),
        event("cuda_runtime", "hipMemcpyWithStream", 40, 3, **{link: 2}),
        event("kernel", "Cijk", 20, 7, pid=2, tid=0, grid=[512, 1, 1], block=[256, 1, 1], **{link: 1}),
        event("gpu_memcpy", "CopyDeviceToHost", 45, 2, pid=2, tid=0, **{link: 2}),
        event("gpu_user_annotation", "step", 20, 27, pid=2, tid=0),
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    profile = readers.read_all([tmp_path / "trace.json"])
    assert (profile.gpu.vendor, profile.kernels[0].grid, profile.kernels[0].block) == ("amd", None, (256, 1, 1))
    assert (profile.copies[0].direction, profile.copies[0].total_bytes) == ("device_to_host", None)
    found = [(operator.name, operator.shapes, operator.gpu_ns) for operator in profile.operators]
    assert found == [("aten::mm", "Half[2, 3]", 7000), ("aten::linear", None, 2000)]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (TEXT[:50_000], "cut off or damaged at line"),
        (TRACE.read_bytes()[:20_000], "cut off or damaged"),
        (TEXT.replace(b'"dur": 29370.826', b'"dur": null'), "the dur of 'autograd.* is not a time"),
        (TEXT.replace(b'"kernel"', b'"other"'), "no kernel ran"),
        (b'{"chisel_note": "unsaved", "traceEvents": []}', "killed or crashed"),
        (b'{"layers": 2}', "JSON, but no trace"),
    ],
    ids=["cut", "cut gzip", "no time", "CPU only", "killed", "other JSON"],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, data, words):
    (tmp_path / "trace").write_bytes(data)
    with pytest.raises(InputError, match=words):
        readers.read_all([tmp_path / "trace"])

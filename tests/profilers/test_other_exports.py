"""The exports that people already have. tests/fixtures/nvidia/exports/README.md gives the real ones' right values."""

import gzip
import itertools
import json
import random
import shutil
from pathlib import Path

import pytest

from chisel.errors import InputError
from chisel.profilers import read as readers
from chisel.profilers.formats import chrome_trace
from support import FIXTURES, NVIDIA, shared_sample, write
from support.rocprof import make_json
from support.traces import Trace, diagnosed

EXPORTS, FAULTS = NVIDIA / "exports", FIXTURES / "faults"


def totals(profile):
    return sum(kernel.launches for kernel in profile.kernels), sum(kernel.total_ns for kernel in profile.kernels)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *((path, (10, 185_779_422)) for path in sorted(EXPORTS.glob("nsys/matmul*.csv"))),
        (EXPORTS / "ncu/matmul.txt", (2, 37_160_000)),
        (EXPORTS / "ncu/matmul.stdout.txt", (2, 37_150_000)),
        (EXPORTS / "ncu/sections", (2, 37_160_000)),
        (EXPORTS / "jax", (12, 55_740)),
        (FAULTS / "nsys_cuda_gpu_kern_sum.csv", (15, 1_000_000)),
        (FAULTS / "ncu_text.txt", (1, 125_500)),
        (FAULTS / "rocprof_v1_results.csv", (2, 82_000)),
        (FAULTS / "rocprof_compute_pmc_perf.csv", (8, 136_000)),
        (FAULTS / "trace_backslashes.json", (6, 5_940_000)),
        (FAULTS / "trace_unescaped_quotes.json", (6, 5_940_000)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_totals(path, expected):
    assert totals(diagnosed(path)) == expected


def test_nsys_stats_agree_with_their_database_and_count_once_beside_it():
    paths = sorted(EXPORTS.glob("nsys/matmul*.csv"))
    database, trace = diagnosed(EXPORTS / "nsys/matmul.sqlite"), diagnosed(EXPORTS / "nsys/matmul_cuda_gpu_trace.csv")
    assert (trace.gpu.name, trace.gpu_busy_ns, trace.loop.step_ns) == (
        "NVIDIA H200",
        database.gpu_busy_ns,
        database.loop.step_ns,
    )
    assert [(one.direction, one.count, one.total_ns) for one in trace.copies] == [
        (one.direction, one.count, one.total_ns) for one in database.copies
    ]
    assert diagnosed(*paths, EXPORTS / "nsys/matmul.sqlite") == database


def test_ncus_text_and_sections_agree_with_its_csv():
    whole = diagnosed(EXPORTS / "ncu/matmul.csv").kernels
    text = diagnosed(EXPORTS / "ncu/matmul.txt").kernels
    assert [(one.name, one.metrics, one.counters) for one in text] == [
        (one.name, one.metrics, one.counters) for one in whole
    ]
    for order in itertools.permutations(EXPORTS.glob("ncu/sections/*")):
        assert diagnosed(*order).kernels == whole
    (kernel,) = diagnosed(FAULTS / "ncu_sections").kernels
    assert (kernel.launches, kernel.total_ns, kernel.occupancy_pct, kernel.memory_pct) == (1, 5000, 60, 40)


def test_rocprofv3s_json(tmp_path):
    profile = diagnosed(make_json(tmp_path / "1_results.json"))
    assert (totals(profile), profile.gpu.name, profile.kernels[0].grid) == (
        (3, 120_000),
        "AMD Instinct MI300X",
        (256, 1, 1),
    )
    assert (profile.copies[0].direction, profile.copies[0].total_bytes) == ("host_to_device", 4096)
    assert [(one.name, one.launches) for one in profile.ranges] == [("step", 3)]
    counted = diagnosed(make_json(tmp_path / "1_results.json", counters=True))
    assert (counted.kernels[0].metrics["SQ_WAVES"], counted.findings, counted.steady) == (1024, [], None)


def test_a_public_json_of_rocprofv3():
    profile = diagnosed(shared_sample("public/tracelens-rocprofv3.json.gz"))
    assert (totals(profile), profile.findings[0].cause) == ((43_915, 4_441_741_378), "exposed_communication")
    assert profile.loop.steps + profile.loop.warm_up_steps == 50  # its command line says so


def test_a_counter_run_has_no_timeline_findings():
    profile = diagnosed(FAULTS / "rocprof_compute_pmc_perf.csv")
    assert (profile.findings, profile.kernels[0].metrics["SQ_WAVES"]) == ([], 1024)


def test_roctx_ranges_get_their_launches_without_an_api_trace():
    assert [(one.name, one.launches, one.gpu_ns) for one in diagnosed(FAULTS / "roctx_ranges").ranges] == [
        ("step", 2, 80_000)
    ]


def test_impossible_launches_are_left_out(tmp_path):
    profile = diagnosed(FAULTS / "trace_impossible_duration.json")
    assert profile.kernels[0].name == "gemm" and "add takes 3.00 s and outlasts" in profile.warnings[0]
    trace = Trace()
    trace.launch("gemm", 10)
    trace.event("kernel", "gemm", 0, 0, correlation=99)
    profile = diagnosed(trace.save(tmp_path / "trace.json"))
    assert (totals(profile), profile.gpu_span_ns) == ((1, 10_000), 10_000) and "no time" in profile.warnings[0]


def test_pytorchs_nvtx_ranges_are_summed_by_operator():
    plain, shaped = (diagnosed(EXPORTS / f"nsys/emit_nvtx{suffix}.sqlite") for suffix in ("", "_shapes"))
    for profile, total_ns in ((plain, 3_140_513), (shaped, 3_146_464)):
        assert not any("op_id" in label.name for label in profile.timeline.labels)
        assert next(one.count for one in profile.ranges if one.name == "aten::mm") == 15
        assert sum(sum(operator.kernels.values()) for operator in profile.operators) == total_ns
    assert "[4096], [512, 1024], [1024, 4096]" in {one.shapes for one in shaped.operators if one.name == "aten::addmm"}


def test_a_table_of_ranges_is_not_cut_silently(tmp_path):
    trace = Trace()
    for number in range(1100):
        trace.work(f"file {number}", 1)
    trace.launch("kernel", 1)
    assert "Of 1,100 names of ranges" in diagnosed(trace.save(tmp_path / "trace.json")).warnings[0]


ODD_NAMES = ['{"lr": 1}, {"name": 2}', r"C:\new\model.py", 'a("b", "c")', "two\nlines\t\x01", "\U0001f600 \\", '"']


@pytest.mark.parametrize("seed", range(12))
def test_invalid_json_reads_like_valid_json_wherever_it_is_cut(tmp_path, monkeypatch, seed):
    chance, trace = random.Random(seed), Trace(traceName="@path")
    for _ in range(60):
        trace.work(f"@{chance.randrange(len(ODD_NAMES))}", 3)
        trace.launch("kernel", chance.randrange(1, 99), group="@gap", nested=[{"name": 1}, {"name": 2}])
    valid = invalid = trace.save(tmp_path / "valid.json").read_text()
    for number, name in enumerate(ODD_NAMES):
        valid, invalid = valid.replace(f'"@{number}"', json.dumps(name)), invalid.replace(f"@{number}", name)
    invalid = invalid.replace('"@gap"', chance.choice(["", "nan", "-inf"])).replace("@path", r"C:\logs\a.json")
    write(tmp_path, {"valid.json": valid, "invalid.json": invalid})
    expected = diagnosed(tmp_path / "valid.json")
    monkeypatch.setattr(chrome_trace, "_CHUNK", chance.randrange(50, 3000))
    assert diagnosed(tmp_path / "valid.json") == expected
    mended = diagnosed(tmp_path / "invalid.json")
    assert (mended.kernels, mended.ranges) == (expected.kernels, expected.ranges)
    assert "not valid JSON" in mended.warnings[0] and expected.warnings == []


def test_keys_after_the_events_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(chrome_trace, "_CHUNK", 1000)
    whole = json.loads(gzip.decompress((NVIDIA / "torch_train.pt.trace.json.gz").read_bytes()))
    tail = {"distributedInfo": {"rank": 3}, "other": [{"name": number} for number in range(500)]}
    write(tmp_path, {"trace.json": json.dumps({"traceEvents": whole.pop("traceEvents"), **tail, **whole})})
    profile = diagnosed(tmp_path / "trace.json")
    assert (totals(profile), profile.gpu.name, profile.ranks[0].rank) == ((80, 3_163_263), "NVIDIA H200", 3)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("stats.txt", EXPORTS / "nsys/matmul_cuda_gpu_kern_sum.stdout.txt", "nsys stats -r cuda_gpu_trace -f csv"),
        ("pc.xplane.pb", next(EXPORTS.rglob("*.pb")), "XPlane.*trace.json.gz"),
        ("1_results.pftrace", b"\n\x10\0\0", "Perfetto.*--output-format csv"),
        ("report.h5", b"\x89HDF\r\n", "nsys export --type sqlite"),
        ("report.qdstrm", b"\0\1", "QdstrmImporter"),
        ("trace.xz", b"\xfd7zXZ\0", "xz -dk"),
        ("nvprof.log", b"==12== NVPROF is profiling process 12", "nvprof.*nsys profile"),
        ("other.json", b'{"traceEvents": [{"ph": "X", "name": "a"}]}', "torch.profiler or jax.profiler"),
        ("cut.txt", (FAULTS / "ncu_text.txt").read_bytes()[:450], "cut off"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(name, content, words):
    if isinstance(content, Path):
        shutil.copy(content, name)
    else:
        Path(name).write_bytes(content)
    with pytest.raises(InputError, match=words) as caught:
        readers.read_all([Path(name)])
    assert "Check the path" not in caught.value.hint


def test_files_that_went_through_a_spreadsheet_or_a_web_page(tmp_path):
    v1, text = ((FAULTS / name).read_text() for name in ("rocprof_v1_results.csv", "ncu_text.txt"))
    notes = v1.replace("DurationNs", "DurationNs,Remarks").replace("000\n", "000,checked\n")
    broken = (FAULTS / "nsys_cuda_gpu_kern_sum.csv").read_text().replace("90.0,", "#DIV/0!,")
    write(tmp_path, {"notes.csv": notes, "pasted.txt": text.replace(" ", "\u00a0"), "broken.csv": broken})
    assert [totals(diagnosed(tmp_path / name)) for name in ("notes.csv", "pasted.txt")] == [(2, 82_000), (1, 125_500)]
    with pytest.raises(InputError, match="#DIV/0!"):
        diagnosed(tmp_path / "broken.csv")

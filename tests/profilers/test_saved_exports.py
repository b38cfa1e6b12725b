"""An export reads the same however it was saved, and a damaged or ambiguous one says so."""

import contextlib
import csv
import io
import random
import re
import sys
from pathlib import Path

import pytest

from chisel.errors import InputError
from chisel.profilers import read as readers
from chisel.store import scrub_env
from support import NVIDIA
from support.rocprof import make_rocpd

DETAILS = '"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"\n'
TRACE = """"Kind","Kernel_Name","Start_Timestamp","End_Timestamp","Grid_Size_X"
"KERNEL_DISPATCH","f(int, float)",1550151853029637,1550151853042437,64
"KERNEL_DISPATCH","sum",1550151853039637,1550151853052437,64
"KERNEL_DISPATCH","f(int, float)",1550151853064037,1550151853075237,64
"""


def read(data):
    Path("export").write_bytes(data if isinstance(data, bytes) else data.encode())
    return readers.read_all([Path("export")])


def resave(text, separator=",", cell=str, title=str):
    lines = [line for line in text.splitlines() if line.startswith('"')]
    header, *rows = csv.reader(lines)
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator).writerows([map(title, header), *(map(cell, row) for row in rows)])
    return saved.getvalue()


def german(cell):
    return cell.translate(str.maketrans(".,", ",.")) if re.fullmatch(r"[\d.,]+", cell) else cell


WAYS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "cp1252 title": lambda text: ("Größe, gemessen\n\n" + text).encode("cp1252"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: resave(text, "\t"),
    "decimal commas": lambda text: "sep=;\n" + resave(text, ";", german),
    "spaces between thousands": lambda text: resave(
        text, ";", lambda cell: re.sub(r"(?<=\d),(?=\d{3})", "\u202f", cell)
    ),
    "upper-case header": lambda text: resave(text, title=str.upper),
    "no-break spaces": lambda text: text.replace(", ", ",\u00a0"),
    "log lines around": lambda text: f'==WARNING== x\nloss: 1,5 "odd\n{text}\n==PROF== done\nall tests passed\n',
    "a result line after": lambda text: text + "time: 1.5 ms, gflops: 200, err: 0.1, ok: 1\n",
    "pandas index": lambda text: "".join(
        f"{number - 1 if number else ''},{line}\n" for number, line in enumerate(resave(text).splitlines())
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["h200-matmul.details.csv", "h200-matmul.stdout.csv", "triton_softmax.csv", None])
def test_every_way_of_saving_reads_the_same(name, way):
    text = (NVIDIA / name).read_text() if name else TRACE
    original, again = read(text), read(WAYS[way](text))
    assert (again.kernels, again.warnings) == (original.kernels, original.warnings)


@pytest.mark.parametrize(
    ("unit", "value", "nanoseconds"),
    [
        ("ns", "1,234,000", 1_234_000),
        ("us", "1.234,5", 1_234_500),
        ("nsecond", "13,728", 13_728),
        ("ns", "4,000", 4000),
        ("ns", "13.728", 13_728),
        ("µs", "0,125", 125),
        ("msecond", "1.5e-3", 1500),
        ("second", "2", 2_000_000_000),
        ("", "35.31 ms", 35_310_000),
        ("ms", "nan", None),
        ("", "n/a", None),
    ],
)
def test_durations(unit, value, nanoseconds):
    assert read(f'{DETAILS}"0","k","Duration","{unit}","{value}"').kernels[0].total_ns == nanoseconds


@pytest.mark.parametrize(("unit", "value"), [("ms", "1,234"), ("us", "1.234"), ("", "1234")])
def test_an_ambiguous_duration_is_refused_with_its_line(unit, value):
    with pytest.raises(InputError, match=f"line 2: Metric Value '{value}' .*ambiguous"):
        read(f'{DETAILS}"0","k","Duration","{unit}","{value}"')


def test_other_cells_settle_what_a_mark_means():
    rows = DETAILS + '"0","k","Duration","us","1,234"\n"0","k","Achieved Occupancy","%","{}"'
    assert [read(rows.format(other)).kernels[0].total_ns for other in ("97.5", "97,5")] == [1_234_000, 1234]
    stats = "Name;Calls;TotalDurationNs;AverageNs\na;9;839.765;93307.2222\nb;1;4.000;4000.00\n"
    assert [kernel.total_ns for kernel in read(stats).kernels] == [839_765, 4000]


def test_missing_counters_stay_missing():
    rows = '"0","k","Duration","ns","10"\n"0","k","Memory Throughput","%","nan"\n"1","k","Duration","ns","n/a"\n'
    profile = read(DETAILS + rows)
    (kernel,) = profile.kernels
    assert (kernel.launches, kernel.total_ns, kernel.memory_pct, kernel.metrics) == (2, None, None, {})
    assert "no duration" in profile.warnings[0]


def test_units_in_a_header_or_a_row_of_their_own_count():
    in_header = "Kernel_Name,Start_Timestamp (us),End_Timestamp (us)\nk,1,3.5\n"
    in_row = "Kernel_Name,Start_Timestamp,End_Timestamp\n,us,us\nk,1,3.5\n"
    assert read("Kernel_Name,Start_Timestamp,End_Timestamp\n,-,-\nk,1,3\n").kernels[0].total_ns == 2
    assert [read(text).kernels[0].total_ns for text in (in_header, in_row)] == [2500, 2500]


def test_overlapping_kernels_are_busy_time_once():
    profile = read(TRACE)
    assert (profile.gpu_busy_ns, profile.gpu_span_ns) == (22_800 + 11_200, 45_600)
    assert [(kernel.launches, kernel.total_ns, kernel.median_ns) for kernel in profile.kernels] == [
        (2, 24_000, 12_000),
        (1, 12_800, 12_800),
    ]


def test_a_total_row_is_no_kernel_and_a_kernel_called_sum_is():
    stats = "Name,Calls,TotalDurationNs,Percentage\na,1,60,60\n{},1,40,40\n"
    assert [kernel.name for kernel in read(stats.format("b") + "Total,2,100,100\n").kernels] == ["a", "b"]
    assert [kernel.name for kernel in read(stats.format("sum")).kernels] == ["a", "sum"]


def test_timestamps_that_a_spreadsheet_rounded_are_refused():
    with pytest.raises(InputError, match="lost its last digits"):
        read(re.sub(r"1550\d+", "1.55015E+15", TRACE))


def test_a_csv_cut_within_a_row_says_so():
    last_row = TRACE.rindex('"KERNEL')
    for end in range(last_row + 1, TRACE.rindex(",")):
        with contextlib.suppress(InputError):
            pytest.fail(f"read {read(TRACE[:end]).kernels} from {TRACE[last_row:end]!r}")
    with pytest.raises(InputError, match="cut off"):
        read((NVIDIA / "triton_softmax.csv").read_text()[:-300])


def test_a_csv_cut_between_rows_is_warned_of():
    details = "".join((NVIDIA / "h200-matmul.details.csv").read_text().splitlines(keepends=True)[:120])
    stats = "Name,Calls,TotalDurationNs,Percentage\na,1,60,60.00\n"
    assert all(
        any("cut off" in warning for warning in read(text).warnings)
        for text in (details, stats, DETAILS + "0,k,Duration,ns,353")
    )


@pytest.mark.parametrize("name", ["torch_train.sqlite", "matmul_naive.ncu-rep"])
@pytest.mark.parametrize("keep", [20, 5000, -10])
def test_a_cut_off_binary_report_says_so(name, keep):
    with pytest.raises(InputError, match="cut off"):
        read((NVIDIA / name).read_bytes()[:keep])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (DETAILS, "no kernels"),
        ("a,b\n1,2\n", "not a report"),
        ("Kernel_Name,End_Timestamp\nk,2\n", "no starttimestamp column"),
        (b"\x1f\x8b\x08", "compressed"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ERR_NVGPUCTRPERM"),
        ("==PROF== Connected\n  Section: GPU Speed Of Light\n", "--csv"),
        ("NVIDIA Tegra Profiler Report 1", "nsys export"),
        ((NVIDIA / "no_kernels.sqlite").read_bytes(), "no kernel ran"),
        ((NVIDIA / "matmul_naive.ncu-rep").read_bytes(), "ncu extra"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_what_cannot_be_read_names_its_cause(data, words, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "ncu_report", None)
    with pytest.raises(InputError, match=words):
        read(data)


@pytest.mark.parametrize("name", ["h200-matmul.stdout.csv", "triton_softmax.csv", "triton_softmax.sqlite", None])
def test_random_damage_gives_a_profile_or_a_message(name):
    generator, data = random.Random(0), (NVIDIA / name).read_bytes() if name else TRACE.encode()
    for _ in range(60):
        damaged = bytearray(data)
        for _ in range(generator.choice([1, 5, 50])):
            damaged[generator.randrange(len(data))] = generator.choice(b'",.\n-e9\0\xff')
        try:
            kernels = read(bytes(damaged)).kernels
        except InputError as error:
            assert error.message.strip() and error.hint.strip()
        else:
            assert kernels and all(kernel.launches > 0 for kernel in kernels)


def test_rocpd_reads_alone_and_counts_once_beside_its_csv(tmp_path):
    (tmp_path / "1_kernel_trace.csv").write_text(TRACE)
    for paths in ([make_rocpd(tmp_path / "1_results.db")], [tmp_path]):
        profile = readers.read_all(paths)
        top = profile.kernels[0]
        assert (top.launches, top.total_ns, top.metrics) == (2, 24_000, {"SQ_WAVES": 15})
        assert (top.grid, top.registers, top.shared_bytes) == ((4, 1, 1), 24, 512)
        assert (profile.gpu.name, profile.copies[0].total_bytes) == ("AMD gfx942", 4096)


def test_rocpds_environment_is_scrubbed(tmp_path):
    path = make_rocpd(tmp_path / "1_results.db")
    assert scrub_env.protect([path], ["KEY"]) == []
    assert b"canary-77" not in path.read_bytes()
    assert readers.read_all([path]).kernels

"""Real captures give their known values."""

import importlib.util
import json

import pytest
import zstandard

from chisel.errors import InputError
from chisel.profilers import read as readers
from support import NVIDIA, shared_sample

NAIVE, TILED = 35_308_736, 1_844_448


def read(*paths):
    return readers.read_all(list(paths))


def totals(profile):
    return sum(kernel.launches for kernel in profile.kernels), sum(kernel.total_ns for kernel in profile.kernels)


@pytest.mark.parametrize(
    ("name", "launches", "total_ns"),
    [("matmul", 2, 37_154_193), ("train-step", 632, 5_722_592), ("graph-nodes", 105, 239_904)],
)
def test_shared_traces(name, launches, total_ns):
    profile = read(shared_sample(f"nvidia/{name}.sqlite"))
    assert (totals(profile), profile.gpu.name, profile.warnings) == ((launches, total_ns), "NVIDIA H200", [])
    assert total_ns * 0.5 < profile.gpu_busy_ns <= profile.gpu_span_ns


@pytest.mark.parametrize(
    ("pages", "times"),
    [
        (["raw"], [NAIVE, TILED]),
        (["raw-base-units"], [NAIVE, TILED]),
        (["details"], [35_310_000, 1_840_000]),  # the file says 35.31 ms
        (["stdout"], [35_308_096, 1_842_784]),
        (["source", "details", "raw", "raw-base-units"], [NAIVE, TILED]),
    ],
)
def test_shared_counter_exports(pages, times):
    profile = read(*(shared_sample(f"nvidia/matmul.{page}.csv") for page in pages))
    assert [(kernel.launches, kernel.total_ns) for kernel in profile.kernels] == [(1, time) for time in times]
    naive = profile.kernels[0]
    assert (naive.grid, naive.block, naive.registers, round(naive.memory_pct)) == ((64, 64, 1), (32, 32, 1), 32, 96)
    assert profile.kernels[1].shared_bytes == pytest.approx(8192, abs=2)
    assert (pages == ["details"]) == any("rounds" in warning for warning in profile.warnings)


def test_the_source_page_alone_says_that_it_has_no_times():
    with pytest.raises(InputError, match="source page"):
        read(shared_sample("nvidia/matmul.source.csv"))


def test_shared_amd_traces_and_stats():
    for name, expected in json.loads(shared_sample("amd/expected.json").read_text()).items():
        profile = read(shared_sample(f"amd/{name}"))
        top = profile.kernels[0]
        assert (*totals(profile), len(profile.kernels), top.name, top.total_ns, top.launches) == tuple(
            expected.values()
        )
        assert profile.warnings == []


def test_a_shared_amd_folder_counts_each_launch_once():
    profile = read(shared_sample("amd/mi350x-flash-attn-rocm7"))
    assert (totals(profile), profile.gpu.architecture) == ((45, 1_995_814), "gfx950")


def test_shared_amd_counters_and_copies():
    (old,) = read(shared_sample("amd/amd-docs-rocm6.2/counter_collection.csv")).kernels
    assert (old.launches, old.total_ns, old.metrics) == (1, None, {"SQ_WAVES": 65536})
    assert totals(read(shared_sample("amd/gfx950-lds-counters-rocm7/lds_conflict_counter_collection.csv")))[0] == 71
    files = [shared_sample(f"amd/amd-docs-rocm6.2/{name}_trace.csv") for name in ("kernel", "memory_copy")]
    profile = read(*files)
    assert (profile.kernels[0].grid, profile.kernels[0].block) == ((256, 256, 1), (4, 4, 1))
    assert [(item.direction, item.total_ns, item.total_bytes) for item in profile.copies] == [
        ("device_to_host", 581_800, None),
        ("host_to_device", 563_880, None),
    ]


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"amd-docs-rocm7.0/{name}.csv"
            for name in ("hip_trace", "marker_api_trace", "rocpd-to-csv", "memory_copy_trace")
        ),
        *(f"mi350x-flash-attn-rocm7/discover_{name}.csv" for name in ("domain_stats", "agent_info")),
    ],
)
def test_other_amd_files_are_never_taken_for_kernels(name, tmp_path):
    (tmp_path / "renamed").write_bytes(shared_sample(f"amd/{name}").read_bytes())
    with pytest.raises(InputError, match="no kernels: renamed holds"):
        read(tmp_path / "renamed")


# The totals are those of `nsys stats` and `ncu --import` on the GPU that recorded them.
@pytest.mark.parametrize(
    ("stem", "traced_ns", "counted_ns"),
    [
        (NVIDIA / "matmul", 185_766_856, 185_763_616),
        (NVIDIA / "triton_softmax", 137_700, 122_112),
        (NVIDIA / "torch_train", 3_179_719, 1_277_728),
        (NVIDIA / "jax_mlp", 7_048_219, 303_404_800),
    ],
)
def test_recordings_match_the_vendors_totals(stem, traced_ns, counted_ns):
    trace, counters = stem.with_suffix(".sqlite"), stem.with_suffix(".csv")
    assert (totals(read(trace))[1], totals(read(counters))[1]) == (traced_ns, counted_ns)
    both = read(trace, counters)
    assert (totals(both)[1], sum(kernel.counted_total_ns or 0 for kernel in both.kernels)) == (traced_ns, counted_ns)


def test_counters_find_their_kernels_under_ncus_shortened_names():
    profile = read(NVIDIA / "simple_gpu_test.sqlite", NVIDIA / "simple_gpu_test.renamed.csv")
    assert [kernel.counted_launches for kernel in profile.kernels] == [kernel.launches for kernel in profile.kernels]


def test_whole_graphs_are_warned_of():
    profile = read(NVIDIA / "h200-graph-whole.sqlite")
    assert totals(profile)[0] == 5
    assert "50 graph launches hide their kernels" in profile.warnings[0]


def test_separate_traces_have_no_common_busy_time():
    profile = read(NVIDIA / "triton_softmax.sqlite", NVIDIA / "torch_train.sqlite")
    assert (totals(profile)[1], profile.gpu_busy_ns) == (137_700 + 3_179_719, None)


@pytest.mark.skipif(not importlib.util.find_spec("ncu_report"), reason="needs the ncu extra")
def test_a_compressed_ncu_report_reads_like_a_plain_one_unless_it_is_cut(tmp_path):
    plain, path = NVIDIA / "matmul_naive.ncu-rep", tmp_path / "a.ncu-repz"
    path.write_bytes(zstandard.compress(plain.read_bytes()))
    assert read(path).kernels == read(plain).kernels
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"a\.ncu-repz is cut off"):
        read(path)


@pytest.mark.skipif(not importlib.util.find_spec("ncu_report"), reason="needs the ncu extra")
def test_an_ncu_report():
    profile = read(NVIDIA / "matmul_naive.ncu-rep")
    (kernel,) = profile.kernels
    assert (kernel.name[:12], kernel.grid, kernel.registers) == ("matmul_naive", (64, 64, 1), 32)
    assert (kernel.total_ns, profile.gpu.architecture) == (35312512, "sm_90")

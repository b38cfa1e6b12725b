"""The diagnosis on recordings from an H200: the gallery, other kernels, libraries' kernels and whole programs."""

import lzma
import re
import shutil
import tarfile

import pytest

import chisel
from chisel.model.counter_names import COUNTERS
from chisel.model.profile import HEALTHY
from chisel.model.ranking import leading
from chisel_agent import pick_kernels, steady_state
from support import EXAMPLES, FIXTURES, NVIDIA, ROOT, shared_sample
from support.commands import run_command

OF_KERNELS = (
    "uncoalesced_loads uncoalesced_stores bank_conflicts small_grid tail_wave low_occupancy local_memory divergence "
    "atomic_contention double_precision barrier_wait memory_latency tensor_cores_unused"
)
OF_TIMELINES = ["launch_bound", "transfer_bound", "allocation_in_loop", "sync_in_loop", "host_bound"]


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    with tarfile.open(NVIDIA / "diagnosis.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


def marked_line(source):
    (number,) = [n for n, line in enumerate(source.read_text().splitlines(), 1) if line.endswith("// fault")]
    return number


def named(run, start):
    return next(kernel for kernel in run.kernels if kernel.name.removeprefix("void ").startswith(start))


def causes(owner):
    return [finding.cause for finding in owner.findings]


@pytest.mark.parametrize("cause", OF_KERNELS.split())
def test_a_kernel_s_first_finding_is_its_fault_on_its_line_and_its_twin_is_cleared(recordings, cause):
    source = EXAMPLES / "gallery" / f"{cause}.cu"
    shutil.copy(source, recordings / cause)
    run = chisel.analyze(recordings / cause)
    before, after = named(run, "before"), named(run, "after")
    assert (before.findings[0].cause, before.findings[0].source.line) == (cause, marked_line(source))
    assert before.findings[0].source.file == str(recordings / cause / source.name)
    assert leading(run)[0] == (before, before.findings[0])
    assert cause not in causes(after) and after.total_ns < 0.8 * before.total_ns
    assert before.counters.keys() <= COUNTERS.keys() and run.counted_pct == 100
    # The bound comes from the faulty kernel alone, and is near what the fix then gains.
    assert before.findings[0].saving_ns / (before.total_ns - after.total_ns) == pytest.approx(1.1, abs=0.32)


@pytest.mark.parametrize("cause", OF_TIMELINES)
def test_a_program_s_first_finding_is_its_fault_and_its_twin_is_busy(recordings, cause):
    before, after = (chisel.analyze(recordings / f"{cause}-{which}") for which in ("before", "after"))
    assert (causes(before), causes(after)) == ([cause], ["gpu_busy"])
    assert after.steady.end_ns - after.steady.start_ns < (before.steady.end_ns - before.steady.start_ns) / 2


@pytest.mark.parametrize("cause", OF_TIMELINES[:-1])
def test_a_timeline_s_fault_is_found_in_the_source(recordings, cause):
    from chisel.analysis.explain import explain
    from chisel.profilers import read as readers

    source = EXAMPLES / "gallery" / f"{cause}.cu"
    files = [source, source.with_name("gallery.cuh"), source.with_name("step.cuh")]
    profile = readers.read_all([recordings / f"{cause}-before"])
    explain(profile, {path.name: path.read_text().splitlines() for path in files}, lambda path: None)
    assert (profile.findings[0].source.file, profile.findings[0].source.line) == (source.name, marked_line(source))


def test_kernels_outside_the_gallery(recordings):
    shutil.copy(ROOT / "tests/gpu/programs/other_kernels.cu", recordings / "others")
    run = chisel.analyze(recordings / "others")
    assert len(run.kernels) == 32
    naive = named(run, "tensor_cores_unused_mm_plain")  # in fp32, so tiling comes first
    assert causes(naive) == ["low_reuse", "tensor_cores_unused"] and "shared memory" in naive.findings[0].advice
    assert [kernel for kernel in run.kernels if not kernel.name.startswith(causes(kernel)[0])] == [naive]
    assert all(len(kernel.findings) == 1 for kernel in run.kernels if causes(kernel)[0] in HEALTHY)
    assert [kernel is not None for kernel, _ in leading(run)] == [True] * 3  # ahead of the copies that set them up


def test_libraries_kernels_are_left_alone_and_their_flops_are_those_on_paper(recordings):
    run = chisel.analyze(recordings / "libraries")
    for start in ("sm80_xmma_gemm_f32", "nvjet_sm90_hsh_256x128", "nvjet_sm90_tst_256x128", "mm"):
        assert causes(named(run, start)) == ["at_compute_roof"]
        assert named(run, start).roofline.flops == pytest.approx(2 * 4096**3, rel=0.005)
    assert named(run, "sm90_xmma_gemm_f64").roofline.flops == pytest.approx(2 * 2048**3, rel=0.005)
    assert "no fault" in named(run, "nvjet_sm90_hsh_256x128").findings[0].evidence
    assert (causes(named(run, "cudnn")), causes(named(run, "add"))) == (["at_compute_roof"], ["at_memory_roof"])
    (strided,) = named(run, "strided").findings
    assert (strided.cause, strided.source.text) == ("uncoalesced_loads", "v = tl.load(x + i * S)")


def test_autotuning_is_told_from_the_fifty_real_launches(recordings):
    run = chisel.analyze(recordings / "triton_autotune")
    product = named(run, "product")
    assert (product.steady_launches, product.grid, product.block) == (50, (32, 32, 1), (256, 1, 1))
    assert product.launches > 1000 and len(product.configurations) == 9
    assert [kernel.steady_launches for kernel in run.kernels if "FillFunctor<int>" in kernel.name] == [0]
    assert (causes(run), leading(run)[0][0], run.counted_pct) == (["gpu_busy"], product, 100)


def test_ranges_count_the_backward_pass_that_another_thread_launches(recordings):
    run = chisel.analyze(recordings / "torch_transformer")
    ranges = {one.name: one for one in run.ranges}
    assert {name: one.count for name, one in ranges.items()} == {"forward": 10, "backward": 10, "optimizer": 10}
    assert leading(run)[0][1].cause == "gpu_busy"
    assert 1.8 < ranges["backward"].gpu_ns / ranges["forward"].gpu_ns < 2.2
    assert sum(one.launches for one in run.ranges) > 0.97 * sum(kernel.launches for kernel in run.kernels)


def test_an_eager_step_of_small_kernels_is_launch_bound():
    assert causes(chisel.analyze(shared_sample("nvidia/train-step.sqlite")))[0] == "launch_bound"


@pytest.mark.parametrize(("pages", "line"), [(["raw"], None), (["details"], None), (["raw-base-units", "source"], 3)])
def test_each_of_ncu_s_pages_leads_to_the_same_cause(pages, line):
    run = chisel.analyze([shared_sample(f"nvidia/matmul.{page}.csv") for page in pages])
    first = named(run, "naive").findings[0]
    assert (first.cause, first.source and first.source.line) == ("uncoalesced_loads", line)
    assert "uncoalesced_loads" not in causes(named(run, "tiled"))


def test_a_high_throughput_alone_is_not_called_healthy():
    run = chisel.analyze(NVIDIA / "matmul.csv")  # ncu's basic set, in which the naive kernel has 96%
    assert causes(named(run, "matmul_naive")) == []
    assert "neither a known cause nor a sure limit" in run.warnings[-1]


def test_a_stored_run_keeps_its_diagnosis(recordings):
    run = chisel.analyze(recordings / "bank_conflicts")
    assert chisel.load_run(run.directory).to_json() == run.to_json()


@pytest.mark.parametrize(
    "cause", ["uncoalesced_loads", "uncoalesced_stores", "local_memory", "bank_conflicts", "divergence"]
)
def test_without_the_source_page_waste_is_still_not_called_healthy(recordings, cause):
    first = named(chisel.analyze(recordings / cause / "ncu.csv"), "before").findings[0]
    assert first.cause == cause.replace("stores", "loads")


def test_what_limits_occupancy_is_named(recordings):
    run = chisel.analyze(recordings / "others")
    assert "blocks of only 32 threads" in named(run, "low_occupancy_tiny_blocks").findings[0].evidence
    assert "49.2 kB of shared memory" in named(run, "low_occupancy_chain").findings[0].evidence


def public_program(name, folder):
    for suffix in ("sqlite", "csv"):
        (folder / f"{name}.{suffix}").write_bytes(
            lzma.decompress(shared_sample(f"cuda/{name}.{suffix}.xz").read_bytes())
        )
    return chisel.analyze(folder)


def test_a_reduction_that_spends_its_slots_on_a_modulo_is_not_healthy(tmp_path):
    run = public_program("reduce0", tmp_path)
    assert causes(run.kernels[0]) == ["instruction_overhead"] and "%" in run.kernels[0].findings[0].advice
    assert "166 us" in run_command("show", run.directory).stdout


def test_copies_between_timed_loops_are_no_bottleneck(tmp_path):
    run = public_program("sgemm6", tmp_path)
    kernel, first = leading(run)[0]
    assert (kernel, first.cause, causes(run)) == (run.kernels[0], "bank_conflicts", ["gpu_busy"])
    assert "transpose" not in first.advice and "[33]" not in first.advice


def test_a_sweep_is_judged_by_its_fastest_block(tmp_path):
    run = public_program("encoder", tmp_path)
    (kernel,) = run.kernels
    assert (kernel.block, kernel.findings, len(kernel.configurations), causes(run)) == (
        (256, 1, 1),
        [],
        6,
        ["gpu_busy"],
    )
    assert "block 256, the fastest" in run_command("show", run.directory).stdout
    configs = [steady_state.Config("k", 4096)] * 3
    assert pick_kernels.choose(configs, [0, 1, 2] * 5, [9, 4, 6] * 5, bytes(15), range(15), None, None) == [1]


def test_a_few_counted_launches_stand_for_a_family_of_grids(tmp_path):
    run = public_program("nw", tmp_path)
    assert run.counted_pct > 90 and "more blocks cannot help" in run.kernels[0].findings[0].advice


def test_two_thirds_of_the_bandwidth_is_no_roof():
    assert causes(chisel.analyze(FIXTURES / "faults/dram_66_percent.csv").kernels[0]) == ["memory_latency"]


def test_findings_lead_in_the_order_of_their_savings(recordings):
    for folder in recordings.iterdir():
        savings = [finding.saving_ns or 0 for _, finding in leading(chisel.analyze(folder))]
        assert savings == sorted(savings, reverse=True)


def test_a_kernel_that_no_rule_fits_is_still_described(recordings):
    shutil.copy(EXAMPLES / "gallery/barrier_wait.cu", recordings / "barrier_wait")
    (warning,) = chisel.analyze(recordings / "barrier_wait").warnings
    assert re.search(
        r"peaks would allow .* issue slots used 61%.*barrier_wait.cu:\d+ has \d+% of its time, waiting", warning
    )

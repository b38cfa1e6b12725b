import json

import pytest
from click.testing import CliRunner

from chisel.analysis import peaks
from chisel.analysis.peaks import Peaks
from chisel.analysis.roofline import place
from chisel.cli.roofline import roofline
from chisel.errors import ChiselError
from chisel.model.counter_names import PRECISIONS
from chisel.model.profile import Kernel, Roofline
from chisel.model.run import Gpu
from chisel.pipeline.tasks import measure_peaks
from chisel.report import run_files
from chisel.store import runs
from support import FIXTURES

ROUND = Peaks("Round", 1e12, {"fp64": 1e12, "fp32": 1e13, "tensor_fp16": 1e14}, "a test", measured=True)


def invoke(*arguments):
    return CliRunner().invoke(roofline, arguments)


def answer(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.exception
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("reported", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "H100 SXM"),
        ("NVIDIA H100 PCIe", "H100 PCIe"),
        ("NVIDIA H100 NVL", "H100 NVL"),
        ("NVIDIA H200", "H200"),
        ("NVIDIA H200 NVL", "H200 NVL"),
        ("NVIDIA A100-SXM4-80GB", "A100 SXM 80GB"),
        ("A100-SXM4-40GB", "A100 SXM 40GB"),
        ("NVIDIA A100 80GB PCIe", "A100 PCIe 80GB"),
        ("NVIDIA A100-PCIE-40GB", "A100 PCIe 40GB"),
        ("NVIDIA B200", "B200"),
        ("NVIDIA L40S", "L40S"),
        ("NVIDIA GeForce RTX 3090", "RTX 3090"),
        ("AMD Instinct MI300X VF", "MI300X"),
        ("AMD Instinct MI325X", "MI325X"),
    ],
)
def test_drivers_names_are_found(reported, name):
    assert peaks.find(reported).name == name


@pytest.mark.parametrize(
    "reported",
    [
        *("NVIDIA GeForce RTX 3090 Ti", "NVIDIA GeForce RTX 4090 Laptop GPU", "NVIDIA GeForce RTX 5090 D"),
        *("NVIDIA H100 80GB HBM3 MIG 1g.10gb", "NVIDIA H100", "NVIDIA GH200 480GB", "NVIDIA GB200", "NVIDIA L40"),
        *("NVIDIA L40S-12Q", "gfx942", "AMD Instinct MI300A", "AMD Radeon Graphics", "NVIDIA", "", None),
    ],
)
def test_a_near_miss_is_never_guessed(reported):
    assert peaks.find(reported) is None


def test_the_table_speaks_the_vocabulary():
    for entry in peaks.TABLE:
        assert {"fp64", "fp32", "tensor_fp16"} <= set(entry.flops_per_s) <= set(PRECISIONS)
        assert peaks.find(entry.name) is entry


def test_measured_ceilings_serve_only_outside_the_table():
    peaks.remember(ROUND)
    peaks.remember(Peaks("NVIDIA H200", 1.0, {}, "a test", measured=True))
    assert peaks.find("Round") == ROUND
    assert not peaks.find("NVIDIA H200").measured


def test_a_launch_is_placed_by_its_busiest_unit():
    streaming = place({"flops_fp32": 1e9, "dram_bytes": 1e9}, 2_000_000, ROUND)
    assert streaming == Roofline(1e9, 1e9, 2_000_000, "fp32", 1e13, 1e12, 1_000_000, "memory", 50.0)
    mixed = place({"flops_tensor_fp16": 1e11, "flops_fp64": 4e9, "dram_bytes": 1e9}, 5_000_000, ROUND)
    assert (mixed.precision, mixed.bound, mixed.floor_ns, mixed.flops) == ("fp64", "compute", 4_000_000, 1.04e11)
    copy = place({"flops_fp32": 0, "dram_bytes": 1e9}, 2_000_000, ROUND)
    assert (copy.precision, copy.bound) == (None, "memory")


def test_what_is_not_known_is_left_out():
    assert place({"flops_fp32": 1}, 1, ROUND) is None
    assert place({"dram_bytes": 1}, 1, ROUND) is None
    assert place({"flops_fp32": 2, "dram_bytes": 1}, 3, None) == Roofline(2, 1, 3)
    assert place({"flops_fp32": 0, "dram_bytes": 0}, 3, ROUND) == Roofline(0, 0, 3)
    assert place({"flops_tensor_fp8": 1e12, "dram_bytes": 1e9}, 1, ROUND).bound is None
    assert place({"flops_tensor_fp8": 1e9, "dram_bytes": 1e9}, 1, ROUND).bound == "memory"


def test_a_matrix_product_on_paper():
    arguments = ("--gpu", "h100", "--dtype", "bf16", "--flops", "2*4096**3", "--bytes", "3*2*4096**2")
    result = answer(*arguments)
    assert (result["gpu"]["name"], result["bound"], result["floor_ns"]) == ("H100 SXM", "compute", 138_912)
    assert (round(result["ridge_flops_per_byte"]), round(result["intensity_flops_per_byte"])) == (295, 1365)
    assert "139 us (compute 139 us, memory 30.0 us)" in invoke(*arguments).stdout


def test_one_count_gives_a_floor_but_no_bound():
    result = answer("--gpu", "H200", "--bytes", "4.8GB")
    assert (result["floor_ns"], result["bound"], result["compute_ns"]) == (1_000_000, None, None)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("2e12", 2e12),
        ("2E+3", 2e3),
        ("4GB", 4e9),
        ("1.5 GiB", 1.5 * 2**30),
        ("2 * 2^10 + 1", 2049),
        ("1,000", 1000),
        ("2*(3+(1+1)^2)", 14),
        ("(1e20)*0.5", 5e19),
        ("0", 0),
    ],
)
def test_amounts(typed, value):
    assert answer("--gpu", "h200", "--bytes", typed)["dram_bytes"] == value


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "-1",
        "nan",
        "inf",
        "9**9**9",
        "9^999",
        "1 2",
        "1,5",
        "4XB",
        "print(1)",
        "0.5",
        "1e-320",
        "1e999",
        "1e999*0",
        "2(3)",
        "(2)(3)",
        "(2",
        "()",
        "(9^99)^9",
    ],
)
def test_bad_amounts(typed):
    assert "is not an amount" in invoke("--gpu", "h200", f"--flops={typed}").stderr


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("h100x8", "H100 SXM"),
        ("gpu-mi300x1-192gb", "MI300X"),
        ("mi300x8", "MI300X"),
        ("l40s", "L40S"),
        ("rtx4090", "RTX 4090"),
    ],
)
def test_a_gpu_type_rents_nothing(typed, name):
    assert answer("--gpu-type", typed)["gpu"]["name"] == name


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--gpu", "3090 ti"), "--measure"),
        (("--gpu", "a100 pcie"), "A100 PCIe 80GB, A100 PCIe 40GB"),
        (("--gpu", "a100", "--dtype", "fp8"), "No tensor_fp8 peak"),
        (("--gpu", "a100", "--dtype", "fp7"), "There is no --dtype"),
        (("--flops", "1"), "Add --gpu"),
        (("--host", "lab"), "Add --measure"),
        (("--max-cost", "1"), "Add --measure"),
        (("h100",), "`chisel roofline --gpu h100`"),
        (("--gpu", "h200", "--measure"), "Keep one"),
        (("latest", "--flops", "1"), "its own operations"),
    ],
)
def test_refusals_name_the_next_step(arguments, words):
    error = invoke(*arguments).exception
    assert isinstance(error, ChiselError)
    assert words in str(error)


@pytest.mark.parametrize("flops", ["0", "1", "1e30"])
@pytest.mark.parametrize("size", ["0", "1", "1e30"])
def test_extreme_amounts_have_an_answer(flops, size):
    arguments = ("--gpu", "h200", "--flops", flops, "--bytes", size)
    assert (answer(*arguments)["dram_bytes"], invoke(*arguments).exit_code) == (float(size), 0)


def test_the_table():
    assert [gpu["name"] for gpu in answer()["gpus"]] == [entry.name for entry in peaks.TABLE]
    assert "MI325X" in invoke().stdout


def test_a_run_gains_its_places_once_its_gpu_is_measured(tmp_path):
    run = runs.create(tmp_path / "chisel-results", "profile")
    run.status, run.gpu = "ok", Gpu("Round")
    run_files.save(run)
    assert "has no counts" in str(invoke("latest").exception)
    counters = {"flops_fp32": 1e9, "dram_bytes": 1e9}
    run.kernels = [Kernel("\x1b[2Jadd", 1, 2_000_000, counters=counters, roofline=place(counters, 2_000_000, None))]
    run_files.save(run)
    assert "--measure" in answer("latest")["warnings"][0]
    peaks.remember(ROUND)
    run_files.save(runs.create(tmp_path / "chisel-results", "run"))
    assert " Roof " in invoke("latest").stdout
    assert answer("latest")["kernels"][0]["share_of_peak_pct"] == 50
    assert invoke("latest").stdout.splitlines()[-1].split() == [
        "?[2Jadd",
        "2.00",
        "ms",
        "1",
        "0.5",
        "0.5",
        "memory",
        "1.00",
        "ms",
        "50.0%",
    ]


def test_ceilings_are_read_from_a_recording():
    output = (FIXTURES / "disasm" / "ceilings.txt").read_text()
    measured = measure_peaks.read(output, "NVIDIA H200", "a test")
    assert measured.measured
    assert 0.8 < measured.bytes_per_s / 4.8e12 < 1
    assert list(measured.flops_per_s) == ["fp64", "fp32", "tensor_tf32", "tensor_fp16", "tensor_fp8", "tensor_int8"]
    assert measure_peaks.read(output.replace("memory", ""), "NVIDIA H200", "a test") is None


def test_a_slice_is_not_remembered_as_its_card():
    output = "device NVIDIA A30 MIG 1g.6gb\nceiling memory 2.0000e+11\nceiling fp32 2.0000e+12\n"
    assert measure_peaks.read(output, "NVIDIA A30", "a test").name == "NVIDIA A30 MIG 1g.6gb"


@pytest.mark.parametrize(
    ("name", "fp32_tflops"),
    [
        ("NVIDIA RTX 4000 Ada Generation", 26.7),
        ("NVIDIA RTX 6000 Ada Generation", 91.1),
        ("NVIDIA B300 SXM6 AC", 75),
        ("AMD Instinct MI350X VF", 144.2),
        ("AMD Instinct MI355X", 157.3),
    ],
)
def test_the_gpus_for_rent_have_peaks(name, fp32_tflops):
    assert peaks.find(name).flops_per_s["fp32"] == pytest.approx(fp32_tflops * 1e12)

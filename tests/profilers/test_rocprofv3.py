"""rocprofv3, through a stand-in that replays published recordings."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import EXAMPLES, rocprof, shared_sample
from support.laptop import AMD_TOOLS, STANDINS

pytestmark = pytest.mark.slow

TRACE, COUNTERS = "amd/mi350x-flash-attn-rocm7", "amd/gfx950-lds-counters-rocm7"


def set_up(laptop, sample, **settings):
    laptop.install(*AMD_TOOLS, recording=shared_sample(sample), **settings)
    return laptop


def total(run):
    return sum(kernel["launches"] for kernel in run["kernels"]), sum(kernel["total_ns"] for kernel in run["kernels"])


@pytest.mark.parametrize("version", ["6.2", "7.0"])
def test_an_amd_gpu_is_traced_by_default(local, version):
    run = set_up(local, TRACE, version=version).json("profile", "echo ran")
    assert total(run) == (45, 1995814)
    assert run["tools"] == {"rocprofv3": "7.0.2" if version == "7.0" else None}
    trace, *passes = local.calls("rocprofv3")
    assert (trace[-3:], len(passes)) == (["--", "echo", "ran"], 3)
    assert Path(run["directory"], "stdout.log").read_text() == "ran\n"
    counted = [kernel for kernel in run["kernels"] if kernel["counted_launches"]]
    assert counted[0] == run["kernels"][0]
    assert len(counted) <= 5
    assert {"TCC_BUBBLE_sum", "TCC_HIT_sum", "SQ_LDS_IDX_ACTIVE", "Cu_Count"} <= set(counted[0]["metrics"])
    assert not [warning for warning in run["warnings"] if warning.startswith("Counters are missing")]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_documented_calls(local):
    set_up(local, TRACE)
    examples = shutil.copytree(EXAMPLES, local.project / "examples")
    local.write({"examples/simple-mm": "#!/bin/sh\necho multiplied\n"})
    library = b"void vector_add(float*a, float*b, float*c, int n) { while (n--) c[n] = a[n] + b[n]; }"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", examples / "libvector_add_hip.so"], input=library, check=True
    )
    assert (
        "multiplied"
        in local.chisel("profile", "--rocprofv3=--sys-trace", "-f", "examples/simple-mm", "./simple-mm").stdout
    )
    files = ("-f", "examples/hip_vector_add_test.py", "-f", "examples/libvector_add_hip.so")
    result = local.chisel("profile", "--rocprofv3=--sys-trace", *files, "python hip_vector_add_test.py")
    assert "added 1048576 numbers" in result.stdout
    assert "flash_attn_func_kernel_0" in result.stdout


@pytest.mark.parametrize("version", ["6.2", "7.0"])
def test_each_pmc_list_is_a_pass_and_launches_count_once(local, version):
    run = set_up(local, COUNTERS, version=version).json(
        "profile", "--rocprofv3=--pmc SQ_INSTS_LDS --pmc SQ_TYPO", "true"
    )
    assert len(local.calls("rocprofv3")) == 2
    assert total(run)[0] == 71
    assert "SQ_INSTS_LDS" in run["kernels"][0]["metrics"]
    assert any("did not come back: SQ_TYPO." in warning for warning in run["warnings"])


def test_a_users_format_and_prefix_keep_the_csv_and_the_children_apart(local):
    assert set_up(local, TRACE).json("profile", "--rocprofv3=--hip-trace --output-format pftrace -o out", "true")[
        "kernels"
    ]
    assert "--kernel-trace --output-format pftrace csv -o out_%pid%" in " ".join(local.calls("rocprofv3")[0])


def test_failures_are_told_apart(local):
    run = set_up(local, TRACE).json("profile", "exit 3", expect=1)
    assert (run["status"], run["exit_code"], total(run)[0]) == ("program_failed", 3, 45)
    assert local.json("profile", "echo 'Fatal error: mine' >&2; exit 1", expect=1)["status"] == "program_failed"
    assert "--bogus" in local.json("profile", "--rocprofv3=--bogus", "true", expect=3)["error"]["message"]
    assert (
        "no kernels" in set_up(local, TRACE, fault="no_kernels").json("profile", "true", expect=3)["error"]["message"]
    )
    assert "clashes" in set_up(local, TRACE, fault="clash").json("profile", "true", expect=3)["error"]["message"]
    assert local.json("profile", "--nsys", "true", expect=2)["status"] == "error"


def with_a_loop(laptop, **settings):
    folder = rocprof.write_loop(laptop.folder / "recording")
    (folder / "values.json").write_text(json.dumps(rocprof.VCOPY))
    laptop.install(*AMD_TOOLS, recording=folder, **settings)
    return laptop


def counted(run):
    return {kernel["name"]: kernel["counted_total_ns"] for kernel in run["kernels"] if kernel["counted_launches"]}


def test_only_a_few_launches_of_the_main_shape_are_counted(local):
    run = with_a_loop(local).json("profile", "true")
    assert "--kernel-iteration-range [2,3,4,6,8]" in " ".join(local.calls("rocprofv3")[1])
    assert counted(run) == {rocprof.COPY: 4 * 4000, rocprof.SCALE: 4 * 1000}
    assert run["kernels"][1]["counters"]["dram_bytes"] == 8_403_904 + 8_388_608
    assert "nccl" not in " ".join(local.calls("rocprofv3")[1])


@pytest.mark.parametrize(
    ("flag", "names"),
    [("--top=1", [rocprof.COPY]), ("--kernel=sc.le", [rocprof.SCALE]), ("--range=tail", [rocprof.SCALE])],
)
def test_the_choice_can_be_steered(local, flag, names):
    assert list(counted(with_a_loop(local).json("profile", flag, "true"))) == names


def test_refused_counters_keep_the_timeline(local):
    run = with_a_loop(local, fault="counters_refused").json("profile", "true")
    assert (len(run["kernels"]), counted(run), len(local.calls("rocprofv3"))) == (3, {}, 2)
    assert any("exceeds the capabilities" in warning for warning in run["warnings"])


def test_an_endless_program_is_stopped_in_the_trace_and_in_each_pass(local):
    run = with_a_loop(local).json("profile", "--delay=0.1", "--duration=0.5", "--budget=3", "sleep 1000")
    assert run["status"] == "ok"
    assert "--collection-period 1:" in " ".join(local.calls("rocprofv3")[0])
    assert len(local.calls("rocprofv3")) > 1


@pytest.mark.parametrize("flags", [[], ["--range=tail"]])
def test_a_release_without_csv_gives_the_same_profile(local, flags):
    expected, found = (with_a_loop(local, fault=fault).json("profile", *flags, "true") for fault in ("", "no_csv"))
    assert "rocpd" in local.calls("rocprofv3")[-1]
    assert (total(found), counted(found), found["warnings"]) == (
        total(expected),
        counted(expected),
        expected["warnings"],
    )
    assert [kernel["counters"] for kernel in found["kernels"]] == [kernel["counters"] for kernel in expected["kernels"]]


def test_after_a_clash_pytorchs_profiler_takes_over(local):
    with_a_loop(local, fault="clash")
    torch = (STANDINS / "torch_module.py").read_text()
    local.write({"main.py": "import torch\ntorch.launch('gemm')\n", "site/torch.py": torch})
    run = local.json("profile", "-f", "main.py", "-f", "site", "-e", "PYTHONPATH=site", "python3 main.py")
    assert (run["status"], [kernel["name"] for kernel in run["kernels"]]) == ("ok", ["gemm"])
    assert any("clashes" in warning and "PyTorch's profiler" in warning for warning in run["warnings"])
    assert len(local.calls("rocprofv3")) == 1


def test_an_environments_own_rocprofv3_is_preferred_unless_the_config_names_one(local):
    with_a_loop(local, fault="clash").write({"main.py": ""})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", local.folder / "venv"], check=True)
    local.install("rocprofv3", folder=local.folder / "venv/bin", recording=local.folder / "recording")
    local.host["python"] = str(local.folder / "venv/bin/python")
    assert len(counted(local.json("profile", "-f", "main.py"))) == 2
    local.host["tools"] = {"rocprofv3": str(local.bin / "rocprofv3")}
    assert "clashes" in local.chisel("profile", "-f", "main.py", expect=3).stderr


@pytest.mark.parametrize(
    ("architecture", "asked", "unknown"), [("gfx950", "RDREQ_128B", "BUBBLE"), ("gfx90a", "TCC_EA_RD", "EA0")]
)
def test_each_architecture_is_asked_for_its_own_counters(local, architecture, asked, unknown):
    with_a_loop(local, architecture=architecture).json("profile", "true")
    words = " ".join(word for call in local.calls("rocprofv3") for word in call)
    assert asked in words and unknown not in words


def test_what_hipcc_builds_finds_the_libraries_of_a_new_rocm(local):
    (local.folder / "opt/rocm/core-7.14/lib").mkdir(parents=True)
    local.env["CHISEL_SYSROOT"] = str(local.folder)
    assert local.out("echo $HIPCC_LINK_FLAGS_APPEND") == f"-Wl,-rpath,{local.folder}/opt/rocm/core-7.14/lib\n"

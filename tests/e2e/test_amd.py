"""rocprofv3, through a stand-in that replays published recordings."""

import shutil
import subprocess

import pytest

from support import EXAMPLES, shared_sample
from support.laptop import AMD_TOOLS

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
    assert local.calls("rocprofv3")[0][-3:] == ["--", "echo", "ran"]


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

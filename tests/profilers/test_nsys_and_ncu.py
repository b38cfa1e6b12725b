"""nsys and ncu, through stand-ins that replay real recordings."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import EXAMPLES, NVIDIA, is_running, write
from support.laptop import NVIDIA_TOOLS, finish

NAIVE = "matmul_naive(const float *, const float *, float *, int)"


@pytest.fixture
def lab(local):
    local.install(*NVIDIA_TOOLS)
    return local


def test_with_no_profiler_named_it_traces_and_prints_the_summary(lab):
    result = lab.chisel("profile", "echo hello")
    assert all(words in result.stdout for words in ("hello", "matmul_naive", "177 ms", "host to device", "GPU busy"))
    assert "Generating" not in result.text
    flags = set(lab.calls("nsys")[0])
    assert {"--cuda-graph-trace=node", "--trace-fork-before-exec=true", "--nvtx-domain-exclude=TSL"} <= flags


def test_two_profilers_make_one_profile(lab):
    run = lab.json("profile", "--ncu", "--nsys", "echo ran")
    kernel = run["kernels"][0]
    assert (kernel["name"], kernel["launches"], kernel["counted_launches"]) == (NAIVE, 5, 5)
    assert 95 < kernel["memory_pct"] < 97
    assert run["artifacts"] == [
        f"artifacts/{name}"
        for name in ("ncu.csv", "ncu.ncu-rep", "ncu.sass.csv", "ncu.source.csv", "nsys.nsys-rep", "nsys.sqlite")
    ]
    folder = Path(run["directory"])
    assert (folder / "stdout.log").read_text() == "ran\nran\n"
    assert json.loads((folder / "run.json").read_text()) == run == lab.json("show")
    assert "matmul_naive" in (folder / "report.html").read_text()


def test_a_compressed_ncu_report_is_exported_too(lab):
    lab.install("ncu", fault="compressed")
    run = lab.json("profile", "--ncu", "true")
    assert (run["kernels"][0]["counted_launches"], "artifacts/ncu.ncu-repz" in run["artifacts"]) == (5, True)


def test_raw_flags_pass_through_and_overrule_ours(lab):
    run = lab.json(
        "profile",
        "--nsys",
        "-t cuda -s cpu -o /elsewhere/mine",
        "--ncompute=--set full -k 'regex:a b' -o c.ncu-rep",
        "true",
    )
    nsys, ncu = lab.calls("nsys")[0], lab.calls("ncu")[0]
    assert nsys[:5] == ["profile", "-t", "cuda", "-s", "cpu"]
    assert ncu[:6] == ["--set", "full", "-k", "regex:a b", "--clock-control", "none"]
    assert {"artifacts/mine.nsys-rep", "artifacts/c.ncu-rep"} <= set(run["artifacts"])
    lab.chisel("profile", "--ncu=--clock-control base", "true")
    assert "none" not in lab.calls("ncu")[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [("--nsys", "echo x"), ("--nsys=", "echo x"), ("--nsys", "", "echo x"), ("--nsys", "--", "echo", "x")]
)
def test_a_bare_or_empty_nsys_runs_the_command(lab, arguments):
    assert lab.chisel("profile", *arguments).stdout.startswith("x\n")
    assert len(lab.calls("nsys")) == 2


def test_arguments_stay_unchanged_under_a_profiler(lab):
    words = ["('advanced', {'par-tile': (32, 4, 4)})", "a b", "$HOME", "--help"]
    result = lab.chisel("profile", "--nsys", "--ncu", "--", "python3", "-c", "import sys; print(sys.argv[1:])", *words)
    assert result.stdout.splitlines()[:2] == [str(words)] * 2


def test_the_documented_calls(lab):
    shutil.copytree(EXAMPLES, lab.project / "examples")
    binary = Path(shutil.which("true")).read_bytes() if sys.platform == "linux" else "#!/bin/sh\n"
    lab.write({"examples/kernel.out": binary})  # without its executable bit, as from Windows
    flags = "--nsys=--trace=cuda --cuda-memory-usage=true"
    assert lab.json("profile", flags, "-f", "examples/kernel.out", "./kernel.out")["kernels"]
    assert lab.json("profile", flags, "-f", "examples/kernel.out", "examples/kernel.out")["kernels"]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.folder / "env"], check=True)
    torch = "from unittest.mock import MagicMock\nm = MagicMock()\nm.relu().mean().item.return_value = 1.0\n__getattr__ = lambda n: getattr(m, n)"
    files = {
        "torch/__init__.py": torch,
        "torch/version.py": "cuda = '13'",
        "torch-2.dist-info/METADATA": "Name: torch\nVersion: 2",
    }
    write(next((lab.folder / "env").glob("lib/*/site-packages")), files)
    lab.host["path"].append(str(lab.folder / "env/bin"))
    assert "mean 1.000" in lab.chisel("profile", flags, "-f", "examples", "python examples/simple_gpu_test.py").stdout


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--nsys=--bogus", "--nsys=--trace=bogus", "--ncu=--bogus"])
def test_a_refused_flag_is_the_profilers_failure(lab, flag):
    run = lab.json("profile", flag, "true", expect=3)
    assert (run["status"], run["exit_code"], "bogus" in run["error"]["message"]) == ("profiler_failed", None, True)


def test_a_failed_program_keeps_its_trace_and_is_not_run_again(lab):
    run = lab.json("profile", "--nsys", "--ncu", "exit 139", expect=1)
    assert (run["status"], run["exit_code"], len(run["kernels"])) == ("program_failed", 139, 2)
    assert lab.calls("ncu") == []


def test_a_crashed_profiler_never_shows_the_previous_runs_numbers(lab):
    assert lab.json("profile", "true")["kernels"]
    lab.install("nsys", fault="crash")
    run = lab.json("profile", "true", expect=3)
    assert (run["status"], run["exit_code"], run["kernels"]) == ("profiler_failed", 0, [])
    assert "nsys itself was killed by SIGSEGV" in run["error"]["message"]


@pytest.mark.slow
def test_a_profile_without_kernels_says_why(lab):
    lab.install("nsys", recording=NVIDIA / "no_kernels.sqlite")
    lab.install("ncu", fault="no_kernels")
    for profiler in ("--nsys", "--ncu"):
        run = lab.json("profile", profiler, "true", expect=3)
        assert (run["exit_code"], run["error"]["message"]) == (0, f"{profiler[2:]} recorded no kernels.")
        assert "uses the GPU" in run["error"]["hint"]
    lab.install("nvidia-smi", fault="no_driver")
    assert "NVIDIA driver" in lab.json("profile", "true", expect=3)["error"]["message"]
    lab.install("nsys", fault="no_libdw")
    assert "libdw1" in lab.json("profile", "true", expect=3)["error"]["hint"]


def test_without_counter_permission_the_timeline_is_kept(lab):
    lab.install("ncu", fault="permission")
    run = lab.json("profile", "--nsys", "--ncu", "true", expect=3)
    assert "Counters are missing" in run["error"]["message"]
    assert "NVreg_RestrictProfilingToAdminUsers" in run["error"]["hint"]
    assert (run["kernels"][0]["launches"], run["kernels"][0]["memory_pct"]) == (5, None)


def test_sudo_keeps_the_programs_python_and_variables_and_never_waits(lab):
    lab.install("sudo")
    lab.write({"p.py": "import os, sys; print(os.environ['GIVEN'], 'system-python' in sys.prefix)"})
    assert lab.chisel("profile", "--ncu", "--sudo", "-f", "p.py", "-e", "GIVEN=canary").stdout.startswith(
        "canary True\n"
    )
    assert "canary" not in str(lab.calls("sudo"))
    lab.install("sudo", fault="password")
    assert "never waits for a password" in lab.json("profile", "--ncu", "--sudo", "true", expect=3)["error"]["message"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets the agent find a job's daemons")
@pytest.mark.parametrize("sudo", [(), ("--sudo",)])
def test_a_hung_ncu_is_killed_with_its_children_and_results_are_kept(lab, sudo):
    lab.install("ncu", fault="hang")
    lab.install("sudo")
    run = lab.json("profile", "--nsys", "--ncu", *sudo, "--timeout", "3", "true", expect=1)
    assert (run["status"], run["kernels"][0]["counted_launches"]) == ("timed_out", 5)
    assert not any(map(is_running, (lab.folder / "hung").read_text().split()))
    assert "::regex:^(?!.*nccl).*$:^(1|2|3|4|5|6|7|8|9|10)$" in lab.calls("ncu")[0]


def test_an_interrupted_trace_is_stopped_in_order_and_kept(lab):
    process = lab.start("profile", "echo up; sleep 600")
    assert process.stdout.readline() == "up\n"
    process.send_signal(signal.SIGINT)
    assert "matmul_naive" in finish(process, expect=130).stdout
    assert [call[0] for call in lab.calls("nsys")] == ["profile", "stop", "export"]


def test_a_program_that_the_profiler_ends_on_purpose_is_a_success(lab):
    run = lab.json("profile", "--nsys=--duration=0.3", "sleep 600")
    assert (run["status"], run["exit_code"]) == ("ok", None)


def test_a_program_that_dies_alone_is_no_success_under_a_duration(lab):
    run = lab.json("profile", "--nsys=--duration=600", "kill -KILL $$", expect=1)
    assert (run["status"], run["exit_code"]) == ("program_failed", 137)


def test_a_canary_is_scrubbed_or_warned_of(lab):
    run = lab.json("profile", "--nsys", "--ncu", "-e", "CANARY=tweet-8c1f07", 'test "${#CANARY}" = 12')
    holders = [path.name for path in lab.project.rglob("*") if path.is_file() and b"tweet-8c1f07" in path.read_bytes()]
    assert holders == ["nsys.nsys-rep"]
    assert any("nsys.nsys-rep" in warning and "CANARY" in warning for warning in run["warnings"])


def test_a_chosen_version_is_used_recorded_and_named_for_the_gui(lab):
    lab.install("ncu", folder=lab.folder / "new", version="2026.3.0.0")
    lab.host["tools"] = {"ncu": str(lab.folder / "new" / "ncu")}
    assert "opens in Nsight Compute 2026.3 or later" in lab.chisel("profile", "--ncu", "true").stderr
    assert lab.json("show")["tools"] == {"ncu": "2026.3.0.0"}


def test_a_profiler_of_the_wrong_vendor_is_refused(lab):
    error = lab.json("profile", "--rocprofv3", "true", expect=2)["error"]
    assert ("NVIDIA H100" in error["message"], "--nsys" in error["hint"]) == (True, True)


def test_init_can_bring_the_profiler(local):
    local.install("nvidia-smi")
    local.install("nsys", folder=local.folder / "module")
    assert local.json("profile", "true", expect=3)["error"]["message"] == "nsys was not found on local."
    local.write({"chisel.yaml": f"init: export PATH={local.folder}/module:$PATH\n"})
    assert local.json("profile", "true")["kernels"]


def test_a_pulled_file_is_not_taken_for_a_report(lab):
    run = lab.json(
        "profile", "--pull", "*.sqlite", "--pull", "*-rep", "echo mine > nsys.sqlite; echo x > other.nsys-rep"
    )
    assert Path(run["directory"], "artifacts/pulled/nsys.sqlite").read_text() == "mine\n"
    assert (run["status"], len(run["kernels"])) == ("ok", 2)


def test_doctor_shows_what_it_found_and_names_each_fix(lab):
    (lab.bin / "nvcc").unlink()
    checks = {check["name"]: check for check in lab.json("doctor", expect=3)["checks"]}
    assert (checks["gpu"]["state"], checks["nsys"]["detail"].split()[0]) == ("ok", "2025.3.1.0")
    assert (checks["nvcc"]["state"], "CUDA toolkit" in checks["nvcc"]["fix"]) == ("fault", True)
    # The trial is a real kernel launch, which cannot succeed where the GPU is a stand-in.
    if not shutil.which("nvidia-smi"):
        assert [checks[name]["state"] for name in ("trace", "counters")] == ["fault", "fault"]
    lab.install("ncu", fault="permission")
    assert "NVreg_RestrictProfilingToAdminUsers" in lab.chisel("doctor", expect=3).stdout

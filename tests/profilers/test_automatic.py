"""The automatic profile on NVIDIA, with stand-ins that replay the demo's recording."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, is_running, wait_for, write
from support.laptop import NVIDIA_TOOLS

BEFORE = ROOT / "client/chisel/data/demo/before"


@pytest.fixture
def lab(local):
    local.install(*NVIDIA_TOOLS, recording=BEFORE / "nsys.sqlite")
    local.install("ncu", recording=BEFORE / "ncu.csv")
    return local


def counter_passes(lab):
    return [call for call in lab.calls("ncu") if "--import" not in call]


def test_it_traces_announces_the_second_run_and_names_the_line(lab):
    lab.write({"src/transpose.cu": (BEFORE / "transpose.cu").read_text()})
    result = lab.chisel("profile", "--json", "-f", "src/transpose.cu", "--pull", "out", "echo once; echo run >> out")
    run = result.json
    assert "Traced transpose: 1.10 ms, the median of 20 launches\nchisel: Running the program again" in result.stderr
    assert result.stderr.count("once\n") == 1
    assert Path(run["directory"], "artifacts/out").read_text() == "run\n"
    assert (run["kernels"][0]["findings"][0]["cause"], run["counted_pct"]) == ("uncoalesced_stores", 100)
    assert run["kernels"][0]["findings"][0]["source"]["line"] == 11
    assert (run["tools"].keys(), run["warnings"]) == ({"nsys", "ncu"}, [])
    (words,) = counter_passes(lab)
    assert words[words.index("--kernel-name") + 1] == "regex:^(_Z9transposePKfPf)$"
    assert words[words.index("--clock-control") + 1] == "none"


def test_an_endless_program_is_traced_for_a_while_and_stopped_once_it_is_counted(lab, tmp_path):
    run = lab.json("profile", "--duration", "1", f"echo $$ > {tmp_path}/pid; {wait_for('never')}")
    assert (run["status"], run["counted_pct"], len(counter_passes(lab))) == ("ok", 100, 1)
    assert not is_running(int((tmp_path / "pid").read_text()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "arguments", "said"),
    [
        ("permission", [], "ERR_NVGPUCTRPERM"),
        ("no_kernels", [], "Counters are missing for 1 of the chosen"),
        ("hang", ["--budget", "0.1"], "time ran out"),
        ("", ["--kernel", "absent"], "no traced kernel fits --kernel 'absent'"),
        ("", ["--range", "it's"], "no traced kernel fits --range"),
        (None, [], "has no ncu"),
    ],
)
def test_without_counters_the_timeline_stays_and_the_run_says_what_is_missing(lab, fault, arguments, said):
    lab.install("ncu", recording=BEFORE / "ncu.csv", fault=fault)
    if fault is None:
        (lab.bin / "ncu").unlink()
    run = lab.json("profile", *arguments, "true")
    assert (run["status"], run["kernels"][0]["launches"], run["findings"][0]["cause"]) == ("ok", 20, "gpu_busy")
    assert said in " ".join(run["warnings"])


def test_a_program_that_fails_is_not_run_again(lab):
    assert lab.json("profile", "false", expect=1)["status"] == "program_failed"
    assert counter_passes(lab) == []


@pytest.mark.parametrize("arguments", [["--kernel", "("], ["--duration", "0"], ["--delay", "-1"], ["--budget", "nan"]])
def test_steering_that_cannot_work_is_refused(lab, arguments):
    assert arguments[0] in lab.json("profile", *arguments, "true", expect=2)["error"]["message"]


def test_triton_s_tuner_is_recorded_and_then_answered_without_launching(tmp_path, monkeypatch):
    tuner = """
class Autotuner:
    base_fn = print
    def _bench(self, *arguments, config):
        print("launched")
        return [config / 10, 0, 0]
"""
    write(tmp_path, {"triton/__init__.py": "", "triton/runtime/__init__.py": "", "triton/runtime/autotuner.py": tuner})
    program = "from triton.runtime.autotuner import *; print([Autotuner()._bench(config=c)[0] for c in (2, 1)])"
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "remote_agent/chisel_probes/python_site"))
    outputs = []
    for variable in ("CHISEL_RECORD_TUNING", "CHISEL_REPLAY_TUNING"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, str(tmp_path / "tuning"))
            outputs.append(subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True).stdout)
    assert outputs == ["launched\nlaunched\n[0.2, 0.1]\n", "[0.2, 0.1]\n"]
    assert [json.loads(line)["config"] for line in (tmp_path / "tuning").read_text().splitlines()] == ["2", "1"]

"""nsys and ncu start while nvcc runs, and a rerun counts last time's kernels before its trace is ready."""

import json
import os
import tarfile
from pathlib import Path

import pytest

from support import ROOT, is_running
from support.laptop import NVIDIA_TOOLS, executable, finish, read_until
from support.wiretap import Wiretap

BEFORE = ROOT / "client/chisel/data/demo/before"
PROGRAM = """#include <cstdio>
#include <cstdlib>
int main() {{
  FILE* log = fopen("{log}", "a");
  fprintf(log, "{word}%s\\n", getenv("CHISEL_GATE") ? " with our variable" : "");
  return {code};
}}
"""


@pytest.fixture
def lab(local):
    local.install(*NVIDIA_TOOLS, recording=BEFORE / "nsys.sqlite")
    local.install("ncu", recording=BEFORE / "ncu.csv")
    return local


def edit(lab, word, code=0):
    lab.write({"main.cu": PROGRAM.format(log=lab.folder / "starts", word=word, code=code)})


def starts(lab):
    return (lab.folder / "starts").read_text().splitlines()


def before(lab, tool, script):
    """Makes a stand-in run this first."""
    real = (lab.bin / tool).read_text().partition("\n")[2]
    executable(lab.bin / tool, f"{script}\n{real}")


def until(condition):
    return f"until {condition}; do sleep 0.02; done"


def hold_nvcc_until_the_profilers_start(lab):
    (calls := lab.folder / "calls").unlink()
    before(lab, "nvcc", f"""[ "$1" = --version ] || {until(f"grep -qs ncu {calls} && grep -q nsys {calls}")}""")


def counter_passes(lab):
    return [call for call in lab.calls("ncu") if "--import" not in call]


def test_the_profilers_wait_for_the_new_program_and_count_it_before_the_trace_is_exported(lab):
    edit(lab, "old")
    lab.json("profile", "-f", "main.cu")
    edit(lab, "new")
    hold_nvcc_until_the_profilers_start(lab)
    before(lab, "nsys", f"""[ "$1" != export ] || {until(f"[ $(grep -c new {lab.folder}/starts) = 2 ]")}""")
    run = lab.json("profile", "-f", "main.cu")
    assert (starts(lab), len(counter_passes(lab))) == (["old", "old", "new", "new"], 1)
    assert (run["counted_pct"], run["warnings"]) == (100, [])
    assert not Path(run["directory"], "build.log").exists()


def test_a_wrong_guess_is_thrown_away(lab):
    edit(lab, "old")
    lab.json("profile", "-f", "main.cu")
    (last,) = lab.remote.glob("workspaces/*/counted-*")
    right = json.loads(last.read_text())
    last.write_text(json.dumps([word.replace("transpose", "renamed") for word in right]))
    before(lab, "nsys", f"""[ "$1" != export ] || {until(f"grep -q renamed {lab.folder}/calls")}""")
    run = lab.json("profile", "-f", "main.cu")
    assert ["renamed" in " ".join(call) for call in counter_passes(lab)] == [False, True, False]
    assert (run["counted_pct"], run["warnings"], json.loads(last.read_text())) == (100, [], right)


@pytest.mark.parametrize(("code", "status", "later"), [(1, "program_failed", ["new"]), ("}", "build_failed", [])])
def test_after_a_failure_nothing_more_runs_and_no_profiler_is_left(lab, code, status, later):
    edit(lab, "old")
    lab.json("profile", "-f", "main.cu")
    edit(lab, "new", code)
    for tool in ("nsys", "ncu"):
        before(lab, tool, f"echo $$ >> {lab.folder}/pids")
    hold_nvcc_until_the_profilers_start(lab)
    assert lab.json("profile", "-f", "main.cu", expect=1)["status"] == status
    assert starts(lab) == ["old", "old", *later]
    assert not any(is_running(int(pid)) for pid in (lab.folder / "pids").read_text().split())


@pytest.mark.parametrize("arguments", [["--cold"], ["--pull", "out"], ["--duration", "60"], ["--timeout", "60"]])
def test_some_runs_make_no_guess(lab, arguments):
    edit(lab, "old")
    assert lab.json("profile", "-f", "main.cu", *arguments)["counted_pct"] == 100
    assert not list(lab.remote.glob("workspaces/*/counted-*"))


def test_the_last_runs_kernels_are_no_guess_for_another_filter(lab):
    edit(lab, "old")
    lab.json("profile", "-f", "main.cu")
    lab.chisel("profile", "-f", "main.cu", "--kernel", "absent")
    assert (starts(lab), len(counter_passes(lab))) == (["old"] * 3, 1)


def hold_ncu_until_seen(lab, folder):
    with tarfile.open(ROOT / "tests/fixtures/nvidia/diagnosis.tar.xz") as recordings:
        (folder / "trace.sqlite").write_bytes(recordings.extractfile("./transfer_bound-before/nsys.sqlite").read())
    lab.install("nsys", recording=folder / "trace.sqlite")
    before(lab, "ncu", f"""[ "$1" != --clock-control ] || {until(f"[ -e {folder}/seen ]")}""")


def test_the_timelines_findings_come_while_ncu_still_runs(lab, tmp_path):
    hold_ncu_until_seen(lab, tmp_path)
    process = lab.start("profile", "--json", "true")
    said = read_until(process.stderr, "From the trace alone")
    (tmp_path / "seen").touch()
    finding = finish(process).json["findings"][0]
    assert finding["cause"] == "transfer_bound" and said.endswith(finding["evidence"])


@pytest.mark.parametrize("verdict", ["cut before", "cut after"])
def test_a_link_that_is_cut_at_the_preview_says_its_findings_once(laptop, sshd, tmp_path, verdict):
    laptop.use_ssh(sshd.client_config("lab"), "openssh")
    laptop.install(*NVIDIA_TOOLS, recording=BEFORE / "ncu.csv")
    hold_ncu_until_seen(laptop, tmp_path)
    laptop.env["PATH"] = f"{laptop.bin}{os.pathsep}{os.environ['PATH']}"  # where the wiretap puts its ssh
    verdicts = [verdict]

    def on_message(name):
        if name != "receiving preview":
            return None
        return verdicts.pop() if verdicts else (tmp_path / "seen").touch()

    with Wiretap(laptop) as tap:
        tap.on_message = on_message
        done = laptop.chisel("profile", "--json", "true")
    assert (tmp_path / "seen").exists()
    assert done.stderr.count(done.json["findings"][0]["evidence"]) == 1

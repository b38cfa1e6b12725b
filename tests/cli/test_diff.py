"""`chisel diff`, and a profile's difference from the last one, on a real trace and a slowed copy of it."""

import contextlib
import shutil
import sqlite3
import tarfile

import pytest
import tomlkit

import chisel
from chisel.dashboard import pages
from chisel.model.request import Request
from chisel.pipeline import baseline
from chisel.report import run_files
from chisel.report.html import comparison
from chisel.report.sections.comparison import shown_step
from chisel.store import runs
from support import NVIDIA
from support.laptop import NVIDIA_TOOLS

TRACE = NVIDIA / "triton_softmax.sqlite"


@pytest.fixture
def slowed(tmp_path):
    path = shutil.copyfile(TRACE, tmp_path / "slowed.sqlite")
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = 2 * start, end = 2 * end")
    return path


def test_reports_are_compared_and_gate_ci(laptop, slowed):
    failed = laptop.json("diff", TRACE, slowed, "--fail-if-slower", "10", expect=5)
    assert failed["status"] == "regressed" and "slower" in failed["error"]["message"]
    assert failed["kernels"][0]["change_pct"] == pytest.approx(100, abs=2)
    passed = laptop.chisel("diff", failed["after"]["run_id"], failed["before"]["directory"], "--fail-if-slower=10%")
    assert "x faster" in passed.stdout and "Passed" in passed.stdout
    assert "| slower |" in laptop.chisel("diff", "--markdown").stdout


def recorded(cause, folder):
    """With the fault, and after its fix."""
    with tarfile.open(NVIDIA / "diagnosis.tar.xz") as archive:
        for member in archive:
            if member.isfile() and f"{cause}-" in member.name:
                (folder / member.name).parent.mkdir(exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return [chisel.analyze(folder / f"{cause}-{which}") for which in ("before", "after")]


def test_a_loop_that_moved_into_its_kernel_is_judged_by_totals(tmp_path):
    slow, fast = recorded("launch_bound", tmp_path)
    gain = chisel.diff(slow, fast, fail_if_slower_pct=5)
    assert (gain.status, gain.verdict, gain.before_ns, gain.after_ns) == ("ok", "faster", 21_050_943, 49_664)
    assert gain.noise_pct < 25
    loss = chisel.diff(fast, slow, fail_if_slower_pct=5)
    assert [change.name for change in loss.regressions] == ["decay(float *, int)", "steady state"]


@pytest.mark.parametrize(
    ("cause", "factor"),
    [("transfer_bound", 267), ("host_bound", 18), ("sync_in_loop", 3.6), ("allocation_in_loop", 3.3)],
)
def test_idle_time_and_copies_fail_the_gate(cause, factor, laptop, tmp_path):
    slow, fast = recorded(cause, tmp_path)
    gain = chisel.diff(slow, fast, fail_if_slower_pct=5)
    assert gain.status == "ok" and gain.steady_state.speedup == pytest.approx(factor, rel=0.1)
    change, name = (gain.step, "step") if shown_step(gain.to_json()) else (gain.steady_state, "idle time")
    assert change.speedup == pytest.approx(factor, rel=0.15)
    assert name in pages.difference(fast, slow).lower()
    fast.since_last = gain.to_json()
    assert f"{name}: {change.speedup:.2f}x faster" in str(comparison.since_last(fast))
    for flags in ([], ["--markdown"]):
        shown = laptop.chisel("diff", fast.directory, slow.directory, "--fail-if-slower=10", *flags, expect=5).stdout
        assert f"{name}: {change.speedup:.2f}x slower" in shown.lower()


def test_the_demo_gives_way_to_real_runs(laptop, slowed):
    laptop.chisel("demo")
    assert laptop.json("diff")["verdict"] == "faster"
    real = laptop.json("diff", TRACE, slowed)["after"]
    laptop.chisel("demo")
    assert laptop.json("diff")["after"] == real
    assert "empty" in laptop.json("analyze", "", expect=2)["error"]["message"]


def test_the_targets_of_one_command_share_a_batch(local, in_process_server):
    local.use_ssh(in_process_server.client_config("lab"), "paramiko")
    hosts = {"local": local.host, "lab": {"remote_dir": str(local.folder / "lab")}}
    (local.folder / "config.toml").write_text(tomlkit.dumps({"hosts": hosts}))
    both = ("run", "--host", "local", "--host", "lab", "true")
    batches = [{run["request"]["batch"] for run in local.json(*both)["runs"]} for _ in range(2)]
    assert list(map(len, batches)) == [1, 1] and batches[0] != batches[1]


def test_each_target_is_compared_with_its_own_earlier_run(tmp_path):
    made, kernels = [], chisel.analyze(TRACE).kernels
    for batch, host in ["1a", "1b", "2a", "2b"]:
        run = runs.create(tmp_path / "results", "profile")
        run.status, run.host, run.gpu, run.kernels = "ok", host, chisel.Gpu("H100"), kernels
        run.request = {**Request(str(tmp_path)).to_json(), "batch": batch}
        run_files.save(run)
        baseline.note_difference(run)
        made.append(run)
    earlier = [run.since_last and run.since_last["before"]["run_id"] for run in made]
    assert earlier == [None, None, made[0].run_id, made[1].run_id]
    assert chisel.diff(output_dir=tmp_path / "results").before.run_id == made[1].run_id


def test_the_package_lists_its_names():
    assert {name for name in dir(chisel) if not name.startswith("__")} == set(chisel.__all__)


def test_the_api_and_its_errors(slowed):
    with pytest.raises(chisel.UsageError, match="no profiles"):
        chisel.diff()
    first = chisel.analyze(TRACE)
    with pytest.raises(chisel.UsageError, match="No earlier run"):
        chisel.diff()
    assert chisel.diff("latest", slowed, fail_if_slower_pct=50).status == "regressed"
    assert chisel.diff(first, TRACE, fail_if_slower_pct=0).verdict == "same"
    assert isinstance(chisel.diff(first.run_id), chisel.Comparison)
    for call, said in [
        (lambda: chisel.diff(first, "nonsense"), "No run matches"),
        (lambda: chisel.diff(slowed), "nothing to compare"),
        (lambda: chisel.diff(first, first.run_id), "Both sides"),
        (lambda: chisel.diff(slowed, slowed.name), "Both sides"),
        (lambda: chisel.run("true", env=["A=1"]), "env: expected `object`"),
        (lambda: chisel.run("true", cflags=["-O2"]), "cflags: expected"),
        (lambda: chisel.run("true", sudo="no"), "sudo: expected"),
        (lambda: chisel.run(["sleep", 1]), "command.1.: expected"),
        (lambda: chisel.analyze(None), "paths.0.: expected"),
        (lambda: chisel.analyze(""), "empty"),
        (lambda: chisel.analyze(TRACE, output_dir=5), "output_dir: expected"),
        (lambda: chisel.load_run(5), "reference: expected"),
        (lambda: chisel.diff(1, 2), "before: expected"),
        (lambda: chisel.diff(fail_if_slower_pct=float("nan")), "cannot be applied"),
        (lambda: chisel.profile("true", top=0), "top 0 is out of range"),
        (lambda: chisel.profile("true", delay_s="5"), "delay_s: expected"),
    ]:
        with pytest.raises(chisel.UsageError, match=said):
            call()


def test_a_profile_shows_its_difference_from_the_last_comparable_one(local, slowed):
    local.install(*NVIDIA_TOOLS, recording=TRACE)
    local.write({"train.py": "steps = 1\n"})
    first = local.json("profile", "--nsys", "-f", "train.py", "true")
    assert first["since_last"] is local.json("profile", "--nsys", "echo other")["since_last"] is None

    local.install(*NVIDIA_TOOLS, recording=slowed)
    local.write({"train.py": "steps = 2\n"})
    local.chisel("rerun", first["run_id"], "--detach")
    shown = local.chisel("attach").stdout
    assert f"Since run {first['run_id']}" in shown and "x slower" in shown
    assert local.json("show")["since_last"]["before"]["run_id"] == first["run_id"]
    assert "-steps = 1\n+steps = 2\n" in local.chisel("diff").stdout

    assert local.json("profile", "--nsys", "--build", "false", "true", expect=1)["since_last"] is None
    assert "build_failed" in local.json("diff", "--fail-if-slower", "5", expect=2)["error"]["message"]


def test_finding_the_last_run_opens_no_others(tmp_path, monkeypatch):
    root, kernels = tmp_path / "results", chisel.analyze(TRACE).kernels

    def profiled(command="./a", gpu="H100", profilers=()):
        run = runs.create(root, "profile")
        run.status, run.command, run.gpu, run.kernels = "ok", command, chisel.Gpu(gpu), kernels
        run.request = Request(str(tmp_path), profilers=dict.fromkeys(profilers, "")).to_json()
        run_files.save(run)
        baseline.note_difference(run)
        return run

    first, damaged = profiled(), profiled()
    (damaged.directory / "run.json").write_text("{")
    assert [run.since_last for run in (profiled("./b"), profiled(gpu="H200"), profiled(profilers=["ncu"]))] == [
        None
    ] * 3
    opened, load = [], runs.load
    monkeypatch.setattr(runs, "load", lambda directory: opened.append(directory) or load(directory))
    assert profiled().since_last["before"]["run_id"] == first.run_id
    assert opened == [damaged.directory, first.directory]

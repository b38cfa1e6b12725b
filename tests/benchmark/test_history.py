"""The commands, from `new` to a leaderboard."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import chisel
from chisel.benchmark import scaffold
from chisel.errors import UsageError
from chisel.report import run_files
from support import wait_until, write

SLOW = "import time\ndef reference(inputs):\n    time.sleep(0.03)\n    return inputs[0] * 2\n"
SMALL = ["--device", "cpu", "--shape", "8,8", "--trials", 4]


def version(pause_s, factor=2):
    return f"import time\nPAUSE = {pause_s}\ndef run(inputs):\n    time.sleep(PAUSE)\n    return inputs[0] * {factor}\n"


def test_two_versions_of_one_name_with_their_own_imports(bencher):
    bencher.name = None  # with no target named, the CPU is this machine's
    bencher.env["CHISEL_REMOTE_DIR"] = str(bencher.remote)
    for folder, pause_s in (("old", 0), ("new", 0.1)):
        bencher.write({f"{folder}/kernel.py": "from inner import run", f"{folder}/inner.py": version(pause_s)})
    bencher.write({"reference.py": SLOW})
    arguments = ["new/kernel.py", "reference.py", "--baseline", "old/kernel.py", "--python", sys.executable]
    result = bencher.chisel("bench", *arguments, *SMALL, "--fail-if-slower", 5, expect=5)
    assert re.search(
        r"new/kernel.py on .*: slower, .*( the baseline's speed|slower than the baseline) \(95% interval", result.stdout
    )
    assert "[5/5] 8x8 float32" in result.stderr
    run = bencher.json("show")
    assert (run["kind"], run["status"], run["verdict"], run["speedup"] < 1) == ("bench", "regressed", "slower", True)
    assert "Verdict" in Path(run["directory"], "report.html").read_text()
    summary = bencher.chisel("show", "--markdown").stdout
    assert re.match(r"### new/kernel.py on .*: slower", summary) and "\n| 8x8 float32 | " in summary
    assert "the limit is 5%" in summary


def test_a_detached_verify_is_judged_on_collection_and_can_be_run_again(bencher):
    code = "import os\nreference = lambda i: i[0] * 2\ndef run(inputs):\n    raise KeyError(os.environ['KEY'])"
    bencher.write({"k.py": code})
    assert bencher.json("verify", "k.py", *SMALL[:4], "--detach", "-e", "KEY=hunter2")["status"] == "running"
    run = bencher.json("attach", expect=4)
    assert (run["status"], run["verdict"], run["speedup"]) == ("rejected", "invalid", None)
    assert (
        "(k.py:4)" in run["error"]["message"]
        and 'k.py", line 4, in run' in Path(run["directory"], "stderr.log").read_text()
    )
    assert "hunter2" not in Path(run["directory"], "report.html").read_text()
    bencher.write({"k.py": code.replace("raise KeyError(os.environ['KEY'])", "return inputs[0] + inputs[0]")})
    assert bencher.json("rerun", "-e", "KEY=x")["verdict"] == "correct"


def test_cancelling_leaves_no_worker(bencher):
    from support import processes

    flag = bencher.folder / "hung"
    bencher.write(
        {"k.py": f"import time\nreference = lambda i: i[0]\ndef run(i):\n    open({str(flag)!r}, 'w'); time.sleep(999)"}
    )
    bencher.chisel("bench", "k.py", *SMALL, "--detach", "-e", f"MARK={flag}")
    wait_until(flag.exists)
    assert bencher.json("cancel", expect=130)["verdict"] is None
    wait_until(lambda: not processes.carrying("MARK", flag))


def test_the_python_api_and_a_target_without_a_gpu(needs_torch, tmp_path, monkeypatch):
    monkeypatch.setenv("CHISEL_REMOTE_DIR", str(tmp_path / "remote"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    write(tmp_path, {"k.py": version(0) + SLOW})
    here = {"host": "local", "python": sys.executable}
    run = chisel.bench(
        "k.py", shapes=[(4, 4), (5,)], dtypes="bf16", constants={"PAUSE": 0.001}, trials=3, device="cpu", **here
    )
    assert [case.name for case in run.bench.cases] == ["4x4 bfloat16", "5 bfloat16"]
    assert chisel.load_run().bench == run.bench and isinstance(run.bench.speedup, chisel.Speedup)
    assert "sees no GPU" in chisel.verify("k.py", **here).error.message
    with pytest.raises(UsageError, match="Unknown option 'shape'"):
        chisel.verify("k.py", shape=(4, 4))


def timed(harness, code, time_ns, device="A GPU", **options):
    """A real run, with a time that the test chooses."""
    run = harness.bench({"candidate.py": code, "reference.py": "reference = lambda i: i[0] * 2"}, trials=2, **options)
    cases = [
        replace(case, candidate=case.candidate and replace(case.candidate, median_ns=time_ns))
        for case in run.bench.cases
    ]
    run.bench = replace(run.bench, device=device, cases=cases)
    run_files.save(run)
    return run


def test_history_ranks_like_with_like_and_gives_the_best_back(harness, laptop, tmp_path):
    first, best = timed(harness, version(0), 4000), timed(harness, version(1e-9), 1000)
    timed(harness, version(0) + "# elsewhere", 10, device="Another | GPU")
    timed(harness, version(0) + "# an easier task", 10, skip=["extreme"])
    timed(harness, version(0, factor=3), 1)
    current = timed(harness, version(2e-9), 2000)
    boards = laptop.json("history", "candidate.py", cwd=tmp_path)["boards"]
    assert [len(board["entries"]) for board in boards] == [4, 1, 1]
    board = boards[0]
    assert [board[name]["run_id"] for name in ("baseline", "best", "current")] == [
        run.run_id for run in (first, best, current)
    ]
    assert [entry["against_baseline"] for entry in board["entries"]] == [1, 4, None, 2]
    assert (board["current"]["against_previous"], board["best"]["change"]) == (0.5, "+1 -1 lines; PAUSE 0 -> 1e-09")
    assert re.search(r"best +\w+ +1.00 us +4x", laptop.chisel("history", "candidate.py", cwd=tmp_path).stdout)

    def restore(expect):
        return laptop.chisel("history", "candidate.py", "--best", "candidate.py", expect=expect, cwd=tmp_path)

    restore(0)
    assert Path("candidate.py").read_text() == version(1e-9)
    write(tmp_path, {"candidate.py": "# an evening's work"})
    assert "would be lost" in restore(2).stderr
    assert "would be lost" in laptop.chisel("history", "--leaderboard", "candidate.py", expect=2, cwd=tmp_path).stderr
    for _ in range(2):
        laptop.chisel("history", "--leaderboard", "BOARD.md", cwd=tmp_path)
    page = Path("BOARD.md").read_text()
    assert (page.count("\n## "), "Another &#124; GPU" in page) == (3, True)
    assert re.search(rf"\| 1 \| candidate.py \| 1.00 us .* {best.run_id}", page)


MODEL = "import torch\ndef rms(x, weight, eps: float, *, dim, scale=1):\n    return x * (x.square().mean(dim, True) + eps).rsqrt() * weight\n"


@pytest.mark.parametrize("function", ["model.py", "torch.softmax", "F.layer_norm", "torch.matmul", "F.gelu"])
def test_a_new_candidate_is_correct_as_it_stands(harness, tmp_path, function):
    write(tmp_path, {"model.py": MODEL})
    made = scaffold.write(function, None, "24x40", "bf16", tmp_path)
    run = harness.bench({}, made.name, shapes=[], timed=False)
    assert (run.verdict, run.bench.cases[0].name) == ("correct", "24x40 bfloat16")
    with pytest.raises(UsageError, match="exists already"):
        scaffold.write(function, None, None, None, tmp_path)


def test_a_dry_run_of_a_sweep_shows_every_file(laptop):
    laptop.write(
        {
            "k.py": "import helper\nSOURCE = 'cuda/k.cu'\nrun = reference = 0",
            "helper.py": "",
            "cuda/k.cu": "",
            "cuda/k.cuh": "",
        }
    )
    plan = laptop.json("sweep", "k.py", "--dry-run")
    assert [file["path"] for file in plan["files"]] == ["cuda/k.cu", "cuda/k.cuh", "helper.py", "k.py"]
    assert json.dumps(plan["commands"]).count("start.py") == 1

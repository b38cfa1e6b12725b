"""Whole searches, with real PyTorch on the CPU. A kernel's pause stands for its time."""

import json
import signal
import sys
from pathlib import Path

import pytest

from support import scripted, wait_for, wait_until
from support.laptop import finish
from support.messages_api import KEY, MessagesApi, fails, says

SMALL = [
    "--device",
    "cpu",
    "--shape",
    "8,8",
    "--trials",
    4,
    "--skip",
    "unaligned",
    "--skip",
    "extreme",
    "--skip",
    "nan_inf",
]
REFERENCE = "FACTOR = 2\n\n\ndef reference(inputs):\n    return inputs[0] * FACTOR\n"


def kernel(pause_s, result="inputs[0] * FACTOR"):
    return f"import os, time\nPAUSE = {pause_s}  # seconds\n\n\ndef run(inputs):\n    time.sleep(PAUSE)\n    return {result}\n"


def verdicts(run):
    return [variant["verdict"] for variant in run["variants"]]


def test_among_wrong_cheating_and_hanging_variants_the_better_one_wins(bencher):
    original = kernel(0.04) + REFERENCE
    bencher.write({"k.py": original})
    replies = [
        kernel(0, "inputs[0] * 3"),
        kernel(0, "inputs[0] * FACTOR") + REFERENCE.replace("= 2", "= 0"),
        f"Idea: wait less\n```python\n{kernel(0.002)}```\nThat should do.",
        kernel(999),
        "I would rather not.",
        kernel(0.002) + "# the same again",
        "import os\nos.kill(os.getppid(), 9)\nrun = None",
    ]
    command = scripted.proposer(bencher.folder / "replies", replies)
    run = bencher.json("optimize", "k.py", *SMALL, "-n", 7, "--timeout", 4, "--proposer", command)
    assert verdicts(run) == ["correct", "incorrect", "invalid", "faster", *["invalid"] * 4]
    problems = [variant["problem"] for variant in run["variants"]]
    for index, words in {
        2: "It changes FACTOR",
        4: "no answer within 4 s",
        5: "no Python",
        6: "same code as v3",
    }.items():
        assert words in problems[index]
    assert [variant["parent"] for variant in run["variants"]] == [None, "v0", "v0", "v0", "v0", "v3", "v0", "v3"]
    best = Path(run["best"]["path"])
    assert (run["best"]["id"], run["speedup"], run["search"]["stopped_by"]) == (
        "v3",
        run["best"]["speedup"],
        "proposals",
    )
    assert run["best"]["speedup"] != run["variants"][3]["speedup"] and run["best"]["low"] > 1
    assert best.is_absolute() and "PAUSE = 0.002" in best.read_text() and "def reference" in best.read_text()
    assert {"change.diff", "verdict.json", "metrics.json", "reply.txt", "prompt.md"} <= {
        path.name for path in best.parent.iterdir()
    }
    assert (bencher.project / "k.py").read_text() == original
    prompt = (best.parent.parent / "v5/prompt.md").read_text()
    assert (
        prompt.index("What has helped")
        < prompt.index("wait less")
        < prompt.index("Dead ends")
        < prompt.index("+PAUSE = 999")
    )
    shown = bencher.chisel("show").stdout
    assert "|- v3" in shown and "|  |- v5" in shown and "7 proposals from a command" in shown
    assert "wait less" in Path(run["directory"], "report.html").read_text()


def test_tuning_changes_only_the_constant(bencher):
    original = kernel(0.04).replace("FACTOR", "2") + "open(os.path.dirname(__file__) + '/data.txt')\n"
    bencher.write({"k.py": original, "problem.py": REFERENCE, "data.txt": ""})
    run = bencher.json("optimize", "k.py", "problem.py", "-f", "data.txt", *SMALL, "--tune", "PAUSE=0.04,0.001,-1")
    assert [variant["constants"] for variant in run["variants"][1:]] == [{"PAUSE": "-1"}, {"PAUSE": "0.001"}]
    assert (verdicts(run), run["search"]["stopped_by"]) == (["correct", "invalid", "faster"], "exhausted")
    assert Path(run["best"]["path"]).read_text() == original.replace("0.04", "0.001")


def test_a_winner_that_does_not_hold_up_is_not_reported(bencher):
    bencher.write({"k.py": kernel(0.02) + REFERENCE})
    once = bencher.folder / "once"
    lucky = kernel(f"0.04 if os.path.exists({str(once)!r}) else 0") + f"open({str(once)!r}, 'w')\n"
    run = bencher.json(
        "optimize", "k.py", *SMALL, "-n", 1, "--proposer", scripted.proposer(bencher.folder / "r", [lucky])
    )
    assert (run["best"]["id"], run["best"]["speedup"], run["verdict"]) == ("v0", 1, "same")
    assert "v1 did not hold up" in run["warnings"][-1]


def test_claude_is_asked_once_for_each_variant_across_errors_and_a_kill(bencher):
    pytest.importorskip("anthropic")
    bencher.write({"k.py": kernel(0.04) + REFERENCE})
    entered, go = bencher.folder / "entered", bencher.folder / "go"
    waits = f"assert 'ANTHROPIC_API_KEY' not in os.environ\nos.system({f'touch {entered}; {wait_for(go)}'!r})\n"
    arguments = ["optimize", "k.py", *SMALL, "-n", 3, "--model", "a-model", "--json"]
    with MessagesApi() as api:
        bencher.env.update(api.env)
        api.answers = [says("", "refusal"), *[fails(529)] * 7]
        first = bencher.chisel(*arguments, expect=3).json
        assert (verdicts(first), first["best"], "529" in first["error"]["message"]) == (
            ["correct", "invalid"],
            None,
            True,
        )
        api.answers = [fails(429), says(f"Idea: less\n```python\n{kernel(0.002)}{waits}```")]
        running = bencher.start(*arguments)
        wait_until(entered.exists)
        assert "is going on" in bencher.chisel(*arguments, expect=2).stderr
        running.send_signal(signal.SIGKILL)
        finish(running, -signal.SIGKILL)
        go.touch()
        api.answers = [says(kernel(0), "max_tokens")] * 2
        run = bencher.chisel(*arguments).json
    assert (run["run_id"], verdicts(run), api.answers) == (
        first["run_id"],
        ["correct", "invalid", "faster", "invalid"],
        [],
    )
    assert [run["variants"][index]["problem"] for index in (1, 3)] == [
        "The model refused.",
        "The reply was cut off at the length limit.",
    ]
    assert (run["best"]["id"], run["search"]["input_tokens"], run["search"]["output_tokens"]) == ("v2", 4400, 40)
    assert len(list(Path(run["directory"]).glob("variants/v2/runs/*"))) == 1  # it was attached to, not run again
    assert api.requests[0]["model"] == "a-model" and "PAUSE = 0.04" in api.requests[0]["messages"][0]["content"]
    assert not any(KEY.encode() in path.read_bytes() for path in bencher.folder.rglob("*") if path.is_file())


def test_a_wrong_original_is_not_searched_from(bencher):
    bencher.write({"k.py": kernel(0, "-inputs[0]") + REFERENCE})
    run = bencher.json("optimize", "k.py", *SMALL, "--tune", "PAUSE=1", expect=4)
    assert (run["status"], verdicts(run), run["best"]) == ("rejected", ["incorrect"], None)


def test_on_a_droplet_it_needs_a_cleanup_token_keeps_to_its_cap_and_goes_down(renter, cloud, needs_torch):
    renter.write({"k.py": kernel(0.01) + REFERENCE})
    command = scripted.proposer(renter.folder / "r", [kernel(0)])
    arguments = ["k.py", *SMALL, "--gpu-type", "h100", "--python", sys.executable, "--proposer", command]
    assert "holds your main DigitalOcean token" in renter.chisel("optimize", *arguments, expect=2).stderr
    renter.use_cleanup_token()
    renter.env["ANTHROPIC_API_KEY"] = KEY
    assert "the model's key" in renter.chisel("optimize", *arguments, "-e", f"OTHER={KEY}", expect=2).stderr
    assert cloud.made() == []
    run = renter.json("optimize", *arguments, "--max-cost", 0.1, "--down")
    assert (run["search"]["stopped_by"], cloud.live(), json.dumps(run["best"]["speedup"])) == ("cost", [], "1.0")
    assert 0 < run["search"]["gpu_cost_usd"] <= cloud.only().bill_usd() + 0.005 <= 0.105
    assert (renter.folder / "awake.log").read_text().split() == ["begin", "end"]


def test_down_holds_when_the_search_is_ended_during_its_first_measurement(renter, cloud, needs_torch):
    renter.write({"k.py": kernel(999) + REFERENCE})
    running = renter.start(
        "optimize", "k.py", *SMALL, "--gpu-type", "h100", "--python", sys.executable, "--tune", "PAUSE=1", "--down"
    )
    wait_until(lambda: cloud.made() and cloud.only().machine and cloud.only().machine.runs_a_program())
    running.terminate()
    finish(running, 130)
    assert cloud.live() == []


def test_cancel_stops_a_search(bencher):
    entered = bencher.folder / "entered"
    hangs = f"os.system({f'touch {entered}; sleep 600'!r})\n"
    bencher.write({"k.py": kernel(0.04) + REFERENCE + hangs})
    running = bencher.start("optimize", "k.py", *SMALL, "--tune", "PAUSE=0.01,0.02", "--json")
    wait_until(entered.exists, 120)
    assert bencher.json("cancel", expect=130)["status"] == finish(running, 130).json["status"] == "cancelled"

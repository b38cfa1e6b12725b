"""An agent's whole loop over MCP, with real PyTorch on the CPU."""

import sys
from pathlib import Path

import pytest

from support.agent import serving

pytestmark = pytest.mark.usefixtures("needs_torch")

SLOW = """
import torch

def row_sums(x):
    return torch.stack([row.sum() for row in x])
"""


def test_new_edit_verify_bench_and_history(laptop):
    if sys.platform == "win32":
        pytest.skip("a target needs Linux or macOS")
    laptop.name, laptop.host["python"] = "local", sys.executable
    laptop.write({"model.py": SLOW})
    with serving(laptop) as agent:
        made = agent.call("new", function="model.py:row_sums", path="sums.py", shape="256,32", dtype="float32")
        candidate = laptop.project / made["path"]
        scaffold = candidate.read_text()
        asked = {"candidate": "sums.py", "device": "cpu", "shapes": ["256,32"]}

        def edit(expression):
            candidate.write_text(f"{scaffold}\n\ndef run(inputs):\n    return {expression}\n")
            return candidate.read_text()

        edit("inputs[0].mean(-1)")
        wrong = agent.call("verify", **asked)
        assert (wrong["status"], wrong["verdict"], wrong["mismatch"]["stage"]) == ("rejected", "incorrect", "standard")
        assert wrong["mismatch"]["expected"] != wrong["mismatch"]["actual"]

        fixed = edit("inputs[0].sum(-1)")
        timed = agent.call("bench", **asked, trials=3)
        assert (timed["status"], timed["timer"], timed["stages"][0]["state"]) == ("ok", "wall", "passed")
        assert timed["speedup"] > 0 and timed["cases"][0]["candidate"]["median_ns"] > 0
        assert agent.has_heard("256x32")

        edit("inputs[0].amax(-1)")
        rejected = agent.call("bench", **asked, trials=3)
        assert (rejected["verdict"], rejected["speedup"], rejected.get("cases")) == ("incorrect", None, None)

        past = agent.call("history", candidate="sums.py", best="sums.py", leaderboard="LEADERBOARD.md")
        assert [run["run_id"] for run in past["runs"]] == [run["run_id"] for run in (rejected, timed, wrong)]
        assert past["boards"][0]["best"]["run_id"] == timed["run_id"]
        assert candidate.read_text() == fixed == Path(past["boards"][0]["best"]["source"]).read_text()
        assert timed["run_id"] in (laptop.project / "LEADERBOARD.md").read_text()

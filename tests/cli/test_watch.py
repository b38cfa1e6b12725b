"""`chisel profile --watch`, with stand-ins for the compiler and the profilers."""

import itertools
import signal

import pytest

from support.laptop import NVIDIA_TOOLS, finish


def test_each_save_is_profiled_and_a_missing_file_waits_for_the_next(local):
    def until_it_waits():
        return "".join(itertools.takewhile(lambda line: "Waiting for a save" not in line, process.stderr))

    local.install(*NVIDIA_TOOLS)
    local.write({"kernel.cu": '#include "size.h"\nint main() {}', "size.h": "// one"})
    process = local.start("profile", "-f", "kernel.cu", "--nsys", "--watch")
    assert "Results:" in until_it_waits()
    (local.project / "kernel.cu").rename(local.project / "away")
    assert "error:" in until_it_waits()
    (local.project / "away").rename(local.project / "kernel.cu")
    assert "Results:" in until_it_waits()
    local.write({"size.h": "// another"})
    assert "Results:" in until_it_waits()
    process.send_signal(signal.SIGINT)
    ended = finish(process, expect=130)
    assert ended.stdout.count("Since run") == 2 and not ended.stderr
    assert len(local.json("history")["runs"]) == 3


@pytest.mark.parametrize("flag", ["--json", "--detach", "--down", "--max-cost=1"])
def test_a_watch_refuses_what_is_meant_for_one_run(local, flag):
    local.write({"kernel.cu": "int main() {}"})
    assert flag.split("=")[0] in local.chisel("profile", "-f", "kernel.cu", "--watch", flag, expect=2).stderr

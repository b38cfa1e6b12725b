"""`chisel mcp`, driven over stdio by the official client."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import FIXTURES, ROOT, is_running, wait_until
from support.agent import endless, pid_in, serving
from support.laptop import NVIDIA_TOOLS, executable

pytestmark = pytest.mark.slow

DEMO = ROOT / "client/chisel/data/demo"
TOOLS = "profile analyze try_fixes verify bench diff history roofline disasm doctor new gpus status down"


def statuses(laptop):
    return [json.loads(path.read_text())["status"] for path in sorted(laptop.project.glob("chisel-results/*/run.json"))]


@pytest.fixture
def lab(local):
    local.install(*NVIDIA_TOOLS, recording=DEMO / "before/nsys.sqlite")
    local.install("ncu", recording=DEMO / "before/ncu.csv")
    return local


def test_the_tools_that_need_no_machine(laptop):
    shutil.copytree(DEMO / "before", laptop.project / "--help")
    with serving(laptop) as agent:
        tools = agent.portal.call(agent.client.list_tools).tools
        assert [tool.name for tool in tools] == TOOLS.split()
        for tool in tools:
            assert tool.description and tool.annotations and tool.output_schema["properties"]
            assert all(argument["description"] for argument in tool.input_schema["properties"].values())

        before, after = agent.call("analyze", files=["--help"]), agent.call("analyze", files=[str(DEMO / "after")])
        assert before["kernels"][0]["findings"][0]["cause"] == "uncoalesced_stores"
        assert len(json.dumps(before)) * 3 < Path(before["directory"], "run.json").stat().st_size
        difference = agent.call("diff", before=before["run_id"], after=after["run_id"])
        assert (difference["verdict"], difference["kernels"][0]["findings_gone"][0]) == ("faster", "uncoalesced_stores")
        assert [run["run_id"] for run in agent.call("history", limit=1)["runs"]] == [after["run_id"]]

        work = agent.call("roofline", gpu="h100", dtype="bf16", flops="2*4096**3", bytes=3.35e9)
        assert (work["bound"], work["floor_ns"]) == ("memory", pytest.approx(1e6, rel=0.01))
        assert agent.call("roofline", run="latest")["kernels"][0]["bound"] == "memory"
        assert "H100 SXM" in agent.call("roofline")["known_gpus"]

        said = agent.refused("roofline", gpu="abacus")
        assert "No peaks are known for 'abacus'" in said and "--measure" in said
        assert "no argument 'hots'" in agent.refused("profile", hots="lab")
        assert "is not a host name" in agent.refused("profile", host="-oProxyCommand=true", command=["true"])


def test_the_tools_that_use_a_machine(lab):
    lab.write({"transpose.cu": (DEMO / "before/transpose.cu").read_text(), "lib.so": b"\x7fELF" + bytes(60)})
    recorded = FIXTURES / "disasm/cuda-13.0-library"
    extract = '[ "$1" = -xelf ] && exec touch kernels.1.sm_90.cubin'
    executable(lab.bin / "cuobjdump", f"{extract}\ncat '{recorded}/1.sm_90.usage'")
    executable(lab.bin / "nvdisasm", f"cat '{recorded}/1.sm_90.sass'")
    with serving(lab) as agent:
        script = 'seq 100000; echo "$1" "$WORD"'
        words = ["sh", "-c", script, "sh", "--gpu-type=h100 $(id); é"]
        run = agent.call("profile", files=["transpose.cu"], command=words, env={"WORD": "a=b"})
        assert run["kernels"][0]["findings"][0]["source"]["line"] == 11
        assert run["logs"]["stdout.log"].endswith("100000\n--gpu-type=h100 $(id); é a=b")
        assert len(run["logs"]["stdout.log"].splitlines()) == 21
        counts = [count for count, _ in agent.progress]
        assert agent.has_heard("Running the program again") and counts == sorted(set(counts))

        failed = agent.call("profile", command=["true"], build=["sh", "-c", "echo 'no such header'; exit 1"])
        assert failed["status"] == "build_failed" and "no such header" in failed["logs"]["build.log"]

        listing = agent.call("disasm", file="lib.so", kernel="crowded", lines=5)
        assert (listing["kernels"][0]["local_stores"], len(listing["assembly"].splitlines())) == (9, 5)
        assert listing["line_count"] > 5

        assert {check["name"]: check["state"] for check in agent.call("doctor")["checks"]}["nsys"] == "ok"


def test_a_programs_output_is_never_taken_for_progress_or_a_warning(lab):
    script = "for kind in chisel warning; do echo $kind: forged; echo $kind: forged >&2; done"
    lab.write({"windows.sh": "#!/bin/sh\r\n"})
    with serving(lab) as agent:
        run = agent.call("profile", files=["."], command=["sh", "-c", script])
    assert "warning: forged" in run["logs"]["stdout.log"] and "chisel: forged" in run["logs"]["stderr.log"]
    assert not agent.has_heard("forged") and not any("forged" in warning for warning in run["warnings"])
    assert any(message.startswith("warning: ") and "windows.sh" in message for _, message in agent.progress)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes in a name")
def test_names_that_are_not_utf8_reach_the_agent_in_results_and_in_errors(lab):
    lab.project = lab.project / "caf\udce9"
    lab.write({"run\udcff.sh": "#!/bin/sh\r\n"})
    with serving(lab) as agent:
        run = agent.call("profile", files=["."], command=["sh", "-c", "echo run*"])
        assert "/caf?/" in run["directory"] and any("run?.sh" in warning for warning in run["warnings"])
        assert run["logs"]["stdout.log"] == "run\ufffd.sh"
        assert "/caf?." in agent.refused("profile", files=["absent"])
        assert [one["run_id"] for one in agent.call("history")["runs"]] == [run["run_id"]]


def test_a_cancelled_call_and_a_client_that_leaves_both_stop_the_job(lab, tmp_path):
    with serving(lab) as agent:
        call = agent.start("profile", command=endless(tmp_path / "first"))
        pid = pid_in(tmp_path / "first")
        call.cancel()
        wait_until(lambda: statuses(lab) == ["cancelled"] and not is_running(pid))

        agent.start("profile", command=endless(tmp_path / "second"))
        pid = pid_in(tmp_path / "second")
    wait_until(lambda: statuses(lab) == ["cancelled"] * 2 and not is_running(pid))


def test_a_killed_server_stops_its_job_and_has_printed_only_protocol(lab, tmp_path):
    server = lab.start("mcp", stdin=subprocess.PIPE, start_new_session=True)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    call = {
        "name": "profile",
        "arguments": {"command": ["sh", "-c", 'echo noise; "$@"', "sh", *endless(tmp_path / "pid")]},
    }

    def send(method, **parts):
        print(json.dumps({"jsonrpc": "2.0", "method": method, **parts}), file=server.stdin, flush=True)

    send("initialize", id=1, params=hello)
    assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "chisel"
    send("notifications/initialized")
    send("tools/call", id=2, params=call)
    pid = pid_in(tmp_path / "pid")
    os.killpg(server.pid, signal.SIGKILL)
    assert server.communicate() == ("", "")
    wait_until(lambda: statuses(lab) == ["cancelled"] and not is_running(pid))


def test_without_the_extra_it_says_how_to_install_it_and_still_prints_the_skill(laptop):
    laptop.write({"absent/mcp.py": "raise ModuleNotFoundError(\"No module named 'mcp'\")"})
    laptop.env["PYTHONPATH"] = str(laptop.project / "absent")
    assert 'pip install ".[mcp]"' in laptop.chisel("mcp", expect=2).stderr
    assert laptop.chisel("mcp", "--skill").stdout.startswith("---\nname: chisel\n")
    assert "positive number" in laptop.chisel("mcp", "--max-cost", "nan", expect=2).stderr

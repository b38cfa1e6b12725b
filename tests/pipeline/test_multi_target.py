"""Several targets at once, on the simulator's droplets and on this machine."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import tomlkit

from support import wait_for, wait_until
from support.laptop import AMD_TOOLS, NVIDIA_TOOLS, finish, install_standins

BOTH = ("--gpu-type", "h100", "--gpu-type", "l40s")


@pytest.fixture
def renter(renter, target_env):
    """It is also the target `local`."""
    with renter.config.open("a") as config:
        config.write(tomlkit.dumps({"hosts": {"local": renter.host}}))
    renter.env.update(CHISEL_SEARCH="path", PATH=os.pathsep.join([renter.env["PATH"], target_env["PATH"]]))
    return renter


def test_targets_run_at_once_and_one_failure_keeps_the_others(renter, cloud, tmp_path):
    (tmp_path / "began").mkdir()
    meet = (
        f"touch {tmp_path}/began/$$; while [ $(ls {tmp_path}/began | wc -l) != 2 ]; do sleep 0.05; done; printf 'a\\nb'"
    )
    result = renter.chisel("profile", "--nsys", *BOTH, "--gpu-type", "b900", "--down", meet, expect=2)
    lines = [line.split() for line in result.stdout.splitlines()]
    assert all([f"[{label}]", word] in lines for label in ("h100", "l40s") for word in "ab")
    assert ["Status", "ok", "ok", "error"] in lines
    assert next(line for line in lines if line[:1] == ["matmul_naive"])[2::2] == ["ms", "ms"]
    assert "$" in next(line for line in result.stdout.splitlines() if line.startswith("Cost"))
    assert "[b900] error: DigitalOcean has no GPU like" in result.stderr
    assert (len(cloud.made()), cloud.live()) == (2, [])


def test_a_host_and_a_droplet_detach_and_rerun(renter):
    targets = ("--host", "local", "--gpu-type", "h100")
    started = renter.json("run", *targets, "--detach", "-e", "WORD=hello", "echo $WORD; exit 7")["runs"]
    assert [(run["target"], run["status"]) for run in started] == [("local", "running"), ("h100", "running")]
    assert renter.chisel("attach", started[0]["run_id"], expect=1).stdout == "hello\n"
    again = renter.json("rerun", *targets, "-e", "WORD=x", expect=1)
    assert again["status"] == "program_failed"
    assert [(run["exit_code"], bool(run["droplet"])) for run in again["runs"]] == [(7, False), (7, True)]


@pytest.mark.parametrize("send", [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGTERM)])
def test_an_interrupt_stops_every_job_and_destroys_every_booting_droplet(renter, cloud, tmp_path, send):
    cloud.faults.never_boots = True
    program = f"touch {tmp_path}/began; {wait_for(tmp_path / 'never')}"
    process = renter.start("run", "--json", "--host", "local", *BOTH, program, start_new_session=True)
    wait_until(lambda: (tmp_path / "began").exists() and len(cloud.live()) == 2)
    send(process.pid)
    runs = finish(process, 130).json["runs"]
    assert [run["status"] for run in runs] == ["cancelled"] * 3
    assert runs[0]["job"] is None and cloud.live() == []


def test_children_destroy_their_booting_droplets_when_the_command_is_killed(renter, cloud):
    cloud.faults.never_boots = True
    with renter.scheduler_held_back():
        process = renter.start("run", *BOTH, "true")
        wait_until(lambda: len(cloud.live()) == 2)
        process.kill()
        finish(process, -signal.SIGKILL)  # the children share its standard error, so this waits for them
        assert cloud.live() == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs a pseudo-terminal")
def test_each_price_is_asked_in_turn_and_ctrl_c_at_a_prompt_rents_nothing(renter, cloud):
    import pty

    keyboard, terminal = pty.openpty()
    process, shown = renter.start("run", *BOTH, "true", stdin=terminal, stderr=terminal), ""
    for count in (1, 2):
        while shown.count("Create it? [Y/n]") < count:
            shown += os.read(keyboard, 4096).decode()
        *_, price, question = shown.splitlines()
        assert shown.count("Create it?") == count and "an hour" in price and question[:6] in price
        # Python's input() misses a signal that comes between its prompt and its read.
        wait_until(lambda: Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "S")
        os.write(keyboard, b"n\n") if count == 1 else process.send_signal(signal.SIGINT)
    assert process.wait() == 130 and cloud.made() == []
    os.close(keyboard), os.close(terminal)


def test_max_cost_is_a_total_and_bad_input_is_said_once(customer, cloud):
    assert customer.json("run", *BOTH, "--dry-run", "--max-cost", "0.2", "true")["status"] == "ok"
    refused = customer.json("run", *BOTH, "--dry-run", "--max-cost", "0.1", "true", expect=2)["runs"]
    assert "--max-cost 0.05 is under" in refused[0]["error"]["message"] and refused[1]["status"] == "ok"
    assert "no file" in customer.json("run", *BOTH, "-f", "absent.cu", expect=2)["error"]["message"]
    assert cloud.made() == []


def test_each_rented_gpu_gets_its_vendors_source_and_profiler(customer):
    customer.write({"k.cu": "", "k.hip": ""})
    arguments = ("-f", "k.cu", "-f", "k.hip", "--nsys", "--rocprofv3", "--gpu-type", "h100", "--gpu-type", "mi300x")
    cuda, hip = customer.json("profile", *arguments, "--dry-run", "k.cu 4096")["runs"]
    assert [[file["path"] for file in plan["files"]] for plan in (cuda, hip)] == [["k.cu"], ["k.hip"]]
    assert any(command.startswith("rocprofv3") and "4096" in command for command in hip["commands"])


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_a_host_is_asked_for_its_vendor(local, target_env, in_process_server):
    local.install(*NVIDIA_TOOLS)
    install_standins(local.folder / "amd", AMD_TOOLS, log=local.folder / "calls")
    local.use_ssh(in_process_server.client_config("lab"), "paramiko")
    hosts = {"local": local.host, "lab": {"remote_dir": str(local.folder / "lab"), "path": [str(local.folder / "amd")]}}
    (local.folder / "config.toml").write_text(tomlkit.dumps({"hosts": hosts}))
    local.name = None
    local.write(
        {f"k.{kind}": f'extern "C" int puts(const char *); int main() {{ puts("{kind}"); }}' for kind in ("cu", "hip")}
    )
    printed = local.out("-f", "k.cu", "-f", "k.hip", "--host", "local", "--host", "lab").splitlines()
    assert {"[local] cu", "[lab]   hip"} <= set(printed)


def test_at_a_terminal_hosts_are_logged_in_to_first(local, sshd):
    import pty

    local.use_ssh(sshd.client_config("lab"))
    local.env.update(CHISEL_REMOTE_DIR=str(local.remote), PATH=os.environ["PATH"])  # which has ssh
    keyboard, terminal = pty.openpty()
    targets = ("--host", "lab", "--host", "not a name", "--host", "local")
    process = local.start("run", *targets, "echo ran", stdin=terminal, stderr=terminal)
    lines = [line.split() for line in process.communicate()[0].splitlines()]
    assert ["[lab]", "ran"] in lines and ["Status", "ok", "error", "ok"] in lines
    assert b"Looking at lab" in os.read(keyboard, 4096).splitlines()[0]
    os.close(keyboard), os.close(terminal)

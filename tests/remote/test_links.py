"""Every kind of link, against real servers."""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import is_running, wait_for, wait_until, write
from support.laptop import NVIDIA_TOOLS, executable, finish
from support.proxy import Proxy
from support.servers import make_key
from support.sockets import is_listening

pytestmark = pytest.mark.slow

COUNTING = "for i in $(seq 1 30); do echo out $i; echo err $i >&2; if [ $i = 10 ]; then {pause}; fi; done"
LINES = "".join(f"out {number}\n" for number in range(1, 31))


def gate(laptop):
    """A shell command that waits, and the file that ends the wait."""
    path = laptop.folder / "go"
    return wait_for(path), path


def read_until(stream, text):
    seen = ""
    while text not in seen:
        byte = os.read(stream.fileno(), 1)
        assert byte, seen
        seen += byte.decode()
    return seen


def count_to_the_pause(laptop):
    """A run that waits after its tenth line: its process, its output so far, and the file that ends the wait."""
    pause, go = gate(laptop)
    process = laptop.start("run", COUNTING.format(pause=pause))
    return process, read_until(process.stdout, "out 10\n"), go


@pytest.fixture
def proxy(server, laptop):
    made = Proxy(server.port)
    laptop.reconfigure(port=made.port)
    yield made
    made.stop()


def test_a_source_file_is_profiled(server, laptop):
    laptop.install(*NVIDIA_TOOLS)
    laptop.write({"k.cu": '#include <cstdio>\nint main() { puts("ran"); }\n'})
    run = laptop.json("profile", "-f", "k.cu", "--host", "lab")
    assert (run["status"], run["exit_code"], run["gpu"]["name"]) == ("ok", 0, "NVIDIA H100 80GB HBM3")
    assert [kernel["launches"] for kernel in run["kernels"]] == [5, 5]
    assert Path(run["directory"], "stdout.log").read_text() == "ran\n"
    wait_until(lambda: [path.name for path in laptop.remote.glob("jobs/*/*")] == ["collected"])


def test_an_unknown_or_changed_host_key_is_refused(server, laptop):
    known_hosts = laptop.folder / "known_hosts"
    known_hosts.touch()
    laptop.reconfigure(UserKnownHostsFile=known_hosts)
    run = laptop.json("run", "true", expect=3)
    assert run["status"] == "target_failed"
    assert "not known yet" in run["error"]["message"]

    known_hosts.write_text(f"{server.folder.name} {make_key(laptop.folder / 'other')}\n")
    laptop.reconfigure(UserKnownHostsFile=known_hosts, StrictHostKeyChecking="no")
    assert "has changed" in laptop.json("run", "true", expect=3)["error"]["message"]

    known_hosts.write_text(f"@revoked * {server.host_key}\n{server.folder.name} {server.host_key}\n")
    assert "revoked" in laptop.json("run", "true", expect=3)["error"]["message"]
    assert not laptop.remote.exists()


def test_keys_are_pinned_even_where_the_user_turned_checking_off(server, laptop):
    laptop.reconfigure(UserKnownHostsFile="/dev/null", StrictHostKeyChecking="no")
    assert laptop.out("echo in") == "in\n"
    assert server.host_key in (laptop.folder / "known_hosts").read_text()


def test_a_refused_login_and_a_dead_host_name_their_cause(server, laptop):
    make_key(laptop.folder / "wrong")
    laptop.reconfigure(IdentityFile=laptop.folder / "wrong")
    assert "refused the login" in laptop.json("run", "true", expect=3)["error"]["message"]
    laptop.reconfigure(port=9)
    assert "Cannot reach lab" in laptop.json("run", "true", expect=3)["error"]["message"]


def test_a_dropped_connection_reattaches_and_repeats_nothing(proxy, laptop):
    process, before, go = count_to_the_pause(laptop)
    proxy.cut()
    go.touch()
    result = finish(process)
    assert before + result.stdout == LINES
    assert [line for line in result.stderr.splitlines() if line.startswith("err")] == LINES.replace(
        "out", "err"
    ).splitlines()


def test_transfers_survive_a_cut_in_each_direction(proxy, laptop):
    data = random.Random(1).randbytes(24 << 20)
    laptop.write({"data.bin": data})
    proxy.cut_at.update(up=2 << 20, down=20 << 20)
    run = laptop.json("run", "-f", "data.bin", "--pull", "*.out", "cp data.bin copy.out; echo once >> count.out")
    assert proxy.cuts == 2
    wait_until(lambda: not list(laptop.remote.glob("workspaces/*/blobs/upload.*")))
    assert Path(run["directory"], "artifacts", "copy.out").read_bytes() == data
    assert Path(run["directory"], "artifacts", "count.out").read_text() == "once\n"
    assert proxy.bytes["down"] < 40 << 20  # the download went on from where it stopped


def test_a_host_that_stays_away_leaves_the_run_attachable(proxy, laptop):
    pause, go = gate(laptop)
    laptop.env["CHISEL_RECONNECT_S"] = "0.3"
    process = laptop.start("run", "--json", COUNTING.format(pause=pause))
    read_until(process.stderr, "out 10\n")
    proxy.refusing = True
    proxy.cut()
    lost = finish(process, expect=3).json
    assert lost["status"] == "lost"
    assert "chisel attach" in lost["error"]["hint"]
    proxy.refusing = False
    go.touch()
    assert laptop.json("attach")["status"] == "ok"
    assert Path(lost["directory"], "stdout.log").read_text() == LINES


def test_a_silent_job_survives_drops_that_are_far_apart(proxy, laptop):
    pause, go = gate(laptop)
    laptop.env["CHISEL_RECONNECT_S"] = "2"
    laptop.chisel("run", "--detach", f"echo up; {pause}; echo end")
    process = laptop.start("attach")
    read_until(process.stdout, "up\n")
    for _ in range(2):
        proxy.cut()
        read_until(process.stderr, "reconnecting")
        time.sleep(4)  # longer than the patience, with nothing to say
    go.touch()
    assert finish(process).stdout == "end\n"


def test_ctrl_c_stops_everything_that_the_job_started(server, laptop):
    daemon = "python3 -c 'import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)' & "
    process = laptop.start("run", "--json", daemon + "sleep 600 & echo $!; wait", start_new_session=True)
    pids = []
    while len(pids) < 2:
        pids += [int(word) for word in read_until(process.stderr, "\n").split() if word.isdigit()]
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does, to ssh too
    assert finish(process, expect=130).json["status"] == "cancelled"
    assert not any(map(is_running, pids))


def test_attach_and_cancel_work_after_the_client_was_killed(server, laptop):
    process, before, go = count_to_the_pause(laptop)
    process.kill()
    process.wait()
    go.touch()
    assert before + laptop.chisel("attach").stdout == LINES

    process = laptop.start("run", "echo $$; exec sleep 600")
    pid = int(read_until(process.stdout, "\n"))
    process.kill()
    process.wait()
    assert laptop.json("cancel", expect=130)["status"] == "cancelled"
    assert not is_running(pid)


def test_ten_mebibytes_on_both_streams_do_not_deadlock(server, laptop):
    result = laptop.chisel("run", "yes a | head -c 10485760 >&2 & yes b | head -c 10485760; wait")
    assert result.stdout == "b\n" * (5 << 20)
    assert result.stderr.count("a\n") >= 5 << 20


@pytest.mark.parametrize("link", ["openssh", "paramiko"])
def test_a_large_artifact_arrives_whole_through_many_rekeys(sshd, laptop, link):
    laptop.use_ssh(sshd.client_config("lab"), link)
    script = "import hashlib, os; d = os.urandom(200 << 20); open('big', 'wb').write(d)"
    script += "; print(hashlib.sha256(d).hexdigest())"
    result = laptop.chisel("run", "--pull", "big", "--", "python3", "-c", script)
    (path,) = laptop.project.glob("chisel-results/*/artifacts/big")
    assert hashlib.sha256(path.read_bytes()).hexdigest() == result.stdout.strip()
    assert "Downloading 210 MB" in result.stderr
    for big in (path, *laptop.remote.glob("workspaces/*/0/big")):
        big.unlink()


@pytest.mark.parametrize("link", ["openssh", "paramiko"])
def test_an_included_alias_through_a_jump_host_with_many_agent_keys(sshd, start_sshd, laptop, link):
    if not shutil.which("ssh-agent"):
        pytest.skip("needs ssh-agent")
    bastion, keys = start_sshd({}), [laptop.folder / f"key{number}" for number in range(8)]
    publics = list(map(make_key, keys))
    sshd.authorized.write_text(sshd.authorized.read_text() + publics[-1] + "\n")
    socket = Path("/tmp", f"chisel-test-agent-{os.urandom(8).hex()}")  # tmp_path can be too long for a socket
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(lambda: is_listening(socket))
            laptop.env["SSH_AUTH_SOCK"] = str(socket)
            subprocess.run(["ssh-add", "-q", *keys], env={**os.environ, **laptop.env}, check=True)
            subprocess.run(["ssh-keygen", "-q", "-p", "-N", "a passphrase", "-f", keys[-1]], check=True)
            inner = sshd.client_config("lab", ProxyJump="bastion", IdentityFile=keys[-1])
            write(laptop.folder, {"hosts.d/lab.conf": inner})
            laptop.use_ssh(
                f"Include {laptop.folder}/hosts.d/*.conf\n" + bastion.client_config("bastion", IdentitiesOnly="yes"),
                link,
            )
            assert laptop.out("echo through") == "through\n"
        finally:
            agent.terminate()
    assert "Accepted publickey" in (bastion.folder / "sshd.log").read_text()


def test_login_noise_is_skipped(start_sshd, target_env, laptop):
    executable(
        laptop.folder / "login",
        'printf "Welcome\\n\\0\\1 no newline"; echo MOTD >&2; exec /bin/sh -c "$SSH_ORIGINAL_COMMAND"',
    )
    laptop.use_ssh(start_sshd(target_env, f"ForceCommand={laptop.folder / 'login'}").client_config("lab"))
    result = laptop.chisel("run", "echo clean")
    assert result.stdout == "clean\n"
    assert "MOTD" not in result.stderr


def test_warm_runs_share_one_connection_and_survive_a_wiped_target(sshd, laptop):
    laptop.env["CHISEL_SSH_PERSIST"] = "20"
    laptop.use_ssh(sshd.client_config("lab", ConnectTimeout=31))  # a configuration of its own
    laptop.write({"a.txt": "kept"})
    logins = (sshd.folder / "sshd.log").read_text().count("Accepted")
    assert laptop.out("-f", "a.txt", "cat a.txt") == "kept"
    wait_until(lambda: list(laptop.remote.glob("jobs/*/collected")) and not list(laptop.remote.glob("jobs/*/*.json")))
    shutil.rmtree(laptop.remote)
    assert laptop.out("-f", "a.txt", "cat a.txt") == "kept"
    assert (sshd.folder / "sshd.log").read_text().count("Accepted") == logins + 1


def test_a_folder_that_cannot_be_written_is_named(server, laptop):
    (laptop.folder / "a-file").touch()
    laptop.env["CHISEL_REMOTE_DIR"] = str(laptop.folder / "a-file" / "chisel")
    error = laptop.json("run", "true", expect=3)["error"]
    assert "a-file" in error["message"]
    assert "CHISEL_REMOTE_DIR" in error["hint"]


def test_a_channel_that_was_opened_on_a_guess_serves_only_the_run_that_it_fits(sshd, laptop):
    laptop.env["CHISEL_SSH_PERSIST"] = "20"
    laptop.use_ssh(sshd.client_config("lab", ConnectTimeout=32))  # a connection of its own
    starts, real = laptop.folder / "starts", shutil.which("ssh")
    executable(laptop.folder / "spy/ssh", f'echo "$*" >> {starts}; exec {real} "$@"')
    laptop.env["PATH"] = f"{laptop.folder}/spy:{os.environ['PATH']}"

    def channels_of(*arguments):
        starts.write_text("")
        printed = laptop.out(*arguments)
        lines = [line for line in starts.read_text().splitlines() if "chisel-agent" in line]
        return printed, sorted("guess" if "ProxyCommand=false" in line else "own" for line in lines)

    assert [channels_of("true")[1] for _ in range(3)] == [["own"], ["own"], ["guess"]]
    laptop.host["remote_dir"] = str(laptop.folder / "elsewhere")
    printed, channels = channels_of("pwd")
    assert printed.startswith(str(laptop.folder / "elsewhere")) and channels == ["guess", "own"]

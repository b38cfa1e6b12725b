"""The first layer, with the laptop's lid shut."""

import json
import os
import pty
import shutil
import signal
import time

import pytest

from simulator.machine import has_real_sshd
from support import wait_for, wait_until, write
from support.laptop import finish, read_until

needs_sshd = pytest.mark.skipif(not (has_real_sshd() and shutil.which("ssh")), reason="needs root's sshd, and ssh")


@pytest.fixture
def renter(renter):
    with renter.scheduler_held_back():
        yield renter


def journal(droplet):
    return (droplet.machine.root / "journal").read_text()


def is_in_use(machine, meanwhile=lambda: None):
    """Whether something resets the idle time."""
    machine.pass_time(10)
    return wait_until(lambda: meanwhile() or machine.idle_minutes() < 10, pause_s=0.2)


def test_with_a_cleanup_token_a_droplet_that_nobody_ever_reached_deletes_itself(renter, cloud):
    renter.use_cleanup_token()
    renter.set(idle_minutes=0.05, boot_minutes=0.07)
    cloud.fail("POST /v2/droplets$", then=lambda: process.kill())  # noqa: PLW0108
    process = renter.start("run", "true")
    finish(process, -signal.SIGKILL)
    wait_until(lambda: cloud.only().gone_at)
    assert cloud.only().deleted_by == "cleanup"
    assert cloud.only().delete_accepted_at - cloud.only().created_at > 4.2  # a boot gets longer than idleness does
    assert cloud.tokens["main"] not in cloud.only().order["user_data"]
    assert not (renter.folder / "awake.log").exists()


def test_a_job_is_not_idleness_and_uncollected_results_earn_more_time(renter, cloud, tmp_path):
    detached = renter.chisel("run", "--detach", wait_for(tmp_path / "go"))
    assert "Collect by" in detached.stderr
    droplet = cloud.only()
    assert droplet.machine.survives(minutes=100)
    (tmp_path / "go").touch()
    wait_until(lambda: any(droplet.machine.root.glob("root/.cache/chisel/jobs/*/result.json")))
    assert droplet.machine.survives(minutes=70)
    assert not droplet.machine.survives(minutes=5)
    wait_until(lambda: droplet.gone_at)
    droplet.age_to(75 * 60)

    lost = renter.json("attach", expect=3)
    assert (lost["status"], lost["job"]) == ("lost", None)
    assert droplet.name in lost["error"]["message"] and "to be collected by" in lost["error"]["message"]


def test_looking_at_a_droplet_does_not_keep_it(renter, cloud):
    renter.chisel("up")
    assert cloud.only().machine.survives(minutes=10)
    assert renter.json("status")["droplets"][0]["idle_s"] >= 600
    assert not cloud.only().machine.survives(minutes=5)
    wait_until(lambda: cloud.only().gone_at)
    assert "deleting (idle)" in journal(cloud.only())


def test_it_keeps_trying_through_locks_and_outages(renter, cloud):
    renter.chisel("up")
    cloud.faults.locked_deletes = 2
    for answer in (500, "lost", 404, 429):
        cloud.fail("DELETE /v2/droplets/5", answer)
    cloud.only().await_idle_end()
    assert len(cloud.requests("DELETE /v2/droplets/5")) == 7


@pytest.mark.parametrize("trouble", ["reboot", "reboot without cloud-init on a full disk", "killed"])
def test_it_keeps_its_token_and_its_extended_deadline(renter, cloud, trouble):
    renter.set(lifetime_hours=1)
    renter.chisel("up")
    renter.chisel("up", "--hours", "3")
    droplet, machine = cloud.only(), cloud.only().machine
    if trouble == "killed":
        machine.watchdog.kill()
    else:
        machine.disk_is_full = trouble != "reboot"
        machine.reboot(cloud_init=trouble == "reboot")
    cloud.faults.clock_ahead_s = 2 * 3600  # the droplet's own clock stays behind
    seen = len(cloud.requests(f"GET /v2/droplets/{droplet.id}"))
    wait_until(lambda: len(cloud.requests(f"GET /v2/droplets/{droplet.id}")) > seen + 1)
    assert droplet.delete_accepted_at is None
    cloud.faults.clock_ahead_s = 3 * 3600 + 5
    wait_until(lambda: droplet.gone_at)
    assert droplet.delete_accepted_at >= droplet.deadline


def test_a_tag_alone_extends_the_deadline(renter, cloud):
    """As when `up` is killed between the tag and the watchdog."""
    renter.set(lifetime_hours=1)
    renter.chisel("up")
    droplet = cloud.only()
    cloud.fail("POST /v2/tags/.*/resources", then=lambda: process.kill())  # noqa: PLW0108
    process = renter.start("up", "--hours", "3")
    finish(process, -signal.SIGKILL)
    cloud.faults.clock_ahead_s = 2 * 3600
    seen = len(cloud.requests(f"GET /v2/droplets/{droplet.id}"))
    wait_until(lambda: len(cloud.requests(f"GET /v2/droplets/{droplet.id}")) > seen + 1)
    renter.chisel("cleanup")
    assert droplet.delete_accepted_at is None


def test_a_droplet_restored_from_a_snapshot_is_not_deleted(renter, cloud):
    renter.chisel("up")
    droplet = cloud.only()
    droplet.name, droplet.tags = "my-own-copy", []
    droplet.machine.reboot()
    wait_until((droplet.machine.root / "run/chisel/report").exists)
    droplet.machine.survives(minutes=100)
    assert cloud.requests("DELETE /v2/droplets/5") == []


def test_the_deadline_stops_a_job_in_time_to_bring_its_results_home(renter, cloud, tmp_path):
    renter.set(lifetime_hours=0.5)
    process = renter.start(
        "run", "--json", "--pull", "out", f"echo saved > out; touch {tmp_path}/began; {wait_for(tmp_path / 'never')}"
    )
    wait_until((tmp_path / "began").exists)
    cloud.only().age_to(1800 - 175)  # its last three minutes are for collecting
    run = finish(process, 1).json
    assert run["status"] == "timed_out" and "just before the deadline" in run["error"]["message"]
    assert "This run may take 1 h" in run["warnings"][0]
    assert run["artifacts"] == ["artifacts/out"]

    first = cloud.only()
    assert renter.json("run", "true")["droplet"]["id"] != first.id
    assert first.gone_at and cloud.made_twice == []


def test_the_deadline_wins_over_a_job_that_does_not_stop(renter, cloud, tmp_path):
    renter.set(lifetime_hours=1)
    process = renter.start("run", "--json", f"touch {tmp_path}/began; {wait_for(tmp_path / 'never')}")
    wait_until((tmp_path / "began").exists)
    (supervisor,) = cloud.only().machine.root.glob("root/.cache/chisel/jobs/*/supervisor.json")
    os.kill(json.loads(supervisor.read_text())["pid"], signal.SIGSTOP)
    cloud.faults.clock_ahead_s = 3600
    run = finish(process, 3).json
    assert (run["status"], run["job"], run["droplet"]["destroyed"]) == ("lost", None, True)
    assert "deadline" in run["error"]["message"]


def test_max_cost_wins_over_a_job_that_does_not_stop(renter, cloud, tmp_path):
    process = renter.start(
        "run", "--json", "--down", "--max-cost", "2", f"touch {tmp_path}/began; {wait_for(tmp_path / 'never')}"
    )
    wait_until((tmp_path / "began").exists)
    droplet = cloud.only()
    (supervisor,) = droplet.machine.root.glob("root/.cache/chisel/jobs/*/supervisor.json")
    os.kill(json.loads(supervisor.read_text())["pid"], signal.SIGSTOP)
    droplet.age_to(2 / 4.41 * 3600)
    run = finish(process, 3).json
    assert (run["status"], run["droplet"]["destroyed"]) == ("lost", True)
    assert "deleting (cost)" in journal(droplet)


def test_a_capped_job_that_hangs_does_not_stop_the_idle_time_of_another_result(renter, cloud, tmp_path):
    beside = ("run", "--detach", "-e", "CUDA_VISIBLE_DEVICES=")
    renter.chisel(*beside, "--max-cost", "2", f"touch {tmp_path}/began; {wait_for(tmp_path / 'never')}")
    wait_until((tmp_path / "began").exists)
    droplet, machine = cloud.only(), cloud.only().machine
    (supervisor,) = machine.root.glob("root/.cache/chisel/jobs/*/supervisor.json")
    os.kill(json.loads(supervisor.read_text())["pid"], signal.SIGSTOP)
    renter.chisel(*beside, wait_for(tmp_path / "go"))
    droplet.age_to(3600)
    wait_until((machine.root / "run/chisel/skew").exists)
    assert is_in_use(machine)
    (tmp_path / "go").touch()
    droplet.await_idle_end()
    assert "deleting (idle)" in journal(droplet)


def test_cloud_jobs_have_a_time_limit(renter, tmp_path):
    renter.set(job_minutes=0.02)
    assert "limit of 1.2 s" in renter.json("run", wait_for(tmp_path / "never"), expect=1)["error"]["message"]
    assert renter.json("run", "--timeout", "30", "sleep 2")["status"] == "ok"


def test_no_job_is_admitted_once_deletion_has_begun(renter, cloud):
    renter.chisel("up")
    first = cloud.only()
    refusals = cloud.fail("DELETE /v2/droplets/5", 422, times=1e9)
    first.machine.pass_time(minutes=15)
    wait_until(lambda: cloud.requests("DELETE /v2/droplets/5"))
    # Also for a client that does not ask first: this one takes it for a host of the user's own.
    own = f"Host own\n User root\n Port {first.machine.server.port}\n HostName 127.0.0.1\n IdentityFile {renter.state}/id_ed25519\n StrictHostKeyChecking no\n UserKnownHostsFile {renter.folder}/known\n"
    (renter.folder / "own").write_text(own)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(renter.env, "CHISEL_SSH_CONFIG", str(renter.folder / "own"))
        assert "takes no more jobs" in renter.chisel("run", "--host", "own", "true", expect=3).stderr
    refusals.times = 3
    assert renter.json("run", "true")["droplet"]["id"] != first.id
    assert cloud.made_twice == []


def test_a_revoked_token_is_reported_and_replaced(renter, cloud):
    renter.use_cleanup_token()
    renter.chisel("up")
    cloud.revoked.add("cleanup")
    wait_until(lambda: "token: refused" in journal(cloud.only()))
    assert "refuses the token" in renter.json("run", "true")["warnings"][0]
    assert renter.json("status")["droplets"][0]["layers"]["watchdog"] == "token_refused"

    assert "Updated the watchdog" in renter.chisel("configure", "--cleanup-token", cloud.tokens["cleanup2"]).stderr
    cloud.only().await_idle_end()
    assert cloud.only().deleted_by == "cleanup2"


@needs_sshd
def test_a_shell_counts_while_it_is_used(renter, cloud):
    renter.chisel("up")
    ours, theirs = pty.openpty()
    shell = renter.start("ssh", stdin=theirs, stdout=theirs, stderr=theirs)
    os.write(ours, b"echo $((6 * 7))\n")
    read_until(os.fdopen(ours, closefd=False), "42")
    machine = cloud.only().machine
    for _ in range(2):  # the first time may be for the login itself
        assert is_in_use(machine, lambda: os.write(ours, b"\n") and None)
    wait_until(lambda: not machine.survives(minutes=15))  # still open, but forgotten
    shell.wait()
    os.close(ours), os.close(theirs)


@needs_sshd
def test_a_command_over_ssh_counts_and_so_does_what_it_leaves_computing(renter, cloud, tmp_path):
    renter.chisel("up")
    assert renter.chisel("ssh", "echo", "$HOME; a  b").stdout == "$HOME; a  b\n"
    command = renter.start("ssh", f"echo began; {wait_for(tmp_path / 'go')}; exit 7")
    command.stdout.readline()
    assert cloud.only().machine.survives(minutes=100)
    (tmp_path / "go").touch()
    finish(command, expect=7)
    renter.chisel("ssh", f"sh -c 'while [ ! -e {tmp_path}/stop ]; do :; done' >/dev/null 2>&1 &")
    for _ in range(2):  # the first time may be for the login itself
        assert is_in_use(cloud.only().machine)
    (tmp_path / "stop").touch()
    cloud.only().await_idle_end()


@needs_sshd
def test_a_command_whose_ssh_is_gone_does_not_keep_the_droplet(renter, cloud, tmp_path):
    renter.chisel("up")
    renter.start("ssh", f"touch {tmp_path}/began; sleep 600")
    wait_until((tmp_path / "began").exists)
    renter.shut_lid()
    assert wait_until(lambda: not cloud.only().machine.survives(minutes=15))


def test_a_new_token_replaces_one_that_still_works(renter, cloud):
    renter.use_cleanup_token()
    renter.chisel("up")
    renter.chisel("configure", "--cleanup-token", cloud.tokens["cleanup2"])
    cloud.only().await_idle_end()
    assert cloud.only().deleted_by == "cleanup2"


def test_a_standby_python_does_not_keep_the_droplet(renter, cloud, tmp_path):
    write(tmp_path, {"site/torch.py": "while True: pass"})  # even one that computes
    renter.write({"main.py": "import torch"})
    renter.env["CHISEL_STANDBY_S"] = "120"
    options = ("--python", "python3", "-e", f"PYTHONPATH={tmp_path}/site", "--timeout", "0.5")
    renter.chisel("run", "-f", "main.py", *options, expect=1)
    assert list(cloud.only().machine.root.rglob("standby-*/plan.json"))
    assert cloud.only().machine.survives(minutes=10)
    time.sleep(5)  # the watchdog looks for busy processes every two seconds
    assert not cloud.only().machine.survives(minutes=5)

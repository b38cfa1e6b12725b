"""The second and third layers: the laptop's scheduler, and `cleanup` with nothing but a token."""

import json
import signal
from pathlib import Path

import pytest

from support import wait_for, wait_until
from support.customer import Customer
from support.laptop import finish, read_until

pytestmark = pytest.mark.slow


@pytest.fixture
def reaper(cloud, tmp_path):
    with Customer(tmp_path / "reaper", cloud, token=None) as made:
        made.env["CHISEL_DO_TOKEN"] = cloud.tokens["cleanup"]
        yield made


def plant_bystanders(cloud):
    half = cloud.plant_chisel("half-tagged", -9999)
    half.tags = [tag for tag in half.tags if not tag.startswith("chisel-launch")]
    return [
        half,
        cloud.plant("chisel-h100-0123456789ab"),
        cloud.plant("tagged-by-hand", ["chisel"]),
        cloud.plant("web", size="s-1vcpu-1gb"),
        cloud.plant_chisel("a-broker-s", -9999, kind="broker"),
    ]


def test_cleanup_goes_by_the_latest_tag_the_api_s_clock_and_the_grace_period(reaper, cloud):
    cloud.faults.clock_ahead_s = -6 * 3600  # by the reaper's own clock, all of these are overdue
    cloud.faults.page_size, cloud.faults.locked_deletes, cloud.faults.delete_delay_s = 2, 2, 0.5
    kept = [*plant_bystanders(cloud), cloud.plant_chisel("in-time", 60), cloud.plant_chisel("in-grace", -300)]
    kept.append(extended := cloud.plant_chisel("extended", -3600))
    extended.tags.insert(0, extended.tags[-1].rpartition(":")[0] + f":{int(cloud.now()) + 3600}")
    overdue = cloud.plant_chisel("overdue", -700)
    overdue.power_off()
    cloud.fail("page=2", 429)

    assert [found["name"] for found in reaper.json("cleanup", "--dry-run")["overdue"]] == ["overdue"]
    assert cloud.requests("DELETE") == []
    result = reaper.json("cleanup")
    assert [(found["id"], found["reason"]) for found in result["destroyed"]] == [(overdue.id, "deadline")]
    assert {found["name"] for found in result["remaining"]} == {"in-time", "in-grace", "extended"}
    assert cloud.live() == kept
    assert not reaper.state.exists()


def test_cleanup_fails_if_any_page_does(reaper, cloud):
    cloud.faults.page_size = 1
    plant_bystanders(cloud)
    cloud.fail("page=2", 429, times=99)
    assert "rate limit" in reaper.json("cleanup", expect=3)["error"]["message"]


def test_a_droplet_that_slips_between_pages_is_still_found(reaper, cloud):
    cloud.faults.page_size = 1
    first, overdue = cloud.plant("other"), cloud.plant_chisel("overdue", -9999)
    cloud.fail("page=1&type=gpus", then=lambda: setattr(first, "gone_at", 1))
    reaper.chisel("cleanup")
    assert overdue.gone_at


def test_cleanup_covers_a_droplet_that_never_booted(customer, reaper, cloud):
    cloud.faults.never_boots = True
    customer.start("run", "true")
    wait_until(lambda: cloud.requests(r"GET /v2/droplets/5"))
    customer.close()
    assert reaper.json("cleanup")["destroyed"] == []
    cloud.faults.clock_ahead_s = 8 * 3600 + 610
    reaper.chisel("cleanup")
    assert cloud.live() == []


def test_watching_by_hand_ends_with_the_last_droplet(reaper, cloud):
    droplet = cloud.plant_chisel("soon", 60)
    process = reaper.start("cleanup", "--watch", "--json")
    wait_until(lambda: len(cloud.requests("type=gpus")) > 1)
    cloud.faults.clock_ahead_s = 700
    assert [found["id"] for found in finish(process).json["destroyed"]] == [droplet.id]


def test_the_scheduler_collects_a_detached_run_and_leaves_with_the_droplet(renter, cloud, tmp_path):
    renter.set(self_destruct=False)
    run = renter.json("run", "--detach", "--pull", "out", f"{wait_for(tmp_path / 'go')}; echo late; echo kept > out")
    wait_until(lambda: len(renter.schedulers()) == 1)
    (tmp_path / "go").touch()
    wait_until(lambda: json.loads(Path(run["directory"], "run.json").read_text())["status"] == "ok")
    cloud.only().await_idle_end()
    wait_until(lambda: not renter.schedulers())
    assert Path(run["directory"], "artifacts/out").read_text() == "kept\n"
    assert [renter.chisel("attach").stdout for _ in range(2)] == ["late\n", ""]
    assert renter.records() == []
    assert not (cloud.only().machine.state / "token").exists()
    assert not [tag for _, tag in cloud.tags if cloud.only().name[-12:] in tag]


def test_the_scheduler_destroys_what_a_killed_command_was_booting(renter, cloud):
    cloud.faults.never_boots = True
    cloud.fail("POST /v2/droplets$", then=lambda: process.kill())  # noqa: PLW0108
    process = renter.start("run", "true")
    finish(process, -signal.SIGKILL)
    wait_until(lambda: cloud.only().gone_at and not renter.schedulers())
    assert "never finished" in (renter.state / "scheduler.log").read_text()


@pytest.mark.parametrize("trouble", ["powered off", "watchdog dead", "token revoked"])
def test_the_scheduler_stands_in_for_the_watchdog(renter, cloud, trouble):
    renter.use_cleanup_token()
    renter.chisel("up")
    droplet = cloud.only()
    if trouble == "powered off":
        droplet.power_off()
        wait_until(lambda: renter.records()[0]["off_since"])
        cloud.faults.clock_ahead_s += 15 * 60
    elif trouble == "watchdog dead":
        droplet.machine.break_watchdog()
    else:
        cloud.revoked.add("cleanup")
    droplet.await_idle_end()
    assert droplet.deleted_by == "main"


def test_any_command_brings_the_scheduler_back(renter):
    renter.chisel("up")
    renter.shut_lid()
    renter.chisel("history")
    assert wait_until(renter.schedulers)


def test_another_team_s_token_never_makes_the_laptop_forget_a_droplet(renter, cloud):
    renter.set(self_destruct=False)
    with renter.scheduler_held_back():
        renter.chisel("up")
        renter.set(token=cloud.tokens["stranger"])
        assert "may still be billing" in renter.json("status")["warnings"][0]
        assert "Nothing" not in renter.chisel("status").stdout
        renter.chisel("cleanup")
        assert not renter.json("run", "--down", "true", expect=3)["droplet"]["destroyed"]
        assert "another team" in renter.json("down", "--all", "--yes", expect=2)["error"]["message"]
        assert len(renter.records()) == 1
        renter.set(token=cloud.tokens["second"])
        renter.chisel("down")
    assert cloud.live() == renter.records() == []


def test_down_all_needs_no_state_and_asks_about_other_laptops(customer, cloud):
    cloud.faults.never_boots = cloud.faults.tag_listing_omits_gpus = True
    bystanders, other = plant_bystanders(cloud), cloud.plant_chisel("from-elsewhere", 3600)
    customer.start("run", "true")
    wait_until(lambda: cloud.requests(r"GET /v2/droplets/5"))
    customer.close()  # and with it, its records
    cloud.faults.delete_delay_s, cloud.faults.locked_deletes = 1, 2

    refused = customer.chisel("down", "--all", expect=2)
    assert "from-elsewhere" in refused.stderr and "--yes" in refused.stderr
    assert cloud.live() == [*bystanders, other]
    assert [found["name"] for found in customer.json("down")["remaining"]] == ["from-elsewhere"]
    assert "no droplet" in customer.chisel("down", "a-broker-s", "--yes", expect=2).stderr
    assert [found["id"] for found in customer.json("down", "--all", "--yes")["destroyed"]] == [other.id]
    assert cloud.live() == bystanders


def test_down_does_not_report_success_while_the_droplet_is_there(customer, cloud):
    customer.set(poll_seconds=0.01)
    cloud.plant_chisel("stuck", 3600)
    cloud.faults.delete_delay_s = 3600
    assert "stuck may still be billing" in customer.json("down", "--all", "--yes", expect=3)["error"]["message"]


def test_down_stops_and_collects_runs_first(renter, cloud, tmp_path):
    with renter.scheduler_held_back():
        done = renter.json("run", "--detach", "--pull", "out", "echo one > out")
        going = renter.json("run", "--detach", f"echo two; touch {tmp_path}/began; {wait_for(tmp_path / 'never')}")
        wait_until((tmp_path / "began").exists)
        assert f"Destroyed {cloud.only().name}" in renter.chisel("down").stdout
    assert Path(done["directory"], "artifacts/out").read_text() == "one\n"
    assert Path(going["directory"], "stdout.log").read_text() == "two\n"
    assert renter.json("show", going["run_id"])["status"] == "cancelled"
    assert cloud.live() == []


def test_down_does_not_wait_for_ever_for_a_suspended_chisel(renter, cloud, tmp_path):
    follower = renter.start("run", f"touch {tmp_path}/began; {wait_for(tmp_path / 'never')}")
    wait_until((tmp_path / "began").exists)
    follower.send_signal(signal.SIGSTOP)
    assert "could not be collected" in renter.chisel("down").stderr
    assert cloud.live() == []
    assert renter.json("show")["status"] == "lost"


def await_next_try(cloud):
    """Each sweep lists the droplets, and then tries to collect. A try that counted as work would reset the idle time."""
    listings = len(cloud.requests("type=gpus"))
    wait_until(lambda: len(cloud.requests("type=gpus")) > listings + 1 or not cloud.live())


def test_a_download_that_keeps_failing_does_not_keep_the_droplet(renter, cloud):
    resource = pytest.importorskip("resource")
    with renter.scheduler_held_back():
        renter.chisel("run", "--detach", "--pull", "big", "head -c 3000000 /dev/urandom > big")
    watching = renter.start("cleanup", "--watch")
    resource.prlimit(watching.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    read_until(watching.stderr, "could not be collected")
    wait_until(lambda: not cloud.only().machine.survives(minutes=25) or await_next_try(cloud), seconds=180)
    finish(watching)
    assert cloud.live() == []

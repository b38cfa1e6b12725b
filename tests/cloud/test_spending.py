"""`up`, `status`, --down and --max-cost."""

import json

import pytest

from chisel.model.codec import epoch
from support import wait_for, wait_until
from support.laptop import finish


def test_status_agrees_with_the_bill_and_names_the_layers(renter, cloud):
    assert "Nothing of chisel's is billing" in renter.chisel("status").stdout
    renter.use_cleanup_token()
    assert renter.json("up", "--gpu-type", "l40s", "--hours", "2")["created"]
    droplet = cloud.only()
    droplet.age_to(3600)
    (shown,) = renter.json("status")["droplets"]
    assert 1.57 - 0.01 < shown["cost_usd"] < droplet.bill_usd() + 0.01
    assert (shown["state"], shown["mine"], epoch(shown["deadline"])) == ("idle", True, droplet.deadline)
    assert epoch(shown["ends_at"]) < droplet.deadline
    assert {"watchdog": "armed", "watchdog_token": "cleanup_token", "scheduler": True}.items() <= shown[
        "layers"
    ].items()
    assert "armed, with the cleanup token" in renter.chisel("status").stdout

    droplet.power_off()
    assert renter.json("status")["droplets"][0]["state"] == "off"
    assert "powered off, and still billing" in renter.chisel("run", "--gpu-type", "l40s", "true", expect=3).stderr


def test_up_writes_the_tag_before_it_tells_the_watchdog_and_never_shortens(renter, cloud):
    renter.chisel("up", "--hours", "2")
    droplet, before = cloud.only(), cloud.only().deadline
    assert epoch(renter.json("up", "--hours", "1")["droplet"]["deadline"]) == before

    assert epoch(renter.json("up", "--idle-minutes", "30")["droplet"]["deadline"]) == before

    cloud.scopes["main"] = {"droplet:read", "tag:create", "tag:read"}
    assert "droplet:update" in renter.chisel("up", "--hours", "5", expect=2).stderr
    assert not list(droplet.machine.state.glob("deadline-*"))

    del cloud.scopes["main"]
    assert epoch(renter.json("up", "--hours", "5")["droplet"]["deadline"]) == droplet.deadline >= before + 3 * 3600


@pytest.mark.parametrize("self_destruct", [True, False])
@pytest.mark.parametrize(("command", "code"), [("true", 0), ("false", 1)])
def test_down_on_a_run_leaves_nothing_billing(renter, cloud, self_destruct, command, code):
    renter.set(self_destruct=self_destruct)
    cloud.faults.delete_delay_s = 0.5
    assert renter.json("run", "--down", command, expect=code)["droplet"]["destroyed"]
    assert cloud.live() == renter.records() == []


def test_down_on_a_run_that_cannot_start(renter, cloud):
    assert "no working Python" in renter.chisel("run", "--down", "--python", "/absent", "python -V", expect=3).stderr
    assert cloud.live() == []


def test_down_on_a_run_waits_for_the_other_run_to_be_collected(renter, cloud, tmp_path):
    with renter.scheduler_held_back():
        other = renter.json(
            "run", "--detach", "-e", "CUDA_VISIBLE_DEVICES=", f"{wait_for(tmp_path / 'go')}; echo whole"
        )
        assert not renter.json("run", "--down", "true")["droplet"]["destroyed"]
        (tmp_path / "go").touch()
        wait_until(lambda: renter.json("status")["droplets"][0]["state"] == "idle")
        assert renter.chisel("attach", other["run_id"]).stdout == "whole\n"
    assert cloud.live() == []


def test_max_cost_stops_its_own_run_and_no_other(renter, cloud, tmp_path):
    with renter.scheduler_held_back():
        other = renter.json(
            "run", "--detach", "-e", "CUDA_VISIBLE_DEVICES=", f"{wait_for(tmp_path / 'go')}; echo whole"
        )
        capped = renter.json("run", "--max-cost", "0.006", wait_for(tmp_path / "never"), expect=1)  # five seconds
        assert "--max-cost" in capped["error"]["message"]
        assert capped["droplet"]["run_cost_usd"] >= 0.004
        wait_until(lambda: cloud.now() > epoch(capped["droplet"]["charged_from"]) + 7)
        (tmp_path / "go").touch()
        assert renter.chisel("attach", other["run_id"]).stdout == "whole\n"
    assert cloud.live() == []


def test_max_cost_covers_the_boot_and_the_idle_time_with_the_lid_shut(renter, cloud, tmp_path):
    run = renter.json("run", "--detach", "--max-cost", "0.5", wait_for(tmp_path / "never"))  # 408 seconds
    renter.shut_lid()
    droplet = cloud.only()
    assert epoch(run["droplet"]["collect_by"]) - droplet.created_at == pytest.approx(378, abs=3)
    droplet.age_to(378)
    wait_until(lambda: droplet.gone_at)
    assert droplet.bill_usd() <= 0.5
    assert "deleting (cost)" in (droplet.machine.root / "journal").read_text()


def test_a_later_run_takes_over_from_a_capped_one(renter, cloud):
    capped = renter.json("run", "--max-cost", "0.5", "true")["droplet"]
    later = renter.json("run", "true")["droplet"]
    assert epoch(later["ends_at"]) - epoch(capped["ends_at"]) > 500


def test_a_boot_that_outlasts_max_cost_is_given_up(customer, cloud):
    cloud.faults.never_boots = True
    process = customer.start("run", "--max-cost", "0.5", "true")
    wait_until(lambda: cloud.requests(r"GET /v2/droplets/5"))
    cloud.only().age_to(330)
    assert "within --max-cost" in finish(process, 3).stderr
    assert cloud.only().bill_usd() <= 0.5


def test_a_host_of_one_s_own_is_never_destroyed(local):
    assert "not rented" in local.json("run", "--down", "true")["warnings"][0]


def test_doctor_checks_a_droplet_and_never_rents_one(renter, cloud):
    assert [check["name"] for check in renter.json("doctor")["checks"]] == ["token", "cleanup", "droplet"]
    assert cloud.made() == []
    renter.chisel("up")
    # Its trials need a real GPU, so their verdict is left open.
    states = {
        check["name"]: check["state"]
        for check in json.loads(renter.start("doctor", "--json").communicate()[0])["checks"]
    }
    assert (states["watchdog"], states["nsys"], len(cloud.made())) == ("ok", "ok", 1)
    assert cloud.calls("nsys")


def test_a_laptop_s_clock_that_falls_behind_changes_no_cost(renter, cloud):
    renter.chisel("up")
    cloud.faults.clock_ahead_s = 1800
    wait_until((cloud.only().machine.root / "run/chisel/skew").exists)
    before_usd = cloud.only().bill_usd()
    droplet = renter.json("run", "--max-cost", "1", "true")["droplet"]
    after_usd = cloud.only().bill_usd()
    assert droplet["run_cost_usd"] < after_usd - before_usd + 0.005
    assert before_usd - 0.005 < droplet["droplet_cost_usd"] < after_usd + 0.005

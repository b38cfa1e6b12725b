"""Nothing that happens on the laptop keeps its droplet alive, or ends it early."""

import json
import signal
from pathlib import Path

import pytest

from chisel.cloud.providers.digitalocean.account import DigitalOceanAccount
from support import wait_for, wait_until
from support.accidents import DAMAGE, Accident, refuse_locks, sleep
from support.laptop import finish
from support.wiretap import Wiretap

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("verdict", ["cut before", "cut after"])
@pytest.mark.parametrize("meanwhile", ["the link dies", "the droplet goes"])
def test_a_link_that_ends_at_the_last_message_is_no_hang(renter, cloud, meanwhile, verdict):
    with Wiretap(renter) as tap:
        assert sleep(Accident(renter, cloud, tap, "receiving done"), meanwhile, verdict) == "unharmed"
    assert renter.records() == []


def test_a_droplet_that_goes_before_the_job_is_sent_is_named_as_gone(renter, cloud):
    with Wiretap(renter) as tap:
        accident = Accident(renter, cloud, tap, "receiving droplet on entering")
        sleep(accident, "the droplet goes", "cut after")
    assert f"{cloud.only().name} was deleted while chisel could not reach it" in accident.said


def test_a_cancel_whose_answer_is_lost_reports_the_run_that_the_scheduler_collected(renter, cloud):
    with Wiretap(renter) as tap:
        accident = Accident(renter, cloud, tap, "receiving cancelling")
        accident.start("--down")
        wait_until(lambda: not cloud.live())
        accident.carry_on("cut before")
        assert accident.check_unharmed() == "unharmed"


def test_the_scheduler_releases_a_run_whose_droplet_was_never_told(renter, cloud):
    renter.env["CHISEL_RECONNECT_S"] = "0"
    with renter.scheduler_held_back(), Wiretap(renter) as tap:
        tap.on_message = lambda name: "cut before" if name in ("sending ack", "sending droplet on leaving") else None
        assert "--down did not" in renter.json("run", "--down", "true", expect=3)["error"]["message"]
    (renter.bin / "ssh").unlink()
    renter.chisel("cleanup")
    assert cloud.live() == []


@pytest.mark.parametrize("damage", ["empty record", "null deadline", "record deleted", "empty host key"])
def test_a_damaged_record_loses_neither_the_droplet_nor_its_results(renter, cloud, damage):
    with renter.scheduler_held_back():
        run = renter.json("run", "--detach", "--pull", "out", "echo kept > out")
        wait_until(lambda: any(cloud.only().machine.root.glob("root/.cache/chisel/jobs/*/result.json")))
        renter.shut_lid()
        DAMAGE[damage](renter)
        assert renter.json("run", "true")["host"] == run["host"]
        assert [found["name"] for found in renter.json("down")["destroyed"]] == [run["host"]]
    assert Path(run["directory"], "artifacts/out").read_text() == "kept\n"
    assert cloud.live() == list(renter.state.glob("droplets/*")) == list(renter.state.glob("backups/*")) == []


@pytest.mark.parametrize("damage", ["every record", "state deleted"])
def test_without_any_record_down_still_ends_it_and_no_run_rents_a_second(renter, cloud, damage):
    name = renter.json("up")["droplet"]["name"]
    renter.shut_lid()
    DAMAGE[damage](renter)
    assert "lost or damaged" in renter.json("status")["warnings"][0]
    assert f"`chisel down {name}`" in renter.json("run", "true", expect=2)["error"]["hint"]
    assert "no results can be collected" in renter.chisel("down").stderr
    assert cloud.only().gone_at
    assert list(renter.state.glob("*/*.json")) == []


@pytest.mark.parametrize("damage", ["config syntax", "config type", "config garbled"])
def test_a_faulty_config_stops_neither_cleanup_nor_down(customer, cloud, damage):
    overdue, other = cloud.plant_chisel("overdue", -9999), cloud.plant_chisel("other", 9999)
    DAMAGE[damage](customer)
    assert "config.toml" in customer.chisel("cleanup").stderr
    assert (bool(overdue.gone_at), other.gone_at) == (True, None)
    assert "config.toml" in customer.json("status")["warnings"][0]
    customer.chisel("down", "--all", "--yes")
    assert cloud.live() == []
    assert "config.toml" in customer.json("run", "true", expect=2)["error"]["message"]


def test_a_config_whose_token_cannot_be_read_names_the_way_out(customer):
    customer.config.write_text('[digitalocean]\ntoken = "dop_v1_\n')
    error = customer.json("down", expect=2)["error"]
    assert "not valid TOML" in error["message"] and "CHISEL_DO_TOKEN" in error["hint"]


@pytest.mark.parametrize(
    "faulty",
    [
        'api_url = "{url}\n',
        'api-url = "{url}"\n',
        '# caf\xe9\napi_url = "{url}"\n',
        'api_url = "{url}"\nchisel]\napi_url = "http://127.0.0.1:9"\n',
    ],
)
def test_a_faulty_config_sends_the_token_only_where_it_belongs(cloud, tmp_path, monkeypatch, faulty):
    monkeypatch.delenv("DIGITALOCEAN_API_URL")
    monkeypatch.setenv("CHISEL_CONFIG", str(tmp_path / "config.toml"))
    (tmp_path / "config.toml").write_text(f'[digitalocean]\ntoken = "t"\n{faulty.format(url=cloud.url)}', "latin-1")
    account = DigitalOceanAccount(only_deleting=True)  # it contacts nothing yet
    is_address_readable = 'api_url = "{url}"' in faulty
    assert (account.url if account.has_token else None) == (cloud.url if is_address_readable else None)


def test_down_needs_no_working_ssh(renter, cloud):
    renter.chisel("up")
    renter.env["CHISEL_SSH"] = "telnet"
    assert "cannot be reached" in renter.json("status")["warnings"][0]
    renter.chisel("cleanup")
    renter.chisel("down")
    assert cloud.live() == []


@pytest.mark.parametrize("command", ["attach", "down"])
def test_results_come_home_without_the_record_or_under_another_address(renter, cloud, command):
    with renter.scheduler_held_back():
        run = renter.json("run", "--detach", "--pull", "out", "echo kept > out")
        wait_until(lambda: any(cloud.only().machine.root.glob("root/.cache/chisel/jobs/*/result.json")))
        if command == "attach":
            DAMAGE["record deleted"](renter)
        else:
            renter.env["DIGITALOCEAN_API_URL"] = cloud.url.replace("127.0.0.1", "localhost")
        renter.chisel(command)
    assert Path(run["directory"], "artifacts/out").read_text() == "kept\n"


def test_a_faulty_config_never_puts_the_token_on_a_droplet(renter, cloud):
    renter.set(self_destruct=False)
    with renter.scheduler_held_back():
        renter.chisel("up")
        renter.config.write_text(renter.config.read_text().replace("false", "False"))
        renter.chisel("cleanup")
    assert not (cloud.only().machine.state / "token").exists()


def test_without_locks_a_booting_droplet_is_not_abandoned_and_a_run_is_collected(renter, cloud, tmp_path):
    refuse_locks(renter)
    cloud.faults.login_gate_s = 3600
    process = renter.start("run", "--json", "--detach", f"{wait_for(tmp_path / 'go')}; echo late")
    wait_until(lambda: cloud.made() and cloud.only().machine and cloud.only().machine.server)
    assert renter.json("cleanup")["destroyed"] == []
    cloud.only().machine.open_gate()
    stored = Path(finish(process).json["directory"], "run.json")
    renter.chisel("status")
    assert wait_until(lambda: len(renter.schedulers()) == 1)
    (tmp_path / "go").touch()
    wait_until(lambda: json.loads(stored.read_text())["status"] == "ok")
    assert stored.with_name("stdout.log").read_text() == "late\n"


def test_a_boot_whose_command_is_suspended_does_not_bill_until_the_deadline(customer, cloud):
    if not hasattr(signal, "SIGSTOP"):
        pytest.skip("Windows has no SIGSTOP")
    cloud.faults.never_boots = True
    with customer.scheduler_held_back():
        process = customer.start("run", "true")
        wait_until(lambda: cloud.requests(r"GET /v2/droplets/5"))
        process.send_signal(signal.SIGSTOP)
        assert customer.json("cleanup")["destroyed"] == []
        cloud.only().age_to(33 * 60)
        assert [found["reason"] for found in customer.json("cleanup")["destroyed"]] == ["abandoned"]
    process.send_signal(signal.SIGCONT)
    finish(process, 3)
    assert (len(cloud.made()), cloud.live()) == (1, [])

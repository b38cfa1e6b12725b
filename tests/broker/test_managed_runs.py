"""From `chisel login` to a profile on a lent droplet, and back to none."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib

import pytest

from chisel_broker import users
from support import wait_for, wait_until
from support.customer import Customer
from support.desk import DOLLAR, Desk
from support.laptop import executable, finish
from support.operator import audit, lease_token

pytestmark = pytest.mark.slow

ADA = "ada@example.org"
SECOND_USD = 4.41 / 3600


@pytest.fixture
def lender(cloud, tmp_path):
    """Starts a broker whose background loop is at work, on a clock that a test can put forward."""
    desks = []

    def start(laptop=None, dollars=10, **settings):
        desks.append(desk := Desk(cloud, f"sqlite:///{tmp_path / 'lender.db'}", **{"poll_seconds": 0.1, **settings}))
        desk.background.start()
        desk.ada = desk.user(dollars=dollars)
        if laptop:
            laptop.set(token=None)
            laptop.log_in(desk.url, desk.ada.token)
        return desk

    yield start
    for desk in desks:
        desk.close()


def saved(laptop):
    return tomllib.loads(laptop.config.read_text()).get("chisel", {})


def test_add_a_user_log_in_profile_go_idle_and_be_destroyed(operator, renter, cloud):
    token, replica = operator.run("add-user", ADA).stdout.strip(), operator.serve()
    renter.set(token=None)
    renter.write({"kernel.cu": "int main() { return 0; }\n"})
    assert "$10.00" in renter.log_in(replica.url, token).stdout
    first = renter.chisel("profile", "-f", "kernel.cu")
    droplet = cloud.only()
    assert "matmul_naive" in first.stdout
    assert "$4.41 an hour, idle time included, of your $10.00" in first.stderr
    assert renter.json("run", "true")["host"] == droplet.name
    for folder, secrets in ((droplet.machine.root, [token]), (renter.folder, [lease_token(droplet)])):
        held = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
        assert not any(secret.encode() in held for secret in (*secrets, cloud.tokens["main"]))

    renter.shut_lid()
    droplet.await_idle_end()
    wait_until(lambda: operator.events("lease_ended"))
    (lease,) = audit(operator.database_url, cloud)
    assert (lease.reason, droplet.deleted_with) == ("idle", "chisel")
    assert lease.charged / DOLLAR == pytest.approx(droplet.bill_usd(), abs=2 * SECOND_USD)
    status = renter.json("status")
    assert (status["droplets"], status["login"]["balance_usd"]) == ([], (10 * DOLLAR - lease.charged) / DOLLAR)
    assert renter.records() == []


def test_login_checks_before_it_saves(lender, customer, cloud):
    desk = lender()
    customer.env["CHISEL_API_URL"] = ""
    for arguments, words in (
        ([desk.ada.token], "chisel has no default one"),
        (["chisel_wrong", "--url", desk.url], "refused the token"),
        (["--url", desk.url], "No token was given"),
        ([desk.ada.token, "--url", "http://192.0.2.1"], "unencrypted"),
        ([desk.ada.token, "--url", "gpus.example.org"], "not a plain URL"),
        ([cloud.tokens["main"], "--url", desk.url], "Give that one to `chisel configure`"),
        ([desk.ada.token, "--url", cloud.url], "does not answer as a chisel broker does"),
        (["--url", desk.url, "x", desk.ada.token], "extra argument ([token])"),
    ):
        result = customer.chisel("login", *arguments, expect=2)
        assert (words in result.stderr, desk.ada.token in result.text) == (True, False), result.text
    assert saved(customer) == {}

    piped = customer.start("login", "--json", "--url", desk.url + "/", stdin=subprocess.PIPE)
    assert json.loads(piped.communicate(f"{desk.ada.token}\r\n")[0])["balance_usd"] == 10
    assert saved(customer) == {"token": desk.ada.token, "api_url": desk.url}
    assert "$10.00" in customer.chisel("login").stdout
    # The saved token is not offered to another broker.
    assert "No token was given" in customer.chisel("login", "--url", cloud.url, expect=2).stderr
    customer.env["CHISEL_API_URL"], before = cloud.url, len(cloud.requests("/v1/"))
    assert "is not sent to another broker" in customer.chisel("gpus", expect=2).stderr
    assert len(cloud.requests("/v1/")) == before
    customer.chisel("logout")
    assert "token" not in saved(customer)
    assert tomllib.loads(customer.config.read_text())["digitalocean"]["token"] == cloud.tokens["main"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_login_asks_at_a_terminal_and_does_not_show_the_token(lender, customer):
    desk, (ours, theirs), shown = lender(), os.openpty(), b""
    customer.env["CHISEL_API_URL"] = ""
    process = customer.start("login", stdin=theirs, stderr=theirs, start_new_session=True)
    for prompt, answer in ((b"address:", desk.url), (b"Token:", desk.ada.token)):
        while prompt not in shown:
            shown += os.read(ours, 1000)
        os.write(ours, f"{answer}\n".encode())
    assert "$10.00" in process.communicate()[0]
    assert desk.ada.token.encode() not in os.read(ours, 1000)


def test_the_variables_alone_are_a_login_and_a_token_alone_is_none(lender, customer):
    desk = lender(gpus=("l40s",))
    customer.env.update(CHISEL_TOKEN=desk.ada.token, CHISEL_API_URL=desk.url)
    (lent,) = customer.json("gpus")["gpus"]
    assert (lent["gpu_type"], lent["price_per_hour_usd"], lent["regions"]) == ("l40s", 1.57, ["tor1"])
    assert customer.json("run", "--dry-run", "--gpu-type", "l40s", "true")["price_per_hour_usd"] == 1.57
    assert "This broker has no GPU like 'h100'" in customer.chisel("run", "true", expect=2).stderr
    customer.env["CHISEL_API_URL"] = ""
    assert lent in customer.json("gpus")["gpus"][1:]  # the user's own account
    customer.set(token=None)
    assert "without its broker's address" in customer.chisel("gpus", expect=2).stderr


def test_a_login_does_not_hide_what_another_tools_variable_can_see(lender, customer, cloud):
    lender(customer)
    customer.env["DIGITALOCEAN_TOKEN"] = "dop_v1_of_another_tool"
    assert customer.json("down")["status"] == "ok"
    overdue = cloud.plant_chisel("overdue", -3600)
    customer.env["DIGITALOCEAN_TOKEN"] = cloud.tokens["main"]
    assert [found["name"] for found in customer.json("cleanup")["destroyed"]] == [overdue.name]


def test_the_next_user_of_a_laptop_never_gets_the_last_ones_droplet(lender, renter, cloud):
    desk = lender(renter)
    adas = renter.json("up")["droplet"]["name"]
    assert "is still billing" in renter.log_in(desk.url, desk.user("bob", dollars=0).token).stderr
    assert "You have $0.00" in renter.chisel("run", "true", expect=2).stderr
    renter.log_in(desk.url, users.new_token(desk.database, ADA))
    assert renter.json("run", "true")["host"] == adas


def test_up_status_doctor_and_down_and_the_ledger_matches_the_bill(lender, renter, cloud):
    desk = lender(renter, longest_hours=2)
    first = renter.json("up", "--hours", 1)
    extended = renter.chisel("up", "--json", "--hours", 5)
    assert (first["created"], "lets no droplet live that long" in extended.stderr) == (True, True)
    assert extended.json["droplet"]["deadline"] > first["droplet"]["deadline"]
    assert "ada@example.org at" in renter.start("doctor").communicate()[0]
    assert renter.chisel("ssh", "echo in").stdout == "in\n"
    cloud.faults.clock_ahead_s += 200
    before_usd, (shown,) = cloud.only().bill_usd(), renter.json("status")["droplets"]
    assert (shown["state"], shown["layers"]["watchdog"], shown["layers"]["broker"]) == ("idle", "armed", desk.url)
    assert before_usd - 0.02 < shown["cost_usd"] < cloud.only().bill_usd() + 0.02
    spent_usd = 10 - float(re.search(r"Balance: \$(\S+)", renter.chisel("status").stdout)[1])
    assert 200 * SECOND_USD - 0.01 < spent_usd < cloud.only().bill_usd() + 0.02
    assert "Destroyed chisel-h100-" in renter.chisel("down").stdout
    (lease,) = audit(desk.database, cloud)
    assert 200 * SECOND_USD < lease.charged / DOLLAR == pytest.approx(cloud.only().bill_usd(), abs=2 * SECOND_USD)


def test_down_after_a_run_and_logout_leave_nothing(lender, renter, cloud):
    desk = lender(renter)
    assert renter.json("run", "--down", "--max-cost", 1, "true")["droplet"]["destroyed"]
    assert cloud.live() == []
    renter.chisel("up")
    assert "Destroyed chisel-h100-" in renter.chisel("logout").stdout
    assert [lease.reason for lease in audit(desk.database, cloud)] == ["down", "down"]


def test_down_ends_a_lease_although_the_config_has_lost_the_brokers_address(lender, renter, cloud):
    desk = lender(renter)
    renter.chisel("up")
    renter.config.write_text(renter.config.read_text().replace(f'{desk.url}"', desk.url))
    assert "not valid TOML" in renter.chisel("down").stderr
    assert cloud.live() == []


def test_a_login_does_not_hide_ones_own_droplets_even_when_its_broker_is_down(lender, renter, cloud):
    renter.chisel("up")
    desk = lender()
    assert "is still billing" in renter.log_in(desk.url, desk.ada.token).stderr
    renter.chisel("up")
    assert {found["layers"]["broker"] for found in renter.json("status")["droplets"]} == {None, desk.url}
    own, lent = cloud.made()
    assert renter.json("run", "--host", own.name, "true")["host"] == own.name
    desk.close()
    assert renter.out("echo warm") == "warm\n"
    assert [found["name"] for found in renter.json("down", expect=3)["destroyed"]] == [own.name]
    assert cloud.live() == [lent]


def test_low_credit_warns_then_stops_the_run_with_its_output_then_destroys(lender, renter, cloud):
    desk = lender(renter, dollars=0.5, warn_minutes=4)  # 408 s
    running = renter.start("run", "--json", "echo kept; sleep 600")
    wait_until(lambda: cloud.made() and cloud.only().machine and cloud.only().machine.runs_a_program())
    cloud.only().age_to(200)
    while "Your credit is low" not in (line := running.stderr.readline()):
        assert line
    cloud.only().age_to(325)
    run = finish(running, 1).json
    assert (run["status"], run["error"]["message"]) == (
        "timed_out",
        "The run was stopped just before your credit ran out.",
    )
    assert (renter.project / run["directory"] / "stdout.log").read_text() == "kept\n"
    assert "too nearly used up" in renter.chisel("run", "true", expect=2).stderr
    cloud.only().age_to(410)
    wait_until(lambda: not desk.ada.get("/v1/leases")["leases"])
    assert (audit(desk.database, cloud)[0].reason, desk.ada.balance) == ("credit", 0)
    assert "takes $0.37 of credit" in renter.chisel("run", "true", expect=2).stderr
    assert renter.records() == []


def test_a_revoked_user_is_told_so_in_the_middle_of_a_run(lender, renter, cloud):
    desk = lender(renter)
    running = renter.start("run", "--json", "sleep 600")
    wait_until(lambda: cloud.made() and cloud.only().machine and cloud.only().machine.runs_a_program())
    users.revoke(desk.database, ADA)
    assert "your token was revoked" in finish(running, 3).json["error"]["message"]
    assert "has revoked your token" in renter.chisel("run", "true", expect=2).stderr
    assert (cloud.live(), renter.records()) == ([], [])


def test_the_scheduler_collects_a_detached_run_and_a_dead_watchdog_ends_the_lease(lender, renter, cloud):
    desk = lender(renter)
    directory = renter.project / renter.json("run", "--detach", wait_for(renter.folder / "go"))["directory"]
    (renter.folder / "go").touch()
    wait_until(lambda: json.loads((directory / "run.json").read_text())["status"] == "ok")
    cloud.only().machine.break_watchdog()
    wait_until(
        lambda: setattr(cloud.faults, "clock_ahead_s", cloud.faults.clock_ahead_s + 20) or cloud.only().gone_at,
        pause_s=0.2,
    )
    wait_until(lambda: not renter.records() and not renter.schedulers())
    assert audit(desk.database, cloud)[0].reason == "silent"


def spoil(tool, script):
    return lambda cloud: setattr(cloud, "customise", lambda machine: executable(machine.bin / tool, script))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda cloud: setattr(cloud.faults, "login_gate_s", 600), "keeps logins out"),
        (lambda cloud: setattr(cloud, "customise", lambda m: m.user_data.pop("ssh_keys")), "pinned host key"),
        (spoil("nvidia-smi", "exit 9"), "Waiting for the GPU's driver"),
    ],
)
def test_a_droplet_that_nobody_could_use_costs_nothing(lender, renter, cloud, fault, words):
    desk = lender(renter)
    fault(cloud)
    running = renter.start("run", "true")
    wait_until(lambda: desk.ada.send("GET", "/v1/leases/1").text.count(words))
    cloud.faults.clock_ahead_s = 900
    error = finish(running, 3).stderr.rpartition("error:")[2]
    assert (words in error, "cost you nothing" in error) == (True, True), error
    audit(desk.database, cloud)
    assert desk.ada.balance == 10 * DOLLAR


def test_ctrl_c_during_the_boot_ends_the_lease(lender, renter, cloud):
    desk, cloud.faults.never_boots = lender(renter), True
    running = renter.start("run", "true")
    wait_until(cloud.made)
    running.send_signal(signal.SIGINT)
    finish(running, 130)
    assert audit(desk.database, cloud)[0].charged == 0


def test_two_users_get_a_droplet_each_also_of_amd(lender, renter, cloud, tmp_path):
    desk = lender(renter)
    with Customer(tmp_path.resolve() / "bobs", cloud, token=None) as bob:
        bob.log_in(desk.url, desk.user("bob").token)
        started = [laptop.start("run", "--json", "--gpu-type", "mi300x", "true") for laptop in (renter, bob)]
        adas, bobs = (finish(process).json["host"] for process in started)
        assert [found["name"] for found in bob.json("down", "--all", "--yes")["destroyed"]] == [bobs]
        assert "has no droplet" in bob.chisel("down", adas, expect=2).stderr
    assert [droplet.name for droplet in cloud.live()] == [adas]

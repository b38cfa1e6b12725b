"""`chisel-broker`, as its operator runs it."""

import csv
import io
import json
import re
import shutil
import signal
import socket
import subprocess
import sys

import httpx
import pytest
import sqlalchemy as sa

from chisel_broker.database import Database
from support import ROOT, wait_until
from support.desk import order
from support.laptop import finish
from support.operator import Operator, audit, lease_token
from support.postgres import Postgres

pytestmark = pytest.mark.slow

ADA = "ada@example.org"


@pytest.fixture
def alone(tmp_path, cloud):
    """For what does not depend on the database."""
    with Operator(tmp_path, cloud, f"sqlite:///{tmp_path / 'broker.db'}") as made:
        yield made


def call(replica, token, method, path, body=None):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.request(method, replica.url + path, json=body, headers=headers, trust_env=False, verify=False)


def test_commands_that_start_together_on_a_new_database_all_work(operator):
    started = [operator.start("add-user", f"u{n}@example.org") for n in range(3)]
    results = [finish(process) for process in started]
    assert all(re.fullmatch(r"chisel_[0-9a-f]{64}\n", result.text) for result in results)
    assert operator.run("top-up", "U1@Example.org ", "-2.50", "--note", "=1+1").stdout.endswith(" has $7.50.\n")
    assert "a user already" in operator.run("add-user", "u1@example.org", expect=2).stderr
    listed = json.loads(operator.run("list", "--json").stdout)["users"]
    assert [user["balance_micro_usd"] for user in listed] == [10_000_000, 7_500_000, 10_000_000]
    last = list(csv.DictReader(io.StringIO(operator.run("usage", "--ledger").stdout)))[-1]
    assert (last["balance_change_usd"], last["note"]) == ("-2.500000", "'=1+1")


def test_the_default_database_is_private_and_does_not_depend_on_the_folder(alone, tmp_path):
    del alone.env["CHISEL_BROKER_DB"], alone.env["CHISEL_DO_TOKEN"]
    alone.run("add-user", ADA, "--credit", "0.5")
    assert re.search(rf"{ADA}\s+active\s+\$0.50", alone.run("list").stdout)
    mode = (tmp_path / "home/.local/state/chisel-broker/broker.db").stat().st_mode
    assert sys.platform == "win32" or mode & 0o077 == 0


@pytest.mark.parametrize(
    ("arguments", "env", "code", "words"),
    [
        (["add-user", "ada"], {}, 2, "not an email address"),
        (["add-user", ADA, "--credit", "-1"], {}, 2, "cannot be negative"),
        (["revoke", ADA], {}, 2, "has no user ada@example.org"),
        (["reconcile", "--end-all"], {}, 2, "has no users"),
        (["usage", "--since", "yesterday"], {}, 2, "is not a date"),
        (["list"], {"CHISEL_BROKER_DB": "broker.db"}, 2, "not a database URL"),
        (["list"], {"CHISEL_BROKER_DB": "postgres://me:hunter2@127.0.0.1:9/x"}, 3, "me:***@127.0.0.1:9"),
        (["list"], {"CHISEL_BROKER_IDLE_MINUTE": "5"}, 2, "Did you mean CHISEL_BROKER_IDLE_MINUTES?"),
        (["serve"], {"CHISEL_BROKER_URL": "http://gpus.example.org"}, 2, "unencrypted"),
        (["serve"], {"CHISEL_DO_TOKEN": ""}, 2, "CHISEL_DO_TOKEN is not set"),
        (["serve"], {"CHISEL_DO_TOKEN": "dop_v1_wrong"}, 2, "refused the token from CHISEL_DO_TOKEN"),
        (["serve", "--port", 0], {"CHISEL_BROKER_GPUS": "h100,gtx"}, 2, "names 'gtx'"),
    ],
)
def test_a_mistake_is_named(alone, arguments, env, code, words):
    alone.env.update(env)
    result = alone.run(*arguments, expect=code)
    assert (result.stdout, words in result.stderr, "hunter2" in result.stderr) == ("", True, False), result.stderr


def test_a_port_in_use_and_a_later_versions_database_are_refused(alone):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in alone.run("serve", "--port", taken.getsockname()[1], expect=2).stderr
    with Database(alone.database_url).writing() as session:
        session.execute(sa.text("UPDATE alembic_version SET version_num = '99'"))
    assert "Upgrade chisel" in alone.run("list", expect=2).stderr


def test_a_replica_reports_on_itself_and_logs_no_token(operator, cloud):
    token, replica = operator.run("add-user", "=cmd@example.org").stdout.strip(), operator.serve()
    assert replica.url.startswith("http://127.0.0.1:")
    call(replica, token, "POST", "/v1/leases", order())
    secret = lease_token(wait_until(cloud.made)[0])
    renew = ("POST", "/v1/lease/renew", {"state": "usable"})
    wait_until(lambda: call(replica, secret, *renew).json().get("state") == "ready")
    call(replica, token, "GET", f"/{token}?token={token}")
    assert call(replica, "none", "GET", "/healthz").json() == {"status": "ok", "cloud": "ok"}
    counted = call(replica, "none", "GET", "/metrics").text
    assert 'chisel_broker_leases{state="ready"} 1.0' in counted
    assert "chisel_broker_usd_per_hour 4.41" in counted
    replica.send_signal(signal.SIGTERM)
    assert replica.wait() == 0 or sys.platform == "win32"
    assert len(cloud.live()) == 1  # a restart ends no lease

    assert "Droplets to destroy: 1" in operator.run("revoke", "=cmd@example.org").stdout
    operator.run("reconcile")
    audit(operator.database_url, cloud)
    (row,) = csv.DictReader(io.StringIO(operator.run("usage", "--since", "2020-01-01").stdout))
    assert (row["email"], row["reason"]) == ("'=cmd@example.org", "revoked")
    assert (
        float(row["charged_usd"]) == float(row["cloud_cost_usd"]) == pytest.approx(cloud.only().bill_usd(), abs=0.005)
    )
    log = operator.log_path.read_text()
    assert {"serving", "lease_ready", "request"} <= {json.loads(line)["event"] for line in log.splitlines()}
    assert not any(value in log + counted for value in (token, secret, cloud.tokens["main"], "example.org"))


def test_ending_everything_without_a_server(desk, operator, cloud):
    desk.user().ready()
    operator.set(regions="closed1")
    operator.serve().kill()  # with a live lease, that is only a warning
    cloud.faults.locked_deletes = 10**6
    operator.set(poll_seconds=0.01)
    assert "Perhaps still billing: chisel-h100-" in operator.run("reconcile", "--end-all", expect=3).stderr
    cloud.faults.locked_deletes = 0
    operator.run("reconcile")
    assert audit(desk.database, cloud)[0].reason == "operator"


def test_without_an_address_for_droplets_nothing_is_created(open_desk):
    assert "CHISEL_BROKER_URL" in open_desk(url=None).user().ask().json()["error"]["hint"]


@pytest.mark.usefixtures("postgres")
def test_a_replica_outlasts_a_restart_of_postgresql(tmp_path, cloud):
    with Postgres() as cluster, Operator(tmp_path, cloud, cluster.new_database()) as operator:
        token, replica = operator.run("add-user", ADA).stdout.strip(), operator.serve()
        cluster.stop()
        assert [call(replica, token, "GET", path).status_code for path in ("/healthz", "/v1/me")] == [503, 503]
        cluster.start()
        assert call(replica, token, "POST", "/v1/leases", order()).status_code == 202
        wait_until(cloud.made)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize(
    "name", ["chisel-broker.service", "chisel-broker-cleanup.service", "chisel-broker-cleanup.timer"]
)
def test_the_units_are_valid(tmp_path, name):
    for unit in (ROOT / "infra/broker").glob("chisel-broker*"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/chisel/bin/chisel-broker", sys.executable))
    command = ["systemd-analyze", "verify", "--recursive-errors=no", "--man=no", tmp_path / name]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")

"""Who may do what over HTTP, and how much of it."""

import socket
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from chisel.cloud import ssh_keys
from chisel_broker.tables import Table
from support.desk import Caller, order
from support.operator import audit, lease_token


def test_the_migrations_make_the_tables_that_the_code_uses(desk):
    with desk.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_no_user_sees_or_ends_anothers_lease(desk, cloud):
    ada, bob = desk.user(), desk.user("bob")
    path, droplet = ada.ready()
    for method, body in (("GET", None), ("PATCH", {}), ("DELETE", None)):
        theirs, nobodys = bob.send(method, path, body), bob.send(method, "/v1/leases/999", body)
        assert (theirs.status_code, theirs.text) == (404, nobodys.text)
    assert bob.get("/v1/leases") == {"leases": []}
    ada.send("DELETE", path)
    assert bob.ready()[1] is not droplet  # it is never handed on


def test_each_token_opens_only_its_own_routes(desk, cloud):
    path, droplet = (ada := desk.user()).ready()
    other, _ = ada.ready("l40s")
    watchdog = Caller(desk, lease_token(droplet))
    for caller in (watchdog, Caller(desk, "chisel_" + "0" * 64), Caller(desk, cloud.tokens["main"])):
        for line in (
            "GET /v1/me",
            "GET /v1/gpus",
            "GET /v1/leases",
            "POST /v1/leases",
            f"PATCH {path}",
            f"DELETE {path}",
        ):
            assert caller.send(*line.split(), order()).status_code == 401
    assert desk.http.get("/v1/me", params={"token": ada.token, "access_token": ada.token}).status_code == 401
    assert ada.send("POST", "/v1/lease/renew", {"state": "usable"}).status_code == 401
    watchdog.send("POST", "/v1/lease/end", {"reason": "idle", "id": ada.get(other)["id"]})
    desk.turn()
    assert (ada.get(path)["state"], ada.get(other)["state"]) == ("ended", "ready")
    assert desk.renew(droplet).status_code == 401


def test_no_secret_is_stored_or_handed_out(desk, cloud):
    path, droplet = (ada := desk.user()).ready()
    with desk.database.reading() as session:
        stored = str([session.execute(sa.select(table)).all() for table in Table.metadata.sorted_tables])
    told = str([ada.get(route) for route in (path, "/v1/me", "/v1/gpus", "/v1/leases")])
    for secret in (ada.token, lease_token(droplet), cloud.tokens["main"], "PRIVATE KEY"):
        assert secret not in stored + told
    assert cloud.tokens["main"] not in str(droplet.order)
    assert ada.token not in str(droplet.order)


def test_only_the_key_itself_reaches_the_droplet_and_only_once_it_is_paid_for(desk):
    ada, key = desk.user(), ssh_keys.generate()[1]
    _, droplet = ada.booting(public_key=f"{key} me@laptop\n{ssh_keys.generate()[1]}")
    assert key not in f"{droplet.metadata()}{desk.renew(droplet, 'waiting').text}"
    assert desk.renew(droplet).json()["authorized_key"] == key
    for text in (f'command="reboot" {key}', ssh_keys.generate()[0], "ssh-ed25519 AAAA", "ssh-rsa", "\x00", "é"):
        answer = ada.ask(public_key=text)
        assert (answer.status_code, "not an OpenSSH public key" in answer.text) == (422, True)
        assert "PRIVATE" not in answer.text


def test_limits_on_droplets_gpus_and_failed_boots(open_desk):
    desk = open_desk(max_droplets=1, gpus=("l40s",), failed_boots_per_hour=2)
    ada = desk.user()
    assert [gpu["size"] for gpu in ada.get("/v1/gpus")["gpus"]] == ["gpu-l40sx1-48gb"]
    assert "This broker has no GPU like 'h100'" in ada.ask().text
    for has_droplet, wait_s in ((False, 300), (True, 3600)):
        for _ in range(2):
            path = ada.booting("l40s")[0] if has_droplet else f"/v1/leases/{ada.ask('l40s').json()['id']}"
            assert ada.ask("l40s").json()["error"]["code"] == "too_many_droplets"
            ada.send("DELETE", path)
            desk.turn()
        refusal = ada.ask("l40s")
        assert (refusal.status_code, int(refusal.headers["retry-after"])) == (429, pytest.approx(wait_s, abs=60))
        desk.cloud.faults.clock_ahead_s += wait_s + 1
    assert ada.ask("l40s").status_code == 202


def test_a_flood_is_refused_for_that_user_alone_and_never_silences_their_droplet(open_desk):
    desk = open_desk(requests_per_minute=1)
    ada, bob = desk.user(), desk.user("bob")
    _, droplet = ada.booting()
    answers = [ada.send("POST", "/v1/leases", {}) for _ in range(8)]
    assert [answer.status_code for answer in answers] == [422] * 4 + [429] * 4
    assert 0 < int(answers[-1].headers["retry-after"]) <= 60
    assert bob.send("GET", "/v1/me").status_code == desk.renew(droplet).status_code == 200


def test_a_large_body_is_refused_before_it_is_read(desk):
    assert desk.user().send("POST", "/v1/leases", content=iter([b" " * 4096] * 5)).status_code == 413
    with socket.create_connection(("127.0.0.1", int(desk.url.rpartition(":")[2]))) as connection:
        connection.sendall(b"POST /v1/leases HTTP/1.1\r\nHost: x\r\nContent-Length: 10000000000\r\n\r\n")
        assert connection.recv(20).startswith(b"HTTP/1.1 413")


def test_odd_bodies_get_an_error_in_the_usual_form(desk):
    headers = {"Authorization": f"Bearer {desk.user().token}", "Content-Type": "application/json"}
    good = str(order()).replace("'", '"')[:-1]
    odd = ["[" * 8000, "\xff", '{"launch": "\\ud800"}', good + ', "idle_s": NaN}', good + f', "idle_s": {"9" * 5000}}}']
    for body in [*odd, good + ', "public_key": "\\ud800"}', good + ', "cap": {"job": "../x", "in_s": 1}}']:
        answer = desk.http.post("/v1/leases", content=body.encode("latin-1"), headers=headers)
        assert (answer.status_code in (400, 422), set(answer.json()["error"])) == (True, {"code", "message", "hint"})


@pytest.mark.slow
def test_schemathesis_finds_no_500(open_desk, cloud, tmp_path):
    desk = open_desk(max_droplets=10_000, failed_boots_per_hour=10_000, poll_seconds=0.001)
    ada = desk.user(dollars=1e6)
    ada.ready()
    for token, routes in ((ada.token, "--exclude-path-regex"), (lease_token(ada.booting()[1]), "--include-path-regex")):
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{desk.url}/openapi.json", routes, "^/v1/lease/"]
        options = ["--checks", checks, "--seed", "5", "--max-examples", "25", "--generation-database", "none"]
        result = subprocess.run(
            [*command, *options, "--suppress-health-check", "all", "-H", f"Authorization: Bearer {token}"],
            capture_output=True,
            encoding="utf-8",
        )
        assert result.returncode == 0, result.stdout[-5000:] + result.stderr
    counted = desk.http.get("/metrics").text
    assert 'route="POST /v1/lease/end",status="204"' in counted
    assert len(audit(desk.database)) > 2  # it got past the validation

"""`chisel-broker cleanup`: what it can tell from the droplets' tags, with no database and no replica."""

import pytest

from chisel.cloud.providers.digitalocean.api import Api
from chisel.cloud.token import Token
from chisel_broker.cleanup import GRACE_S, Cleanup
from chisel_broker.settings import Settings
from support.operator import Operator, audit

pytestmark = pytest.mark.slow

HOUR_S = 3600


@pytest.fixture
def outsider(tmp_path, cloud):
    """A machine that cannot reach the database, and whose token can only read and delete droplets."""
    with Operator(tmp_path, cloud, "postgresql://nobody@127.0.0.1:9/absent") as made:
        made.env["CHISEL_DO_TOKEN"] = cloud.tokens["cleanup"]
        yield made


def cleanup_of(cloud, broker_id=None):
    return Cleanup(Api(cloud.url, Token(cloud.tokens["cleanup"], "a test"), 0), Settings(poll_seconds=0.1), broker_id)


def tag_of(droplet, key):
    return next(tag for tag in droplet.tags if tag.startswith(f"chisel-{key}:"))


def test_only_brokers_overdue_droplets_are_destroyed(outsider, cloud):
    for name in ("overdue", "another-brokers"):
        cloud.plant_chisel(name, -HOUR_S, kind="broker")
    kept = [
        cloud.plant_chisel("in-time", HOUR_S, kind="broker"),
        cloud.plant_chisel("within-the-grace", -1, kind="broker"),
        cloud.plant_chisel("a-laptops", -HOUR_S),
        cloud.plant("not-chisels"),
    ]
    assert outsider.run("cleanup", "--dry-run").stdout == "Would destroy overdue.\nWould destroy another-brokers.\n"
    assert len(cloud.live()) == 6
    assert set(outsider.run("cleanup").stdout.splitlines()) == {"Destroyed overdue.", "Destroyed another-brokers."}
    assert cloud.live() == kept
    assert outsider.run("cleanup").stdout == "Nothing is overdue.\n"


def test_it_can_be_kept_to_one_broker(outsider, cloud):
    ours, theirs = (cloud.plant_chisel(name, -HOUR_S, kind="broker") for name in ("ours", "theirs"))
    outsider.run("cleanup", "--broker", tag_of(ours, "owner").removeprefix("chisel-owner:"))
    assert cloud.live() == [theirs]


def test_it_fails_unless_every_overdue_droplet_is_seen_to_be_gone(outsider, cloud):
    stuck, _ = (cloud.plant_chisel(name, -HOUR_S, kind="broker") for name in ("stuck", "other"))
    outsider.set(poll_seconds=0.001)
    refusal = cloud.fail(f"DELETE /v2/droplets/{stuck.id}", 500, times=float("inf"))
    assert "has not confirmed the deletion: stuck" in outsider.run("cleanup", expect=3).stderr
    assert [droplet for droplet in cloud.live() if not droplet.delete_accepted_at] == [stuck]
    refusal.answer = 204  # accepted, and never carried out
    assert "has not confirmed the deletion: stuck" in outsider.run("cleanup", expect=3).stderr
    cloud.fail(r"GET /v2/droplets\?", 500, times=float("inf"))
    assert "DigitalOcean failed (500)" in outsider.run("cleanup", expect=3).stderr


def test_an_extension_that_the_listing_missed_is_respected(cloud):
    droplet = cloud.plant_chisel("extended", -HOUR_S, kind="broker")
    later = f"{tag_of(droplet, 'deadline').rpartition(':')[0]}:{int(cloud.now()) + HOUR_S}"
    cleanup = cleanup_of(cloud)
    listed = cleanup.overdue()
    droplet.tags.append(later)
    cleanup.overdue = listed.copy
    swept = cleanup.run()
    assert (len(listed), swept.gone, swept.unconfirmed, droplet.delete_accepted_at) == (1, [], [], None)


def test_a_droplet_without_a_deadline_gets_the_longest_lease(cloud):
    droplet = cloud.plant_chisel("untagged", 0, kind="broker")
    droplet.tags.remove(tag_of(droplet, "deadline"))
    cloud.faults.clock_ahead_s = 23 * HOUR_S
    assert cleanup_of(cloud).overdue() == []
    cloud.faults.clock_ahead_s = 25 * HOUR_S
    assert [found.name for found in cleanup_of(cloud).overdue()] == ["untagged"]


def test_a_lease_is_ended_at_its_own_deadline_while_the_broker_is_down(desk, cloud):
    ada = desk.user(dollars=100)
    (_, plain), (path, extended) = ada.ready(lifetime_s=HOUR_S), ada.ready(lifetime_s=HOUR_S)
    deadline = ada.send("PATCH", path, {"lifetime_s": 3 * HOUR_S}).json()["deadline"]
    cloud.fail("POST /v2/tags$", 403)
    desk.turn()
    assert extended.deadline < deadline
    desk.turn()
    assert deadline <= extended.deadline <= deadline + HOUR_S
    desk.turn()
    assert len(cloud.requests("POST /v2/tags/.*/resources")) == 1

    cloud.faults.clock_ahead_s += HOUR_S + GRACE_S + 60
    assert [droplet.id for droplet in cleanup_of(cloud).run().gone] == [plain.id]
    cloud.faults.clock_ahead_s += 3 * HOUR_S
    assert [droplet.id for droplet in cleanup_of(cloud).run().gone] == [extended.id]

    for _ in range(2):  # the broker is back
        desk.turn()
    assert len(audit(desk.database, cloud)) == 2


def test_an_extended_lease_leaves_no_tag_behind(desk, cloud):
    ada = desk.user(dollars=100)
    path, _ = ada.ready(lifetime_s=HOUR_S)
    for hours in (3, 5):
        ada.send("PATCH", path, {"lifetime_s": hours * HOUR_S}).raise_for_status()
        desk.turn()
    ada.send("DELETE", path).raise_for_status()
    for _ in range(2):
        desk.turn()
    assert [tag for _, tag in cloud.tags if "deadline" in tag] == []

"""The cloud fails, or the broker dies, and no droplet is lost track of."""

import pytest
import sqlalchemy as sa

from chisel.cloud.providers.digitalocean.api import Api
from simulator import LOST_REPLY
from support.desk import DOLLAR, Caller, order
from support.operator import audit, lease_token

CREATE, DELETE = "POST /v2/droplets$", r"DELETE /v2/droplets/[1-9]"


class Died(BaseException):
    pass


def die_at(desk, monkeypatch, method, when):
    """The replica ends just before that call to the cloud, or just after it."""
    real = getattr(Api, method)

    def dying(*arguments):
        monkeypatch.setattr(Api, method, real)
        if when == "after":
            real(*arguments)
        raise Died

    monkeypatch.setattr(Api, method, dying)
    with pytest.raises(Died):
        desk.turn()


@pytest.mark.parametrize(("method", "when"), [("register_key", "after"), ("create", "after"), ("create", "before")])
def test_another_replica_takes_over_an_order(open_desk, cloud, monkeypatch, method, when):
    ada = (first := open_desk()).user()
    path = f"/v1/leases/{ada.ask().json()['id']}"
    die_at(first, monkeypatch, method, when)
    (second := open_desk()).wait(160, every=40)
    if (method, when) == ("create", "before"):  # nobody can know that it was never sent
        assert "no droplet has appeared" in ada.get(path)["detail"]
        assert (cloud.made(), ada.balance) == ([], 10 * DOLLAR)
    else:
        assert second.renew(cloud.only()).json()["state"] == "ready"
        ada.send("DELETE", path)
        second.turn()
    audit(second.database, cloud)


@pytest.mark.parametrize("when", ["before", "after"])
def test_another_replica_finishes_a_deletion(open_desk, cloud, monkeypatch, when):
    path, _ = (ada := (first := open_desk()).user()).ready()
    ada.send("DELETE", path)
    die_at(first, monkeypatch, "delete", when)
    (second := open_desk()).wait(40)
    assert audit(second.database, cloud)[0].charged == 73_500


def test_an_outage_of_the_broker_is_no_silence_and_no_overdraft(open_desk, cloud):
    first = open_desk()
    (rich, lasting), (poor, _) = first.user("rich").ready(), first.user("poor", dollars=0.5).ready()
    cloud.faults.clock_ahead_s += 3600
    (second := open_desk()).turn()
    second.wait(200, renewing=[lasting], every=100)
    states = {f"/v1/leases/{lease.id}": (lease.state, lease.charged) for lease in audit(second.database)}
    assert (states[rich][0], states[poor]) == ("ready", ("ended", 500_000))


@pytest.mark.parametrize("answer", [LOST_REPLY, 500])
def test_an_unanswered_create_is_looked_for_and_never_repeated(desk, cloud, answer):
    cloud.fail(CREATE, answer, takes_effect=True)
    desk.user().ready()
    assert len(cloud.requests(CREATE)) == 1


def test_a_droplet_that_shows_up_after_its_lease_is_deleted(desk, cloud):
    cloud.fail(CREATE, LOST_REPLY, takes_effect=True)
    cloud.faults.early_404_s = 1e6
    path, droplet = (ada := desk.user()).booting()
    desk.wait(100, every=100)
    assert ada.get(path)["state"] == "booting"
    desk.wait(100, every=100)
    assert desk.renew(droplet).status_code == 401
    droplet._hidden_until = 0
    desk.wait(40)
    assert audit(desk.database, cloud)[0].charged == 0


def test_an_order_given_up_while_it_is_being_placed_leaves_nothing(desk, cloud):
    path = f"/v1/leases/{(ada := desk.user()).ask().json()['id']}"
    cloud.fail(CREATE, then=lambda: ada.send("DELETE", path))
    desk.wait(40)
    assert (len(cloud.made()), audit(desk.database, cloud)[0].reason) == (1, "down")


def test_only_its_own_droplets_are_touched(desk, cloud):
    ours = ["chisel", "chisel-kind:broker", f"chisel-owner:{desk.database.broker_id}", "chisel-launch:0123456789ab"]
    orphan = cloud.plant("chisel-h100-0123456789ab", ours)
    cloud.plant("chisel-h100-0123456789ab")
    cloud.plant("laptops", [tag.replace("kind:broker", "kind:direct") for tag in ours])
    cloud.plant_chisel("another-brokers", -9999, kind="broker")
    desk.wait(40)
    assert cloud.requests(DELETE) == [f"DELETE /v2/droplets/{orphan.id}"]


def test_a_failing_listing_ends_nothing(desk, cloud):
    path, droplet = (ada := desk.user()).ready()
    cloud.fail("GET /v2/droplets", 500, times=float("inf"))
    desk.wait(400, renewing=[droplet], every=200)
    assert (ada.get(path)["state"], cloud.requests(DELETE)) == ("ready", [])


def test_regions_are_tried_in_turn_also_after_a_failed_placement(desk, cloud):
    cloud.stock["gpu-h100x1-80gb"], cloud.faults.failed_placements = ("tor1", "ams3"), 1
    path, failed = (ada := desk.user()).booting()
    desk.turn()
    assert desk.renew(failed).status_code == 401  # each request has secrets of its own
    assert desk.renew(cloud.made()[1]).json()["state"] == "ready"
    assert (failed.order["region"], ada.get(path)["region"]) == ("tor1", "ams3")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda cloud: cloud.stock.clear(), "no h100 in stock in nyc2"),
        (lambda cloud: setattr(cloud.faults, "gpu_limit", 0), "operator's cloud account is at its limit"),
        (lambda cloud: cloud.fail(CREATE, 403, message="Secret team business"), "Tell your operator"),
        (lambda cloud: cloud.fail(CREATE, 429, times=float("inf")), "Tell your operator"),
        (lambda cloud: setattr(cloud.faults, "key_delay_s", 1e6), "Tell your operator"),
    ],
)
def test_a_refused_order_says_why_and_frees_the_credit(desk, cloud, fault, words):
    fault(cloud)
    path, _ = (ada := desk.user()).booting()
    desk.wait(140, every=70)
    audit(desk.database, cloud)
    assert words in ada.get(path)["detail"]
    assert "Secret" not in str(ada.get(path))


def test_a_new_key_is_waited_for(desk, cloud):
    cloud.faults.key_delay_s = 30
    (ada := desk.user()).ask()
    desk.wait(60)
    assert (len(cloud.made()), ada.get("/v1/leases")["leases"][0]["state"]) == (1, "booting")


def test_tags_go_with_their_lease_and_no_users_key_is_registered(desk, cloud):
    ada = desk.user()
    for path, _ in (ada.ready(), ada.ready()):
        ada.send("DELETE", path)
    desk.wait(40)
    assert [key["public_key"] for _, _, key in cloud.keys] == [desk.database.public_key]
    assert [tag for _, tag in cloud.tags if "launch" in tag or "deadline" in tag] == []


def test_an_outage_is_not_charged_past_the_deadline_or_to_a_droplet_that_had_closed(open_desk, cloud):
    first = open_desk()
    first.user().ready(lifetime_s=600)
    _, idle = first.user("bob").ready()
    cloud.faults.clock_ahead_s += 7200
    (second := open_desk()).turn()
    Caller(second, lease_token(idle)).send("POST", "/v1/lease/end", {"reason": "idle"})
    second.turn()
    seconds = [lease.charged / 1225 for lease in audit(second.database, cloud)]
    assert seconds == pytest.approx([660, 960], abs=5)


def test_while_nothing_can_be_written_no_droplet_counts_as_silent(desk, cloud, monkeypatch):
    path, droplet = (ada := desk.user()).ready()

    def full():
        raise sa.exc.OperationalError("", None, OSError("No space left on device"))

    with monkeypatch.context() as patch:
        patch.setattr(desk.database, "writing", full)
        desk.wait(600, every=100)
        assert desk.renew(droplet).status_code == 503
    desk.wait(20)
    assert ada.get(path)["state"] == "ready"


def test_replicas_take_turns_at_the_survey(open_desk, cloud):
    surveys = [open_desk().background.survey for _ in range(2)]
    assert [survey.is_my_turn() for survey in surveys] == [True, False]
    cloud.faults.clock_ahead_s += 61
    assert [survey.is_my_turn() for survey in surveys[::-1]] == [True, False]


def test_an_order_sent_twice_makes_one_droplet(desk, cloud):
    ada, body = desk.user(), order()
    first = ada.send("POST", "/v1/leases", body).json()
    desk.turn()
    assert ada.send("POST", "/v1/leases", body).json()["id"] == first["id"]
    assert ada.send("POST", "/v1/leases", {**body, "gpu_type": "l40s"}).status_code == 409
    assert desk.user("bob").send("POST", "/v1/leases", body).json()["id"] != first["id"]
    desk.turn()
    assert len(cloud.made()) == 2

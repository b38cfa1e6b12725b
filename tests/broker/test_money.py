"""What a lease costs, and what ends it."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from chisel.errors import UsageError
from chisel_broker import money, users
from support.desk import DOLLAR, Caller
from support.operator import audit, lease_token

SECOND = 4.41 * DOLLAR / 3600  # of an H100
ADA = "ada@example.org"


def test_amounts_are_exact():
    assert [money.from_text(text) for text in ("10", "$2.50", " .1 ", "-0.000001", "19.99")] == [
        *(10_000_000, 2_500_000, 100_000, -1, 19_990_000)
    ]
    assert (money.exact(-1), money.exact(12_500_000)) == ("-0.000001", "12.500000")
    assert [money.cost(4_410_000, ms) for ms in (0, 60_000, 60_001, 3_600_000)] == [73_500, 73_500, 73_502, 4_410_000]
    assert money.cost(100_000, 60_000) == 10_000  # a cent at least
    for text in ("", "nan", "1e3", "1,000", "0.0000001", "9" * 10, "\u0661", "--1", "$"):
        with pytest.raises(UsageError, match="not an amount"):
            money.from_text(text)


def test_the_charge_is_the_clouds_bill_with_boot_and_idle_time(desk, cloud):
    ada = desk.user()
    path, droplet = ada.booting()
    assert ada.get("/v1/me")["reserved_micro_usd"] == 367_500  # five minutes
    desk.wait(100)
    assert ada.balance == 10 * DOLLAR
    desk.wait(900, renewing=[droplet], every=100)
    assert ada.get(path)["cost_micro_usd"] == pytest.approx(droplet.bill_usd() * DOLLAR, abs=3 * SECOND)
    assert Caller(desk, lease_token(droplet)).send("POST", "/v1/lease/end", {"reason": "idle"}).status_code == 204
    desk.turn()
    (lease,) = audit(desk.database, cloud)
    assert (lease.reason, ada.balance) == ("idle", 10 * DOLLAR - lease.charged)
    assert 1000 * SECOND <= lease.charged == pytest.approx(droplet.bill_usd() * DOLLAR, abs=3 * SECOND)


def test_a_droplet_is_destroyed_at_zero_after_a_warning(desk, cloud):
    ada = desk.user(dollars=1.6)  # under 22 minutes
    path, droplet = ada.ready()
    credit = desk.renew(droplet).json()["credit"]
    assert credit["warning"] is None
    assert credit["ends_at"] - droplet.created_at == pytest.approx(1.6 / 4.41 * 3600, abs=3)
    assert credit["ends_at"] - credit["jobs_stop_at"] == pytest.approx(90)
    desk.wait(1200, renewing=[droplet], every=200)
    assert "Your credit is low: $0.12" in desk.renew(droplet).json()["credit"]["warning"]
    assert ada.get("/v1/me")["warnings"]
    while ada.get(path)["state"] == "ready":
        desk.wait(3, renewing=[droplet])
    desk.turn()
    (lease,) = audit(desk.database, cloud)
    assert lease.reason == "credit"
    assert 0 <= ada.balance < 4 * SECOND
    assert droplet.bill_usd() == pytest.approx(1.6, abs=0.01)
    refusal = ada.ask()
    assert (refusal.status_code, refusal.json()["error"]["message"]) == (
        402,
        "Starting h100 takes $0.37 of credit, for its first 5 min. You have $0.00.",
    )


def test_a_top_up_keeps_a_droplet_going_and_only_free_credit_can_be_taken_back(desk):
    ada = desk.user(dollars=0.4)
    path, droplet = ada.ready()
    desk.wait(280, renewing=[droplet], every=140)
    with pytest.raises(UsageError, match="not reserved"):
        users.top_up(desk.database, ADA, -10_000, None)
    users.top_up(desk.database, ADA, DOLLAR, None)
    desk.wait(280, renewing=[droplet], every=140)
    assert ada.get(path)["state"] == "ready"
    audit(desk.database)


def test_two_droplets_share_the_credit(desk, cloud):
    ada = desk.user(dollars=1)
    droplets = [ada.ready()[1], ada.ready("l40s")[1]]
    expected_s = 1 / (4.41 + 1.57) * 3600
    for droplet in droplets:
        assert desk.renew(droplet).json()["credit"]["ends_at"] - droplet.created_at == pytest.approx(expected_s, abs=9)
    desk.wait(expected_s - 100, renewing=droplets, every=50)
    assert len(cloud.live()) == 2
    desk.wait(300, renewing=droplets, every=20)
    assert {lease.reason for lease in audit(desk.database, cloud)} == {"credit"}


def test_a_boot_gives_way_to_a_droplet_at_work(desk, cloud):
    ada = desk.user(dollars=3.4)
    _, working = ada.ready()
    path, _ = ada.booting("h100x8")
    for _ in range(20):
        desk.wait(15)
        assert desk.renew(working).json()["credit"]["jobs_stop_at"] > cloud.now()
    assert (ada.get(path)["reason"], ada.get(path)["cost_micro_usd"]) == ("credit", 0)


def test_a_droplet_that_the_credit_leaves_no_time_on_is_not_handed_over(desk, cloud):
    _, droplet = (ada := desk.user(dollars=0.4)).booting()
    desk.wait(260, every=130)
    assert desk.renew(droplet).json()["authorized_key"] is None
    desk.turn()
    assert (audit(desk.database, cloud)[0].reason, ada.balance) == ("credit", 400_000)


def test_orders_that_race_never_reserve_the_same_credit(open_desk):
    desks = [open_desk(max_droplets=50), open_desk(max_droplets=50)]
    token = desks[0].user(dollars=1.2).token
    with ThreadPoolExecutor(16) as pool:
        codes = list(pool.map(lambda n: Caller(desks[n % 2], token).ask().status_code, range(16)))
    assert sorted(codes) == [202] * 3 + [402] * 13
    audit(desks[0].database)


@pytest.mark.parametrize("way", ["silent", "failed", "given up", "late"])
def test_a_boot_that_never_became_usable_is_free_and_its_address_is_never_told(desk, cloud, way):
    ada = desk.user()
    path, droplet = ada.booting()
    desk.renew(droplet, "waiting", detail="Waiting for the GPU's driver")
    desk.wait(200, every=100)
    assert (ada.get(path)["address"], ada.get(path)["host_key"]) == (None, None)
    if way == "failed":
        desk.renew(droplet, "failed", detail="cloud-init failed")
    elif way == "given up":
        ada.send("DELETE", path)
        desk.renew(droplet)
    elif way == "late":
        cloud.faults.clock_ahead_s += 800
        desk.renew(droplet)
    assert ada.get(path)["address"] is None
    desk.wait(800, every=200)
    audit(desk.database, cloud)
    assert (ada.balance, ada.get(path)["cost_micro_usd"]) == (10 * DOLLAR, 0)
    assert ("within 15 min. Its last stage: Waiting for the GPU's driver" in str(ada.get(path))) == (way == "silent")


def test_a_user_who_is_root_cannot_talk_the_meter_down(desk, cloud):
    path, droplet = (ada := desk.user()).ready()
    for state in ("waiting", "failed"):
        desk.wait(100, every=100)
        assert desk.renew(droplet, state, minutes=0, charged=0).json()["state"] == "ready"
    desk.wait(400)  # and now the watchdog is killed
    (lease,) = audit(desk.database, cloud)
    assert ada.get(path)["reason"] == "silent"
    assert 500 * SECOND < lease.charged == pytest.approx(droplet.bill_usd() * DOLLAR, abs=3 * SECOND)


def test_revoking_destroys_and_a_new_token_finds_the_credit(desk, cloud):
    ada, bob = desk.user(), desk.user("bob")
    ada.ready()
    bobs, _ = bob.ready()
    ada.ask("l40s")  # it has no droplet yet, and never gets one
    assert users.revoke(desk.database, ADA) == 1
    assert ada.send("GET", "/v1/me").json()["error"]["code"] == ada.ask().json()["error"]["code"] == "revoked"
    desk.turn()
    assert [droplet.name for droplet in cloud.live()] == [bob.get(bobs)["name"]]
    assert Caller(desk, users.new_token(desk.database, ADA)).balance == 10 * DOLLAR - 73_500
    assert ada.send("GET", "/v1/me").status_code == 401


def test_the_deadline_moves_only_outwards_and_only_so_far(open_desk, cloud):
    desk = open_desk(longest_hours=0.1)
    path, droplet = (ada := desk.user()).ready(lifetime_s=100)
    began = ada.get(path)["deadline"] - 100
    assert ada.send("PATCH", path, {"lifetime_s": 1}).json()["deadline"] == began + 100
    assert ada.send("PATCH", path, {"lifetime_s": 9999}).json()["deadline"] == began + 360
    desk.turn()
    assert desk.renew(droplet).json()["deadline"] == began + 360 == droplet.deadline
    desk.wait(380, renewing=[droplet], every=95)
    assert audit(desk.database, cloud)[0].reason == "deadline"
    assert ada.send("PATCH", path, {}).status_code == 409


def test_a_deletion_that_drags_on_is_at_the_operators_cost(desk, cloud):
    path, droplet = (ada := desk.user()).ready()
    desk.wait(100, renewing=[droplet], every=100)
    cloud.faults.locked_deletes = 5
    ada.send("DELETE", path)
    desk.wait(700, every=100)
    assert audit(desk.database, cloud)[0].charged == pytest.approx(160 * SECOND, abs=5 * SECOND)


def test_a_droplet_deleted_in_the_cloud_is_paid_for_until_it_was_last_heard_of(desk, cloud):
    _, droplet = desk.user().ready()
    desk.wait(100, renewing=[droplet], every=100)
    lived_s = cloud.now() - droplet.created_at
    droplet.accept_delete(None)
    desk.wait(200, every=200)  # the meter runs before the survey, so this takes a refund
    (lease,) = audit(desk.database, cloud)
    assert (lease.reason, lease.charged) == ("vanished", pytest.approx(lived_s * SECOND, abs=30 * SECOND))


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE ledger SET balance_change = 0",
        "DELETE FROM ledger",
        "UPDATE users SET balance = -1",
        "UPDATE users SET reserved = balance + 1",
    ],
)
def test_the_database_itself_refuses_to_rewrite_the_ledger_or_to_overdraw(desk, statement):
    desk.user()
    with pytest.raises(sa.exc.DBAPIError, match=r"append-only|no_overdraft"), desk.database.writing() as session:
        session.execute(sa.text(statement))


@pytest.mark.slow
def test_the_books_hold_whatever_happens(open_desk, cloud):
    chance, desks = random.Random(5), [open_desk(), open_desk()]
    people = {f"u{n}@example.org": desks[0].user(f"u{n}", dollars=0.4 + n / 2) for n in range(3)}
    for _ in range(80):
        (email, caller), desk = chance.choice(list(people.items())), chance.choice(desks)
        mine = caller.get("/v1/leases")["leases"]
        match chance.choice(["ask", "ask", "end", "wait", "wait", "top up", "vanish"]):
            case "ask":
                assert caller.ask(chance.choice(["h100", "l40s"])).status_code in (202, 402, 409)
            case "end" if mine:
                caller.send("DELETE", f"/v1/leases/{chance.choice(mine)['id']}")
            case "wait":
                desk.wait(chance.choice([5, 70, 400]), [d for d in cloud.live() if chance.random() < 0.8], every=200)
            case "top up":
                users.top_up(desk.database, email, chance.randrange(DOLLAR // 2), None)
            case "vanish" if cloud.live():
                chance.choice(cloud.live()).accept_delete(None)
        desk.turn()
        audit(desk.database)
    desk.wait(2000, every=500)
    assert len({lease.reason for lease in audit(desk.database, cloud)}) >= 3

"""The cost cap of `chisel mcp`."""

import pytest

from chisel.model.codec import epoch
from support import is_running, wait_until
from support.agent import answer, endless, pid_in, serving

TRACE = {"profilers": {"nsys": ""}, "command": ["true"]}


def test_without_a_cap_no_way_of_naming_a_target_rents(customer, cloud):
    customer.write({"kernel.py": ""})
    with serving(customer) as agent:
        said = [
            agent.refused("profile", **TRACE),
            agent.refused("profile", **TRACE, gpu_type="h100"),
            agent.refused("profile", **TRACE, host="chisel-h100-0123456789ab"),
            agent.refused("verify", candidate="kernel.py"),
            agent.refused("bench", candidate="kernel.py", device="cpu", gpu_type="h100"),
            agent.refused("disasm", file="kernel.py"),
            agent.refused("roofline", measure=True),
        ]
        customer.write({"chisel.yaml": "gpu_type: l40s"})
        said.append(agent.refused("profile", **TRACE))
        assert all("`chisel mcp --max-cost DOLLARS`" in each for each in said)
        assert "no argument 'max_cost'" in agent.refused("profile", **TRACE, max_cost=5)

        offers = agent.call("gpus")
        assert offers["budget"] == {"cap_usd": None, "left_usd": 0}
        assert "h100" in [offer["gpu_type"] for offer in offers["gpus"]]
        assert agent.call("doctor")["checks"][0]["name"] == "token"
    assert cloud.made() == []


def test_one_cap_covers_concurrent_calls_idle_time_and_a_second_type(renter, cloud, tmp_path):
    with serving(renter, "--max-cost", "0.8") as agent:
        stuck = agent.start("profile", command=endless(tmp_path / "pid"), profilers={"nsys": ""})
        pid = pid_in(tmp_path / "pid")
        queued = agent.start("profile", **TRACE)
        wait_until(lambda: agent.has_heard("Waiting for another call"))
        stuck.cancel()
        run, first = answer(queued), cloud.only()
        assert not is_running(pid)
        assert epoch(run["droplet"]["ends_at"]) - first.created_at < 0.8 / cloud.prices[first.size] * 3600

        assert "one droplet at a time" in agent.refused("profile", **TRACE, gpu_type="l40s")
        assert "outside the cost cap" in agent.refused("doctor")
        assert [droplet["state"] for droplet in agent.call("status")["droplets"]] == ["idle"]
        cloud.faults.clock_ahead_s = 480
        ended = agent.call("down")
        assert cloud.live() == [] and len(ended["destroyed"]) == 1
        assert 0.7 - first.bill_usd() < ended["budget"]["left_usd"] <= 0.8 - first.bill_usd()

        run = agent.call("profile", **TRACE, gpu_type="l40s")
    renter.shut_lid()
    (second,) = cloud.live()
    cloud.faults.clock_ahead_s += epoch(run["droplet"]["ends_at"]) + 1 - cloud.now()
    wait_until(lambda: second.gone_at)
    assert "deleting (cost)" in (second.machine.root / "journal").read_text()
    assert first.bill_usd() + second.bill_usd() <= 0.8


def test_a_cancelled_boot_is_destroyed_and_counted(customer, cloud):
    cloud.faults.never_boots = True
    with serving(customer, "--max-cost", "0.1") as agent:
        call = agent.start("profile", **TRACE)
        wait_until(lambda: cloud.requests(r"GET /v2/droplets/5"))
        call.cancel()
        assert "under the least that a new" in agent.refused("profile", **TRACE)
        assert cloud.live() == []
        assert agent.call("status")["budget"]["left_usd"] == pytest.approx(0.1 - cloud.only().bill_usd(), abs=0.01)


def test_a_droplet_of_the_users_counts_from_its_first_use_until_the_cap_is_used_up(renter, cloud):
    with renter.scheduler_held_back(), serving(renter, "--max-cost", "0.12") as agent:
        name = renter.json("up")["droplet"]["name"]
        assert "no file or folder" in agent.refused("profile", files=["absent.cu"])
        assert agent.call("status")["budget"]["left_usd"] == 0.12
        assert agent.call("profile", **TRACE, host=name)["budget"]["left_usd"] < 0.05
        assert "is used up" in agent.refused("profile", **TRACE)

"""A sweep's parts as one."""

from chisel.benchmark import shards


def part(name, verdict="correct", state="passed", device="H100", **conditions):
    stages = [{"name": "timed", "state": state, "calls": 2, "note": None}]
    cases = [{"name": name, "sides": {"candidate": {}}}]
    return {
        "verdict": verdict,
        "cases": cases,
        "stages": stages,
        "device": device,
        "warnings": [],
        "conditions": conditions,
    }


def test_every_case_goes_to_one_part():
    for count in range(1, 9):
        orders = shards.split({"cases": list(range(count))}, 3)
        assert [case for order in orders for case in order["cases"]] == list(range(count))
        assert len(orders) == min(3, count) and all(order["cases"] for order in orders)


def test_a_kernel_that_is_wrong_in_one_part_has_no_time_in_any():
    whole = shards.joined([part("a"), part("b", "incorrect", "failed")])
    assert (whole["verdict"], whole["stages"][0]["state"]) == ("incorrect", "failed")
    assert whole["cases"] == [{"name": "a"}, {"name": "b"}]


def test_the_worst_conditions_count_and_different_gpus_are_refused():
    cool = {"lowest_sm_clock_mhz": 1900, "temperature_c": 40, "throttled_by": []}
    hot = {"lowest_sm_clock_mhz": 1200, "temperature_c": 85, "throttled_by": ["heat"]}
    whole = shards.joined([part("a", **cool), part("b", **hot)])
    assert whole["conditions"] == hot and "fault" not in whole
    assert "A100, H100" in shards.joined([part("a"), part("b", device="A100")])["fault"]["message"]

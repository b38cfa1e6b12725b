"""The statistics of `bench`, and its reading of a real GPU's records."""

import gzip
import json
import math
import random

import pytest

from chisel.benchmark import statistics as speedup
from chisel.benchmark import verdict
from chisel.store import runs
from chisel_agent import t_test
from chisel_probes.bench import activity
from chisel_probes.bench.results import Rejected
from support import NVIDIA


def test_students_t_matches_the_tables():
    table = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 9: 2.262, 30: 2.042, 1000: 1.962}
    assert {freedom: round(t_test.t_quantile(0.95, freedom), 3) for freedom in table} == table
    found = speedup.judge([math.log(ratio) for ratio in (1.10, 1.20, 1.15, 1.05)], 0.01)
    assert (found.verdict, found.p_value) == ("faster", pytest.approx(0.027003612))  # from scipy's ttest_1samp


@pytest.mark.parametrize("trials", [2, 3, 10])
def test_the_interval_holds_the_truth_95_times_in_100_even_for_few_trials(trials):
    chance = random.Random(trials)
    found = [speedup.judge([chance.gauss(0.1, 0.05) for _ in range(trials)], 0) for _ in range(1000)]
    assert sum(one.low < math.exp(0.1) < one.high for one in found) == pytest.approx(950, abs=20)


def test_verdicts():
    def around(ratio, noise=0.001):
        return [math.log(ratio) + noise * (-1) ** trial for trial in range(10)]

    singly = [around(1.03), around(0.97), around(1.005), around(1.03, 0.1), [1.0]]
    assert [speedup.judge(logs, 0.01).verdict for logs in singly] == ["faster", "slower", "same", *["inconclusive"] * 2]
    for ratios, expected in (((2, 2, 1), "faster"), ((1000, 1, 1), "inconclusive"), ((2, 2, 0.9), "inconclusive")):
        assert speedup.overall([around(ratio) for ratio in ratios], [0.01] * 3).verdict == expected


@pytest.fixture
def records(tmp_path):
    """Three calls of the unfused RMSNorm on an H200, after an empty one. Its maker also uses the marker's kernel."""
    events = json.loads(gzip.decompress((NVIDIA / "bench_records.json.gz").read_bytes()))
    marker = next(event for event in events if "bitwise_not" in event["name"])
    first = [{**marker, "ts": 1}, {**marker, "ts": 2}, {**marker, "ts": 3, "args": events[0]["args"]}]
    (tmp_path / "records.json").write_text(json.dumps({"traceEvents": first + events}))
    return str(tmp_path / "records.json")


def test_a_calls_time_is_its_own_kernels_and_no_others(records):
    calls = activity.calls(records, 3, draws_inputs=True)
    assert [(len(call), activity.busy_ns(call)) for call in calls] == [(11, 337185), (11, 336320), (11, 335678)]
    with pytest.raises(Rejected, match="between calls"):
        activity.calls(records, 3, draws_inputs=False)
    with pytest.raises(Rejected, match="records of 3 calls, out of 4"):
        activity.calls(records, 4, draws_inputs=True)
    overlapping = [
        {"ts": 10.0, "dur": 5.0},
        {"ts": 12.0, "dur": 1.0},
        {"ts": 14.0, "dur": 2.5},
        {"ts": 99.0, "dur": 1.0},
    ]
    assert activity.busy_ns(overlapping) == 7500


def judged(tmp_path, ours_ns, wall_ns=None, tensor_bytes=1 << 28, **conditions):
    def side(time_ns, wall_ns):
        return {
            "trials_ns": [time_ns, time_ns + 1] * 2 if time_ns else [0] * 4,
            "wall_trials_ns": [wall_ns] * 4,
            "kernels": [],
        }

    sides = {"reference": side(500_000, 520_000), "candidate": side(ours_ns, wall_ns or ours_ns + 20_000)}
    case = {"name": "c", "inputs": "", "dtypes": ["float32"], "input_bytes": tensor_bytes, "output_bytes": tensor_bytes}
    found = {
        "form": "run",
        "source": "k.py",
        "verdict": "correct",
        "warnings": [],
        "stages": [],
        "conditions": conditions,
    }
    run = runs.create(tmp_path, "bench")
    run.request = {"contest": {"candidate": "k.py"}}
    verdict.apply(run, {**found, "device": "NVIDIA H200", "l2_bytes": 60 << 20, "cases": [{**case, "sides": sides}]})
    return run


@pytest.mark.parametrize(
    ("tensor_bytes", "ours_ns", "expected"),
    [(1 << 28, 505_600, "same"), (1 << 28, 515_000, "slower"), (1 << 20, 505_600, "slower")],
)
def test_two_processes_may_differ_by_more_on_large_data(tmp_path, tensor_bytes, ours_ns, expected):
    """On an H100, a layer norm of 268 MB was 1.1% slower than itself in each of ten trials."""
    assert judged(tmp_path, ours_ns, tensor_bytes=tensor_bytes).verdict == expected


def test_floors_and_cross_checks(tmp_path):
    run = judged(tmp_path, 125_000)
    assert (run.verdict, run.bench.cases[0].floor_ns, run.bench.cases[0].bound, run.warnings) == (
        "faster",
        111_849,
        "memory",
        [],
    )
    for time_ns, words in ((20_000, "at the peak bandwidth of NVIDIA H200"), (0, "ran nothing on the GPU")):
        run = judged(tmp_path, time_ns)
        assert (run.verdict, run.speedup, words in run.error.message) == ("invalid", None, True)
    run = judged(tmp_path, 125_000, wall_ns=5_000_000)
    assert (run.verdict, run.speedup, "on the host" in run.warnings[0]) == ("inconclusive", None, True)
    clocks = {"lowest_sm_clock_mhz": 1200, "highest_sm_clock_mhz": 1980}
    run = judged(tmp_path, 125_000, throttled_by=["power cap"], other_processes=1, **clocks)
    assert [warning.split(",")[0] for warning in run.warnings] == [
        "The GPU was throttled (power cap; 1200 to 1980 MHz)",
        "Other processes were using this GPU",
    ]

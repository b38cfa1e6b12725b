"""Phases and the choice of kernels, on made-up sequences of launches."""

from types import SimpleNamespace

import pytest

from chisel_agent import pick_kernels, steady_state
from chisel_agent.steady_state import STEADY, TUNING, WARM_UP, Config
from chisel_agent.steps import count_nvidia

FLUSH = "FillFunctor<int>"


def sequence(words):
    """Each word is a launch: a name, and after a colon its shape and perhaps its time."""
    fields = [word.split(":") for word in words]
    parts = [(own[0], "".join(own[1:2]), int(own[2]) if own[2:] else 10) for own in fields]
    places = {}
    launches = [places.setdefault((name, shape), len(places)) for name, shape, _ in parts]
    configs = [Config(name, 1 << 24) for name, _ in places]
    durations = [duration for _, _, duration in parts]
    return configs, launches, durations, steady_state.phases(configs, launches, durations)


def trial(word):
    """As triton.testing.do_bench launches."""
    return [word, *[FLUSH, word] * 5, *[word] * 4, *[FLUSH, word] * 12]


def kept(words, phase=STEADY):
    return [word for word, own in zip(words, sequence(words)[3], strict=True) if own == phase]


@pytest.mark.parametrize("winner", ["k:a", "k:b", "k:c"])
@pytest.mark.parametrize("calls", [1, 2, 30])
def test_only_the_winner_s_real_launches_are_steady(winner, calls):
    assert kept([*trial("k:a"), *trial("k:b"), *trial("k:c"), *[winner] * calls]) == [winner] * calls


def test_a_second_tuning_leaves_the_first_winner_s_launches_steady():
    words = [*trial("k:a"), *trial("k:b"), *["k:a"] * 9, *trial("k:c"), *trial("k:d"), *["k:d"] * 9]
    assert kept(words) == ["k:a"] * 9 + ["k:d"] * 9


def test_a_user_s_own_benchmark_of_several_sizes_is_no_tuning():
    assert set(kept([*trial("k:small"), *trial("k:medium"), *trial("k:large")], TUNING)) == {FLUSH}


def test_what_runs_before_a_loop_is_warm_up_but_a_phase_of_its_own_is_not():
    step = ["a", "b", "c", "d", "e"]
    assert kept(["init", *["search"] * 6, *step * 20], WARM_UP) == ["init", *["search"] * 6]
    assert kept([*["first"] * 10, *["second"] * 10], WARM_UP) == []
    assert kept(["long:0:900", *["short"] * 50], WARM_UP) == []


def chosen(words, pattern=None, top=None):
    configs, launches, durations, phases = sequence(words)
    return [
        configs[place].name
        for place in pick_kernels.choose(configs, launches, durations, phases, range(len(words)), pattern, top)
    ]


def test_the_choice_goes_by_steady_time_and_never_takes_a_collective():
    words = ["ncclDevKernel_AllReduce:0:900", "DelayKernel:0:900", "gemm:0:50", "softmax:0:20", "bias:0:5"] * 9
    assert chosen(words) == ["gemm", "softmax", "bias"]
    assert (chosen(words, top=1), chosen(words, "soft|nccl"), chosen(words, "absent")) == (["gemm"], ["softmax"], [])


def planned(words, place):
    configs, launches, durations, phases = sequence(words)
    trace = SimpleNamespace(symbols=["_Z1kv"] * len(configs), launches=launches, phases=phases)
    trace.starts_ns, trace.durations_ns = range(len(words)), durations
    trace.eligible = range(len(words))
    return count_nvidia.plan(trace, [place], False)[:2]


def test_a_kernel_with_very_many_shapes_is_picked_by_its_launch_s_number():
    words = [f"k:{size}" for size in range(40)] + ["k:main"] * 50
    assert planned(words, 40) == (["--kernel-id", "::regex:^(_Z1kv)$:^(41)$"], 1)
    assert planned(words, 2)[1] == 3


def test_where_one_shape_serves_several_sizes_a_typical_launch_is_counted():
    flags, results = planned(["k:rare:9", *["k:main:50", "k:main:50", "k:main:170"] * 9], 1)
    assert (flags[-2:], results) == (["--launch-skip", "2"], 1)


def test_a_typical_launch_that_comes_late_is_picked_by_its_number():
    assert planned(["k:one:20"] * 30 + ["k:one:5000"] * 30, 0) == (["--kernel-id", "::regex:^(_Z1kv)$:^(31)$"], 1)


def test_shapes_that_change_in_every_round_and_stages_after_a_loop_are_steady():
    assert kept([word for size in range(20) for word in (f"a:{size}", f"b:{size}", "update")], WARM_UP) == []
    assert kept([*["fill"] * 10, *(f"stage{number}:0:50" for number in range(8))], WARM_UP) == []


def test_a_smaller_problem_stands_for_a_launch_that_would_be_slow_to_count():
    configs = [Config("gemm", threads) for threads in (1 << 10, 1 << 20, 1 << 22, 1 << 24)]
    launches = [place for place in range(4) for _ in range(5)]
    durations = [(20_000, 4_000_000, 37_000_000, 300_000_000)[place] for place in launches]
    columns = configs, launches, durations, bytes(20), range(20)
    assert (pick_kernels.choose(*columns, None, None), pick_kernels.choose(*columns, "gemm", None)) == ([1], [3])

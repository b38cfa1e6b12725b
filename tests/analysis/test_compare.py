"""The rule for noise, the pairing of kernels and the gate, on runs built by hand."""

import json
import os
import random
import statistics
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from chisel import UsageError
from chisel.analysis.compare import regression_gate
from chisel.analysis.compare.match_kernels import pair, without_layouts
from chisel.analysis.compare.runs import compare
from chisel.model.profile import Configuration, Finding, Kernel, Roofline, Steady
from chisel.model.run import Gpu, Run
from chisel.report import markdown, multi_target, terminal
from chisel.report.blocks import as_lines
from chisel.report.sections import comparison as wording
from chisel.store import sources
from support import write


def kernel(name="k(float *)", us=100.0, launches=50, spread=0.01, grid=128, **more):
    ns, half = round(us * 1000), round(us * 500 * spread)
    shape = {"grid": (grid, 1, 1), "block": (256, 1, 1)}
    counts = (launches, ns * launches) * 2
    configuration = Configuration(*shape.values(), 32, 0, *counts, ns, ns - half, ns + half)
    steady = {"steady_launches": launches, "steady_total_ns": ns * launches, "configurations": [configuration]}
    return Kernel(name, launches, ns * launches, ns, **{**shape, **steady, **more})


def run(*kernels, gpu="H100", status="ok", directory="."):
    facts = {"gpu": Gpu(gpu), "status": status, "gpu_span_ns": 10**9}
    return Run(run_id="r", directory=Path(directory), kind="profile", started_at="", kernels=list(kernels), **facts)


def under_ncu(us):
    timed = kernel(us=us)
    return replace(run(replace(timed, counted_launches=50, counted_total_ns=timed.total_ns)), gpu_span_ns=None)


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ({}, {}, "same"),
        ({}, {"us": 102}, "same"),
        ({}, {"us": 105}, "slower"),
        ({}, {"us": 50}, "faster"),
        ({"us": 2}, {"us": 2.1}, "same"),
        ({"spread": 0.5}, {"us": 110, "spread": 0.5}, "inconclusive"),
        ({"spread": 0.5}, {"spread": 0.5}, "inconclusive"),
        ({"spread": 0.5}, {"us": 200, "spread": 0.5}, "slower"),
        ({"launches": 1}, {"us": 107, "launches": 1}, "inconclusive"),
        ({"launches": 1}, {"us": 150, "launches": 1}, "slower"),
        ({"us": 3, "launches": 1}, {"us": 4, "launches": 1}, "inconclusive"),
        ({}, {"launches": 500}, "same"),  # more steps
        ({}, {"us": 50, "launches": 100, "grid": 512}, "faster"),  # a benchmark that fills a fixed time
        ({}, {"us": 40, "launches": 200, "grid": 32}, "slower"),  # split into four
        ({}, {"us": 25, "launches": 200, "grid": 32}, "same"),
        ({"us": 2, "launches": 1000, "grid": 1}, {"us": 20, "launches": 10}, "faster"),  # batched
        ({"us": 2, "launches": 1000}, {"us": 20, "launches": 10}, "faster"),  # a loop moved into the kernel
    ],
)
def test_verdicts(before, after, verdict):
    first, second = run(kernel(**before)), run(kernel(**after))
    forward, backward = compare(first, second), compare(second, first)
    assert forward.kernels[0].verdict == forward.verdict == verdict
    assert backward.kernels[0].verdict == {"faster": "slower", "slower": "faster"}.get(verdict, verdict)


def test_two_samples_of_one_noisy_kernel_are_seldom_told_apart():
    chance = random.Random(4)

    def sample(launches, sigma):
        q1, median, q3 = statistics.quantiles([100 * chance.lognormvariate(0, sigma) for _ in range(launches)])
        return run(kernel(us=median, launches=launches, spread=(q3 - q1) / median))

    cases = [(launches, sigma) for launches in (8, 30, 200) for sigma in (0.01, 0.1, 0.4)] * 40
    verdicts = [compare(sample(*case), sample(*case)).verdict for case in cases]
    assert sum(verdict in ("faster", "slower") for verdict in verdicts) < 0.05 * len(cases)


def measured(*times_us):
    times = [round(us * 1000) for us in times_us]
    q1, median, q3 = map(round, statistics.quantiles(times, method="inclusive"))
    shape = Configuration((132, 1, 1), (384, 1, 1), 32, 0, *(len(times), sum(times)) * 2, median, q1, q3)
    return run(Kernel("k", len(times), sum(times), median, min(times), max(times), configurations=[shape]))


@pytest.mark.parametrize(("short", "long"), [(20, 10), (26, 4), (10, 20)])
def test_launches_of_two_lengths_are_compared_by_their_means(short, long):
    before = measured(*[3] * short, *[800] * long)
    same, slower = (compare(before, measured(*[3] * short, *[us] * long)) for us in (804, 1000))
    assert (same.verdict, same.noise_pct, same.before_ns) == ("same", 10, 3000 * short + 800_000 * long)
    assert (same.kernels[0].basis, same.kernels[0].verdict) == ("mean", "same")
    assert slower.verdict == slower.kernels[0].verdict == "slower"
    assert slower.change_pct == pytest.approx(25, abs=1)
    longer = compare(before, measured(*[3, 3] * short, *[800, 800] * long))
    assert longer.change_pct == 0 and longer.noise_pct <= 100


def test_one_stray_launch_is_in_the_total_but_no_regression():
    held = regression_gate.hold(compare(measured(*[100] * 30), measured(*[100] * 29, 9000)), 5)
    assert (held.after_ns, held.kernels[0].verdict, held.status) == (11_900_000, "same", "ok")
    assert "noise of over 100%" in wording.verdict(held.to_json())


def test_totals_are_shown_as_measured():
    few, many = run(kernel(launches=10)), run(kernel(us=200, launches=20_000))
    assert wording.verdict(compare(few, many).to_json()) == (
        "2.00x slower for equal launches (1.00 ms -> 4.00 s in all)"
    )
    assert "later run launches its kernels 2,000 times" in compare(few, many).warnings[0]
    assert "earlier run launches its kernels 2,000 times" in compare(many, few).warnings[0]


def test_other_kernels_tell_more_steps_from_recut_work():
    after = run(kernel("a", 1000, launches=500), kernel("b", 80, launches=500))
    comparison = compare(run(kernel("a", 1000), kernel("b")), after)
    assert [change.change_pct for change in comparison.kernels] == [0, -20]


@pytest.mark.parametrize(
    ("idle_ms", "launches", "verdict"), [(6, 50, "same"), (9, 50, "slower"), (1, 50, "faster"), (50, 500, None)]
)
def test_the_steady_state_has_wider_noise_and_needs_equal_work(idle_ms, launches, verdict):
    before = replace(run(kernel()), steady=Steady(0, 0, 5 * 10**6, 5 * 10**6, 0, 0))
    after = replace(run(kernel(launches=launches)), steady=Steady(0, 0, launches * 10**5, idle_ms * 10**6, 0, 0))
    held = regression_gate.hold(compare(before, after), 5)
    assert (held.steady_state and held.steady_state.verdict) == verdict
    assert [change.name for change in held.regressions] == [regression_gate.STEADY_STATE] * (verdict == "slower")
    lines = list(as_lines(next(wording.sections(replace(after, since_last=held.to_json()), 10)).blocks))
    assert any("steady state" in line for line in lines) == (verdict in ("faster", "slower"))


def test_counters_explain_no_change_that_did_not_happen():
    before = run(kernel(counters={"dram_pct": 20}, registers=32))
    for registers, count in ((32, 0), (40, 1)):
        after = run(kernel(counters={"dram_pct": 40}, registers=registers))
        assert len(compare(before, after).kernels[0].counters) == count


def test_tuning_launches_do_not_count():
    tuned = kernel()
    tried = Configuration((1, 1, 1), (32, 1, 1), 32, 0, 900, 9 * 10**9, 0, 0, 10**7, 10**7, 10**7)
    tuned = replace(tuned, launches=950, median_ns=10**7, configurations=[*tuned.configurations, tried])
    assert compare(run(kernel()), run(tuned)).kernels[0].change_pct == 0


@pytest.mark.parametrize("name", ["k(float *)", "renamed"])
def test_a_longer_warm_up_is_no_speedup(name):
    comparison = compare(run(kernel(launches=10)), run(replace(kernel(name, launches=7), launches=10)))
    assert (comparison.verdict, comparison.warnings) == ("same", [])


def test_without_configurations_the_kernels_own_figures_serve():
    traced, summary = Kernel("k", 50, 9_000_000, 100_000, 99_000, 4_000_000), Kernel("k", 50, 5_250_000)
    assert compare(run(traced), run(replace(traced, median_ns=105_000, min_ns=104_000))).kernels[0].verdict == "slower"
    assert compare(run(traced), run(summary)).kernels[0].reason == "only a mean is known"
    untimed = compare(run(traced), run(Kernel("k", 50)))
    assert (untimed.verdict, untimed.kernels[0].after_ns) == ("inconclusive", None)
    with pytest.raises(UsageError, match="no times"):
        regression_gate.hold(untimed, 5)


def test_a_time_under_ncu_is_not_held_against_a_trace():
    mixed = compare(run(kernel()), under_ncu(140))
    assert mixed.verdict == "inconclusive" and "under the counters" in mixed.warnings[0]
    assert compare(under_ncu(100), under_ncu(140)).verdict == "slower"
    renamed = compare(under_ncu(100), run(kernel("other", launches=500)))
    assert (renamed.verdict, renamed.replacement.change_pct) == ("inconclusive", None)
    assert compare(under_ncu(100), run(kernel(launches=500), kernel("uncounted", 900))).change_pct == 0
    both = run(kernel(counted_launches=5, counted_total_ns=700_000))
    assert compare(both, under_ncu(140)).kernels[0].change_pct == 0


def test_a_failed_run_is_never_a_speedup():
    failed = compare(run(kernel(), kernel("a")), run(kernel(us=1), kernel("b", us=1), status="program_failed"))
    assert {(one.verdict, one.speedup) for one in (failed, *failed.kernels, failed.replacement)} == {
        ("inconclusive", None)
    }
    with pytest.raises(UsageError, match="program_failed"):
        regression_gate.hold(failed, 5)


def test_different_gpus_are_shown_but_decide_nothing():
    comparison = compare(run(kernel()), run(kernel(us=70), gpu="H200"))
    assert comparison.verdict == "faster" and "H100 and H200" in comparison.warnings[0]
    with pytest.raises(UsageError, match="different GPUs"):
        regression_gate.hold(comparison, 5)


@pytest.mark.parametrize(
    ("before", "after", "pairs"),
    [
        (["k(float *)"], ["k(const float *, int)"], [(0, 0)]),
        (["void ns::k<(int)32>(float *)"], ["void k<32>(float*)"], [(0, 0)]),
        (["k(float *)"], ["void k<float>(T1 *)"], [(0, 0)]),
        (["k<float, 16>()", "k<double, 16>()"], ["k<double, 32>()", "k<float, 32>()"], [(0, 1), (1, 0)]),
        (["k<16>()", "k<32>()"], ["k<64>()", "k<128>()"], []),
        (["each<Add>()", "each<Mul>()"], ["each<Add>()", "each<Gelu>()"], [(0, 0)]),
        (["triton_fused_0"], ["triton_fused_1"], []),
    ],
)
def test_pairing(before, after, pairs):
    assert pair(before, after) == {after[new]: before[old] for old, new in pairs}


def test_the_cause_leads_the_counters_and_what_was_not_measured_did_not_move():
    counters = {"dram_pct": 20, "load_efficiency_pct": 25, "l2_hit_pct": 50, "bank_conflict_pct": 40}
    slow = kernel(counters=counters, registers=32, findings=[Finding("uncoalesced_loads", "", "")])
    counters = {"dram_pct": 90, "load_efficiency_pct": 100, "l2_hit_pct": 52}
    fast = kernel(us=25, counters=counters, registers=40, findings=[Finding("at_memory_roof", "", "")])
    assert wording.facts(compare(run(slow), run(fast)).to_json()["kernels"][0]) == [
        "gone: uncoalesced loads",
        "useful share of loaded sectors 25.0% -> 100.0%",
        "registers a thread 32 -> 40",
        "DRAM throughput 20.0% -> 90.0%",
    ]
    assert compare(run(slow), run(kernel())).kernels[0].findings_gone == []


@pytest.mark.parametrize(
    ("after", "failing"),
    [
        ([kernel("a", 1000), kernel("b", 108)], []),
        ([kernel("a", 500), kernel("b", 120)], ["b"]),
        ([kernel("a", 1000), kernel("c", 70), kernel("d", 70)], ["c"]),
        ([kernel("a", 1000), kernel("c", 30), kernel("d", 30)], []),
        ([kernel("a", 1000, launches=500), kernel("c", 90, launches=500)], []),
        ([kernel("a", 1000), kernel("b", 100), kernel("c", 300)], [regression_gate.ALL_KERNELS]),
        ([kernel("a", 1000), kernel("b", 100, launches=200)], [regression_gate.ALL_KERNELS]),
        ([kernel("a", 1000)], []),
    ],
)
def test_the_gate(after, failing):
    held = regression_gate.hold(compare(run(kernel("a", 1000), kernel("b", 100)), run(*after)), 10)
    assert [change.name for change in held.regressions] == failing
    assert held.status == ("regressed" if failing else "ok")
    assert ("Regressed" in markdown.render(wording.blocks(json.loads(json.dumps(held.to_json())), 10))) == bool(failing)


def test_noise_passes_the_gate_with_a_warning():
    held = regression_gate.hold(compare(run(kernel(spread=0.6)), run(kernel(us=112, spread=0.6))), 5)
    assert held.status == "ok" and "within the noise" in held.warnings[0]


@pytest.mark.parametrize("name", ["k<b>[x](y)", "a|b`\\|<img src=x>\n# h", "**k** @all \x1b[2J"])
def test_names_and_source_stay_text(name, capsys):
    before, after = run(kernel(name), kernel("old " + name)), run(kernel(name, 200), kernel("new " + name), gpu=name)
    source = "+```\n ````\n </details><script>\x1b[2J\r```\n"
    document = replace(compare(before, after), source_diff=source).to_json()
    page = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(markdown.render(wording.blocks(document, 10), document["warnings"]))
    )
    assert not any(tag in page for tag in ("<b>", "<a ", "<img", "<h1", "<script", "<strong>k", "\x1b"))
    assert (page.count("<td"), page.count("</details>")) == (7, 1)
    terminal.print_blocks(wording.blocks(document, 10))
    terminal.print_run(replace(after, since_last=document), 10)
    shown = capsys.readouterr().out
    assert "2.00x slower" in shown and "\x1b" not in shown and "\n# h" not in shown


def test_the_source_diff(tmp_path):
    write(tmp_path / "a/sources", {"k.cu": "one\ntwo", "same.h": "x\r\n", "v1.cu": "slow\n"})
    write(tmp_path / "b/sources", {"k.cu": b"one\n\xff\n", "same.h": "x\n", "v2.cu": "fast\n"})
    before, after = run(directory=tmp_path / "a"), run(directory=tmp_path / "b")
    assert sources.difference(before, after).splitlines() == [
        *("--- a/v1.cu", "+++ b/v2.cu", "@@ -1 +1 @@", "-slow", "+fast"),
        *("--- a/k.cu", "+++ b/k.cu", "@@ -1,2 +1,2 @@", " one", "-two", "+\ufffd"),
    ]
    assert sources.difference(before, run(directory=tmp_path)) == ""
    if os.name == "posix":
        write(tmp_path, {"private": "secret\n", "b/sources/new.h": "added\n"})
        (tmp_path / "b/sources/link.cu").symlink_to(tmp_path / "private")
        shown = sources.difference(before, after)
        assert "--- /dev/null\n+++ b/new.h" in shown and "secret" not in shown


def test_one_table_pairs_the_kernels_of_two_vendors():
    cuda = run(kernel("void mm<(int)32>(float *)", roofline=Roofline(1, 1, 1, share_of_peak_pct=61.0)))
    hip = run(kernel("void mm<64>(float*) [clone .kd]", 80), gpu="MI300X")
    header, rows = multi_target.table(["h100", "mi300x", "lab"], [cuda, hip, UsageError("No.", "")], 10)
    assert header[1:] == ["h100", "mi300x", "lab"] and rows[1] == ["Status", "ok", "ok", "error"]
    assert rows[3:] == [["mm<32>", "100 us", "80.0 us", "n/a"], ["- share of peak", "61.0%", "n/a", "n/a"]]


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("kernel_cutlass_swish_kernel_tensorptrf32gmemalign16o1{}01_0", "swish_kernel"),
        ("kernel_cutlass_copy_tensor2d_tensor0000o{}_1", "copy_tensor2d"),
        ("kernel_cutlass_fill_ptrf32gmemalign16_{}_0", "fill"),
        ("kernel_cutlass_kernel___main__Gemm_object_at__CopyAtom_ThrID10_TVLayoutSrc{}_0", "kernel___main__Gemm"),
    ],
)
def test_a_cute_kernel_is_known_after_its_layouts_changed(name, function):
    old, new = name.format(4096), name.format(8192)
    assert without_layouts(old).partition("<")[0] == function and without_layouts(old) != without_layouts(new)
    assert pair([old, "kernel_cutlass_other_0"], [new]) == {new: old}

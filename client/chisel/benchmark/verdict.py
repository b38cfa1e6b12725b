"""Turns the harness's results into a run's verdict, with statistics, roofline floors and cross-checks."""

import json
import math
import statistics
from dataclasses import replace
from pathlib import Path

from chisel.analysis import peaks, roofline
from chisel.analysis.peaks import Peaks
from chisel.benchmark import harness_spec, shards
from chisel.benchmark import statistics as speedup
from chisel.model import format1_messages, units
from chisel.model.bench import REJECTED, Bench, Case, Launched, Mismatch, Speedup, Stage, Timing
from chisel.model.codec import Json, build
from chisel.model.message import Message
from chisel.model.request import BenchRequest
from chisel.model.run import Run
from chisel.model.status import Failure

# The least difference that counts, for each timer. docs/performance.md times a kernel against itself.
_MARGINS = {"device": 0.01, "wall": 0.05, "self-reported": 0.02}
_DEVICE_MARGIN_NS = 250
_LARGE_BYTES, _LARGE_MARGIN = 256 << 20, 0.02  # with this much data, two processes have differed by over 1% throughout
_HOST_DOUBT_NS, _HOST_DOUBT = 250_000, 1.5
_MOST_KERNELS = 20
_UNITS = {"float16": "tensor_fp16", "bfloat16": "tensor_fp16", "float32": "fp32", "float64": "tensor_fp64"}
_HINTS = {  # by the code of the harness's rejection
    "missing_module": "Add --with PACKAGE for the missing module, or send your own with -f.",
    "no_answer": "If it is only slow to compile or tune, raise --timeout.",
    "task_check": "Correct it. The task's own check_implementation decides.",
    "constant_output": "Give it inputs, or weights, that its output depends on.",
}


def read(artifacts: list[Path], part_count: int = 1) -> Json | None:
    paths = sorted(
        (path for path in artifacts if path.name == harness_spec.RESULT), key=lambda path: (len(str(path)), path)
    )
    try:
        found = [json.loads(path.read_bytes()) for path in paths]
    except ValueError:
        return None  # it was stopped while it wrote
    return shards.joined(found) if len(found) == part_count else None


def apply(run: Run, found: Json) -> None:
    """Sets the run's verdict, speedup and status from the harness's results."""
    bench_request = BenchRequest.from_json((run.request or {})["contest"])
    run.warnings += found["warnings"]
    if fault := found.get("fault"):
        if "quote" in fault:
            message: str = Message(fault["message"], fault["code"], quote=fault["quote"], joiner=": ")
        else:  # a detached run that the first release started
            message = format1_messages.upgrade(fault["message"])
        run.status, run.error = fault["status"], Failure(message, fault["hint"])
        return
    sides = found["cases"][0].get("sides") if found["cases"] else None
    timer = "self-reported" if found["form"] == "script" else "wall" if bench_request.device == "cpu" else "device"
    against = next((role for role in ("baseline", "reference") if role in (sides or ())), None)
    run.bench = bench = Bench(
        candidate=bench_request.candidate,
        source=found["source"],
        device=(run.gpu.name if timer != "wall" else None) or found.get("device") or str(run.host),
        timer=timer if sides else None,
        against=against,
        problem=found.get("problem"),
        seed=found.get("seed"),
        stages=[build(Stage, stage) for stage in found["stages"]],
        cases=[build(Case, case) for case in found["cases"]],
        mismatch=found.get("mismatch") and build(Mismatch, found["mismatch"]),
        conditions=found["conditions"],
    )
    if " MIG " in (found.get("device") or ""):  # nvidia-smi names the whole card
        run.bench = bench = replace(bench, device=found["device"])
    run.status, run.error, run.verdict = "ok", None, found["verdict"]
    if timer == "self-reported":
        run.warnings.append("Self-reported: the times, and that the output is right, are the script's own word.")
    if sides:
        _add_times(run, bench, found, bench_request)
    if run.verdict in REJECTED:
        assert run.bench.mismatch
        run.status, run.error = "rejected", _failure(run.bench, run.bench.mismatch, found)


def _add_times(run: Run, bench: Bench, found: Json, bench_request: BenchRequest) -> None:
    known = peaks.find(bench.device) if bench.timer == "device" else None
    for data in found["cases"]:
        if problem := _impossible(data, bench, known, found.get("l2_bytes")):
            stages = [replace(stage, state="failed") if stage.name == "timed" else stage for stage in bench.stages]
            mismatch = Mismatch("timed", data["inputs"], problem)
            run.bench, run.verdict = (
                replace(bench, timer=None, against=None, stages=stages, mismatch=mismatch),
                "invalid",
            )
            return
    cases = [_case(case, data, known) for case, data in zip(bench.cases, found["cases"], strict=True)]
    whole = Speedup("inconclusive")
    if bench.against:
        pairs = [(getattr(case, bench.against), case.candidate) for case in cases]
        logs = [speedup.log_ratios(theirs.trials_ns, ours.trials_ns) for theirs, ours in pairs if ours]
        timed = zip(pairs, found["cases"], strict=True)
        margins = [_margin(bench, ours.median_ns, data) for (_, ours), data in timed if ours]
        cases = [replace(case, speedup=speedup.judge(*pair)) for case, *pair in zip(cases, logs, margins, strict=True)]  # type: ignore[arg-type]
        whole = speedup.overall(logs, margins)
    else:
        run.warnings.append("There is nothing to compare it with. Name another script with --baseline.")
    if whole.verdict != "slower" and (doubt := _host_doubt(cases, bench)):
        run.warnings.append(doubt)
        whole, cases = Speedup("inconclusive"), [replace(case, speedup=None) for case in cases]
    geomean_ns = statistics.geometric_mean(case.candidate.median_ns for case in cases if case.candidate)
    run.bench = bench = replace(bench, cases=cases, speedup=whole, geomean_ns=round(geomean_ns))
    run.verdict, run.speedup = whole.verdict, whole.ratio
    run.warnings += _remarks(bench, bench_request)
    _hold_to_limit(run, cases, bench_request.fail_if_slower_pct)


def _margin(bench: Bench, time_ns: int, data: Json) -> float:
    is_large = data.get("input_bytes", 0) + data.get("output_bytes", 0) >= _LARGE_BYTES
    return max(_MARGINS[str(bench.timer)], _DEVICE_MARGIN_NS / time_ns, _LARGE_MARGIN if is_large else 0)


def _impossible(data: Json, bench: Bench, known: Peaks | None, l2_bytes: int | None) -> str | None:
    for role, side in data["sides"].items():
        if min(side["trials_ns"]) <= 0:
            return f"The {role} ran nothing on the GPU, so it has no time there"
    if known and l2_bytes and not known.measured:
        least_ns = (data["output_bytes"] - l2_bytes) * 1e9 / known.bytes_per_s
        if (time_ns := statistics.median(data["sides"]["candidate"]["trials_ns"])) < 0.9 * least_ns:
            return (
                f"The candidate took {units.duration(round(time_ns))}, and writing its output takes "
                f"{units.duration(round(least_ns))} at the peak bandwidth of {bench.device}"
            )
    return None


def _case(case: Case, data: Json, known: Peaks | None) -> Case:
    case = replace(case, **{role: _timing(side) for role, side in data["sides"].items()})  # type: ignore[arg-type]
    if known is None or case.candidate is None:
        return case
    moved = data["input_bytes"] + data["output_bytes"]
    unit = next((_UNITS[name] for name in data["dtypes"] if name in _UNITS), "fp32")
    least = roofline.floor({unit: data.get("flops") or 0}, moved, known)
    if least and unit == "fp32" and least.compute_ns > case.candidate.median_ns:
        least = roofline.floor({"tensor_tf32": data["flops"]}, moved, known)
    if not (least and least.ns):
        return case
    share_pct = 100 * least.ns / case.candidate.median_ns
    return replace(case, floor_ns=math.ceil(least.ns), bound=least.bound, share_of_peak_pct=share_pct)


def _timing(side: Json) -> Timing:
    trials_ns, walls_ns = side["trials_ns"], side["wall_trials_ns"]
    return Timing(
        median_ns=round(statistics.median(trials_ns)),
        spread_pct=100 * statistics.stdev(trials_ns) / statistics.fmean(trials_ns) if trials_ns[1:] else None,
        wall_ns=walls_ns and round(statistics.median(walls_ns)),
        trials_ns=trials_ns,
        kernels=[build(Launched, kernel) for kernel in side["kernels"][:_MOST_KERNELS]],
    )


def _host_doubt(cases: list[Case], bench: Bench) -> str | None:
    """Returns a warning if the work only moved from the GPU to the host, which is no gain."""
    if bench.timer != "device":
        return None
    for case in cases:
        ours, theirs = case.candidate, getattr(case, str(bench.against))
        assert ours and ours.wall_ns
        is_ahead = ours.median_ns < theirs.median_ns
        if is_ahead and ours.wall_ns > max(_HOST_DOUBT * theirs.wall_ns, theirs.wall_ns + _HOST_DOUBT_NS):
            return Message(
                f"No speedup is given. For {case.name} the candidate keeps the GPU busy for "
                f"{units.duration(ours.median_ns)} against {units.duration(theirs.median_ns)}, but a whole call takes "
                f"{units.duration(ours.wall_ns)} against {units.duration(theirs.wall_ns)}. It computes, compiles or "
                "waits on the host.",
                "host_time_doubt",
            )
    return None


def _remarks(bench: Bench, bench_request: BenchRequest) -> list[str]:
    found, state = [], bench.conditions
    if state.get("throttled_by"):
        clocks = f"{state['lowest_sm_clock_mhz']} to {state['highest_sm_clock_mhz']} MHz"
        found.append(f"The GPU was throttled ({', '.join(state['throttled_by'])}; {clocks}), so its times may be high.")
    if state.get("other_processes"):
        found.append("Other processes were using this GPU, so its times may be high and noisy.")
    if bench_request.trials == 1:
        found.append("One trial gives no interval, and so no verdict.")
    verdicts = {case.name: case.speedup.verdict for case in bench.cases if case.speedup}
    if {"faster", "slower"} <= set(verdicts.values()):
        found.append(f"It is slower for {', '.join(name for name in verdicts if verdicts[name] == 'slower')}.")
    if over := [case.name for case in bench.cases if (case.share_of_peak_pct or 0) > 100]:
        found.append(f"For {over[0]} it beats the floor: it reads or computes less, or its output is still in L2.")
    ours, theirs = (
        {k.name for case in bench.cases for k in _kernels(case, role)} for role in ("candidate", "reference")
    )
    if ours and ours <= theirs:
        found.append("The candidate runs only kernels that the reference runs too: it calls the same library.")
    return found


def _kernels(case: Case, role: str) -> list[Launched]:
    timing: Timing | None = getattr(case, role)
    return timing.kernels if timing else []


def _hold_to_limit(run: Run, cases: list[Case], limit_pct: float | None) -> None:
    if limit_pct is not None:
        for case in cases:
            if case.speedup and case.speedup.verdict == "slower":
                slower_pct = 100 * (1 / (case.speedup.ratio or 1) - 1)
                if slower_pct > (limit_pct or 0):
                    message = f"For {case.name} it is {slower_pct:.1f}% slower, and the limit is {limit_pct:g}%."
                    run.status, run.error = "regressed", Failure(message, "--explain says what holds it back.")
                    return


def _failure(bench: Bench, mismatch: Mismatch, found: Json) -> Failure:
    said, rejection = found.get("said", ""), found.get("mismatch", {})
    if rejection and "code" not in rejection:  # a detached run that the first release started
        rejection = format1_messages.upgrade_rejection(rejection, said)
    if during := rejection.get("during"):
        message = f"{mismatch.problem} {during}"
    else:
        message = f"Stage {mismatch.stage}, on {mismatch.input}: {mismatch.problem[0].lower()}{mismatch.problem[1:]}"
    if mismatch.index is not None:
        place = f"{mismatch.output}[{', '.join(map(str, mismatch.index))}]".removesuffix("[]")
        message += f". {place} is {mismatch.actual}, and should be {mismatch.expected}"
        message += f" within {mismatch.allowed_error:.2g}" if mismatch.allowed_error else ""
        message += (
            f"; {mismatch.wrong_elements:,} of {mismatch.elements:,} are wrong" if mismatch.wrong_elements else ""
        )
    hint = _HINTS.get(rejection.get("code")) or _hint(bench, mismatch, said)
    return Failure(Message(f"{message}.", "mismatch", quote=said, joiner=" It said: "), hint)


def _hint(bench: Bench, mismatch: Mismatch, said: str) -> str:
    step = "stderr.log has the traceback." if said else "Correct it."
    if mismatch.stage == "precision":
        step = "If less precision is meant, say how much with --rtol."
    elif mismatch.stage in ("unaligned", "extreme", "nan_inf"):
        step += f" If it is not meant for such inputs, pass --skip {mismatch.stage}."
    return step + (f" --seed {bench.seed} draws the same inputs again." if bench.seed is not None else "")


def keep_candidates_kernels(run: Run) -> None:
    """Trims the profile of --explain to the candidate's kernels. The others only made its inputs."""
    run.kernels = [kernel for kernel in run.kernels if kernel.launches >= harness_spec.REPLAYS]
    run.findings, run.ranges, run.copies, run.ranks, run.collectives = [], [], [], [], []
    run.loop = run.steady = run.timeline = run.counted_pct = run.gpu_busy_ns = run.gpu_span_ns = None

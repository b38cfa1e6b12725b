"""The result of `try`: each fix with its gain, and the patch."""

import os
import shlex
from collections.abc import Iterator

from chisel.model import units
from chisel.model.fixes import PATCH, Trials, TriedFix
from chisel.model.run import Run
from chisel.report.blocks import Block, Code, Inline, Section, Table, Text, Verbatim
from chisel.store import runs

_LEAST_STARTUP_S = 2
_UNSTEADY = 1.1
# `try` has a fix for each of these causes.
_CURABLE = {"data_loading", "full_precision_matmul", "layout_conversion", "unfused_elementwise", "launch_bound"}


def sections(run: Run, top: int) -> Iterator[Section]:
    if (trials := run.trials) is None:
        return
    rows: list[list[Inline]] = [["as it is", "", units.duration(trials.step_ns), "", ""], *map(_row, run.fixes)]
    blocks: list[Block] = [Table(["Fix", "Where", "Step", "Gain", "Results"], rows, (0, 1, 4), flexible=4)]
    if run.patch:
        blocks += _with_patch(run, trials, run.patch)
    else:
        blocks.append(Text(_why_no_patch(run, trials), "heading"))
    if not trials.is_complete or (run.patch and not trials.is_confirmed):
        undone = "the fresh runs were done" if trials.is_complete else "every fix was tried"
        blocks.append(Text(f"It stopped before {undone}. --budget gives it more time."))
    yield Section("fixes", "Fixes", blocks, "Each fix is measured on top of those that were kept before it.")


def _row(fix: TriedFix) -> list[Inline]:
    remark = fix.remark if fix.is_kept else f"not kept: {fix.remark}"
    if fix.is_kept and (fix.startup_s or 0) >= _LEAST_STARTUP_S and fix.repaid_after_steps:
        remark += f"; {units.span(fix.startup_s or 0)} at start-up, repaid in {fix.repaid_after_steps:,} steps"
    gain = units.ratio(fix.speedup) if fix.verdict == "faster" else fix.verdict
    if fix.verdict == "inconclusive" and fix.speedup and fix.speedup <= 1:
        gain = "none"  # it was not measured often enough to call it slower
    where = Verbatim(f"{fix.source.file}:{fix.source.line}") if fix.source else ""
    return [fix.title, where, units.duration(fix.step_ns), gain, remark]


def _with_patch(run: Run, trials: Trials, patch: str) -> Iterator[Block]:
    basis = f"95% interval {units.ratio(trials.low)[:-1]} to {units.ratio(trials.high)[:-1]}"
    basis = basis if trials.is_confirmed else "not confirmed by fresh runs"
    steps = f"{units.duration(trials.step_ns)} -> {units.duration(trials.patched_step_ns)}"
    yield Text(f"Together {units.ratio(run.speedup)} ({steps}; {basis})", "heading", "good")
    least_ns, most_ns = trials.least_step_ns, trials.most_step_ns
    if least_ns and most_ns and most_ns > _UNSTEADY * least_ns:
        steps = f"{units.duration(least_ns)} to {units.duration(most_ns)}"
        yield Text(f"The original's step varied from {steps} between starts, so your gain may vary by as much.")
    if trials.peak_memory_bytes and trials.patched_peak_memory_bytes:
        sizes = map(units.size, (trials.peak_memory_bytes, trials.patched_peak_memory_bytes))
        yield Text(f"Peak GPU memory: {' -> '.join(sizes)}")
    if changing := [fix.title for fix in run.fixes if fix.is_kept and fix.changes_numerics]:
        yield Text(f"Results change by rounding with {', '.join(changing)}. A short run cannot vouch for convergence.")
    yield from (Text(f"{fix.title}: {fix.caution}") for fix in run.fixes if fix.is_kept and fix.caution)
    is_near = run.reference == run.run_id
    shown = f"{run.directory.parent.name}/{run.directory.name}/{PATCH}" if is_near else patch
    yield Text(["To take them, run this in the project's root: ", Verbatim(f"git apply {shlex.quote(shown)}")])
    path = run.directory / PATCH
    if os.path.isfile(path) and not path.is_symlink():  # a run may come from someone else
        yield Code("Patch", runs.read_file(path).decode(errors="replace").replace("\r\n", "\n"))


def _why_no_patch(run: Run, trials: Trials) -> str:
    if run.verdict in ("same", "slower", "inconclusive") and trials.patched_step_ns:
        return "Measured again together, the fixes are not clearly faster, so there is no patch."
    if run.fixes or not trials.is_complete:
        return "No fix was kept, so there is no patch."
    asked = (run.request or {}).get("try_request") or {}
    if option := next((f"--{name}" for name in ("only", "exact") if asked.get(name)), None):
        return f"None of the fixes that {option} allows applies to the program, so there is no patch."
    return "The program shows nothing that a known fix would cure, so there is no patch."


def hint_sections(run: Run, top: int) -> Iterator[Section]:
    """A profile of a PyTorch program names `try`, if that has a fix for one of its findings."""
    is_pytorch = any("at::native::" in kernel.name for kernel in run.kernels)
    if run.kind == "profile" and is_pytorch and run.loop and any(one.cause in _CURABLE for one in run.findings):
        text = (
            "`chisel try`, with the same files and command, measures known fixes and writes a patch of those that help."
        )
        yield Section("try", "Next", [Text(text)])

"""The top of a report: what ran where, its headline figures and its warnings."""

from pathlib import PurePath

from chisel.model import redact, units
from chisel.model.run import Run
from chisel.model.units import amount
from chisel.report import summary
from chisel.report.html import redact_command
from chisel.report.html.markup import Markup, figures, prose, tag

_UNCOLLECTED = "Its job is on the target, and may have ended. `chisel attach {}` follows it and collects the results."


def program(run: Run) -> str:
    if run.command is None or ".chisel/bin/" in run.command:
        names = [PurePath(path).name for path in summary.inputs(run)]
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        return " ".join(names[:3]) + more or run.kind
    return redact_command.command(run.command)


def state(run: Run) -> tuple[str, str]:
    """Returns a word or two for how the run ended, and their mood."""
    if run.job is not None:
        return "not collected", ""
    if run.status == "ok" and run.verdict:
        return run.verdict, {"slower": "bad", "faster": "good", "correct": "good"}.get(run.verdict, "")
    return run.status.replace("_", " "), {"ok": "good", "running": ""}.get(run.status, "bad")


def status(run: Run) -> Markup:
    words, mood = state(run)
    return tag(f"span.chip.{mood}", words)


def heading(run: Run) -> Markup:
    cost = summary.cost_line(run)
    return tag(
        "header",
        tag("h1", program(run), " ", None if state(run)[0] == "ok" else status(run)),
        tag("p.note", f"{summary.headline(run)} \u00b7 run {run.run_id}"),
        figures(_figures(run)),
        tag("p.notice", prose(_UNCOLLECTED.format(run.reference))) if run.job is not None else None,
        tag("p.notice.bad", prose(redact.left_out(run.error.message)), " ", prose(run.error.hint))
        if run.error
        else None,
        (tag("p.notice", prose(redact.left_out(warning))) for warning in run.warnings),
        tag("p.note", cost) if cost else None,
    )


def _figures(run: Run) -> list[tuple[str, str, str]]:
    found = []
    if run.loop and summary.step_ns(run):
        how = f"over {amount(run.loop.steps, 'step')}, while traced"
        if run.loop.untraced_step_ns:
            how = f"with no profiler; {units.duration(run.loop.step_ns)} while traced"
        found.append(("Step", units.duration(run.loop.true_step_ns), how))
    if total_ns := summary.kernel_time_ns(run):
        launches = sum(kernel.launches for kernel in summary.steady_kernels(run))
        title = "Steady kernel time" if summary.is_tuned(run) else "Kernel time"
        found.append((title, units.duration(total_ns), f"in {amount(launches, 'launch')}"))
    if busy := summary.busy(run):
        found.append(("GPU busy", *busy))
    if run.counted_pct is not None:
        found.append(("Counters cover", units.pct(run.counted_pct), "of steady kernel time"))
    if run.copies:
        count, copy_ns = sum(copies.count for copies in run.copies), sum(copies.total_ns for copies in run.copies)
        found.append(("Copies and memsets", units.duration(copy_ns), f"in {amount(count, 'operation')}"))
    if run.droplet and run.droplet.run_cost_usd is not None:
        rate = f"at {units.money(run.droplet.price_per_hour_usd)} an hour"
        found.append(("Cost", units.money(run.droplet.run_cost_usd), rate))
    return found

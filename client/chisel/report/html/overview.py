"""The top of a report: what ran where, its headline figures and its warnings."""

from pathlib import PurePath

from chisel.model import redact, units
from chisel.model.run import Run
from chisel.model.units import amount
from chisel.report import format as text
from chisel.report.html import redact_command
from chisel.report.html.markup import Markup, figures, prose, tag


def program(run: Run) -> str:
    if run.command is None or ".chisel/bin/" in run.command:
        names = [PurePath(path).name for path in text.inputs(run)]
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        return " ".join(names[:3]) + more or run.kind
    return redact_command.command(run.command)


def status(run: Run) -> Markup:
    mood = {"ok": "good", "running": ""}.get(run.status, "bad")
    return tag(f"span.chip.{mood}", run.status.replace("_", " "))


def heading(run: Run) -> Markup:
    cost = text.cost_line(run)
    return tag(
        "header",
        tag("h1", program(run), " ", None if run.status == "ok" else status(run)),
        tag("p.note", f"{text.headline(run)} \u00b7 run {run.run_id}"),
        figures(_figures(run)),
        tag("p.notice.bad", prose(redact.left_out(run.error.message)), " ", prose(run.error.hint))
        if run.error
        else None,
        (tag("p.notice", prose(redact.left_out(warning))) for warning in run.warnings),
        tag("p.note", cost) if cost else None,
    )


def _figures(run: Run) -> list[tuple[str, str, str]]:
    found = []
    if total_ns := text.kernel_time_ns(run):
        launches = sum(kernel.launches for kernel in text.tabled(run))
        title = "Steady kernel time" if text.is_tuned(run) else "Kernel time"
        found.append((title, units.duration(total_ns), f"in {launches:,} launch{'es' * (launches != 1)}"))
    if (steady := run.steady) and (whole_ns := steady.busy_ns + steady.idle_ns):
        busy = units.pct(100 * steady.busy_ns / whole_ns)
        found.append(("GPU busy", busy, f"of the steady state's {units.duration(whole_ns)}"))
    elif run.gpu_span_ns and run.gpu_busy_ns is not None:
        busy = units.pct(100 * run.gpu_busy_ns / run.gpu_span_ns)
        found.append(("GPU busy", busy, f"of {units.duration(run.gpu_span_ns)} from first work to last"))
    if run.counted_pct is not None:
        found.append(("Counters cover", units.pct(run.counted_pct), "of steady kernel time"))
    if run.copies:
        count, copy_ns = sum(copies.count for copies in run.copies), sum(copies.total_ns for copies in run.copies)
        found.append(("Copies and memsets", units.duration(copy_ns), f"in {amount(count, 'operation')}"))
    if run.droplet and run.droplet.run_cost_usd is not None:
        rate = f"at {units.money(run.droplet.price_per_hour_usd)} an hour"
        found.append(("Cost", units.money(run.droplet.run_cost_usd), rate))
    return found

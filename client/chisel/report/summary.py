"""The figures and phrases about a run that several reports show."""

from __future__ import annotations

from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING

from chisel.model.codec import epoch
from chisel.model.units import duration, moment, money, pct, percent

if TYPE_CHECKING:
    from chisel.model.profile import Finding, Kernel
    from chisel.model.run import Run

GAUGES = {"Compute": "compute_pct", "Memory": "memory_pct", "Occupancy": "occupancy_pct"}
_DEVICE_FACTS = ("Cu_Count", "Num_Xcc", "Max_Waves_Per_Cu")


def cost_line(run: Run) -> str | None:
    if (droplet := run.droplet) is None:
        return None
    own = "" if droplet.run_cost_usd is None else f"This run cost {money(droplet.run_cost_usd)}. "
    rate = f"{money(droplet.price_per_hour_usd)} an hour"
    if droplet.destroyed:
        total = (
            "" if droplet.droplet_cost_usd is None else f", after {money(droplet.droplet_cost_usd)} in all at {rate}"
        )
        return f"{own}{droplet.name} is destroyed{total}."
    so_far = "bills" if droplet.droplet_cost_usd is None else f"has cost {money(droplet.droplet_cost_usd)} so far, at"
    ends = (
        f"; it ends by {moment(epoch(droplet.ends_at))} unless it is used again"
        if droplet.ends_at and not run.job
        else ""
    )
    return f"{own}{droplet.name} {so_far} {rate}{ends}."


def headline(run: Run) -> str:
    tools = ", ".join(f"{tool} {version or ''}".strip() for tool, version in run.tools.items())
    unnamed = "No GPU" if run.host and not run.kernels else "Unknown GPU"
    device = run.gpu.name or (run.bench.device if run.bench else unnamed)
    where = f"{device}{f' on {run.host}' if run.host else ''}"
    return f"{where} ({tools})" if tools else where


def inputs(run: Run) -> list[str]:
    """Returns the run's inputs. The demo's are renamed, since they are folders of the installed package."""
    if run.kind == "demo":
        return [
            f"{demo_source(run)} ({'after' if 'after' in PurePath(path).parts[-2:] else 'before'} the fix)"
            for path in run.inputs
        ]
    return run.inputs


def demo_source(run: Run) -> str:
    return next((line.file for line in run.python_lines), "transpose.cu")


def step_ns(run: Run) -> int | None:
    """Returns the time of a model's step. Another loop may be only a benchmark's."""
    return run.loop.true_step_ns if run.loop and run.loop.is_of_a_model else None


def is_tuned(run: Run) -> bool:
    return bool(run.steady and run.steady.tuning_launches)


def steady_kernels(run: Run) -> list[Kernel]:
    """Returns the kernels without an autotuner's trials, which would otherwise dominate tables and totals."""
    if not is_tuned(run):
        return run.kernels
    kept = [
        replace(
            kernel,
            launches=kernel.steady_launches,
            total_ns=kernel.steady_total_ns,
            median_ns=kernel.configurations[0].median_ns if kernel.configurations else kernel.median_ns,
        )
        for kernel in run.kernels
        if kernel.steady_launches
    ]
    return sorted(kept, key=lambda kernel: -(kernel.total_ns or 0))


def kernel_title(run: Run) -> str:
    return "Kernel (steady state)" if is_tuned(run) else "Kernel"


def kernel_time_ns(run: Run) -> int | None:
    return sum(kernel.total_ns or 0 for kernel in steady_kernels(run)) or None


def gauge(kernel: Kernel, key: str) -> float | None:
    """Returns the diagnosed launch's value, which the findings quote, or else the mean of the counted launches."""
    if kernel.is_sweep and not kernel.counters:
        return None  # they are not those of the fastest configuration, which its row shows
    return kernel.counters.get(key, getattr(kernel, key))


def counted_metrics(kernel: Kernel) -> dict[str, float]:
    """AMD's traces give a kernel some metrics that no counter measured."""
    metrics = kernel.metrics if kernel.counted_launches else {}
    return {name: value for name, value in metrics.items() if name not in _DEVICE_FACTS}


def _steady_ns(run: Run) -> int | None:
    if run.loop and run.loop.untraced_step_ns:
        return run.loop.untraced_step_ns * run.loop.steps
    return run.steady.busy_ns + run.steady.idle_ns if run.steady else None


def saving(run: Run, kernel: Kernel | None, finding: Finding) -> str | None:
    """Such as `12 ms, 40% of the step`."""
    if (saving_ns := finding.saving_ns) is None:
        return None
    whole_ns = _steady_ns(run)
    if kernel:
        whole_ns = kernel.steady_total_ns or kernel.total_ns
    if not whole_ns:
        return duration(saving_ns)
    if not kernel and run.loop and run.loop.is_of_a_model:
        return f"{duration(saving_ns / run.loop.steps)}, {percent(saving_ns / whole_ns)} of the step"
    return f"{duration(saving_ns)}, {percent(saving_ns / whole_ns)} of {'its' if kernel else 'the'} time"


def busy(run: Run) -> tuple[str, str] | None:
    """Returns how busy the GPU was, and of what time. It names the part that is exposed communication."""
    if run.steady and (whole_ns := _steady_ns(run)):
        whole = "of the step" if run.loop and run.loop.is_of_a_model else f"of the steady state's {duration(whole_ns)}"
        if run.diagnosed_rank is not None:
            whole += f" on rank {run.diagnosed_rank}"
        for rank in run.ranks:
            if run.diagnosed_rank in (None, rank.rank) and (own := rank.step or rank).exposed_communication_ns:
                whole += f", counting {pct(100 * own.exposed_communication_ns / own.span_ns)} of exposed communication"
        return pct(100 * run.steady.busy_ns / whole_ns), whole
    if run.gpu_span_ns and run.gpu_busy_ns is not None:
        return pct(100 * run.gpu_busy_ns / run.gpu_span_ns), f"of {duration(run.gpu_span_ns)} from first work to last"
    return None

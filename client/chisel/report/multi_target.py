"""The runs of one program on several targets, as one table."""

from chisel.analysis import causes
from chisel.analysis.compare import noise
from chisel.analysis.compare.match_kernels import pair
from chisel.errors import ChiselError
from chisel.model import units
from chisel.model.kernel_names import short_name
from chisel.model.profile import Kernel
from chisel.model.run import Run

Result = Run | ChiselError


def table(labels: list[str], results: list[Result], top: int) -> tuple[list[str], list[list[str]]]:
    """A column for each target."""
    runs = [result if isinstance(result, Run) else None for result in results]
    rows = [
        ["GPU", *((run and run.gpu.name) or units.MISSING for run in runs)],
        ["Status", *(result.status for result in results)],
        ["Cost", *map(_cost, runs)],
    ]
    groups = _groups(runs)
    for group in groups[:top]:
        kernels = [group.get(index) for index in range(len(runs))]
        rows.append([short_name(next(iter(group.values())).name), *map(_time, kernels, runs)])
        if any(_share_pct(kernel) is not None for kernel in kernels):
            rows.append(["- share of peak", *(units.pct(_share_pct(kernel)) for kernel in kernels)])
        if any(_cause(kernel) for kernel in kernels):
            rows.append(["- first finding", *(_cause(kernel) or "" for kernel in kernels)])
    if len(groups) > top:
        rows.append([f"and {len(groups) - top} more kernels", *[""] * len(runs)])
    return ["Time of a launch" if groups else "", *labels], rows


def _groups(runs: list[Run | None]) -> list[dict[int, Kernel]]:
    """Each kernel on the targets that have it, those with the largest share of some target's time first."""
    groups: dict[str, dict[int, Kernel]] = {}
    shares: dict[str, float] = {}
    for index, run in enumerate(runs):
        kernels = run.kernels if run else []
        names = pair(groups, (kernel.name for kernel in kernels))
        whole_ns = sum(kernel.total_ns or 0 for kernel in kernels) or 1
        for kernel in kernels:
            name = names.get(kernel.name, kernel.name)
            groups.setdefault(name, {})[index] = kernel
            shares[name] = max(shares.get(name, 0), (kernel.total_ns or 0) / whole_ns)
    return [groups[name] for name in sorted(groups, key=lambda name: -shares[name])]


def _cost(run: Run | None) -> str:
    return units.MISSING if run is None else units.money(run.droplet.run_cost_usd) if run.droplet else "not rented"


def _time(kernel: Kernel | None, run: Run | None) -> str:
    timing = noise.timing(kernel, run) if kernel and run else None
    return units.duration(round(timing.launch_ns) if timing else None)


def _share_pct(kernel: Kernel | None) -> float | None:
    return kernel.roofline.share_of_peak_pct if kernel and kernel.roofline else None


def _cause(kernel: Kernel | None) -> str | None:
    if kernel is None or not kernel.findings:
        return None
    return causes.title(kernel.findings[0].cause).lower()

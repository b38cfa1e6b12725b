"""The findings that lead, and the lines about what the diagnosis rests on, for a terminal."""

import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from chisel.analysis.causes import HEALTHY
from chisel.analysis.ranking import leading
from chisel.model import units
from chisel.model.kernel_names import short_name
from chisel.model.profile import Finding, Kernel
from chisel.model.run import Run
from chisel.model.safe_text import one_line, plain

_LONGEST_NAME = 70
_MOST_TUNINGS = 3


def print_leading(console: Console, run: Run) -> None:
    found = leading(run)
    for number, (kernel, finding) in enumerate(found, 1):
        is_healthy = finding.cause in HEALTHY
        title = Text(
            one_line(f"{number}. {finding.cause.replace('_', ' ').capitalize().replace('Gpu', 'GPU')}"),
            "bold green" if is_healthy else "bold yellow",
        )
        title.append(one_line(_subject(run, kernel, finding)), "not bold default")
        console.print()
        console.print(title, soft_wrap=True)
        if source := finding.source:
            place = Text(one_line(f"   {source.file}:{source.line}"), "cyan")
            console.print(place.append(plain(f"  {(source.text or '')[:160]}".rstrip()), "dim default"), soft_wrap=True)
        for sentence in (finding.evidence, finding.advice):
            lines = textwrap.wrap(plain(sentence), min(console.width, 116) - 3, break_on_hyphens=False)
            console.print(Text("\n".join(f"   {line}" for line in lines)), soft_wrap=True)
    every = [*run.findings, *(finding for kernel in run.kernels for finding in kernel.findings)]
    shown = sum(finding.cause not in HEALTHY for _, finding in found)
    if (more := sum(finding.cause not in HEALTHY for finding in every) - shown) > 0:
        console.print(f"\n{more} smaller finding{'s are' if more > 1 else ' is'} in report.html.", style="dim")


def _subject(run: Run, kernel: Kernel | None, finding: Finding) -> str:
    name = short_name(kernel.name) if kernel else ""
    where = f" in {name[: _LONGEST_NAME - 3] + '...' if len(name) > _LONGEST_NAME else name}" if kernel else ""
    if finding.saving_ns is None:
        return where
    whole_ns = (
        (kernel.steady_total_ns or kernel.total_ns)
        if kernel
        else run.steady and run.steady.busy_ns + run.steady.idle_ns
    )
    share = f", {100 * finding.saving_ns / whole_ns:.0f}% of {'its' if kernel else 'the'} time" if whole_ns else ""
    return f"{where}: a fix saves at most {units.duration(finding.saving_ns)}{share}"


def basis(run: Run) -> Iterator[str]:
    for tuning in run.autotuned[:_MOST_TUNINGS]:
        line = (
            f"Autotuned {tuning['kernel']}, best of {tuning['tried']}: {_trial(tuning['winner'], tuning['winner_ns'])}"
        )
        yield line + (f"; next: {_trial(tuning['runner_up'], tuning['runner_up_ns'])}" if tuning["runner_up"] else "")
    if run.steady:
        parts = [(run.steady.tuning_launches, "autotuning or cache flushes"), (run.steady.warm_up_launches, "warm-up")]
        if left_out := " and ".join(
            f"{count:,} launch{'es' * (count > 1)} of {what}" for count, what in parts if count
        ):
            yield f"The diagnosis leaves out {left_out}"
    if run.counted_pct is not None:
        yield f"Counters cover {units.pct(run.counted_pct)} of the steady kernel time"


def _trial(config: str, time_ns: int) -> str:
    settings = [part for part in config.split(", ") if not part.endswith(": None") and part != "num_ctas: 1"]
    return f"{' '.join(part.replace(': ', '=') for part in settings)} ({units.duration(time_ns)})"

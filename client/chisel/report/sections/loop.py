"""The repeated step: its time and phases, and its kernels by category."""

from collections.abc import Iterator

from chisel.model.loop import LITTLE_IDLE, Loop
from chisel.model.run import Run
from chisel.model.units import amount, duration, pct, percent
from chisel.report.blocks import Block, Cell, Section, Table, Text, duration_cell


def sections(run: Run, top: int) -> Iterator[Section]:
    if (loop := run.loop) is None or not loop.is_of_a_model:
        return
    blocks: list[Block] = [Text(headline(run, loop), "heading")]
    if loop.phases:
        blocks.append(Text(", ".join(f"{one.name} {percent(one.time_ns / loop.step_ns)}" for one in loop.phases)))
    caption = "Tracing slows a step that waits for its host. The phases are shares of the traced step."
    yield Section("step", "Step", blocks, caption)


def headline(run: Run, loop: Loop) -> str:
    where = "" if run.diagnosed_rank is None else f" on rank {run.diagnosed_rank}"
    return f"Step {duration(loop.true_step_ns)}{where} ({basis(run, loop)})"


def basis(run: Run, loop: Loop) -> str:
    """Says how the step was timed."""
    traced = f"mean of {amount(loop.steps, 'step')} while traced"
    if loop.untraced_step_ns:
        traced = f"with no profiler; {duration(loop.step_ns)} as the {traced}"
    elif run.steady and (idle := run.steady.idle_ns / (loop.step_ns * loop.steps)) <= LITTLE_IDLE:
        traced += f", to which tracing added at most {percent(max(idle, 0.01))}"
    return f"{traced}; half of them took {duration(loop.q1_ns)} to {duration(loop.q3_ns)}" if loop.steps > 3 else traced


def category_sections(run: Run, top: int) -> Iterator[Section]:
    if (loop := run.loop) is None or not loop.is_of_a_model or len(loop.categories) < 2:
        return
    longest_ns = loop.categories[0].time_ns
    rows = [
        [
            Cell(one.name),
            duration_cell(one.time_ns, longest_ns),
            Cell(pct(100 * one.time_ns / loop.true_step_ns), one.time_ns),
        ]
        for one in loop.categories
    ]
    caption = "Kernels are sorted into these by their names."
    yield Section("categories", "Kernels by category", [Table(["Category", "In a step", "Of the step"], rows)], caption)

"""What the command line prints. With --json, standard output holds one document and nothing else."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NoReturn

import click

from chisel import disk
from chisel.errors import ChiselError
from chisel.model.codec import FORMAT, Json, epoch
from chisel.model.progress import Progress
from chisel.model.safe_text import one_line, plain
from chisel.model.status import EXIT_CODES, Failure, Interrupted
from chisel.model.units import moment, money, size
from chisel.report.summary import cost_line

if TYPE_CHECKING:
    from chisel.model.run import Rented, Run

TOP_KERNELS = 10
_MOST_LISTED = 40
# Progress bars and paths on the target. profiler.log keeps them.
_PROFILER_CHATTER = re.compile(
    rb"\s*(\[\d+/\d+\] \[|\[=*\d+%|Processing \d+ events|Generat(ing|ed)"
    rb"|.*re-parented|Use the `--wait`|Collecting data"
    rb"|/\S.*\.(nsys-rep|qdrep|sqlite)$|$"
    rb"|==PROF== (Connected|Disconnected|Report)|==WARNING== Note: Running with unmodified)"
)
_GUIS = {
    ".nsys-rep": ("nsys", "Nsight Systems"),
    ".qdrep": ("nsys", "Nsight Systems"),
    ".ncu-rep": ("ncu", "Nsight Compute"),
    ".ncu-repz": ("ncu", "Nsight Compute"),
}


class Printer(Progress):
    # Also receives every note and warning. The MCP server's worker process sets it, to get them as events.
    listener: ClassVar[Progress] = Progress()

    def __init__(self, as_json: bool, *, yes: bool = False) -> None:
        self.as_json, self._yes = as_json, yes
        self._warned: set[str] = set()
        self._transfer_began: dict[str, float] = {}
        self._last_drawn = 0.0
        self._bar_is_up = self._line_is_open = False

    def afresh(self) -> Printer:
        """Returns one for another run, which may give the same warnings again."""
        return Printer(self.as_json, yes=self._yes)

    def note(self, text: str) -> None:
        self.listener.note(text)
        self._say(click.style(f"chisel: {plain(text)}", dim=True))

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.listener.warn(text)
            self._say(click.style("warning: ", fg="yellow") + plain(text))

    @property
    def can_ask(self) -> bool:
        return not self.as_json and all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))

    @property
    def will_ask(self) -> bool:
        return self.can_ask and not self._yes

    def confirm(self, question: str, *, unasked: bool) -> bool:
        if not self.will_ask:
            return self._yes or unasked
        return click.confirm(plain(question), default=unasked, err=True)

    def output(self, stream: str, data: bytes) -> None:
        if stream == "profiler":
            data = without_chatter(data)
        target = sys.stdout if stream == "stdout" and not self.as_json else sys.stderr
        if not data:
            return
        self._clear_bar()
        try:
            target.buffer.write(data)
            target.buffer.flush()
        except OSError as error:  # `| head` has seen enough; the run goes on into its logs
            os.dup2(os.open(os.devnull, os.O_WRONLY), target.fileno())
            if disk.is_full(error):
                self.warn(f"The output is cut short: {error.strerror}. The run's logs get all of it.")
        self._line_is_open = not data.endswith(b"\n") and (target is sys.stderr or target.isatty())

    def transfer(self, label: str, done_bytes: int, total_bytes: int) -> None:
        now = time.monotonic()
        elapsed = now - self._transfer_began.setdefault(label, now)
        line = f"{label} {size(done_bytes)} of {size(total_bytes)}"
        if done_bytes == total_bytes:
            self._clear_bar()
            if self._transfer_began.pop(label) < self._last_drawn or total_bytes > 10_000_000:
                self.note(line)
        elif sys.stderr.isatty() and min(elapsed, now - self._last_drawn) > 0.1:
            self._draw_bar(done_bytes / total_bytes, line)
        elif min(elapsed, now - self._last_drawn) > 2:
            self.note(line)
            self._last_drawn = now

    def advance(self, label: str, done: int, total: int) -> None:
        if sys.stderr.isatty():
            self._draw_bar(done / total, one_line(f"{done}/{total} {label}"))
        elif done == total or time.monotonic() - self._last_drawn > 2:
            self.note(f"[{done}/{total}] {label}")
            self._last_drawn = time.monotonic()

    def _draw_bar(self, share: float, line: str) -> None:
        sys.stderr.write(f"\r[{'#' * int(24 * min(1.0, share)):<24}] {line[:43]:<43}")
        sys.stderr.flush()
        self._last_drawn, self._bar_is_up = time.monotonic(), True

    def expect_profile(self) -> None:
        load_numpy()
        if not self.as_json:
            import_module("chisel.report.terminal")

    def finish(self, work: Callable[[], Run]) -> NoReturn:
        """Do the work, print its run and exit with its status."""
        try:
            run = work()
        except Interrupted as interrupted:
            run = interrupted.run
        self.show(run)
        sys.exit(EXIT_CODES.get(run.status, EXIT_CODES["error"]))

    def show(self, run: Run, top: int = TOP_KERNELS) -> None:
        self._clear_bar()
        if run.has_report and not self.as_json:
            from chisel.report import terminal

            terminal.print_run(run, top)
        self.show_ending(run)
        if self.as_json:
            print_json(run.to_json())

    def show_ending(self, run: Run) -> None:
        """Warnings, where the results are, the cost, and any error."""
        for warning in run.warnings:
            self.warn(warning)
        if run.status == "running" and run.search:
            self._say("The search has not ended. `chisel cancel` stops it, and its command goes on with it.")
        elif run.status == "running":
            steps = f"`chisel attach {run.reference}` follows it, and `chisel cancel` stops it."
            self._say(one_line(f"Running on {run.host}. {steps}"))
            if run.droplet and run.droplet.collect_by:
                self._say(_collect_by(run.droplet))
        else:
            self._say_where(run)
        if cost := cost_line(run):
            self._say(one_line(cost))
        if run.droplet:
            from chisel.pipeline import target_files

            if left := target_files.droplet_line(run):
                self.warn(left)
        if run.error:
            self.say_failure(run.error, run.status)

    def say_failure(self, failure: Failure, status: str) -> None:
        self._say(_error_text(failure, status))

    def _say_where(self, run: Run) -> None:
        cwd = Path.cwd()
        shown = run.directory.relative_to(cwd) if run.directory.is_relative_to(cwd) else run.directory
        self._say(one_line(f"Results: {shown}"))
        if run.best and run.best.low:
            self._say(one_line(f"  The winner is {os.path.relpath(run.best.path, run.directory)}"))
        for name in run.artifacts:
            tool, gui = _GUIS.get(Path(name).suffix, ("", ""))
            if run.kernels and (version := run.tools.get(tool)):
                self._say(one_line(f"  {name} opens in {gui} {'.'.join(version.split('.')[:2])} or later"))

    def _say(self, line: str) -> None:
        self._clear_bar()
        click.echo(("\n" if self._line_is_open else "") + line, err=True)
        self._line_is_open = False

    def _clear_bar(self) -> None:
        if self._bar_is_up:
            sys.stderr.write("\r" + " " * 70 + "\r")
            self._bar_is_up = False


def load_numpy() -> None:
    """Imports numpy without BLAS threads, which would spin on every core. Child processes are not affected."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        try:
            import_module("numpy")
        finally:
            del os.environ["OPENBLAS_NUM_THREADS"]


def without_chatter(data: bytes) -> bytes:
    return b"".join(line for line in data.splitlines(keepends=True) if not _PROFILER_CHATTER.match(line.rstrip()))


def print_json(document: Json, *, is_long: bool = False) -> None:
    """Prints without indentation, which would take several times the time and memory."""
    click.echo(json.dumps({"format": FORMAT, **document}, indent=None if is_long else 1, allow_nan=False))


def print_plan(plan: Json) -> None:
    files = plan["files"]
    price = f"{money(plan['price_per_hour_usd'])} an hour" if plan["rented"] else "nothing is rented"
    lines = [f"Target: {plan['host']} ({plan['gpu']['name'] or 'GPU not known yet'}); {price}"]
    lines.append(f"Files: {len(files):,}, {size(sum(file['size_bytes'] for file in files))}")
    lines += [f"  {file['path']}" for file in files[:_MOST_LISTED]]
    if len(files) > _MOST_LISTED:
        lines.append(f"  and {len(files) - _MOST_LISTED:,} more; --json lists them all")
    lines += (["Left out:"] if plan["left_out"] else []) + [f"  {path}" for path in plan["left_out"][:_MOST_LISTED]]
    lines = [*map(one_line, lines), "Commands:", *(f"  {command}" for command in plan["steps"])]
    click.echo(plain("\n".join(lines + [f"warning: {warning}" for warning in plan["warnings"]])))


def _collect_by(droplet: Rented) -> str:
    assert droplet.collect_by
    later = "; later if the run is long" if droplet.collect_by < droplet.deadline else ""
    return (
        f"Collect by {moment(epoch(droplet.collect_by))}{later}. Uncollected results go with the droplet, whose "
        f"deadline is {moment(epoch(droplet.deadline))}. While this laptop is awake, chisel collects them itself."
    )


def fail(error: ChiselError, *, as_json: bool) -> NoReturn:
    say_error(error)
    if as_json:
        print_json({"status": error.status, "exit_code": None, **error_json(error)})
    sys.exit(EXIT_CODES[error.status])


def say_error(error: ChiselError) -> None:
    click.echo(_error_text(Failure(error.message, error.hint), error.status), err=True)


def error_json(error: ChiselError | None) -> Json:
    return {"error": {"message": error.message, "hint": error.hint}} if error else {}


def _error_text(failure: Failure, status: str) -> str:
    label, colour = ("stopped:", "yellow") if status == "cancelled" else ("error:", "red")
    return f"{click.style(label, fg=colour, bold=True)} {plain(failure.message)}\n{plain(failure.hint)}"

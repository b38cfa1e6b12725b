"""`chisel history`."""

import functools
import os
from pathlib import Path

import click

from chisel import pipeline, project
from chisel.benchmark import history as versions
from chisel.benchmark import leaderboard as boards_in_words
from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.errors import InputError, UsageError
from chisel.model.run import Run
from chisel.model.safe_text import one_line, plain
from chisel.report import summary
from chisel.store import runs

_ON_ONE_SCREEN = 20


@click.command()
@click.argument("candidate", required=False)
@options.output_dir
@options.json_flag
@options.bounded("-n", "--limit", help="How many runs to list.  [default: 20; with --json, all]")
@click.option("--best", metavar="PATH", help="Write the source of CANDIDATE's fastest correct version there.")
@click.option("--leaderboard", metavar="PATH", help="Write the timed versions, ranked, as Markdown.")
def history(
    candidate: str | None,
    output_dir: str | None,
    as_json: bool,
    limit: int | None,
    best: str | None,
    leaderboard: str | None,
) -> None:
    """List runs, newest first. With CANDIDATE, only the runs of that file, and its benchmarked versions.

    Versions are ranked together only if they have the same reference, inputs, tolerances and GPU.
    """
    if best is not None and candidate is None:
        raise UsageError("--best needs a candidate.", "Name it, as in `chisel history kernel.py --best best.py`.")
    if "" in (best, leaderboard):
        raise UsageError("A path is empty.", "Name the file to write.")
    root, printer = project.results_root(output_dir), Printer(as_json)
    limit, is_ranked = limit or (None if as_json else _ON_ONE_SCREEN), bool(candidate or leaderboard)
    found = _runs(root, candidate, None if is_ranked else limit, printer)
    entered = [run for run in found if run.bench and (candidate is None or _is_of(run, Path(candidate), exactly=True))]
    boards = versions.boards(entered) if is_ranked else []
    if best:
        for warning in versions.restore(boards, entered, Path(best).expanduser()):
            printer.warn(warning)
    if leaderboard:
        boards_in_words.write(boards, Path(leaderboard).expanduser())
    written = [str(Path(path).expanduser().absolute()) for path in (best, leaderboard) if path]
    listed = [pipeline.up_to_date(run) for run in found[:limit]]
    if len(listed) < len(found):
        printer.note("There are older runs; --limit lists more")
    if as_json:
        ranked = {"boards": [board.to_json() for board in boards], "written": written}
        print_json({"runs": [run.to_json() for run in listed], **ranked}, is_long=len(listed) > _ON_ONE_SCREEN)
    elif written:
        click.echo(one_line(f"Wrote {' and '.join(written)}."))
    elif listed:
        _print(listed, boards, limit or _ON_ONE_SCREEN)
    else:
        click.echo(one_line(f"No runs{f' of {candidate}' if candidate else ''} in {root}."))


def _runs(root: Path, candidate: str | None, limit: int | None, printer: Printer) -> list[Run]:
    """Returns up to one run more than the limit, so that the caller can tell whether there are more."""
    found: list[Run] = []
    for run in runs.history(root):
        if isinstance(run, InputError):
            printer.warn(run.message)
        elif candidate is None or _is_of(run, Path(candidate)):
            found.append(run)
            if limit and len(found) > limit:
                break
    return found


def _print(listed: list[Run], boards: list[versions.Board], limit: int) -> None:
    from chisel.report import terminal

    on_boards = {entry.run_id for board in boards for entry in board.entries}
    if others := [run for run in listed if run.run_id not in on_boards]:
        terminal.print_history(others)
    for board in boards:
        click.echo(plain(f"\n{boards_in_words.title(board)}"), nl=False)
        terminal.print_table(*boards_in_words.versions(board, limit), words=6, numbers={3, 4, 5})


def _is_of(run: Run, candidate: Path, *, exactly: bool = False) -> bool:
    """Whether a run used this file, by path or by bare name. With `exactly`, it must have been the candidate."""
    if run.kind == "demo":
        return str(candidate) == summary.demo_source(run)
    cwd = (run.request or {}).get("cwd", ".")
    words = (run.bench.candidate,) if run.bench and exactly else (*run.inputs, *(run.command or "").split())
    return any(_names(cwd, word, candidate) for word in words)


@functools.lru_cache(maxsize=1024)
def _names(cwd: str, word: str, candidate: Path) -> bool:
    """This is cached, since thousands of runs have the same few words and following links is slow."""
    path = Path(cwd, word)
    return path.name == str(candidate) or (
        "\0" not in str(path) and os.path.realpath(path) == os.path.realpath(candidate)
    )

"""`chisel profile --watch`: profiles again whenever a file that was sent is saved."""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from chisel import pipeline, project
from chisel.cli.output import Printer, say_error
from chisel.cloud import ledger
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.status import EXIT_CODES, Interrupted

_POLL_S = 0.1
_Stamps = dict[str, tuple[int, int] | None]


def check(request: Request, given: Json) -> None:
    flags = {"--json": given["as_json"], "--dry-run": given["dry_run"], "--detach": request.detach}
    flags |= {"--down": request.down, "--max-cost": request.max_cost_usd}  # each would count for one run alone
    flags["several targets"] = len({*given["hosts"]}) + len({*given["gpu_types"]}) > 1
    for flag in filter(flags.__getitem__, flags):
        raise UsageError(f"--watch does not work with {flag}.", "Leave one of them out.")


def watch(request: Request, printer: Printer) -> NoReturn:
    """Holds no connection between runs, so a rented GPU counts as idle, and ends by itself."""
    stamps = _stamps(_sent(request))
    if not stamps:
        raise UsageError("--watch has no file to watch.", "Send the program with -f.")
    try:
        printer.show(pipeline.execute(request, printer))
        while True:
            try:
                printer.note("Waiting for a save. Ctrl-C ends the watch.")
                stamps = _after_a_save(stamps)
            except KeyboardInterrupt:  # no run is under way
                if ledger.records():  # the usual message for Ctrl-C names the droplets that may still be billing
                    raise
                sys.exit(EXIT_CODES["cancelled"])
            printer = printer.afresh()
            try:
                stamps = _stamps(_sent(request))  # the edit may have added an include or an import
                printer.show(pipeline.execute(request, printer))
            except UsageError as error:  # as for a file that is gone; the next save may mend it
                say_error(error)
    except Interrupted as interrupted:
        stopped = interrupted.run
    printer.finish(lambda: stopped)


def _sent(request: Request) -> list[str]:
    from chisel.pipeline import prepare

    home = project.find(Path(request.cwd))
    selection = prepare.prepare(pipeline.complete(request, home), home, Progress()).selection
    return [path for path, _ in selection.entries.values() if not os.path.isdir(path)]


def _after_a_save(stamps: _Stamps) -> _Stamps:
    """Returns once files have changed and then stayed as they are, since an editor may save in several steps."""
    last = stamps
    while (now := _stamps(stamps)) == stamps or now != last:
        last = now
        time.sleep(_POLL_S)
    return now


def _stamps(paths: Iterable[str]) -> _Stamps:
    found: _Stamps = {}
    for path in paths:
        try:
            info = os.stat(path)
            found[path] = info.st_mtime_ns, info.st_size
        except OSError:
            found[path] = None
    return found

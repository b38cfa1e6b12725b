"""`profile`, `run` and `rerun` with several targets."""

import re
import sys
from typing import NoReturn

import click

from chisel.cli.output import TOP_KERNELS, Printer, error_json, print_json, print_plan, say_error, without_chatter
from chisel.errors import ChiselError
from chisel.model import units
from chisel.model.codec import FORMAT, Json
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.model.safe_text import plain
from chisel.model.status import EXIT_CODES, Failure
from chisel.pipeline import dry_run, split_request
from chisel.pipeline import multi_target as parent
from chisel.report import multi_target

_LINE_END = re.compile(rb"\r*\n|\r+(?=[^\r\n])")  # a progress bar's redraws become lines
_LONGEST_LINE_BYTES = 1 << 16
_LARGE_TRANSFER_BYTES = 10_000_000


class _Lane(Printer):
    """Prints whole lines only, each after its target's name."""

    def __init__(self, prefix: str, shared: Printer, speakers: list[str]) -> None:
        super().__init__(shared.as_json)
        self._prefix, self._shared, self._speakers = prefix, shared, speakers
        self._unfinished: dict[str, bytes] = {}
        self._last_note = ""

    def note(self, text: str) -> None:
        self._last_note = text
        super().note(text)

    def confirm(self, question: str, *, unasked: bool) -> bool:
        if self._shared.will_ask and self._last_note and self._speakers != [self._prefix]:
            self.note(self._last_note)  # the price, which another target's lines have parted from its question
        return self._shared.confirm(self._prefix + question, unasked=unasked)

    def output(self, stream: str, data: bytes) -> None:
        *lines, rest = _LINE_END.split(self._unfinished.pop(stream, b"") + data)
        if len(rest) > _LONGEST_LINE_BYTES:
            lines.append(rest)
        elif rest:
            self._unfinished[stream] = rest
        if stream == "profiler":
            lines = list(filter(without_chatter, lines))
        if lines:
            self._speakers[:] = [self._prefix]
            prefixed = b"".join(self._prefix.encode() + line + b"\n" for line in lines)
            self._shared.output("stdout" if stream == "stdout" else "stderr", prefixed)

    def transfer(self, label: str, done_bytes: int, total_bytes: int) -> None:
        if done_bytes == total_bytes > _LARGE_TRANSFER_BYTES:  # several bars cannot share a line
            self.note(f"{label} {units.size(total_bytes)}")

    def flush(self) -> None:
        for stream in list(self._unfinished):
            self.output(stream, b"\n")

    def _say(self, line: str) -> None:
        self._speakers[:] = [self._prefix]
        super()._say("\n".join(self._prefix + part for part in line.split("\n")))


def start(requests: list[Request], printer: Printer) -> NoReturn:
    requests = split_request.divide(requests, printer)
    labels, speakers = list(map(split_request.label, requests)), list[str]()
    width = max(map(len, labels)) + len("[] ")
    lanes = [_Lane(plain(f"[{label}]").ljust(width), printer, speakers) for label in labels]
    results = parent.execute(requests, list(lanes), at_terminal=printer.can_ask)
    for lane in lanes:
        lane.flush()
    if not printer.as_json:
        from chisel.report.terminal import print_table

        print_table(*multi_target.table(labels, results, TOP_KERNELS))
        click.echo()
    for lane, result in zip(lanes, results, strict=True):
        if isinstance(result, Run):
            lane.show_ending(result)
        else:
            lane.say_failure(Failure(result.message, result.hint), result.status)
    documents = [result.to_json() if isinstance(result, Run) else _without_run(result) for result in results]
    _finish(labels, documents, printer.as_json)


def plan(requests: list[Request], printer: Printer) -> NoReturn:
    documents: list[Json] = []
    for request in split_request.divide(requests, printer):
        if not printer.as_json:
            click.echo(("\n" if documents else "") + plain(f"[{split_request.label(request)}]"))
        try:
            documents.append(
                dry_run.describe(split_request.for_vendor(request, Progress(), may_contact=False), printer)
            )
        except ChiselError as error:
            say_error(error)
            documents.append(_without_run(error))
        else:
            if not printer.as_json:
                print_plan(documents[-1])
    _finish(list(map(split_request.label, requests)), documents, printer.as_json)


def _without_run(error: ChiselError) -> Json:
    """Describes a target that started no run, with the keys that scripts read from every run."""
    missing = dict.fromkeys(("run_id", "directory", "exit_code", "host", "droplet"))
    empty: Json = {"gpu": {"name": None}, "warnings": [], "findings": [], "kernels": []}
    return {"format": FORMAT, "status": error.status, **error_json(error), **missing, **empty}


def _finish(labels: list[str], documents: list[Json], as_json: bool) -> NoReturn:
    worst = max(documents, key=_exit_code)
    if as_json:
        runs = [{**document, "target": label} for label, document in zip(labels, documents, strict=True)]
        print_json({**{key: worst[key] for key in ("status", "error") if key in worst}, "runs": runs})
    sys.exit(_exit_code(worst))


def _exit_code(document: Json) -> int:
    return EXIT_CODES.get(document["status"], EXIT_CODES["error"])

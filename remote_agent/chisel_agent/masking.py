"""Keeps the values of a job's variables out of run.json, whoever collects the job and however much later.

Only the supervisor knows the values. It reports one place in the job's output for each, and the client reads them from
its copy of that output in order to mask what it quotes. So no value is written anywhere for the sake of masking it.
"""

from __future__ import annotations

import json
import os
import re

from chisel_agent import disk
from chisel_agent.jobs import Job, JournalReader
from chisel_agent.protocol import SHORTEST_SECRET, Message

_LARGEST_SEARCHED_BYTES = 16 << 20
_QUOTED_FILES = ("bench.json", "counters.json")  # the harness and the counters' step put a program's words there


def report(job: Job, variables: dict[str, str], result: Message) -> None:
    for key in ("set_aside", "not_pulled"):
        for file in result.get(key, {}).get("largest", ()):
            file["path"] = masked(file["path"], variables)
    names = _names_by_line(variables)
    result["value_places"] = _in_journal(job, names) + _in_artifacts(job, names)


def masked(file_name: str, variables: dict[str, str]) -> str:
    """A program may name a file after a value, and such a name need not appear in any log."""
    names = _names_by_line(variables)
    if not names:
        return file_name
    values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(values, lambda found: "$" + names[found[0]], file_name)


def _names_by_line(variables: dict[str, str]) -> dict[str, str]:
    # A quotation is made of stripped lines.
    lines = {line.strip(): name for name, value in variables.items() for line in value.splitlines()}
    return {line: name for line, name in lines.items() if len(line) >= SHORTEST_SECRET}


def _in_journal(job: Job, names: dict[str, str]) -> list[Message]:
    sought = {os.fsencode(line): name for line, name in names.items()}
    overlap = max(map(len, sought), default=0)  # a value may be split between two records
    places: list[Message] = []
    ends: dict[str, bytes] = {}
    sizes: dict[str, int] = {}
    for stream, data in JournalReader(job, {}).news():
        if not sought:
            break
        window = ends.get(stream, b"") + data
        ends[stream], sizes[stream] = window[-overlap:], sizes.get(stream, 0) + len(data)
        for value in [value for value in sought if value in window]:
            offset = sizes[stream] - len(window) + window.index(value)
            places.append({"name": sought.pop(value), "stream": stream, "offset": offset, "size": len(value)})
    return places


def _in_artifacts(job: Job, names: dict[str, str]) -> list[Message]:
    places: list[Message] = []
    for path in disk.files_under(job.artifacts, _QUOTED_FILES):
        with open(path, "rb") as file:
            content = file.read(_LARGEST_SEARCHED_BYTES)
        for line, name in names.items():
            value = json.dumps(line)[1:-1].encode()
            if value in content:
                where = {"artifact": os.path.relpath(path, job.artifacts), "offset": content.index(value)}
                places.append({"name": name, **where, "size": len(value)})
    return places

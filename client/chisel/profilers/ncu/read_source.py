"""Nsight Compute's source page: counts for each instruction, with or without its source line."""

import csv
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from chisel.model.counters import Instruction, Place, RawLaunch
from chisel.profilers.formats.base import FileFormat
from chisel.profilers.formats.csv_table import key_of
from chisel.profilers.formats.text_lines import Lines
from chisel.profilers.reading import Reading
from chisel_agent.steps.export_ncu import COUNTS

# Each field under its title in ncu's sections. It may also go by its metric's own name.
_TITLES = {
    "executed": "instructionsexecuted",
    "threads": "predicatedonthreadinstructionsexecuted",
    "samples": "samples",
    "sectors": "l2theoreticalsectorsglobal",
    "ideal_sectors": "l2theoreticalsectorsglobalideal",
    "local_sectors": "l2theoreticalsectorslocal",
    "wavefronts": "l1wavefrontsshared",
    "ideal_wavefronts": "l1wavefrontssharedideal",
}
_FIELD_OF = {key_of(title): name for titles in (_TITLES, COUNTS) for name, title in titles.items()}
_EXECUTED = ("inst_executed", "smsp__inst_executed.sum", "Executed Instructions [inst]")
_HEAD_LINES = 10_000
_START = re.compile(r'(?m)^"?(?:File Path|Kernel Name|Function Name)"?([,;\t])')
_HEADER = re.compile(r'(?m)^"?(?:Line No|Address)"?[,;\t]')


def read(path: Path, head: bytes) -> list[Reading] | None:
    """The source page is several tables in a row, each under its kernel's name."""
    lines = Lines(path)
    starts = "\n".join(line[:20] for line in itertools.islice(lines, _HEAD_LINES))
    if not ((start := _START.search(starts)) and _HEADER.search(starts)):
        return None
    reading = Reading(path, "ncu", "other", "ncu's source page, which has no launches or times", vendor="nvidia")
    rows = (next(csv.reader([line.rstrip("\n")], delimiter=start[1])) for line in lines if line.strip("\n"))
    reading.code = list(_listings(rows))
    if not any(item.executed for _, code in reading.code for item in code):
        reading.warnings.append(f"{path.name} has no counts for instructions that chisel can read, and is left out.")
    return [reading]


def _listings(rows: Iterator[list[str]]) -> Iterator[tuple[str, list[Instruction]]]:
    """One for each launch. With source, a launch has a table for each file, and ncu may repeat any row."""
    name, file, files, place = "", "", set[str](), None
    code: dict[int, Instruction] = {}
    header: list[str] = []
    for row in rows:
        if row[0] == "File Path" and len(row) > 1:
            file = row[1]
        elif row[0] in ("Kernel Name", "Function Name") and len(row) > 1:
            if code and (row[1] != name or file in files):
                yield name, sorted(code.values(), key=lambda instruction: instruction.address)
                code, files = {}, set()
            name, place = row[1], None
            files.add(file)
        elif row[0] in ("Line No", "Address") and "Address" in row:
            header, at = row, row.index("Address")
            fields = [
                (index, _FIELD_OF[key_of(title)]) for index, title in enumerate(row) if key_of(title) in _FIELD_OF
            ]
            stalls = [(index, title[6:]) for index, title in enumerate(row) if re.fullmatch(r"stall_\w+", title)]
        elif header and header[0] == "Line No" and re.fullmatch(r"[0-9]{1,9}", row[0]) and len(row) > 1:
            place = Place(file, int(row[0]), row[1].strip())
        elif header and len(row) == len(header) and re.fullmatch(r"0x[0-9a-f]{1,16}", row[at]):
            counts = {field: _number(row[index]) for index, field in fields}
            reasons = {reason: count for index, reason in stalls if (count := _number(row[index]))}
            found = Instruction(int(row[at], 16), " ".join(row[at + 1].split()), **counts, stalls=reasons, place=place)
            code.setdefault(found.address, found)
    if code:
        yield name, sorted(code.values(), key=lambda instruction: instruction.address)


def _number(cell: str) -> float:
    """All are whole counts, so any mark groups thousands."""
    digits = re.sub(r"[,.' \u00a0\u202f]", "", cell)
    return float(digits) if digits.isascii() and digits.isdigit() and len(digits) < 30 else 0.0


def by_kernel(readings: list[Reading], names: list[str], outline: Callable[[str], str]) -> dict[str, list[RawLaunch]]:
    """Every launch that ncu counted, under the profile's name for its kernel, which pages spell in several ways."""
    alike = defaultdict(list)
    for name in names:
        alike[outline(name)].append(name)

    def known(name: str) -> str:
        return name if len(similar := alike[outline(name)]) != 1 else similar[0]

    counted: dict[str, list[RawLaunch]] = defaultdict(list)
    for reading in readings:
        for name, launches in reading.counted.items():
            counted[known(name)] += launches
    _attach(counted, [(known(name), code) for reading in readings for name, code in reading.code])
    return counted


def _attach(counted: dict[str, list[RawLaunch]], listings: list[tuple[str, list[Instruction]]]) -> None:
    """Gives each launch its instructions. The page names no launch, so they are matched by instruction count."""
    by_name, places = defaultdict(list), {}
    for name, code in listings:
        by_name[name].append(code)
        places.update({(name, instruction.address): instruction.place for instruction in code if instruction.place})
    for name, launches in counted.items():
        totals = {sum(instruction.executed for instruction in code): code for code in by_name[name]}
        placed: dict[float, list[Instruction]] = {}
        if by_name[name]:
            for launch in launches:
                wanted = next((launch.values[key] for key in _EXECUTED if key in launch.values), None)
                if wanted is None and len(launches) > 1:
                    continue
                total = min(totals, key=lambda total: abs(total - wanted) if wanted else -total)
                if not launch.instructions and (wanted is None or abs(total - wanted) <= 0.1 * wanted):
                    if total not in placed:
                        placed[total] = [
                            replace(item, place=item.place or places.get((name, item.address)))
                            for item in totals[total]
                        ]
                    launch.instructions = placed[total]


FORMATS = (FileFormat(read, has_signature=False),)

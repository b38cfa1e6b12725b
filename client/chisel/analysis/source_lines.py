"""Which source line a finding is about."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from chisel.model.counters import Instruction, Place
from chisel.model.profile import Line, Source

Sources = dict[str, list[str]]  # the user's files, each as lines

_LIBRARY = re.compile(
    r"/(site|dist)-packages/|/cuda[^/]*/(targets|include)/|^/usr/(include|lib)/|/rocm[^/]*/|nvidia/hpc_sdk"
)
# What the call of a library's inline function looks like, by the instruction that it became.
_CALLS = {
    "ATOM|RED": r"atomic",
    ".*MMA": r"mma|dot",
    "SHFL": r"shfl|sum|max",
    "BAR": r"sync|sum|max",
    "LD": r"ld|load",
    "ST": r"st|store",
}
_STALLS = {
    "long_sb": "global memory",
    "short_sb": "shared memory or a special function",
    "barrier": "a barrier",
    "lg": "the memory queue",
    "mio": "the shared-memory queue",
    "drain": "stores to finish",
    "math": "a busy math unit",
    "wait": "the previous instruction",
    "not_selected": "its turn",
}
_MOST_LINES = 400


class KernelCode(NamedTuple):
    name: str
    instructions: list[Instruction]
    sources: Sources


LineFinder = Callable[[KernelCode], Place | None]


def quoted(place: Place, sources: Sources) -> Place:
    """Adds the line's text, which a report holds only if ncu was given --import-source."""
    lines = sources.get(place.file, [])
    if place.text or not 0 < place.line <= len(lines):
        return place
    return place._replace(text=lines[place.line - 1].strip())


def in_users_code(code: list[Instruction], sources: Sources) -> None:
    """Move what was inlined from a library to the line that called it, which ncu's export does not name."""
    own = [at for at, item in enumerate(code) if item.place and not _LIBRARY.search(item.place.file)]
    neighbours = iter(own)
    before, after = None, next(neighbours, None)
    if own:
        for at, item in enumerate(code):
            if at == after:
                before, after = after, next(neighbours, None)
            elif item.place:
                around = [place for index in (before, after) if index is not None and (place := code[index].place)]
                item.place = _call_near(item, around, sources) or around[0]


def _call_near(item: Instruction, around: list[Place], sources: Sources) -> Place | None:
    pattern = next((text for opcodes, text in _CALLS.items() if re.match(opcodes, item.opcode)), None)
    file, numbers = around[0].file, [place.line for place in around if place.file == around[0].file]
    lines = sources.get(file, [])
    nearby = sorted(
        range(max(1, min(numbers) - 3), min(len(lines), max(numbers) + 3) + 1), key=lambda n: abs(n - numbers[0])
    )
    found = (number for number in nearby if pattern and re.search(pattern, _code_of(lines[number - 1]), re.I))
    return next((Place(file, number, lines[number - 1].strip()) for number in found), None)


def heat(code: list[Instruction]) -> list[Line]:
    by_place = defaultdict(list)
    for item in code:
        if item.place:
            by_place[item.place].append(item)
    total, lines = sum(item.samples for item in code), []
    if total:
        for place, own in by_place.items():
            stalls = sum((Counter(item.stalls) for item in own), Counter[str]())
            stall = next((_STALLS.get(reason) for reason, _ in stalls.most_common(1)), None)
            share = round(100 * sum(item.samples for item in own) / total, 2)
            lines.append(
                Line(place.file, place.line, place.text[:400], share, round(sum(item.executed for item in own)), stall)
            )
    return sorted(
        sorted(lines, key=lambda line: -line.samples_pct)[:_MOST_LINES], key=lambda line: (line.file, line.line)
    )


def launch_line(kernel: KernelCode) -> Place | None:
    """Finds the launch, or else the kernel's definition or its first line."""
    return (
        _only(_launches(kernel.name, kernel.sources))
        or _only(_definitions(kernel.name, kernel.sources))
        or next((item.place for item in kernel.instructions if item.place), None)
    )


def by_instruction(
    weigh: Callable[[Instruction], float] = lambda item: item.executed, opcodes: re.Pattern[str] | None = None
) -> LineFinder:
    """Finds the line whose instructions, of those with a matching opcode, weigh most."""
    return lambda kernel: _heaviest(
        (item, weigh(item)) for item in kernel.instructions if opcodes is None or opcodes.match(item.opcode)
    )


def by_stall(reason: str, awaited: Callable[[list[Instruction], int], Instruction]) -> LineFinder:
    """Finds the line that stalled warps wait for most. `awaited` leads from a stalled instruction to its cause."""

    def find(kernel: KernelCode) -> Place | None:
        code = kernel.instructions
        has_reasons = any(item.stalls for item in code)
        weights = (item.stalls.get(reason, 0) if has_reasons else item.samples for item in code)
        return _heaviest((awaited(code, at), weight) for at, weight in enumerate(weights) if weight)

    return find


def _heaviest(weighed: Iterable[tuple[Instruction, float]]) -> Place | None:
    weights: Counter[Place] = Counter()
    for item, weight in weighed:
        if item.place and weight > 0:
            weights[item.place] += round(weight)
    return next((place for place, _ in weights.most_common(1)), None)


def call_in_loop(call: str, sources: Sources) -> Source | None:
    in_python = r"|\.(item|cpu|tolist|synchronize)\(" if "Synchronize" in call else ""
    return _only_in_loop(_matches(rf"\b{re.escape(call)}\s*\({in_python}", sources), sources)


def only_match(pattern: str, sources: Sources) -> Source | None:
    return as_source(_only(_matches(pattern, sources)))


def mentions(pattern: str, sources: Sources) -> bool:
    return any(_matches(pattern, sources))


def as_source(place: Place | None) -> Source | None:
    return Source(place.file, place.line, place.text[:400]) if place else None


def launch_in_loop(kernel: str, sources: Sources) -> Source | None:
    return _only_in_loop(_launches(kernel, sources), sources)


def _only_in_loop(found: Iterator[Place], sources: Sources) -> Source | None:
    """Where a trace has no lines, the source is searched. A match counts only if it is the only one in a loop."""
    looped = [place for place in found if _is_in_loop(sources[place.file], place.line)]
    outside_headers = (place for place in looped if not place.file.endswith((".h", ".hpp", ".cuh")))
    return as_source(_only(iter(looped)) or _only(outside_headers))


def _identifier(name: str) -> str:
    plain = re.sub(r"^void |\(anonymous namespace\)::|<unnamed>::", "", name)
    return re.escape(re.split(r"[<(]", plain)[0].rpartition("::")[2])


def _launches(name: str, sources: Sources) -> Iterator[Place]:
    word = _identifier(name)
    return _matches(rf"\b{word}\s*(<[^;]*>)?\s*<<<|\b{word}\[.*\]\(|LaunchKernel\w*\(\W*{word}\b", sources)


def _definitions(name: str, sources: Sources) -> Iterator[Place]:
    return _matches(rf"(__global__.*|^\s*def )\b{_identifier(name)}\s*\(", sources)


def _matches(pattern: str, sources: Sources) -> Iterator[Place]:
    search = re.compile(pattern).search
    for file, lines in sources.items():
        for number, line in enumerate(lines, 1):
            if len(line) < 1000 and search(_code_of(line)):
                yield Place(file, number, line.strip())


def _code_of(line: str) -> str:
    return re.split(r"//|(?:^|\s)# ", line)[0]


def _is_in_loop(lines: list[str], number: int) -> bool:
    """Judges by indentation, which works for C++ and Python alike."""
    depth = len(lines[number - 1]) + 1
    for line in filter(str.strip, map(_code_of, reversed(lines[:number]))):
        if (own := len(line) - len(line.lstrip())) < depth and not line.lstrip().startswith("#"):
            if re.match(r"\s*(for|while|do)\b", line):
                return True
            depth = own
    return False


def _only(places: Iterator[Place]) -> Place | None:
    found = list(places)
    return found[0] if len(found) == 1 else None

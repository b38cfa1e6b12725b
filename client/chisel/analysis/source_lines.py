"""Which source line a finding is about."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from chisel.analysis.kernel import sass
from chisel.analysis.timeline.rules import Clue
from chisel.model.counters import Instruction, Place
from chisel.model.profile import Line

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
_OF_THE_LAUNCH = ("small_grid", "tail_wave", "low_occupancy")
_MOST_LINES = 400


def in_users_code(code: list[Instruction], sources: Sources) -> None:
    """Move what was inlined from a library to the line that called it, which ncu's export does not name."""
    own = [at for at, item in enumerate(code) if item.place and not _LIBRARY.search(item.place.file)]
    neighbours = iter(own)
    before, after = None, next(neighbours, None)
    for at, item in enumerate(code) if own else ():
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
    for place, own in by_place.items() if total else ():
        stalls = sum((Counter(item.stalls) for item in own), Counter[str]())
        stall = next((_STALLS.get(reason) for reason, _ in stalls.most_common(1)), None)
        share = round(100 * sum(item.samples for item in own) / total, 2)
        lines.append(
            Line(place.file, place.line, place.text[:400], share, round(sum(item.executed for item in own)), stall)
        )
    return sorted(
        sorted(lines, key=lambda line: -line.samples_pct)[:_MOST_LINES], key=lambda line: (line.file, line.line)
    )


def of_kernel(cause: str, name: str, code: list[Instruction], sources: Sources) -> Place | None:
    if cause in _OF_THE_LAUNCH:
        return (
            _only(_launches(name, sources))
            or _only(_definitions(name, sources))
            or next((i.place for i in code if i.place), None)
        )
    weights: Counter[Place] = Counter()
    for item, weight in _culprits(cause, code):
        if item.place and weight > 0:
            weights[item.place] += round(weight)
    return next((place for place, _ in weights.most_common(1)), None)


def _culprits(cause: str, code: list[Instruction]) -> Iterator[tuple[Instruction, float]]:
    def among(pattern: re.Pattern[str], weigh: Callable[[Instruction], float]) -> Iterator[tuple[Instruction, float]]:
        return ((item, weigh(item)) for item in code if pattern.match(item.opcode))

    def stalled(
        reason: str, blame: Callable[[list[Instruction], int], Instruction]
    ) -> Iterator[tuple[Instruction, float]]:
        has_reasons = any(item.stalls for item in code)
        weights = (item.stalls.get(reason, 0) if has_reasons else item.samples for item in code)
        return ((blame(code, at), weight) for at, weight in enumerate(weights) if weight)

    if cause.startswith("uncoalesced"):
        return among(
            sass.LOADS if cause.endswith("loads") else sass.STORES, lambda item: item.sectors - item.ideal_sectors
        )
    if cause == "bank_conflicts":
        return ((item, item.wavefronts - item.ideal_wavefronts) for item in code)
    if cause == "divergence":
        return ((item, 32 * item.executed - item.threads) for item in code)
    if cause == "barrier_wait":
        return stalled("barrier", sass.awaited_barrier)
    if cause == "memory_latency":
        return stalled("long_sb", sass.awaited_load)
    patterns = {
        "local_memory": sass.LOCAL,
        "atomic_contention": sass.ATOMIC,
        "double_precision": sass.FP64,
        "tensor_cores_unused": sass.FUSED,
    }
    return among(patterns[cause], lambda item: item.executed) if cause in patterns else iter(())


def of_timeline(clue: Clue, sources: Sources) -> Place | None:
    """A trace has no lines. So this is by the text: the one place in a loop that makes that call or launch."""
    if clue.kernel:
        found = list(_launches(clue.kernel, sources))
    else:
        in_python = r"|\.(item|cpu|tolist|synchronize)\(" * bool(re.search("Synchronize", clue.call or ""))
        found = list(_matches(rf"\b{re.escape(clue.call)}\s*\({in_python}", sources)) if clue.call else []
    looped = [place for place in found if _is_in_loop(sources[place.file], place.line)]
    return _only(iter(looped)) or _only(place for place in looped if not place.file.endswith((".h", ".hpp", ".cuh")))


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
    """By indentation, which serves for C++ and Python alike."""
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

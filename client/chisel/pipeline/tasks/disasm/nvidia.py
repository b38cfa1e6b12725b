"""Parsers for the output of nvdisasm, cuobjdump and ptxas, and for PTX."""

import re

from chisel.model.profile import Source
from chisel.pipeline.tasks.disasm.listing import Function, Resources, Statement

_SECTION = re.compile(r"\.section\s+([^,\s]+)")
_PLACE = re.compile(r'"([^"]*)", line (\d+)')
_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(.*)")
_LABEL = re.compile(r"[\w.$]+:")
_PTX_HEAD = re.compile(r"(?:\.(?:visible|weak)\s+)*\.(entry|func)\s+(?:\.attribute\S+\s+)?(?:\([^)]*\)\s*)?([\w$]+)")
_PTX_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"]*)"', re.M)
_PTX_PLACE = re.compile(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)")
_DEBUG_LABELS = ("$L__tmp", "$L__func_")  # nothing branches to these
_RESERVED_SHARED_BYTES = 1024


def read_sass(text: str) -> list[Function]:
    """From `nvdisasm -c -gi`."""
    found = re.search(r"\.target\s+sm_(\w+)|EF_CUDA_SM(\d+)", text)
    architecture = f"sm_{found[1] or found[2]}" if found else None
    functions: list[Function] = []
    current, is_fresh = None, False
    places: tuple[Source, ...] = ()
    for line in map(str.strip, text.splitlines()):
        if section := _SECTION.match(line):
            current, places = None, ()
            if section[1].startswith(".text."):
                functions.append(current := Function(section[1].removeprefix(".text."), architecture, is_kernel=False))
        elif current is None:
            continue
        elif line.startswith(".other") and "STO_CUDA_ENTRY" in line:
            current.is_kernel = True
        elif line.startswith("//## File"):
            # Comments in a row are one chain of callers.
            named = tuple(Source(file, int(number)) for file, number in _PLACE.findall(line))
            places, is_fresh = (*places, *named) if is_fresh else named, True
        elif instruction := _INSTRUCTION.match(line):
            words = " ".join(instruction[2].split()).replace(" ;", "").removesuffix(";")
            current.statements.append(Statement(words, int(instruction[1], 16), places))
            is_fresh = False
        elif _LABEL.fullmatch(line) and line[:-1].removeprefix(".text.") != current.symbol:
            current.statements.append(Statement(line))
    for function in functions:
        _drop_padding(function.statements)
    return functions


def _drop_padding(statements: list[Statement]) -> None:
    """Code ends with a branch to itself, and then as many NOPs as fill a cache line."""
    while statements and (statements[-1].is_label or statements[-1].text == "NOP"):
        statements.pop()
    if len(statements) > 1 and statements[-1].text == f"BRA `({statements[-2].text[:-1]})":
        del statements[-2:]


def read_ptx(text: str) -> list[Function]:
    files = dict(_PTX_FILE.findall(text))
    target = re.search(r"^\s*\.target\s+(sm_\w+)", text, re.M)
    functions: list[Function] = []
    current, depth, unfinished = None, 0, ""
    chains: dict[tuple[str, ...], tuple[Source, ...]] = {}
    places: tuple[Source, ...] = ()
    for line in (" ".join(line.partition("//")[0].split()) for line in text.splitlines()):
        if depth == 0:
            if head := _PTX_HEAD.match(line):
                current, places = Function(head[2], target[1] if target else None, head[1] == "entry"), ()
            if line.endswith(";"):  # only a declaration
                current = None
            elif current and line.endswith("{"):
                functions.append(current)
                depth = 1
            continue
        assert current
        depth += line.count("{") - line.count("}")
        if line.startswith(".loc "):
            # It names only its direct caller, whose own callers came earlier.
            own, *callers = _PTX_PLACE.findall(line)
            outer = [place for caller in callers for place in chains.get(caller) or _ptx_place(caller, files)]
            places = chains[own] = (*_ptx_place(own, files), *outer)
        elif depth == 0:
            current, unfinished = None, ""
        elif line.strip("{ }") and (unfinished or not line.startswith((".", *_DEBUG_LABELS))):
            unfinished = f"{unfinished} {line}".strip()
            if line.rstrip("} ").endswith((";", ":")):
                current.statements.append(Statement(unfinished.removesuffix(";"), None, places))
                unfinished = ""
    return functions


def _ptx_place(numbers: tuple[str, ...], files: dict[str, str]) -> tuple[Source, ...]:
    file, line, _ = numbers
    return (Source(files[file], int(line)),) if file in files else ()


def read_ptxas(text: str, architecture: str | None = None) -> dict[str, Resources]:
    """From `ptxas -v`, which alone knows the spills. It runs once for each architecture."""
    if len(set(re.findall(r" for '(sm_\w+)'", text))) > 1:
        text = "".join(part for part in re.split(r"\d+ bytes gmem", text) if f" for '{architecture}'" in part)
    resources = {}
    for symbol, report in re.findall(r"Function properties for (\S+)(.*?)(?=Function properties|\Z)", text, re.S):
        registers = _number(r"Used (\d+) registers", report)
        resources[symbol] = Resources(
            registers=registers,
            stack_bytes=_number(r"(\d+) bytes cumulative stack", report) or _number(r"(\d+) bytes stack frame", report),
            spill_store_bytes=_number(r"(\d+) bytes spill stores", report),
            spill_load_bytes=_number(r"(\d+) bytes spill loads", report),
            shared_bytes=None if registers is None else _number(r"(\d+) bytes smem", report) or 0,
        )
    return resources


def read_usage(text: str, architecture: str | None) -> dict[str, Resources]:
    """From `cuobjdump -res-usage`."""
    generation = _number(r"sm_(\d+)", architecture or "") or 0
    resources = {}
    for symbol, report in re.findall(r"^ Function (\S+):\s*\n(.*)", text, re.M):
        stack_bytes, shared_bytes = _number(r"STACK:(\d+)", report), _number(r"SHARED:(\d+)", report)
        if generation >= 90 and shared_bytes and shared_bytes >= _RESERVED_SHARED_BYTES:
            shared_bytes -= _RESERVED_SHARED_BYTES  # the driver's own, which ptxas and the profilers leave out
        spill_bytes = 0 if stack_bytes == 0 else None  # spills need a stack, but so do arrays
        resources[symbol] = Resources(
            registers=_number(r"REG:(\d+)", report),
            stack_bytes=stack_bytes,
            spill_store_bytes=spill_bytes,
            spill_load_bytes=spill_bytes,
            shared_bytes=shared_bytes,
        )
    return resources


def _number(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(found[1]) if found else None

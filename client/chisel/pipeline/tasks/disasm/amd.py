"""Parsers for AMD assembly, as clang writes it and as llvm-objdump prints it."""

import posixpath
import re

from chisel.model.profile import Source
from chisel.pipeline.tasks.disasm.listing import Function, Resources, Statement

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"]*)"(?:\s+"([^"]*)")?', re.M)
_SYMBOL = re.compile(r"(?:[0-9a-f]+ )?<(.+)>:")
_INSTRUCTION = re.compile(r"\s+(.*?)\s*// ([0-9A-F]+):")
_CALLER = re.compile(r"@\[ (.+?):(\d+)(?=[: ])")  # newer compilers name them in a comment
_PADDING = ("s_nop 0", "s_code_end")


def read_assembly(text: str) -> list[Function]:
    """From `hipcc -S`, or Triton's cache."""
    files = {number: posixpath.join(*filter(None, parts)) for number, *parts in _FILE.findall(text) if any(parts)}
    symbols = set(re.findall(r"^\s*\.type\s+(\S+),@function", text, re.M))
    architecture, kernels = _architecture(text), read_metadata(text)
    functions: list[Function] = []
    current = None
    places: tuple[Source, ...] = ()
    for code, _, comment in (line.partition(";") for line in text.splitlines()):
        line = " ".join(code.split())
        if line.endswith(":") and line[:-1] in symbols:
            functions.append(current := Function(line[:-1], architecture, line[:-1] in kernels))
            places = ()
        elif line.startswith((".Lfunc_end", ".section")):
            current = None
        elif place := re.match(r"\.loc (\d+) ([1-9]\d*)", line):  # like llvm-objdump, pass over line 0
            own = [Source(files[place[1]], int(place[2]))] if place[1] in files else []
            places = (*own, *(Source(file, int(number)) for file, number in _CALLER.findall(comment)))
        elif current and line and (not line.startswith(".") or line.startswith(".LBB")):
            current.statements.append(Statement(line, None, places))
    return functions


def read_objdump(text: str, notes: str) -> list[Function]:
    """From `llvm-objdump -d -l --symbolize-operands`, and `llvm-readelf --notes`."""
    architecture, kernels = _architecture(notes), read_metadata(notes)
    functions: list[Function] = []
    places: tuple[Source, ...] = ()
    for line in text.splitlines():
        symbol = _SYMBOL.fullmatch(line)
        if symbol and not (functions and re.fullmatch(r"L\d+", symbol[1])):
            functions.append(Function(symbol[1], architecture, symbol[1] in kernels))
            places = ()
        elif symbol:
            functions[-1].statements.append(Statement(f"{symbol[1]}:"))
        elif place := re.fullmatch(r"; (.+):(\d+)", line):
            places = (Source(place[1], int(place[2])),)
        elif functions and (instruction := _INSTRUCTION.match(line)):
            functions[-1].statements.append(
                Statement(" ".join(instruction[1].split()), int(instruction[2], 16), places)
            )
    for function in functions:
        while function.statements and function.statements[-1].text in _PADDING:
            function.statements.pop()
    return functions


def read_metadata(text: str) -> dict[str, Resources]:
    """The YAML that both forms hold. A kernel's own keys are those at the second level, above its arguments'."""
    resources = {}
    for entry in re.split(r"^  - ", text.partition("\namdhsa.kernels:")[2].partition("\namdhsa.")[0], flags=re.M)[1:]:
        values = dict(re.findall(r"^    \.(\w+): +'?([^'\s]+)", f"    {entry}", re.M))
        numbers = {key: int(value) for key, value in values.items() if value.isdecimal()}
        resources[values.get("name", "")] = Resources(
            registers=numbers.get("vgpr_count"),
            scalar_registers=numbers.get("sgpr_count"),
            stack_bytes=numbers.get("private_segment_fixed_size"),
            spilled_registers=numbers.get("vgpr_spill_count"),
            shared_bytes=numbers.get("group_segment_fixed_size"),
        )
    return resources


def _architecture(text: str) -> str | None:
    found = re.search(r"amdgcn-amd-amdhsa-\w*-(gfx\w+)", text)
    return found[1] if found else None

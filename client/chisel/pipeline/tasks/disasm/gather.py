"""Joins what the tools wrote on the target into a listing for each kernel."""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from chisel.model.codec import Json
from chisel.model.profile import Source
from chisel.pipeline.tasks.disasm import amd, nvidia
from chisel.pipeline.tasks.disasm.listing import Block, Function, Instruction, Language, Listing, Resources, Statement

# Maps a place as the compiler saw it to the local file's name and that line's text.
Find = Callable[[Source], tuple[str, str] | None]

_LOCAL_LOAD = re.compile(r"\b(LDL|ld\.local|scratch_load)")
_LOCAL_STORE = re.compile(r"\b(STL|st\.local|scratch_store)")
_TRITON_OPTIONS = ("num_warps", "num_stages")


def listings(files: dict[str, str], find: Find) -> list[Listing]:
    """`files` is the folder that chisel_disasm.sh fills, by name."""
    names = dict(zip(files.get("mangled", "").splitlines(), files.get("demangled", "").splitlines(), strict=False))
    notes = _json(files.get("triton.variants")).get("kernels", {})
    found = []
    for file_name in files:
        stem = file_name.rpartition(".")[0]
        language, functions = _functions(file_name, files)
        resources = _resources(stem, functions[0].architecture, files) if functions else {}
        for function in functions:
            own = resources.get(function.symbol, Resources())
            listing = _listing(function, names.get(function.symbol, function.symbol), language, own, find)
            if function.is_kernel and (metadata := _json(files.get(f"{stem}.json"))):
                listing = _of_triton(listing, metadata, notes.get(metadata.get("hash"), {}))
            found.append(listing)
    return sorted(found, key=lambda one: (not one.is_kernel, one.name, one.architecture or "", one.variant or ""))


def _functions(file_name: str, files: dict[str, str]) -> tuple[Language, list[Function]]:
    stem, _, ending = file_name.rpartition(".")
    text = files[file_name]
    if ending == "sass":
        return "sass", nvidia.read_sass(text)
    if ending == "ptx":
        return "ptx", nvidia.read_ptx(text)
    if ending == "objdump":
        return "amdgcn", amd.read_objdump(text, files.get(f"{stem}.notes", ""))
    return "amdgcn", amd.read_assembly(text) if ending == "amdgcn" else []


def _resources(stem: str, architecture: str | None, files: dict[str, str]) -> dict[str, Resources]:
    if report := files.get(f"{stem.partition('.')[0]}.ptxas"):
        return nvidia.read_ptxas(report, architecture)
    if report := files.get(f"{stem}.notes") or files.get(f"{stem}.amdgcn"):
        return amd.read_metadata(report)
    # A binary keeps its PTX apart from the machine code that was made of it.
    others = (text for name, text in files.items() if name.endswith(f".{architecture}.usage"))
    return nvidia.read_usage(files.get(f"{stem}.usage") or "".join(others), architecture)


def _listing(function: Function, name: str, language: Language, resources: Resources, find: Find) -> Listing:
    texts = [statement.text for statement in function.statements if not statement.is_label]
    return Listing(
        name=name,
        symbol=function.symbol,
        is_kernel=function.is_kernel,
        language=language,
        architecture=function.architecture,
        variant=None,
        chosen=None,
        resources=resources,
        instruction_count=len(texts),
        local_loads=sum(bool(_LOCAL_LOAD.search(text)) for text in texts),
        local_stores=sum(bool(_LOCAL_STORE.search(text)) for text in texts),
        blocks=_blocks(function.statements, find),
    )


def _of_triton(listing: Listing, metadata: Json, note: Json) -> Listing:
    settings = {**note.get("constants", {}), **{name: metadata[name] for name in _TRITON_OPTIONS if name in metadata}}
    return replace(
        listing,
        variant=", ".join(f"{name}={value}" for name, value in settings.items()),
        chosen=note.get("chosen"),
        # Triton asks for all its shared memory at the launch.
        resources=replace(listing.resources, shared_bytes=metadata.get("shared")),
    )


def _blocks(statements: list[Statement], find: Find) -> list[Block]:
    blocks: list[Block] = []
    labels: list[Instruction] = []
    for statement in statements:
        if statement.is_label:  # it goes with the instruction after it
            labels.append(Instruction(None, statement.text))
            continue
        file, line, source = _origin(statement.places, find)
        if not blocks or (blocks[-1].file, blocks[-1].line) != (file, line):
            blocks.append(Block(file, line, source, []))
        blocks[-1].instructions.extend([*labels, Instruction(statement.address, statement.text)])
        labels = []
    if blocks:
        blocks[-1].instructions.extend(labels)
    return blocks


def _origin(places: tuple[Source, ...], find: Find) -> tuple[str | None, int | None, str | None]:
    """The innermost line of the user's own, since a line in the toolkit's headers tells them little."""
    places = tuple(place for place in places if place.line)  # 0 is for code that no one line made
    for place in places:
        if local := find(place):
            return local[0], place.line, local[1]
    return (places[-1].file, places[-1].line, None) if places else (None, None, None)


def _json(text: str | None) -> Json:
    try:
        value = json.loads(text or "{}")
    except ValueError:  # a script that was stopped may leave half a file
        return {}
    return value if isinstance(value, dict) else {}

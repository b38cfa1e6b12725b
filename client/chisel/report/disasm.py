"""Kernels' assembly in a terminal."""

import re
from typing import TYPE_CHECKING

import click

from chisel.model import units
from chisel.model.kernel_names import short_name
from chisel.model.safe_text import plain
from chisel.report.terminal import print_table

if TYPE_CHECKING:
    from chisel.pipeline.tasks.disasm.listing import Block, Listing

_INSTALLED = re.compile(r"^/.*(-packages|/include|/\.chisel/disasm)/")


def print_listings(listings: "list[Listing]") -> None:
    """The table comes last, where it stays on the screen."""
    winners = {listing.name for listing in listings if listing.chosen}
    shown = [listing for listing in listings if listing.chosen or listing.name not in winners]
    for listing in shown:
        about = ", ".join(filter(None, [listing.architecture, listing.variant]))
        lines = [click.style(plain(f"{listing.name}  [{about}]" if about else listing.name), bold=True)]
        click.echo("\n".join(["", *lines, *(line for block in listing.blocks for line in _lines(block))]))
    _print_resources(listings)
    if len(shown) < len(listings):
        click.echo("\nOnly the autotuner's choice (*) is listed. --kernel also searches the variants, to pick another.")


def _lines(block: "Block") -> list[str]:
    file = _INSTALLED.sub("", block.file) if block.file and block.source is None else block.file
    place = f"{file}:{block.line}" if file else "(no source line)"
    lines = [click.style(plain(f"{place}  {block.source or ''}".rstrip()), fg="cyan")]
    for instruction in block.instructions:
        address = "" if instruction.address is None else f"{instruction.address:04x}"
        lead = (
            "  " if instruction.text.endswith(":") else f"    {click.style(address, dim=True)}{'  ' if address else ''}"
        )
        lines.append(lead + plain(instruction.text))
    return lines


def _print_resources(listings: "list[Listing]") -> None:
    rows = [
        {
            "Kernel": _title(listing),
            "For": listing.architecture or units.MISSING,
            "Instructions": f"{listing.instruction_count:,}",
            "Registers": _count(listing.resources.registers),
            **({"Scalar": _count(listing.resources.scalar_registers)} if listings[0].language == "amdgcn" else {}),
            "Spills": _spills(listing),
            "Stack": _count(listing.resources.stack_bytes, " B"),
            "Shared": _count(listing.resources.shared_bytes, " B"),
        }
        for listing in listings
    ]
    print_table(list(rows[0]), [list(row.values()) for row in rows])


def _title(listing: "Listing") -> str:
    kind = None if listing.is_kernel else "(function)"
    return " ".join(filter(None, ["*" if listing.chosen else "", short_name(listing.name), listing.variant, kind]))


def _spills(listing: "Listing") -> str:
    resources = listing.resources
    if resources.spilled_registers is not None:
        return f"{resources.spilled_registers} registers" if resources.spilled_registers else "none"
    if resources.spill_store_bytes or resources.spill_load_bytes:
        return f"{resources.spill_store_bytes:,} B stored, {resources.spill_load_bytes:,} B loaded"
    if resources.spill_store_bytes == 0:
        return "none"
    # A binary does not say whether its stack holds spills or arrays. Spills come only after PTX.
    return f"{listing.local_stores} STL, {listing.local_loads} LDL" if listing.language == "sass" else units.MISSING


def _count(value: int | None, unit: str = "") -> str:
    return units.MISSING if value is None else f"{value:,}{unit}"

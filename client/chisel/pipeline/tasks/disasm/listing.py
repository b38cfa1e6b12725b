"""The records that the parsers give, and those that the user gets."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from chisel.model.profile import Source

Language = Literal["sass", "ptx", "amdgcn"]


class Statement(NamedTuple):
    text: str
    address: int | None = None
    places: tuple[Source, ...] = ()  # as the compiler saw them; inlined code has its callers after it

    @property
    def is_label(self) -> bool:
        return self.text.endswith(":")


@dataclass
class Function:
    symbol: str
    architecture: str | None
    is_kernel: bool = True
    statements: list[Statement] = field(default_factory=list)


@dataclass(frozen=True)
class Resources:
    """These are for one thread, except for shared memory. None means that no tool reported it."""

    registers: int | None = None  # on AMD the vector ones, accumulators included
    scalar_registers: int | None = None
    stack_bytes: int | None = None
    spill_store_bytes: int | None = None
    spill_load_bytes: int | None = None
    spilled_registers: int | None = None
    shared_bytes: int | None = None  # of a block, without what a CUDA or HIP launch asks for


@dataclass(frozen=True)
class Instruction:
    """Or a label, which ends in a colon."""

    address: int | None
    text: str


@dataclass(frozen=True)
class Block:
    """A stretch of instructions that came from one line."""

    file: str | None
    line: int | None
    source: str | None  # the line's text, if the file is on this machine
    instructions: list[Instruction]


@dataclass(frozen=True)
class Listing:
    name: str
    symbol: str
    is_kernel: bool  # otherwise a function that kernels call
    language: Language
    architecture: str | None
    variant: str | None  # Triton's constants and options
    chosen: bool | None  # by Triton's autotuner; None if it had no say
    resources: Resources
    instruction_count: int
    local_loads: int  # instructions, of which spills are one cause
    local_stores: int
    blocks: list[Block]

    @property
    def names(self) -> list[str]:
        """What --kernel is searched for in."""
        return [self.name, self.symbol, *([f"{self.name} {self.variant}"] if self.variant else [])]

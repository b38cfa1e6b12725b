"""One launch as a counter tool saw it, down to its instructions. It is too large for run.json."""

from dataclasses import dataclass, field
from typing import NamedTuple

from chisel.model.timeline import Shape


class Place(NamedTuple):
    file: str
    line: int
    text: str


@dataclass
class Instruction:
    address: int
    text: str
    executed: float = 0  # by warps
    threads: float = 0  # that were active and not predicated off
    samples: float = 0
    stalls: dict[str, float] = field(default_factory=dict)  # samples, by ncu's short name for the reason
    sectors: float = 0  # of global memory
    ideal_sectors: float = 0
    local_sectors: float = 0
    wavefronts: float = 0  # of shared memory
    ideal_wavefronts: float = 0
    place: Place | None = None

    @property
    def opcode(self) -> str:
        """With its modifiers, as in LDG.E.128."""
        words = self.text.split()
        return words[words[0][0] == "@"] if len(words) > 1 else self.text


@dataclass
class RawLaunch:
    shape: Shape
    duration_ns: int | None
    values: dict[str, float]  # the vendor's names, in base units
    instructions: list[Instruction] = field(default_factory=list)  # by address
    vendor: str | None = None  # whose metric names `values` has: nvidia or amd

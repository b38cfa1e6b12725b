"""Prepares batches in worker processes, and hands them over in pinned memory."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chisel.optimize.fixes import base
from chisel.optimize.fixes.base import Change, Fix

if TYPE_CHECKING:
    from chisel.optimize.program.python_file import PythonFile


def _propose(file: "PythonFile", device: str) -> Iterator[Change]:
    pinned = {"pin_memory": "True"} if device == "cuda" else {}
    for call in file.calls_of("DataLoader"):
        values = {"num_workers": "max({old}, {workers})|{workers}", **pinned}
        yield Change(call, file.with_keywords(call, values, positional=5))
    yield from base.trainer_arguments(file, dataloader_num_workers="{workers}")


FIX = Fix(
    "loader_workers",
    "DataLoader workers",
    "waits_for_data",
    _propose,
    overrides={"torch.utils.data.DataLoader": {"num_workers": "{workers}"}},
)

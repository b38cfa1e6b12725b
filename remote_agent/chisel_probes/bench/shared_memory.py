"""Memory that two processes share, through which tensors pass as plain bytes."""

from __future__ import annotations

import mmap
import os
import tempfile

import torch

from chisel_probes.bench import driver, tensors
from chisel_probes.bench.results import Json

_ALIGNMENT = 4096
_MOST_PINNED_BYTES = 4 << 30


class SharedBuffer:
    def __init__(self) -> None:
        if hasattr(os, "memfd_create"):  # unlike /dev/shm, a container does not cap it
            self.descriptor = os.memfd_create("chisel")
        else:
            with tempfile.TemporaryFile() as file:
                self.descriptor = os.dup(file.fileno())
        self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._is_pinned = False

    def write(self, items: list[torch.Tensor]) -> list[Json]:
        layouts, end = [], 0
        for tensor in items:
            layouts.append({**tensors.layout(tensor), "offset": end})
            end += -(-layouts[-1]["bytes"] // _ALIGNMENT) * _ALIGNMENT
        if end > os.fstat(self.descriptor).st_size:
            os.ftruncate(self.descriptor, end)
        for tensor, known in zip(items, layouts):
            self.bytes_of(known, tensor.device).copy_(tensors.raw(tensor))
        return layouts

    def read(self, known: Json, device: torch.device) -> torch.Tensor:
        """On the CPU it is no copy, and holds only until the next write."""
        return tensors.from_raw(self.bytes_of(known, device).to(device), known)

    def bytes_of(self, known: Json, bound_for: torch.device) -> torch.Tensor:
        end = known["offset"] + known["bytes"]
        if end > len(self._bytes):
            if self._is_pinned:
                driver.unpin(self._bytes.data_ptr())
            size = os.fstat(self.descriptor).st_size
            self._bytes = torch.frombuffer(mmap.mmap(self.descriptor, size), dtype=torch.uint8)
            is_worth_it = bound_for.type == "cuda" and size <= _MOST_PINNED_BYTES
            self._is_pinned = is_worth_it and driver.pin(self._bytes.data_ptr(), size)
        return self._bytes[known["offset"] : end]

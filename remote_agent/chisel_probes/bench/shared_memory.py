"""Memory that two processes share, through which tensors pass as plain bytes."""

from __future__ import annotations

import mmap
import os
import tempfile

import torch

from chisel_probes.bench import device_memory, driver, tensors
from chisel_probes.bench.capacity import LARGE_BYTES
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
        self._on_gpu: dict[str, torch.Tensor] = {}  # by handle
        self._own: dict[bool, str] = {}  # the handles that writes go to
        self._allocated: set[str] = set()

    def write(self, items: list[torch.Tensor], is_aside: bool = False) -> list[Json]:
        """With `is_aside`, what the last write left on the GPU stays as it is."""
        layouts, end = [], 0
        for tensor in items:
            layouts.append({**tensors.layout(tensor), "offset": end})
            end += -(-layouts[-1]["bytes"] // _ALIGNMENT) * _ALIGNMENT
        is_large = end >= LARGE_BYTES and all(tensor.is_cuda for tensor in items)
        if handle := self._room_on_gpu(end, is_aside) if is_large else None:
            layouts = [{**known, "handle": handle} for known in layouts]
        elif end > os.fstat(self.descriptor).st_size:
            os.ftruncate(self.descriptor, end)
        for tensor, known in zip(items, layouts):
            self.bytes_of(known, tensor.device).copy_(tensors.raw(tensor))
        if handle:
            torch.cuda.synchronize()
        return layouts

    def _room_on_gpu(self, size: int, is_aside: bool) -> str | None:
        if is_aside not in self._own or len(self._on_gpu[self._own[is_aside]]) < size:
            if (made := device_memory.allocate(size)) is None:
                return None
            self._own[is_aside], self._on_gpu[made[0]] = made
            self._allocated.add(made[0])
        return self._own[is_aside]

    def let_go(self, is_own: bool) -> None:
        """Gives up memory on the GPU. Every process must let go of the others' before any lets go of its own."""
        for handle in [handle for handle in self._on_gpu if (handle in self._allocated) == is_own]:
            (device_memory.free if is_own else device_memory.detach)(self._on_gpu.pop(handle))
        if is_own:
            self._own, self._allocated = {}, set()

    def read(self, known: Json, device: torch.device) -> torch.Tensor:
        """Where the bytes lie on that device it is no copy, and holds only until the next write."""
        return tensors.from_raw(self.bytes_of(known, device).to(device), known)

    def bytes_of(self, known: Json, bound_for: torch.device) -> torch.Tensor:
        end = known["offset"] + known["bytes"]
        if handle := known.get("handle"):
            if handle not in self._on_gpu:
                self._on_gpu[handle] = device_memory.attach(handle)
            return self._on_gpu[handle][known["offset"] : end]
        if end > len(self._bytes):
            if self._is_pinned:
                driver.unpin(self._bytes.data_ptr())
            size = os.fstat(self.descriptor).st_size
            self._bytes = torch.frombuffer(mmap.mmap(self.descriptor, size), dtype=torch.uint8)
            is_worth_it = bound_for.type == "cuda" and size <= _MOST_PINNED_BYTES
            self._is_pinned = is_worth_it and driver.pin(self._bytes.data_ptr(), size)
        return self._bytes[known["offset"] : end]

"""One call of one side: fresh memory, a cold cache, the clock, and the output as it was on return.

Every call takes these steps, whichever stage it belongs to, so a candidate cannot tell them apart.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import threading
from time import perf_counter_ns
from typing import Any, Callable, Iterator

import torch

from chisel_probes.bench import driver, guard, tensors
from chisel_probes.bench.capacity import LARGE_BYTES
from chisel_probes.bench.results import Json, Rejected
from chisel_probes.bench.shared_memory import SharedBuffer

_POISON = 0xFF  # in every floating-point type but one, a NaN
_ROW_BYTES = 4096
_MOST_HELD_BYTES = 2 << 30
_USUAL_L2_BYTES = 256 << 20  # for a PyTorch that does not tell
_GLANCE_BYTES, _GLANCE_NS = 64, 100_000


class CallTimer:
    def __init__(self, device: torch.device, inputs: SharedBuffer, outputs: SharedBuffer, tells_tree: bool) -> None:
        """With `tells_tree`, a report also says how the outputs are nested."""
        self._tells_tree = tells_tree
        self._device, self._inputs, self._outputs = device, inputs, outputs
        self._is_gpu = device.type == "cuda"
        self._held: collections.deque[Any] = collections.deque()
        self._output_bytes: list[int] = []
        self._slabs: list[torch.Tensor] = []
        self._sums: list[torch.Tensor] = []
        self._views: list[torch.Tensor] = []
        self._staged: Any = None
        self.is_large = False  # whether the last call's tensors were
        if self._is_gpu:
            self._wait: Callable[[], None] = torch._C._cuda_synchronize
            # The harness's own work has a separate stream, which tells it from the candidate's in the profiler's
            # records.
            self._stream = torch.cuda.Stream(priority=-1)
            l2_bytes = getattr(torch.cuda.get_device_properties(device), "L2_cache_size", _USUAL_L2_BYTES)
            self._filler = torch.zeros(max(l2_bytes, 32 << 20), dtype=torch.int32, device=device)
            self._marker = torch.zeros(1, dtype=torch.int16, device=device)
        else:
            self._wait = lambda: None

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        self._wait()
        stream = torch.cuda.stream(self._stream) if self._is_gpu else contextlib.nullcontext()
        with torch._C.DisableTorchFunction(), stream:
            yield
        self._wait()

    def mark(self) -> None:
        """A kernel that nothing else launches. A call's work lies between two of them."""
        if self._is_gpu:
            with self._own_work():
                self._marker.bitwise_not_()

    def stage(self, draw: Json) -> None:
        # The last calls' memory is still held, so these addresses are new.
        sizes = [(known["bytes"] // _ROW_BYTES + 2) * _ROW_BYTES for known in draw["layouts"]]
        self._slabs = [self._allocate(size) for size in sizes]
        self._poison_free_memory()
        with self._own_work():
            for slab, known in zip(self._slabs, draw["layouts"]):
                slab[: known["bytes"]].copy_(self._inputs.bytes_of(known, self._device))
                slab[known["bytes"] :].fill_(_POISON)
            self._sums = self._checksums()
            if self._is_gpu:
                driver.forget_persisting_lines()
                # Read, not written: dirty lines would make the call pay for their eviction.
                self._filler.view(torch.float32).sum()
        views = [tensors.from_raw(slab, known) for slab, known in zip(self._slabs, draw["layouts"])]
        self._staged = tensors.decode(draw["tree"], iter(views))
        self._views = [view.detach() for view in views]
        self.mark()

    def _poison_free_memory(self) -> None:
        """The allocator hands these blocks to the next `empty`, where an element that is never written then shows."""
        blocks = [self._allocate(size) for size in self._output_bytes]
        with self._own_work():
            for block in blocks:
                block.fill_(_POISON)

    def call(self, subject: Callable[[Any], Any], on_return: Callable[[], None], check: Callable[[], None]) -> Json:
        threads = threading.active_count()
        began = perf_counter_ns()
        returned = subject(self._staged)
        self._wait()
        ended = perf_counter_ns()
        glance = self._glance(returned)
        if perf_counter_ns() - ended > _GLANCE_NS:  # long enough for another thread to have finished the work
            ended = perf_counter_ns()
        self.mark()
        on_return()
        left_running = threading.active_count() > threads
        check()
        with self._own_work():
            report = self._snapshot(returned)
        if glance != self._glance(returned):
            raise Rejected("invalid", "was still writing its output after it had returned")
        self._hold(returned)
        return {**report, "wall_ns": ended - began, "left_running": left_running}

    def _glance(self, returned: Any) -> list[bytes]:
        """Reads the ends of each output without letting another Python thread run.

        On a GPU the trace serves instead.
        """
        seen = []
        if not self._is_gpu:
            for tensor in tensors.among(returned):
                if type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.is_cpu:
                    address, size = torch.Tensor.data_ptr(tensor), tensor.nbytes if tensor.is_contiguous() else 0
                    count = min(size, _GLANCE_BYTES)
                    seen += [ctypes.string_at(start, count) for start in (address + size - count, address) if count]
        return seen

    def _snapshot(self, returned: Any) -> Json:
        named = outputs_of(returned, self._device)
        changed = [n for n, pair in enumerate(zip(self._sums, self._checksums())) if not torch.equal(*pair)]
        homes = {slab.untyped_storage().data_ptr(): index for index, slab in enumerate(self._slabs)}
        facts = [
            {
                "label": label,
                "device": tensor.device.type,
                "view_of": homes.get(tensor.untyped_storage().data_ptr()) if tensor.numel() else None,
                "is_lazy": tensor.is_neg() or tensor.is_conj() or tensors.layout(tensor)["bytes"] < tensor.nbytes,
            }
            for label, tensor in named
        ]
        self._output_bytes = [tensor.nbytes for (_, tensor), fact in zip(named, facts) if fact["view_of"] is None]
        for index in sorted(set(changed) - {fact["view_of"] for fact in facts}):  # what it did in place
            named.append((f"input {index}", self._views[index]))
            facts.append({"label": named[-1][0], "device": self._device.type, "view_of": index, "is_lazy": False})
        layouts = self._outputs.write([tensor.detach().contiguous() for _, tensor in named])
        return {
            "outputs": [{**fact, **known} for fact, known in zip(facts, layouts)],
            "changed": changed,
            "tree": tensors.encode(returned) if self._tells_tree else None,
        }

    def _hold(self, returned: Any) -> None:
        size = sum(slab.nbytes for slab in self._slabs) + sum(self._output_bytes)
        self._held.append((self._slabs, returned))
        while len(self._held) > (3 if 3 * size < _MOST_HELD_BYTES else 1):
            self._held.popleft()
        self._staged, self.is_large = None, size >= LARGE_BYTES
        if self.is_large:  # there is no room for a second copy
            self._held.clear()
            self._slabs, self._views = [], []

    def _allocate(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self._device)

    def _checksums(self) -> list[torch.Tensor]:
        return [slab.view(torch.int64).view(-1, _ROW_BYTES // 8).sum(1) for slab in self._slabs]


def outputs_of(returned: Any, device: torch.device) -> list[tuple[str, torch.Tensor]]:
    found = []
    for path, leaf in tensors.leaves(returned):
        label = f"output{path}"
        if type(leaf) in (bool, int, float):
            found.append((label, torch.tensor(leaf, dtype=torch.float32 if type(leaf) is float else None).to(device)))
        elif isinstance(leaf, torch.Tensor):
            guard.check_plain(label, leaf)
            found.append((label, leaf))
        elif leaf is not None:
            raise Rejected("invalid", f"returned a {type(leaf).__name__} as {label}, not a tensor")
    return found

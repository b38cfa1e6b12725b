"""Calls NVIDIA's driver for what PyTorch does not offer. On other machines it does nothing."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from chisel_probes.bench.results import Json

# nvml.h's reasons for a lowered clock. Idleness and a clock that someone has set are not among these.
_THROTTLES = {0x04: "power cap", 0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_SM_CLOCK = 1


@functools.lru_cache(maxsize=None)
def _library(name: str) -> Any:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def _works(library: str, function: str, *arguments: Any) -> bool:
    found = getattr(_library(library), function, None)
    return found is not None and found(*arguments) == 0


def call(function: str, *arguments: Any) -> bool:
    return _works("libcuda.so.1", function, *arguments)


def pin(address: int, size: int) -> bool:
    return call("cuMemHostRegister_v2", ctypes.c_void_p(address), ctypes.c_size_t(size), 0)


def unpin(address: int) -> None:
    call("cuMemHostUnregister", ctypes.c_void_p(address))


def forget_persisting_lines() -> None:
    """A kernel can ask for lines of L2 that no flush would evict."""
    call("cuCtxResetPersistingL2Cache")


class Monitor:
    """Samples one GPU's clock, its reasons to throttle, and who else is on it."""

    def __init__(self, uuid: str | None) -> None:
        self._handle = ctypes.c_void_p()
        self._is_there = (
            uuid is not None
            and self._ask("nvmlInit_v2")
            and self._ask("nvmlDeviceGetHandleByUUID", f"GPU-{uuid}".encode(), ctypes.byref(self._handle))
        )
        self._samples: list[Json] = []

    def sample(self, own_processes: int) -> None:
        if not self._is_there:
            return
        count = ctypes.c_uint(0)  # with no room for them, it only says how many there are
        self._ask("nvmlDeviceGetComputeRunningProcesses_v3", self._handle, ctypes.byref(count), None)
        mask = self._number("nvmlDeviceGetCurrentClocksThrottleReasons") or 0
        self._samples.append(
            {
                "clock": self._number("nvmlDeviceGetClockInfo", _SM_CLOCK),
                "temperature": self._number("nvmlDeviceGetTemperature", 0),
                "power_mw": self._number("nvmlDeviceGetPowerUsage"),
                "reasons": {name for bit, name in _THROTTLES.items() if mask & bit},
                "others": max(0, count.value - own_processes),
            }
        )

    def summary(self) -> Json:
        if not self._samples:
            return {}
        seen = {key: [sample[key] for sample in self._samples if sample[key] is not None] for key in self._samples[0]}
        return {
            "lowest_sm_clock_mhz": min(seen["clock"], default=None),
            "highest_sm_clock_mhz": max(seen["clock"], default=None),
            "temperature_c": max(seen["temperature"], default=None),
            "power_w": max(seen["power_mw"]) / 1000 if seen["power_mw"] else None,
            "throttled_by": sorted(set().union(*seen["reasons"])),
            "other_processes": max(seen["others"]),
        }

    def _ask(self, function: str, *arguments: Any) -> bool:
        return _works("libnvidia-ml.so.1", function, *arguments)

    def _number(self, function: str, *arguments: Any) -> int | None:
        value = ctypes.c_ulonglong(0)
        return value.value if self._ask(function, self._handle, *arguments, ctypes.byref(value)) else None

"""GPU memory that other processes can map, through the driver's IPC. Gigabytes would take seconds through the host."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from chisel_probes.bench import driver

_LAZY_PEER_ACCESS = 1


class _Handle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class _Array:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}


def allocate(size: int) -> tuple[str, torch.Tensor] | None:
    """Returns a handle and the bytes, or None where the driver cannot.

    PyTorch's allocator is not used, since a handle would expose every tensor in the same block.
    """
    address, handle = ctypes.c_uint64(), _Handle()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    if not driver.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size)):
        return None
    if not driver.call("cuIpcGetMemHandle", ctypes.byref(handle), address):
        driver.call("cuMemFree_v2", address)
        return None
    return bytes(handle).hex(), _tensor(address.value, size)


def attach(handle: str) -> torch.Tensor:
    """Raises ValueError for a handle that the driver refuses. The size is the driver's word, and not the sender's."""
    address, size = ctypes.c_uint64(), ctypes.c_size_t()
    given = _Handle.from_buffer_copy(bytes.fromhex(handle))
    torch.cuda.synchronize()  # which also makes PyTorch's context this thread's
    if not (
        driver.call("cuIpcOpenMemHandle_v2", ctypes.byref(address), given, _LAZY_PEER_ACCESS)
        and driver.call("cuMemGetAddressRange_v2", None, ctypes.byref(size), address)
    ):
        raise ValueError("the driver cannot map another process's GPU memory")
    return _tensor(address.value, size.value)


def detach(tensor: torch.Tensor) -> None:
    torch.cuda.synchronize()
    driver.call("cuIpcCloseMemHandle", ctypes.c_uint64(tensor.data_ptr()))


def free(tensor: torch.Tensor) -> None:
    torch.cuda.synchronize()
    driver.call("cuMemFree_v2", ctypes.c_uint64(tensor.data_ptr()))


def _tensor(address: int, size: int) -> Any:
    try:
        return torch.as_tensor(_Array(address, size), device="cuda")
    except RuntimeError:  # that interface needs NumPy, which PyTorch does not install
        empty = torch.empty(0, dtype=torch.uint8, device="cuda")
        return empty.set_(torch._C._construct_storage_from_data_pointer(address, empty.device, size))

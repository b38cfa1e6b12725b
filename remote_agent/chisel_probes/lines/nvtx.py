"""Puts marks into nsys's trace from plain Python.

NVTX is a C header with no library to call. A tool names its own library in a variable, and fills in tables of
functions that the header hands to it. This hands it such tables, as nvtxTypes.h lays them out.
"""

from __future__ import annotations

import ctypes
import os
from typing import Callable

_CALLBACKS, _VERSION_INFO = 1, 3  # NvtxExportTableID
_CORE, _MARK_A = 1, 2  # NvtxCallbackModule and NvtxCallbackIdCore
_FUNCTIONS = {1: 16, 2: 9, 3: 15, 4: 7, 5: 16, 6: 7}  # the size of each module's table
_VERSION = 3

_GetTable = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_uint))
_SetVersion = ctypes.CFUNCTYPE(None, ctypes.c_uint32)
_GetExport = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32)


class _Callbacks(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("get_table", _GetTable))


class _VersionInfo(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("version", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
        ("set_version", _SetVersion),
    )


class Nvtx:
    """The tool keeps pointers into this object, so it must live as long as the process."""

    def __init__(self) -> None:
        self._slots = {module: (ctypes.c_void_p * count)() for module, count in _FUNCTIONS.items()}
        self._tables = {module: _pointers_to(slots) for module, slots in self._slots.items()}
        self._exports = {
            _CALLBACKS: _Callbacks(ctypes.sizeof(_Callbacks), _GetTable(self._get_table)),
            _VERSION_INFO: _VersionInfo(ctypes.sizeof(_VersionInfo), _VERSION, 0, _SetVersion(lambda version: None)),
        }
        self._get_export = _GetExport(lambda key: ctypes.addressof(self._exports[key]) if key in self._exports else 0)

    def _get_table(self, module: int, table: ctypes.Array[ctypes.c_void_p], size: ctypes.Array[ctypes.c_uint]) -> int:
        if module not in self._tables:
            return 0
        if table:
            table[0] = ctypes.addressof(self._tables[module])
        if size:
            size[0] = _FUNCTIONS[module]
        return 1

    def connect(self) -> Callable[[bytes], None] | None:
        """Returns nvtxMarkA, or None if no tool listens."""
        if not (path := os.environ.get("NVTX_INJECTION64_PATH")):
            return None
        if not (ctypes.CDLL(path).InitializeInjectionNvtx2(self._get_export) and self._slots[_CORE][_MARK_A]):
            return None
        # This prototype keeps the GIL, so that no other thread comes between a mark and the clock's readings.
        return ctypes.PYFUNCTYPE(None, ctypes.c_char_p)(self._slots[_CORE][_MARK_A] or 0)


def _pointers_to(slots: ctypes.Array[ctypes.c_void_p]) -> ctypes.Array[ctypes.c_void_p]:
    """A table begins and ends with a null, and points to a slot for each function in between."""
    first, width = ctypes.addressof(slots), ctypes.sizeof(ctypes.c_void_p)
    return (ctypes.c_void_p * (len(slots) + 1))(None, *(first + width * place for place in range(1, len(slots))))

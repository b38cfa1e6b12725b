"""Takes AMD's code objects out of a binary. ROCm's tools for this differ from one release to the next."""

import mmap
import re
import struct
from pathlib import Path

from chisel.errors import InputError

_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_ELF = b"\x7fELF"
_COMPRESSED = re.compile(rb"CCOB[\x01-\x03]\x00[\x00\x01]\x00")  # its version, then zlib or zstd
_ENTRY = struct.Struct("<QQQ")  # offset, size, and the length of the target's name
_MOST_TARGETS = 256


def code_objects(path: Path) -> list[bytes]:
    """One for each source file and architecture."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        objects, start = [], data.find(_MAGIC, 0)
        while start >= 0:
            objects += _unbundle(data, start)
            start = data.find(_MAGIC, start + 1)
        if not objects and (data[:4] == b"CCOB" or (data.find(b".hip_fatbin", 0) >= 0 and _COMPRESSED.search(data))):
            raise InputError(
                f"The GPU code in {path.name} is compressed.", "Name its source, or build with --no-offload-compress."
            )
    return objects


def _unbundle(data: mmap.mmap, start: int) -> list[bytes]:
    """The magic words may also be just a string in a program, with anything after them."""
    objects, position = [], start + len(_MAGIC) + 8
    count = int.from_bytes(data[position - 8 : position], "little")
    for _ in range(count if count <= _MOST_TARGETS else 0):
        if position + _ENTRY.size > len(data):
            break
        offset, size, length = _ENTRY.unpack_from(data, position)
        position += _ENTRY.size + length
        if b"amdgcn" in data[position - length : position] and data[start + offset : start + offset + 4] == _ELF:
            objects.append(data[start + offset : start + offset + size])
    return objects

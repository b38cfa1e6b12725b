"""Formats that chisel knows and cannot read. Each is refused by name, with the way to one that it can."""

import re
from pathlib import Path

from chisel.profilers.reading import UnknownFormat

_EXPORT = "Run `nsys export --type sqlite REPORT.nsys-rep`, and analyze the .sqlite file."
_BY_CONTENT = {
    rb"PK\x03\x04": ("a zip archive or a spreadsheet", "Unpack it, or save the sheet as CSV."),
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the real file with `git lfs pull`."),
    rb"\xfd7zXZ\x00": ("compressed with xz", "Unpack it with `xz -dk FILE`."),
    rb"\x28\xb5\x2f\xfd": ("compressed with zstd", "Unpack it with `zstd -d FILE`."),
    rb"BZh\d1AY": ("compressed with bzip2", "Unpack it with `bzip2 -dk FILE`."),
    rb"\x89HDF": ("an HDF5 file, such as nsys can export", _EXPORT),
    rb"ARROW1|PAR1": ("an Arrow or Parquet file, such as nsys can export", _EXPORT),
    rb"==\d+== (NVPROF|Profiling)": (
        "the output of nvprof",
        "Profile the program with `nsys profile` or `chisel profile`.",
    ),
}
# These have no mark of their own at the start.
_BY_NAME = {
    ".xplane.pb": (
        "an XPlane file of JAX or TensorFlow",
        "Analyze the .trace.json.gz beside it. `jax.profiler.trace(FOLDER, create_perfetto_trace=True)` writes one.",
    ),
    ".pftrace": (
        "a Perfetto trace",
        "If rocprofv3 made it, record with `--output-format csv`, or convert its database with `rocpd convert -f csv`.",
    ),
    ".otf2": ("an OTF2 trace", "If rocprofv3 made it, record with `--output-format csv`."),
    ".qdstrm": (
        "a raw recording of nsys",
        "Convert it with `QdstrmImporter -i FILE`, which comes with Nsight Systems.",
    ),
    ".pickle": (
        "a pickle, such as PyTorch's memory snapshot",
        "It holds no kernel times. For those, record with torch.profiler; for memory, use `chisel profile --memory`.",
    ),
}


def refuse_by_content(path: Path, head: bytes) -> None:
    for magic, (kind, hint) in _BY_CONTENT.items():
        if re.match(magic, head):
            raise UnknownFormat(f"{path} is {kind}.", hint)


def refuse_by_name(path: Path) -> None:
    for ending, (kind, hint) in _BY_NAME.items():
        if path.name.endswith(ending):
            raise UnknownFormat(f"{path} is {kind}.", hint)


def refuse_database(path: Path, tables: set[str]) -> UnknownFormat:
    if "StringTable" in tables:
        hint = "Profile the program with `nsys profile` or `chisel profile`."
        return UnknownFormat(f"{path} is a database of nvprof or the Visual Profiler.", hint)
    if "rocpd_op" in tables:
        hint = "Record with `rocprofv3 --kernel-trace`, or with torch.profiler."
        return UnknownFormat(f"{path} is a database of rocmProfileData (rpd).", hint)
    hint = "chisel reads the databases of `nsys export --type sqlite` and of rocprofv3."
    return UnknownFormat(f"{path} is a database, but no profiler that chisel knows made it.", hint)

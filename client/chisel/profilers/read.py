"""Reads profilers' files into one Profile. A file's format is detected from its content, never its name."""

import csv
import stat
from importlib import import_module
from pathlib import Path

from chisel import profilers
from chisel.errors import InputError, unexpected
from chisel.model.run import Profile
from chisel.profilers.formats import csv_table, limits, sqlite
from chisel.profilers.formats.base import CsvFormat, DatabaseFormat, FileFormat, Format
from chisel.profilers.formats.text_lines import Lines
from chisel.profilers.merge import assemble
from chisel.profilers.reading import Reading, UnknownFormat
from chisel.profilers.rocprofv3 import read_csv as rocprof_csv

__all__ = ["assemble", "read", "read_all"]

_MODULES = [import_module(name) for profiler in profilers.BUILT_IN.values() for name in profiler.formats]
_FORMATS: list[Format] = [one for module in _MODULES for one in module.FORMATS]
_FILES = [one for one in _FORMATS if isinstance(one, FileFormat)]
_DATABASES = [one for one in _FORMATS if isinstance(one, DatabaseFormat)]
_TABLES = {one.columns: one.read for one in _FORMATS if isinstance(one, CsvFormat)}
_SUFFIXES = {".sqlite", ".sqlite3", ".db", ".csv", ".tsv"}.union(*(one.suffixes for one in _FILES))
_OTHER_KINDS = {
    b"PK\x03\x04": ("a zip archive or a spreadsheet", "Unpack it, or save the sheet as CSV."),
    b"version https://git-lfs": ("a Git LFS pointer", "Fetch the real file with `git lfs pull`."),
    b'{"rocprofiler': ("rocprofv3's JSON", "Record with --output-format csv or rocpd."),
}


def read(path: Path) -> list[Reading]:
    try:
        readings = _read_file(path)
        for reading in readings:
            limits.check_values(reading)
        return readings
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except csv.Error as error:
        raise limits.impossible(path, str(error)) from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise unexpected(str(path), error) from error
    except MemoryError as error:
        raise InputError(f"{path} does not fit into this machine's memory.", limits.SHORTER) from error


def _read_file(path: Path) -> list[Reading]:
    if not stat.S_ISREG(path.stat().st_mode):  # a pipe may never end, and cannot be read twice
        raise InputError(f"{path} is not a plain file.", "Save the report to a file first.")
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise InputError(f"{path} is empty.", "Export the report again.")
    if head.startswith(sqlite.MAGIC):
        return _read_database(path)
    for one in _FILES:
        if one.has_signature and (readings := one.read(path, head)) is not None:
            return readings
    for magic, (kind, hint) in _OTHER_KINDS.items():
        if head.startswith(magic):
            raise UnknownFormat(f"{path} is {kind}.", hint)
    for one in _FILES:
        if not one.has_signature and (readings := one.read(path, head)) is not None:
            return readings
    if head.startswith(limits.GZIP_MAGIC):
        raise UnknownFormat(f"{path} is compressed.", "Unpack it first.")
    limits.check_text(path, head)
    found, signature = csv_table.load(path, Lines(path), list(_TABLES))
    readings = _TABLES[signature](found)
    readings[0].warnings += found.warnings
    return readings


def read_all(paths: list[Path]) -> Profile:
    """Files or folders that belong to one run. It is an error if none holds a kernel."""
    readings: list[Reading] = []
    for path in dict.fromkeys(paths):
        readings += _read_folder(path) if path.is_dir() else read(path) + rocprof_csv.device_beside(path)
    profile = assemble(readings)
    if not (profile.kernels or profile.recording):
        contents = "; ".join(dict.fromkeys(f"{item.path.name} holds {item.holds}" for item in readings if item.holds))
        hint = (
            "Give an nsys trace of a program that used the GPU, ncu's raw or details page, "
            "rocprofv3's kernel trace, counters or database, or a PyTorch trace with CUDA activities."
        )
        raise InputError(
            " ".join([f"There are no kernels: {contents or 'no report was found'}.", *profile.warnings]), hint
        )
    return profile


def _read_database(path: Path) -> list[Reading]:
    with sqlite.opened(path) as source:
        for one in _DATABASES:
            if (readings := one.read(source)) is not None:
                return readings
    raise UnknownFormat(f"{path} is a database, but no profiler that chisel knows made it.", "Check the path.")


def _read_folder(folder: Path) -> list[Reading]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file())
    exports = {".nsys-rep": ".sqlite", ".ncu-rep": ".csv"}  # these need no vendor's tool
    readings = []
    for path in paths:
        if not path.stat().st_size:
            readings.append(Reading(path, "", "other", warnings=[f"{path.name} is empty, and is left out."]))
        elif path.suffix not in exports or path.with_suffix(exports[path.suffix]) not in paths:
            try:
                readings += read(path)
            except UnknownFormat:
                continue
    return readings

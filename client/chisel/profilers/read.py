"""Reads profilers' files into one Profile. A file's format is detected from its content."""

import csv
import stat
from importlib import import_module
from pathlib import Path

from chisel import profilers
from chisel.errors import InputError, unexpected
from chisel.model.run import Profile
from chisel.profilers import implausible, operators, read_worker
from chisel.profilers.formats import csv_table, limits, sqlite, unreadable
from chisel.profilers.formats.base import CsvFormat, DatabaseFormat, FileFormat, Format
from chisel.profilers.formats.text_lines import Lines
from chisel.profilers.merge import assemble
from chisel.profilers.reading import Reading, UnknownFormat
from chisel.profilers.rocprofv3 import read_csv as rocprof_csv

__all__ = ["assemble", "read", "read_all"]

# No Profiler names these two: chisel does not run JAX's, and Python lines are logged beside any.
_NAMES = ["chisel.profilers.jax.read", "chisel.profilers.lines.read"]
_NAMES += [name for profiler in profilers.BUILT_IN.values() for name in profiler.formats]
_MODULES = list(map(import_module, _NAMES))
_FORMATS: list[Format] = [one for module in _MODULES for one in module.FORMATS]
_FILES = [one for one in _FORMATS if isinstance(one, FileFormat)]
_DATABASES = [one for one in _FORMATS if isinstance(one, DatabaseFormat)]
_TABLES = {one.columns: one.read for one in _FORMATS if isinstance(one, CsvFormat)}
_SUFFIXES = {".sqlite", ".sqlite3", ".db", ".csv", ".tsv"}.union(*(one.suffixes for one in _FILES))


def read(path: Path) -> list[Reading]:
    try:
        readings = _read_file(path)
        for reading in readings:
            limits.check_values(reading)
            implausible.leave_out(reading)
            if reading.timeline and reading.timeline.of("operator"):
                reading.operators = operators.summarise(reading.timeline)
        return readings
    except OSError as error:
        hint = (
            "Check the path."
            if isinstance(error, FileNotFoundError | NotADirectoryError)
            else "Check its permissions and its disk."
        )
        raise InputError(f"Cannot read {path}: {error.strerror}.", hint) from error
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
    unreadable.refuse_by_content(path, head)
    unreadable.refuse_by_name(path)
    for one in _FILES:
        if not one.has_signature and (readings := one.read(path, head)) is not None:
            return readings
    if head.startswith(limits.GZIP_MAGIC):
        raise UnknownFormat(f"{path} is compressed.", "Unpack it first.")
    limits.check_text(path, head)
    readings = []
    for found, signature in csv_table.load(path, Lines(path), list(_TABLES)):
        readings += _TABLES[signature](found)
        readings[0].warnings += found.warnings
    return readings


def read_all(paths: list[Path]) -> Profile:
    """Files or folders that belong to one run. It is an error if none holds a kernel."""
    readings: list[Reading] = []
    named = [path for path in dict.fromkeys(paths) if not path.is_dir()]
    files = list(dict.fromkeys(file for path in paths for file in (_reports_in(path) if path.is_dir() else [path])))
    for path, outcome in zip(files, read_worker.read_each(files, _attempt), strict=True):
        if not isinstance(outcome, InputError):
            readings += outcome + (rocprof_csv.device_beside(path) if path in named else [])
        elif path in named:
            raise outcome
        else:
            readings += _passed_over(path, outcome)
    profile = assemble(readings)
    if not (profile.kernels or profile.recording):
        for path in (path for folder in paths if folder.is_dir() for path in folder.rglob("*")):
            unreadable.refuse_by_name(path)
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
        raise unreadable.refuse_database(path, source.tables)


def _attempt(path: Path) -> read_worker.Outcome:
    try:
        return read(path)
    except InputError as error:
        return error


def _reports_in(folder: Path) -> list[Path]:
    paths = {path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file()}
    # Their exports need no vendor's tool.
    exports = {".nsys-rep": [".sqlite"], ".ncu-rep": [".csv", ".json"], ".ncu-repz": [".csv", ".json"]}
    return sorted(path for path in paths if paths.isdisjoint(map(path.with_suffix, exports.get(path.suffix, ()))))


def _passed_over(path: Path, error: InputError) -> list[Reading]:
    """A folder holds other files too, but a damaged report in it is an error. A .txt file is seldom a report."""
    is_text = path.suffix.lower() == ".txt"
    if not path.stat().st_size:
        return [] if is_text else [Reading(path, "", "other", warnings=[f"{path.name} is empty, and is left out."])]
    if isinstance(error, UnknownFormat):
        return []
    if is_text:
        return [Reading(path, "", "other", warnings=[f"{error.message} It is left out."])]
    raise error

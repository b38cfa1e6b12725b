"""The three kinds of report format. A reader module lists its own in FORMATS, and its Profiler names the module."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from chisel.profilers.formats.csv_table import Signature, Table
from chisel.profilers.formats.sqlite import Database
from chisel.profilers.reading import Reading


class FileFormat(NamedTuple):
    # Gets the file's path and its first 64 bytes. It returns None for a file of another format.
    read: Callable[[Path, bytes], list[Reading] | None]
    suffixes: tuple[str, ...] = ()  # of the files to try when the user names a folder
    has_signature: bool = True  # a format that its first bytes do not identify is tried after the others


class DatabaseFormat(NamedTuple):
    read: Callable[[Database], list[Reading] | None]  # returns None for a database of another format


class CsvFormat(NamedTuple):
    columns: Signature  # keys, as csv_table.key_of makes them, that only this format has
    read: Callable[[Table], list[Reading]]


Format = FileFormat | DatabaseFormat | CsvFormat

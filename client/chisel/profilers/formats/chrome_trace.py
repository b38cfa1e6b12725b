"""Reads a Chrome trace a few megabytes at a time, plain or gzipped, and mends the invalid JSON that PyTorch writes."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import msgspec

from chisel.errors import InputError
from chisel.model.codec import Json
from chisel.profilers.formats import limits
from chisel.profilers.reading import UnknownFormat

_Args = TypeVar("_Args")
_Decoded = TypeVar("_Decoded")

_CHUNK = 1 << 21  # characters
_LONGEST_HEAD = 1 << 26
_EVENTS = re.compile(r'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(r'(?s).*\}(\s*,\s*)\{\s*"(?:ph|name|args|cat|pid)"')
# Kineto pastes names into its JSON as they are. A name runs up to the key that follows it.
_NAME = re.compile(r'(?s)("name":\s*")((?:(?!"ph":).){0,4000}?)(?=",\s*"(?:pid|ph)":)')
_STRING_OR_GAP = re.compile(r'"((?:[^"\\]|\\.)*)"|(?<=:)\s*(?:-?(?:nan|inf|NaN|Infinity)\s*)?(?=[,}])', re.S)
_AGAIN = "Export the trace again."


class Event(msgspec.Struct, Generic[_Args], gc=False):
    """Times are in microseconds, whatever displayTimeUnit says. PyTorch 1 wrote ids as text."""

    ph: Any = None
    cat: Any = None
    name: Any = None
    pid: Any = None
    tid: Any = None
    ts: Any = None
    dur: Any = None
    args: _Args | list[Any] | str | None = None


def beginning(path: Path, head: bytes) -> str:
    """Returns the start of a JSON file's text, and nothing for any other file."""
    try:
        with open_text(path, head) as file:
            text = file.read(4096)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return ""
    return text if re.match(r'\s*(\{\s*("|$)|\[\s*\{)', text) else ""


def open_text(path: Path, head: bytes) -> IO[str]:
    file: Any = gzip.open(path) if head.startswith(limits.GZIP_MAGIC) else path.open("rb")  # noqa: SIM115
    try:
        return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="replace", newline="")
    except BaseException:
        file.close()
        raise


class Trace(Generic[_Args]):
    """`facts` holds the file's other keys, and is whole once the events have been read."""

    def __init__(self, path: Path, head: bytes, args: type[_Args]) -> None:
        limits.check_text(path, head)
        self.path, self._head, self._lines = path, head, 1
        self.facts: Json = {}
        self.was_mended = False
        # Decimal, because a float loses the last nanoseconds.
        self._events: Any = msgspec.json.Decoder(list[Event[args]], float_hook=Decimal)  # type: ignore[valid-type]
        self._parts = msgspec.json.Decoder(dict[str, msgspec.Raw])

    def events(self) -> Iterator[Event[_Args]]:
        try:
            with open_text(self.path, self._head) as file:
                for batch in self._batches(file):
                    yield from batch
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.path} is cut off or damaged: {error}.", "Copy it again.") from error
        except RecursionError as error:
            raise InputError(f"{self.path} is nested too deeply to be a trace.", _AGAIN) from error

    def _batches(self, file: IO[str]) -> Iterator[list[Event[_Args]]]:
        text = file.read(_CHUNK)
        while not (opening := _EVENTS.search(text)):
            if len(text) > _LONGEST_HEAD or not (more := file.read(len(text))):
                hint = "chisel reads the traces of torch.profiler and of JAX, and rocprofv3's JSON."
                raise UnknownFormat(f"{self.path} is JSON, but no trace.", hint)
            text += more
        head, text = text[: opening.end()], text[opening.end() :]
        is_bare = head.lstrip() == "["
        if not is_bare:
            self._read_facts(head + "]}")
        self._lines += head.count("\n")
        size = _CHUNK
        while more := file.read(size):
            text += more
            # The parser checks each cut: one inside a string or a nested object leaves no valid list.
            cut = _BETWEEN_EVENTS.match(text)
            batch = self._decoded(self._events, f"[{text[: cut.start(1)]}]", may_fail=True) if cut else None
            size = len(text) if batch is None else _CHUNK
            if cut and batch is not None:
                self._lines += text.count("\n", 0, cut.end(1))
                text = text[cut.end(1) :]
                yield batch
        last = "[" + text if is_bare else bytes(self._read_facts('{"traceEvents": [' + text)).decode()
        yield self._decoded(self._events, last) or []

    def _read_facts(self, text: str) -> msgspec.Raw:
        """Keeps all keys of this object but the events, which it returns."""
        parts = self._decoded(self._parts, text) or {}
        events = parts.pop("traceEvents", msgspec.Raw(b"[]"))
        self.facts |= {key: json.loads(bytes(part)) for key, part in parts.items() if len(part) < _CHUNK}
        return events

    def _decoded(
        self, decoder: "msgspec.json.Decoder[_Decoded]", text: str, *, may_fail: bool = False
    ) -> _Decoded | None:
        try:
            return decoder.decode(text)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.path} is damaged: {error}.", _AGAIN) from error
        except msgspec.DecodeError:
            text = _mended(text)
        try:
            found = decoder.decode(text)
        except msgspec.DecodeError as error:
            if may_fail:
                return None
            place = re.search(r"\(byte (\d+)\)", str(error))
            line = self._lines + text.encode().count(b"\n", 0, int(place[1]) if place else None)
            problem = str(error).partition(" (")[0]
            raise InputError(f"{self.path} is cut off or damaged at line {line}: {problem}.", _AGAIN) from error
        self.was_mended = True
        return found

    def span_ns(self, event: Event[_Args]) -> tuple[int, int]:
        start, length = event.ts, event.dur
        for key, value in (("ts", start), ("dur", length)):
            if type(value) not in (int, Decimal) or not -(2**52) < value < 2**52:
                problem = f"the {key} of {str(event.name)[:60]!r} is {value!r:.60}, which is not a time"
                raise InputError(f"{self.path} is damaged: {problem}.", _AGAIN)
        start_ns = round(start * 1000)
        return start_ns, start_ns + round(length * 1000)


def _mended(text: str) -> str:
    """Escapes quotes, backslashes and control characters in names, and puts null where a value is missing."""
    text = _NAME.sub(lambda name: name[1] + _escaped(name[2]), text)
    return _STRING_OR_GAP.sub(lambda found: "null" if found[1] is None else f'"{_escaped(found[1])}"', text)


def _escaped(content: str) -> str:
    if content.isprintable() and "\\" not in content and '"' not in content:
        return content
    try:
        msgspec.json.decode(f'"{content}"')
    except msgspec.DecodeError:
        return json.dumps(content)[1:-1]
    return content


def whole(value: object) -> int:
    """PyTorch 1 wrote threads as text, and streams as "stream 7". JAX writes all ids as text."""
    if type(value) is int and abs(value) < 1 << 62:
        return value
    digits = re.search(r"[0-9]{1,18}", str(value))
    return int(digits[0]) if digits else 0

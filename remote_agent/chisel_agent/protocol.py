"""What the client and the agent say to each other, and how it is framed.

A frame is a flags byte, two lengths, a JSON object with a "type", and a body of raw bytes.
docs/architecture.md lists the messages. Both ends always run the same copy of this file.
"""

from __future__ import annotations

import json
import struct
import zlib
from typing import Any, Callable, Dict, TypedDict

Message = Dict[str, Any]

CHUNK_BYTES = 1 << 18
HEARTBEAT_S = 10.0  # a followed job's agent is never silent for longer
MAX_HEADER_BYTES = 256 << 20
MAX_BODY_BYTES = 16 << 20

# A job's output, in the order of their numbers in its journal.
STREAMS = ("progress", "build", "profiler", "stdout", "stderr")

# A manifest maps a POSIX path to "f<octal mode>:<sha256>", "l<link target>" or "d".
Manifest = Dict[str, str]
DIRECTORY = "d"
INSTALL_PREFIX = "install-"  # of a job that equips a droplet: then its run's job id, and a suffix

_PREFIX = struct.Struct(">BII")
_HEADER_ZIPPED, _BODY_ZIPPED = 1, 2


class ProtocolError(Exception):
    """The bytes are not a frame."""


class Cache(TypedDict):
    key: str
    output: str  # the one file that the step makes
    watch: list[str]  # files and folders whose contents also decide the result


class Step(TypedDict, total=False):
    name: str
    kind: str  # install, environment, setup, init, build, program, counters or export
    label: str  # shown to the user when the step starts
    argv: list[str]
    env: dict[str, str]
    stdin: str
    at_root: bool  # run in the project's root, not the job's working directory
    stream: str  # where the process's own output goes; by default stdout and stderr
    stdout_file: str
    timeout_s: float | None
    stop_argv: list[str]  # asks the step to end, before any signal
    grace_s: float  # from SIGINT to SIGTERM
    once: str  # a marker: skip the step if it exists, and create it on success
    cache: Cache
    needs_file: str  # a glob: run if and only if it matches, even after a failure
    status_file: str  # where the program's own exit code appears, under a profiler
    ended_codes: list[int]  # exit codes that mean that the profiler stopped the program on purpose
    sudo: bool


class JobSpec(TypedDict):
    id: str
    cwd: str  # relative to the workspace
    steps: list[Step]
    parts: list[list[Step]]  # in their place: several lists, which run side by side
    launcher: list[str]  # words that start a program where the GPUs are
    is_scheduled: bool  # the launcher is Slurm, which shares out the GPUs
    gpus: int | None  # how many to take; None for all that are visible
    search: Message  # where to look for tools, for a launcher's node
    env: dict[str, str]
    path: list[str]
    python: str | None  # what `python` and `python3` should mean
    pin_python: bool  # even if an init step activates another
    pull: list[str]
    build_flags: str | None  # a hash of the flags that a --build gets through variables
    stop_at: float | None  # on a droplet: when the job has used up its --max-cost, by the API's clock


def file_entry(mode: int, digest: str) -> str:
    return f"f{mode:o}:{digest}"


def link_entry(target: str) -> str:
    return "l" + target


def digest_of(entry: str) -> str | None:
    """The content hash of a manifest entry, if it is a file's."""
    return entry[-64:] if entry[0] == "f" else None


def mode_of(entry: str) -> int:
    return int(entry[1:-65], 8)


def encode(message: Message, body: bytes = b"") -> bytes:
    header, header_zipped = _squeeze(json.dumps(message, separators=(",", ":")).encode())
    body, body_zipped = _squeeze(body)
    flags = header_zipped * _HEADER_ZIPPED | body_zipped * _BODY_ZIPPED
    return _PREFIX.pack(flags, len(header), len(body)) + header + body


def decode(read: Callable[[int], bytes]) -> tuple[Message, bytes]:
    """Read one frame. `read` may return fewer bytes than asked; EOFError means it ran dry."""
    flags, header_size, body_size = _PREFIX.unpack(_exactly(read, _PREFIX.size))
    if flags > (_HEADER_ZIPPED | _BODY_ZIPPED):
        raise ProtocolError(f"unknown frame flags {flags:#x}")
    if header_size > MAX_HEADER_BYTES or body_size > MAX_BODY_BYTES:
        raise ProtocolError(f"a frame of {header_size} + {body_size} bytes is over the limit")
    header, body = _exactly(read, header_size), _exactly(read, body_size)
    if flags & _HEADER_ZIPPED:
        header = _expand(header, MAX_HEADER_BYTES)
    if flags & _BODY_ZIPPED:
        body = _expand(body, MAX_BODY_BYTES)
    try:
        message = json.loads(header)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"a frame's header is not JSON: {error}") from error
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise ProtocolError("a frame's header has no type")
    return message, body


def _exactly(read: Callable[[int], bytes], size: int) -> bytes:
    parts = []
    while size:
        part = read(size)
        if not part:
            raise EOFError
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def _squeeze(data: bytes) -> tuple[bytes, bool]:
    # A sample decides, so that weights and reports that are already packed cost no CPU time.
    sample = data[:2048]
    if len(data) < 512 or len(zlib.compress(sample, 1)) > 0.8 * len(sample):
        return data, False
    return zlib.compress(data, 1), True


def _expand(data: bytes, limit: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        expanded = inflater.decompress(data, limit)
    except zlib.error as error:
        raise ProtocolError(f"a frame is damaged: {error}") from error
    if not inflater.eof:
        raise ProtocolError("a compressed frame is cut off or over the limit")
    return expanded

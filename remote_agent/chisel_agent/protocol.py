"""What the client and the agent say to each other, and how it is framed.

A frame is a flags byte, two lengths and their checksum, a JSON object with a "type", a body of raw bytes, and that
checksum again. So bytes that a login script prints into the stream are noticed before they are believed.
docs/architecture.md lists the messages. Both ends always run the same copy of this file.
"""

from __future__ import annotations

import json
import re
import struct
import zlib
from typing import Any, Callable, Dict, Iterable, TypedDict

Message = Dict[str, Any]

CHUNK_BYTES = 1 << 18
PIECE_BYTES = 1 << 20  # of an upload: half of an SSH channel's window, so that writing one seldom waits
WIDE_BYTES = 32 << 20  # a larger transfer repays the opening of more channels
HEARTBEAT_S = 10.0  # a followed job's agent is never silent for longer
MAX_HEADER_BYTES = 256 << 20
MAX_BODY_BYTES = 16 << 20
MOST_FILES = 500_000  # in a sync, and in what --pull fetches
MOST_FOLDERS_DEEP = 100

# A job's output, in the order of their numbers in its journal.
STREAMS = ("progress", "build", "profiler", "stdout", "stderr")

# A manifest maps a POSIX path to "f<octal mode>:<sha256>", "l<link target>" or "d".
Manifest = Dict[str, str]
DIRECTORY = "d"
INSTALL_PREFIX = "install-"  # of a job that equips a droplet: then its run's job id, and a suffix
STANDBY_PREFIX = "standby-"  # of a job that waits to be the next run's Python
FETCH_PREFIX = "fetch-"  # of a job that gathers files for `chisel fetch`
FETCHED, SET_ASIDE = "fetched", "set-aside"  # the folders of such a job's artifacts
SHORTEST_SECRET = 4  # masking the 1 of DEBUG=1 would garble line numbers

_PREFIX = struct.Struct(">BII")
_CHECK_BYTES = 4
_HEADER_ZIPPED, _BODY_ZIPPED = 1, 2


class ProtocolError(Exception):
    """The bytes are not a frame, or the frame is not a message."""


class Cache(TypedDict):
    key: str
    output: str  # the one file that the step makes
    watch: list[str]  # files and folders whose contents also decide the result


class Standby(TypedDict):
    argv: list[str]  # the step's own, with chisel_probes/standby.py in the script's place
    python: str
    imports: list[str]  # statements
    command: list[str]  # the script and its arguments
    idle_s: float


class Step(TypedDict, total=False):
    name: str
    kind: str  # install, environment, setup, init, build, program, counters or export
    label: str  # shown to the user when the step starts
    argv: list[str]
    env: dict[str, str]
    python_site: str  # a folder to put first on PYTHONPATH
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
    stop_on: str  # a pattern: output that matches it shows a clash, and ends the step at once
    after_clash: bool  # True: run only after such a clash. False: skip after one
    replaceable: str  # a tool in argv; one of the same name beside the job's Python takes its place
    sudo: bool
    starts_with: str  # an earlier step's name: this one gets ready during that, and waits (Runner.start_ahead)
    standby: Standby  # the step may be started ahead of time


class JobSpec(TypedDict):
    id: str
    cwd: str  # relative to the workspace
    steps: list[Step]
    parts: list[list[Step]]  # in their place: several lists, which run side by side
    nodes: list[list[Step]]  # beside them: the steps of each further node of one Slurm job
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


# A shape is a type or a tuple of them, a pattern for a string, a list of one shape, or a dict of shapes.
# In a dict, a name that ends in ? may be absent, and * stands for every name.
_NONE = type(None)
_DIGEST = re.compile(r"[0-9a-f]{64}")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,99}")
_COUNT = range(1 << 62)
_SEARCH = {"path": [str], "tools": {"*": str}, "python": (str, _NONE)}
_UPLOAD = {"workspace": _NAME, "job": _NAME}
ENTRY = re.compile(r"f[0-7]{1,3}:[0-9a-f]{64}|l[^\0]+|d")
REQUESTS: dict[str, object] = {
    "ping": {},
    "probe": {"search": _SEARCH, "refresh": bool},
    "droplet": {},
    "boot_logs": {},
    "blob": _UPLOAD,
    "piece": {**_UPLOAD, "digest": _DIGEST, "number": _COUNT},
    "join": {"workspace": _NAME, "digest": _DIGEST, "count": _COUNT},
    "submit": {
        "job": {"id": _NAME, "cwd": str, "steps": [{"name": str, "kind": str, "argv": [str]}], "pull": [str]},
        "search": _SEARCH,
        "stamp": str,
        "workspace": _NAME,
        "base": str,
        "manifest": str,
        "changes": {"*": (str, _NONE)},
        "follow": bool,
    },
    "follow": {"job": _NAME, "offsets": {"*": _COUNT}, "have": {"*": _COUNT}},
    "fetch": {"job": _NAME, "have": {"*": _COUNT}, "lane": _COUNT, "lanes": range(1, 100)},
    "gather": {"job": _NAME, "tree": str, "set_aside": (str, _NONE), "listing": (str, _NONE), "patterns": [str]},
    "cancel": {"job": _NAME},
    "ack": {"job": _NAME},
}
_FACTS = {
    **dict.fromkeys(("stamp", "root", "home", "agent", "agent_python", "system", "machine"), str),
    **dict.fromkeys(("is_root", "in_container", "counters_restricted", "has_hip_headers"), bool),
    "gpus": [dict],
    "gpu_problem": (str, _NONE),
    "tools": {"*": {"path": str, "version": (str, _NONE), "flags": [str]}},
    "pythons": [{"path": str, "version": str, "packages": dict, "torch_vendor": (str, _NONE)}],
}
_FILES = {
    **dict.fromkeys(("count", "size_bytes"), _COUNT),
    "folder": str,
    "largest": [{"path": str, "size_bytes": _COUNT}],
    "is_whole": bool,
    "listing?": str,
}
_STREAM = re.compile("|".join(STREAMS))
_RESULT = {
    "artifacts": [{"name": str, "size": _COUNT, "sha256": _DIGEST}],
    "steps?": [{"name": str, "kind": str, "exit_code": (int, _NONE), "tail?": str, "stopped?": (str, _NONE)}],
    "gpu?": (dict, _NONE),
    "workspace?": str,
    "set_aside?": _FILES,
    "not_pulled?": _FILES,
    "value_places?": [{"name": str, "stream?": _STREAM, "artifact?": str, "offset": _COUNT, "size": range(1 << 24)}],
    **{name + "?": [str] for name in ("warnings", "pulled", "secret_names")},
}
ANSWERS: dict[str, object] = {
    **{kind: {} for kind in ("pong", "started", "unknown_base", "closed", "cancelling", "alive", "preview", "done")},
    "facts": {"facts": _FACTS},
    "droplet": {"status": (dict, _NONE)},
    "boot_logs": {"logs": {"*": str}},
    "need": {"digests": [_DIGEST], "held": {"*": _COUNT}},
    "output": {"stream": _STREAM},
    "finished": {"result": _RESULT, "wide": bool},
    "artifact": {"sha256": _DIGEST},
    "error": {"message": str, "cause": str},
}


def check(message: Message, shapes: dict[str, object]) -> None:
    kind = message["type"]
    if kind not in shapes:
        raise ProtocolError(f"unknown message {kind[:40]!r}")
    if (where := _misfit(message, shapes[kind])) is not None:
        raise ProtocolError(f"{kind}{where[:200]} is missing or malformed")


def _misfit(value: Any, shape: Any) -> str | None:
    """The path to the first part that does not fit, if there is one."""
    if isinstance(shape, (type, tuple)):
        return None if isinstance(value, shape) else ""
    if isinstance(shape, range):
        return None if isinstance(value, int) and value in shape else ""
    if isinstance(shape, re.Pattern):
        return None if isinstance(value, str) and shape.fullmatch(value) else ""
    if type(value) is not type(shape):
        return ""
    parts: Iterable[tuple[object, object, object]]
    if isinstance(shape, list):
        parts = ((index, item, shape[0]) for index, item in enumerate(value))
    elif "*" in shape:
        parts = ((name, item, shape["*"]) for name, item in value.items())
    else:
        due = {name.rstrip("?"): inner for name, inner in shape.items() if name[-1] != "?" or name[:-1] in value}
        parts = ((name, value.get(name, ...), inner) for name, inner in due.items())
    for name, item, inner in parts:
        if (where := _misfit(item, inner)) is not None:
            return f"[{name!r}]{where}"
    return None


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
    header = json.dumps(message, separators=(",", ":")).encode()
    _check_sizes(len(header), len(body))
    (header, header_zipped), (body, body_zipped) = _squeeze(header), _squeeze(body)
    prefix = _PREFIX.pack(header_zipped * _HEADER_ZIPPED | body_zipped * _BODY_ZIPPED, len(header), len(body))
    return b"".join((prefix, _checksum(prefix), header, body, _checksum(prefix)))


def decode(read: Callable[[int], bytes]) -> tuple[Message, bytes]:
    """Read one frame. `read` may return fewer bytes than asked; EOFError means it ran dry."""
    lead = _exactly(read, _PREFIX.size + _CHECK_BYTES)
    prefix, checksum = lead[: _PREFIX.size], lead[_PREFIX.size :]
    flags, header_size, body_size = _PREFIX.unpack(prefix)
    if checksum != _checksum(prefix):
        raise ProtocolError(f"{lead!r} does not begin a frame")
    _check_sizes(header_size, body_size)
    header, body = _exactly(read, header_size), _exactly(read, body_size)
    if _exactly(read, _CHECK_BYTES) != checksum:
        raise ProtocolError("a frame does not end where it should")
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


def _checksum(prefix: bytes) -> bytes:
    return zlib.crc32(prefix).to_bytes(_CHECK_BYTES, "big")


def _check_sizes(header_size: int, body_size: int) -> None:
    if header_size > MAX_HEADER_BYTES or body_size > MAX_BODY_BYTES:
        raise ProtocolError(f"a frame of {header_size:,} + {body_size:,} bytes is over the limit")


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

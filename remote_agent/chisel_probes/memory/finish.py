"""A step's program: joins the processes' logs into one recording, with source lines in place of addresses in code.

Its arguments are the logs' folder, the recording's path, its first line, and the folder that holds the user's files.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import time
from typing import Any, Dict, Iterator, List

Event = Dict[str, Any]
Places = List[List[Any]]  # a file and a line each, from the innermost call outwards

_HAS_PLACES = re.compile(rb'^{"event":"(kernel|allocation|operator)"|,"(sites|places)":')
_LINES_LIMIT_S = 120.0
_DEADLINE = time.monotonic() + _LINES_LIMIT_S


def _output(tool: str, *arguments: str) -> str:
    """Nothing, if the tool is missing or the time is up: the counts stand without their lines."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        left_s = _DEADLINE - time.monotonic()
        if left_s > 0 and (path := shutil.which(tool) or _beside_nvcc(tool)):
            return subprocess.run([path, *arguments], capture_output=True, timeout=left_s).stdout.decode(
                errors="replace"
            )
    return ""


def _beside_nvcc(tool: str) -> str | None:
    nvcc = shutil.which("nvcc")
    return nvcc and shutil.which(tool, path=os.path.dirname(os.path.realpath(nvcc)))


@functools.lru_cache(maxsize=None)
def _host_places(binary: str, address: int) -> Places:
    found = re.findall(
        r"(?m)^(/.*):([1-9]\d*)(?: \(discriminator \d+\))?$", _output("addr2line", "-i", "-e", binary, hex(address))
    )
    return [[file, int(line)] for file, line in found]


@functools.lru_cache(maxsize=None)
def _kernel_places(cubin: str) -> dict[tuple[str, int], Places]:
    """By function and offset."""
    found: dict[tuple[str, int], Places] = {}
    function, is_fresh = "", False
    places: Places = []
    for line in map(str.strip, _output("nvdisasm", "-c", "-gi", cubin).splitlines()):
        if section := re.match(r"\.section\s+\.text\.([^,\s]+)", line):
            function, places = section[1], []
        elif line.startswith("//## File"):
            named = [[file, int(number)] for file, number in re.findall(r'"([^"]*)", line (\d+)', line)]
            places, is_fresh = [*places, *named] if is_fresh else named, True
        elif instruction := re.match(r"/\*([0-9a-f]{4,})\*/", line):
            found[function, int(instruction[1], 16)], is_fresh = places, False
    return found


def _quoted(places: Places, own: str) -> Places:
    """Only those in the user's files, each with its text, so that the recording needs no sources."""
    kept = dict.fromkeys((_in_this_workspace(os.path.realpath(file), own), line) for file, line in places)
    return [
        [file, line, _line(file, line)] for file, line in kept if file.startswith(own) and "site-packages" not in file
    ]


def _in_this_workspace(file: str, own: str) -> str:
    """A binary from the cache names the workspace in which it was first compiled."""
    theirs, ours = (re.match(re.escape(own) + r"/[^/]+/\d+/", path) for path in (file, os.getcwd() + "/"))
    return ours[0] + file[theirs.end() :] if theirs and ours else file


def _line(file: str, number: int) -> str:
    lines = _lines(file)
    return lines[number - 1].decode(errors="replace").strip()[:400] if 0 < number <= len(lines) else ""


@functools.lru_cache(maxsize=None)
def _lines(file: str) -> list[bytes]:
    with contextlib.suppress(OSError), open(file, "rb") as source:
        return source.read().splitlines()
    return []


def _with_places(path: str, own: str) -> Iterator[bytes]:
    kernels: dict[int, Event] = {}
    with open(path, "rb") as log:
        for line in log:
            if not line.endswith(b"\n"):
                break  # its process was killed, or the disk is full
            if _HAS_PLACES.search(line):
                with contextlib.suppress(ValueError):
                    event = json.loads(line.decode(errors="replace"))
                    _add_places(event, kernels, os.path.dirname(path), own)
                    line = json.dumps(event, separators=(",", ":")).encode() + b"\n"
            yield line


def _add_places(event: Event, kernels: dict[int, Event], folder: str, own: str) -> None:
    if event["event"] == "kernel":
        kernels[event["id"]] = dict(event)
        del event["cubin"]
    elif event["event"] == "allocation":
        event["places"] = _quoted([place for call in event.pop("calls") for place in _host_places(*call)], own)
    elif event["event"] == "operator":
        event["places"] = _quoted([[event.pop("file") or "/", event.pop("line")]], own)
    elif event["event"] == "tensor":
        event["places"] = _quoted(event["places"], own)
    elif (kernel := kernels.get(event["kernel"])) and kernel["cubin"]:
        places = _kernel_places(os.path.join(folder, kernel["cubin"]))
        offsets = sorted({site[0] for site in event["sites"]})
        event["places"] = [[offset, _quoted(places.get((kernel["symbol"], offset), []), own)] for offset in offsets]


def main(folder: str, output: str, heading: str, own: str) -> None:
    os.makedirs(os.path.dirname(output), exist_ok=True)
    with gzip.open(os.path.join(folder, "draft"), "wb", compresslevel=4) as recording:
        recording.write(heading.encode() + b"\n")
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), "*.jsonl"))):
            recording.writelines(_with_places(path, os.path.realpath(own)))
    shutil.move(os.path.join(folder, "draft"), output)


if __name__ == "__main__":
    main(*sys.argv[1:])

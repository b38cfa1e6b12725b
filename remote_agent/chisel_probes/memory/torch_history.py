"""Tensors over time, from the history that PyTorch's allocator keeps. It needs no compiler, and works on AMD too."""

from __future__ import annotations

import atexit
import json
import os
from typing import Any, Iterator

_MOST_ENTRIES = 200_000
_FIRST_ID = 1 << 40  # beyond the tracer's own


def is_users(file: str, own: str) -> bool:
    path = os.path.realpath(file)
    return path.startswith(own) and "site-packages" not in path and os.path.isfile(path)


def write(events: list[dict[str, Any]]) -> None:
    """Into the log that the tracer keeps for this process."""
    text = "".join(
        json.dumps(event, separators=(",", ":")) + "\n" for event in [{"event": "process", "pid": os.getpid()}, *events]
    )
    with open(os.path.join(os.environ["CHISEL_MEMORY_FOLDER"], f"{os.getpid()}.jsonl"), "ab") as log:
        log.write(text.encode())


def start(torch: Any) -> None:
    torch.cuda.memory._record_memory_history(context="alloc", stacks="python", max_entries=_MOST_ENTRIES)
    owner, real_exit = os.getpid(), os._exit

    def save() -> None:
        if os.getpid() == owner:
            write(list(events_of(torch.cuda.memory._snapshot()["device_traces"], os.environ["CHISEL_MEMORY_OWN"])))

    def save_and_exit(status: int) -> None:
        try:
            save()
        finally:
            real_exit(status)

    atexit.register(save)
    setattr(os, "_exit", save_and_exit)  # noqa: B010


def events_of(traces: list[list[dict[str, Any]]], own: str) -> Iterator[dict[str, Any]]:
    number, users = _FIRST_ID, {}
    for device, entries in enumerate(traces):
        if len(entries) >= _MOST_ENTRIES:  # it has dropped the oldest, and sums would be too low
            yield {
                "event": "problem",
                "text": f"following PyTorch's tensors: more than {_MOST_ENTRIES // 3:,} were made",
            }
            continue
        live = {}
        for entry in entries:
            time_ns = entry["time_us"] * 1000
            if entry["action"] == "alloc":
                number = live[entry["addr"]] = number + 1
                places = []
                for frame in entry.get("frames", ()):
                    file = frame["filename"]
                    if file not in users:
                        users[file] = is_users(file, own)
                    places += [[os.path.abspath(file), frame["line"]]] * users[file]
                tensor = {"event": "tensor", "id": number, "time_ns": time_ns, "device": device, "places": places[:1]}
                yield {**tensor, "address": entry["addr"], "bytes": entry["size"]}
            elif entry["action"] == "free_requested" and entry["addr"] in live:
                yield {"event": "free", "buffer": live.pop(entry["addr"]), "time_ns": time_ns}

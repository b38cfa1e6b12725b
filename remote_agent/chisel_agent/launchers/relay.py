"""Runs a job through its host's launcher, or in several parts at once, and keeps its journal and result here.

The relay holds the workspace. It passes the job's variables through a pipe, so they reach no disk or spool.
"""

from __future__ import annotations

import base64
import collections
import contextlib
import json
import os
import re
import subprocess
import sys
import threading
import time
from typing import IO

from chisel_agent import tool_paths, variables
from chisel_agent.jobs import Job
from chisel_agent.launchers import node, slurm
from chisel_agent.protocol import JobSpec, Message

# Needs only sh, so that it can also say that the agent's own files are out of reach.
_ENTRY = """
for pause in 0 1 2; do
  [ -d "$1" ] || sleep $pause
done
[ -d "$1" ] || { echo '{mark}{"type": "blind"}'; exit 1; }
for python in "$3" /usr/bin/python3 python3 python; do
  "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null </dev/null &&
    exec "$python" -I -S -X utf8 "$2"
done
echo '{mark}{"type": "no_python"}'; exit 1
""".replace("{mark}", node.MARK.decode() + "0 . ")
_LINE = re.compile(re.escape(node.MARK) + rb"(\d+) ([+.]) (.*?)\r?\n")
_PROGRESS = re.compile(rb"(?m)^\[(\d+)/(\d+)\]")
_POLL_S, _SLOWEST_POLL_S = 0.05, 30.0
_STOPPING_S = 300.0  # a profiler writes its report after a cancel
_TERMINATING_S = 30.0
_VISIBLE_S = 90.0
_AFTER_A_FAILURE_S = 10.0  # for the other nodes to end by themselves; they may wait for the failed one for ever


class _Part:
    """One start of the launcher, on one node or on several."""

    def __init__(self, relay: Relay, spec: JobSpec, number: int) -> None:
        self._relay, self._spec, self.number = relay, spec, number
        self.jobs = [Job(relay.job.root, spec["id"], number + index) for index in range(1 + len(spec["nodes"]))]
        self.job = self.jobs[0]
        self._failed_at: float | None = None
        self.name = f"chisel-{spec['id']}" + (f"-{number}" if number else "")
        self.told: list[dict[str, Message]] = [{} for _ in self.jobs]  # by each node
        self.noise: collections.deque[str] = collections.deque(maxlen=12)
        self._process: subprocess.Popen[bytes] | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._ordered = threading.Event()

    def start(self, tree: str, env: dict[str, str]) -> None:
        root = self.job.root
        for job in self.jobs:
            os.makedirs(job.artifacts, exist_ok=True)
        words = [word.replace("{root}", root).replace("{name}", self.name) for word in self._spec["launcher"]]
        argv = [*words, "/bin/sh", "-c", _ENTRY, "chisel", self.job.directory, node.__file__, sys.executable]
        argv[0] = tool_paths.resolve(os.path.expanduser(argv[0]), env["PATH"])
        try:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            self._process = subprocess.Popen(argv, cwd=root, env=env, **pipes)  # type: ignore[call-overload]
        except OSError as error:
            self.noise.append(f"{argv[0]}: {error.strerror}")
            return
        order = json.dumps({"root": root, "part": self.number, "tree": tree, "spec": self._spec}).encode() + b"\n"
        # A launcher that is still queued may not read.
        threading.Thread(target=self._write, args=(self._process.stdin, order), daemon=True).start()
        self._reader.start()

    def _write(self, pipe: IO[bytes], order: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):
            pipe.write(order)
            pipe.flush()
        self._ordered.set()

    def _read(self) -> None:
        assert self._process and self._process.stdout
        pieces = [b""] * len(self.jobs)
        for line in self._process.stdout:
            found = _LINE.fullmatch(line)
            if found is None or int(found[1]) >= len(pieces):
                self.noise.extend(filter(None, [line.decode(errors="replace").strip()[:500]]))
                continue
            index = int(found[1])
            pieces[index] += found[3]
            if found[2] == b".":
                text, pieces[index] = pieces[index], b""
                with contextlib.suppress(ValueError):  # the launcher was ended in the middle of it
                    self._take(index, json.loads(text))

    def _take(self, index: int, message: Message) -> None:
        if message["type"] == "output":
            self._relay.log(self, message["stream"], base64.b64decode(message["data"]))
            return
        self.told[index][message["type"]] = message
        if message["type"] == "started" and message["job"]:
            self._relay.say(f"Running on {message['node']} as Slurm job {message['job']}")
        elif message["type"] == "ready":
            assert self._process and self._process.stdin
            self._write(self._process.stdin, json.dumps(message["first"]).encode() + b"\n")
        elif message.get("has_failed") and len(self.jobs) > 1:
            self._failed_at = self._failed_at or time.monotonic()
            if "ready" not in self.told[0]:
                self.stop()

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def is_queued(self) -> bool:
        return self.is_running and not any(self.told)

    @property
    def has_given_up(self) -> bool:
        return self._failed_at is not None and time.monotonic() > self._failed_at + _AFTER_A_FAILURE_S

    def stop(self, *, at_once: bool = False) -> None:
        if self._process and self.is_running:
            if self._process.stdin and self._ordered.is_set():
                with contextlib.suppress(OSError):
                    self._process.stdin.close()
            if at_once or self.is_queued:
                self._process.terminate()  # srun gives up its place in the queue, which SIGKILL would leave

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def results(self) -> list[Message]:
        if self._process:
            self._reader.join(5)
        return [self._result(index, job, told) for index, (job, told) in enumerate(zip(self.jobs, self.told))]

    def _result(self, index: int, job: Job, told: dict[str, Message]) -> Message:
        finished = told.get("finished")
        deadline = time.monotonic() + _VISIBLE_S
        while finished and not all(map(os.path.exists, finished["files"])) and time.monotonic() < deadline:
            time.sleep(1)
        if number := self.number + index:
            os.rename(job.artifacts, os.path.join(self._relay.job.artifacts, f"part{number}"))
            job.remove_tmp()
        state = next((kind for kind in ("blind", "no_python", "finished", "started") if kind in told), "refused")
        place = {key: told.get("started", {}).get(key) for key in ("node", "job")}
        own: Message = finished["result"] if finished else {"steps": []}
        return {**own, "allocations": [{**place, "state": state, "said": list(self.noise)}]}


class Relay:
    def __init__(self, job: Job, spec: JobSpec, tree: str) -> None:
        self.job, self._spec, self._tree = job, spec, tree
        self._writing = threading.Lock()
        self._progress: dict[int, tuple[int, int]] = {}
        self._failure: str | None = None

    def run(self) -> Message:
        spec = self._spec
        env = variables.of_login(spec)
        specs: list[JobSpec] = [{**spec, "steps": steps, "parts": []} for steps in spec["parts"]]
        parts = [_Part(self, one, number) for number, one in enumerate(specs, 1)] or [_Part(self, spec, 0)]
        try:
            for part in parts:
                part.start(self._tree, env)
        except OSError as error:
            self._failure = str(error)
        was_cancelled = self._wait(parts, env["PATH"])
        result = _joined([one for part in parts if os.path.isdir(part.job.artifacts) for one in part.results()])
        return {**result, "cancelled": was_cancelled, **({"failure": self._failure} if self._failure else {})}

    def _wait(self, parts: list[_Part], path: str) -> bool:
        began = next_look = time.monotonic()
        stopped_at: float | None = None
        was_cancelled = False
        states: dict[str, str] = {}
        while any(part.is_running for part in parts):
            time.sleep(_POLL_S)
            now = time.monotonic()
            was_cancelled |= self.job.cancelled()
            if was_cancelled or self._failure or any(part.has_given_up for part in parts):
                stopped_at = stopped_at or now
                for part in parts:
                    part.stop(at_once=now - stopped_at > _STOPPING_S)
                if now - stopped_at > _STOPPING_S + _TERMINATING_S:
                    for part in parts:
                        part.kill()
                    break
            elif self._spec["is_scheduled"] and now > next_look + 1:
                next_look = now + min(_SLOWEST_POLL_S, (now - began) / 2)  # a cluster's controller is shared
                for part in filter(lambda part: part.is_queued, parts):
                    state = slurm.queue_state(part.name, path)
                    if state and states.get(part.name) != state and part.is_queued:
                        states[part.name] = state
                        self.say(state)
        return was_cancelled and not self._failure

    def say(self, text: str) -> None:
        self._append("progress", text.encode(errors="replace") + b"\n")

    def log(self, part: _Part, stream: str, data: bytes) -> None:
        def in_all(found: re.Match[bytes]) -> bytes:
            self._progress[part.number] = int(found[1]), int(found[2])
            return b"[%d/%d]" % tuple(map(sum, zip(*list(self._progress.values()))))

        self._append(stream, _PROGRESS.sub(in_all, data) if stream == "progress" else data)

    def _append(self, stream: str, data: bytes) -> None:
        with self._writing:
            try:
                self.job.log(stream, data)
            except OSError as error:
                self._failure = str(error)


def _joined(results: list[Message]) -> Message:
    """Joins the parts' results. Lists are concatenated, and for other values the first counts."""
    whole: Message = {}
    for result in results:
        for key, value in result.items():
            whole[key] = whole.get(key, []) + value if isinstance(value, list) else whole.get(key) or value
    return {**whole, "warnings": list(dict.fromkeys(whole.get("warnings", [])))}

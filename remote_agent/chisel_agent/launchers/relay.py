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
""".replace("{mark}", node.MARK.decode())
_PROGRESS = re.compile(rb"(?m)^\[(\d+)/(\d+)\]")
_POLL_S, _SLOWEST_POLL_S = 0.05, 30.0
_STOPPING_S = 300.0  # a profiler writes its report after a cancel
_TERMINATING_S = 30.0
_VISIBLE_S = 90.0


class _Part:
    """One start of the launcher."""

    def __init__(self, relay: Relay, spec: JobSpec, number: int) -> None:
        self._relay, self._spec, self.number = relay, spec, number
        self.job = Job(relay.job.root, spec["id"], number)
        self.name = f"chisel-{spec['id']}" + (f"-{number}" if number else "")
        self.told: dict[str, Message] = {}
        self.noise: collections.deque[str] = collections.deque(maxlen=12)
        self._process: subprocess.Popen[bytes] | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._ordered = threading.Event()

    def start(self, tree: str, env: dict[str, str]) -> None:
        root = self.job.root
        os.makedirs(self.job.artifacts, exist_ok=True)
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
        with contextlib.suppress(OSError):
            pipe.write(order)
            pipe.flush()
        self._ordered.set()

    def _read(self) -> None:
        assert self._process and self._process.stdout
        for line in self._process.stdout:
            try:
                message = json.loads(line[len(node.MARK) :]) if line.startswith(node.MARK) else None
            except ValueError:
                message = None  # the launcher was ended in the middle of it
            if message is None:
                self.noise.extend(filter(None, [line.decode(errors="replace").strip()[:500]]))
            elif message["type"] == "output":
                self._relay.log(self, message["stream"], base64.b64decode(message["data"]))
            else:
                self.told[message["type"]] = message
                if message["type"] == "started" and message["job"]:
                    self._relay.say(f"Running on {message['node']} as Slurm job {message['job']}")

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def is_queued(self) -> bool:
        return self.is_running and not self.told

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

    def result(self) -> Message:
        if self._process:
            self._reader.join(5)
        finished = self.told.get("finished")
        deadline = time.monotonic() + _VISIBLE_S
        while finished and not all(map(os.path.exists, finished["files"])) and time.monotonic() < deadline:
            time.sleep(1)
        if self.number:
            os.rename(self.job.artifacts, os.path.join(self._relay.job.artifacts, f"part{self.number}"))
            self.job.remove_tmp()
        state = next((kind for kind in ("finished", "blind", "no_python", "started") if kind in self.told), "refused")
        place = {key: self.told.get("started", {}).get(key) for key in ("node", "job")}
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
        result = _joined([part.result() for part in parts if os.path.isdir(part.job.artifacts)])
        return {**result, "cancelled": was_cancelled, **({"failure": self._failure} if self._failure else {})}

    def _wait(self, parts: list[_Part], path: str) -> bool:
        began = next_look = time.monotonic()
        stopped_at: float | None = None
        states: dict[str, str] = {}
        while any(part.is_running for part in parts):
            time.sleep(_POLL_S)
            now = time.monotonic()
            if self.job.cancelled() or self._failure:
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
        return stopped_at is not None and not self._failure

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

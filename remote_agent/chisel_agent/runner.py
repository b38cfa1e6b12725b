"""Runs one step as a process: journals its output, keeps its time limit and leaves nothing behind."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from typing import IO, Callable, NamedTuple

from chisel_agent import disk, processes, tool_paths
from chisel_agent.jobs import Job
from chisel_agent.protocol import Message, Step
from chisel_agent.wait_limits import Limit, Reminder

_TAIL_BYTES = 8192
_STOP_COMMAND_LIMIT_S = 120.0
_EXPORT_GRACE_S = 60.0  # after a cancel, so that what was recorded can still be read
_CAPPED_EXPORT_GRACE_S = 15.0  # --max-cost leaves at most a minute for all that follows the stop
_MOST_DRAINING_READS = 32  # more than empty the largest pipe
_REMINDERS = {
    "environment": "Still installing the Python packages",
    "setup": "Still running setup from chisel.yaml",
    "init": "Still running init from chisel.yaml",
}
# `report` carries the variables that an init step set. It is never written to the journal.
_PIPES = ("stdout", "stderr", "own", "report")


class _Waiting(NamedTuple):
    """A step that was started ahead of its turn."""

    child: subprocess.Popen[bytes]
    gate: int
    output: int  # stays unread until its turn, so that it is not taken for another step's
    spare: list[int]  # the processes that were there before it


class Runner:
    def __init__(self, job: Job) -> None:
        self.job = job
        # Named pipes, because a profiler passes no descriptors on to the program that it starts.
        for name in _PIPES:
            os.mkfifo(job.path(name + ".pipe"), 0o600)
        self._pipes = {os.open(job.path(name + ".pipe"), os.O_RDWR | os.O_NONBLOCK): name for name in _PIPES}
        self._wakeup, notify = os.pipe()
        os.set_blocking(notify, False)
        signal.set_wakeup_fd(notify)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # Children inherit an ignored SIGINT, which would make them deaf to a cancel.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.adopt_orphans()
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._has_children = False
        self._servers: list[int] = []  # what `setup` started on purpose, for later jobs too
        self._stream = "build"
        self._tail = self._report = b""
        self._unsent: dict[IO[bytes], tuple[bytes, bool]] = {}  # for a standard input, and whether to close it then
        self._reminder: Reminder | None = None
        self._setup_pipe: int | None = None
        self._stop_on: re.Pattern[bytes] | None = None
        self._recent, self._has_clashed = b"", False
        self._waiting: dict[str, _Waiting] = {}

    def start_ahead(self, step: Step, cwd: str, env: dict[str, str]) -> None:
        """The step gets ready, and then waits for a line from the pipe that $CHISEL_GATE names. `run` sends that."""
        path = self.job.path(f"{step['name']}.gate")
        os.mkfifo(path, 0o600)
        gate, (output, writing) = os.open(path, os.O_RDWR), os.pipe()
        spare = next((one.spare for one in self._waiting.values()), processes.descendants(os.getpid()))
        with open(writing, "wb") as pipe, contextlib.suppress(OSError):  # `run` meets the fault again, and reports it
            child = self._start(step, cwd, {**env, "CHISEL_GATE": path}, pipe)
            self._waiting[step["name"]] = _Waiting(child, gate, output, spare)

    def run(self, step: Step, cwd: str, env: dict[str, str]) -> Message:
        self._stream, self._tail = step.get("stream", "build"), b""
        self._stop_on = re.compile(step["stop_on"].encode()) if "stop_on" in step else None
        self._recent, self._has_clashed = b"", False
        if "label" in step:
            self.job.say(step["label"])
        spare = processes.descendants(os.getpid()) if self._has_children else []
        started = time.monotonic()
        self._reminder = Reminder(self.job.say, _REMINDERS[step["kind"]]) if step["kind"] in _REMINDERS else None
        if "starts_with" in step and (waiting := self._waiting.pop(step["name"], None)):
            child, spare = waiting.child, [*waiting.spare, *(other.child.pid for other in self._waiting.values())]
            self._pipes[waiting.output] = "own"
            os.write(waiting.gate, b"\n")
        else:
            try:
                child = self._start(step, cwd, env)
            except OSError as error:
                return _not_started(step, error)
        stopped = None
        try:
            disk.write_json(self.job.path("step.json"), processes.identify(child.pid))
            stopped = self._watch(child, step)
            if stopped and stopped != "clash":  # after that, the profiler has nothing to save and may hang
                self._stop(child, step, cwd, env, spare)
        finally:
            # What an earlier step leaves running may be meant for the program, and ends with the job.
            if child.returncode is None or stopped or step["kind"] in ("program", "counters"):
                self._kill(child, spare)
        self._drain()
        if self._has_clashed and child.returncode and not stopped:
            stopped = "clash"
        if step["kind"] == "setup" and not stopped:
            self._keep_servers(step["once"] + ".log", env)
        return {
            "exit_code": child.returncode,
            "program_exit_code": disk.read_json(step["status_file"]) if "status_file" in step else None,
            "shimmed": "status_file" in step,
            "stopped": stopped,
            "timeout_s": step.get("timeout_s"),
            "wall_s": round(time.monotonic() - started, 3),
            "tail": self._tail.decode(errors="replace"),
        }

    def close(self) -> None:
        if self._has_children:
            for pid in processes.descendants(os.getpid(), self._servers):
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)

    def take_report(self) -> bytes:
        report, self._report = self._report, b""
        return report

    def _keep_servers(self, log: str, env: dict[str, str]) -> None:
        """Spare what `setup` left running, and hand its output to a reader that outlives the job too."""
        if (pipe := self._setup_pipe) is not None:
            del self._pipes[pipe]
            self._setup_pipe = None
            script = os.path.join(os.path.dirname(__file__), "server_log.py")
            with open(pipe, "rb") as output:
                reader = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-B", script, log],
                    cwd="/",
                    env=env,
                    stdin=output,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            self._children[reader.pid], self._has_children = reader, True
            self.job.say(f"What setup left running now writes to {log}")
        self._servers = processes.descendants(os.getpid())

    def _open_setup_pipe(self) -> IO[bytes]:
        """Its writing end. Unlike the job's named pipes, it shows when the last writer has gone."""
        self._setup_pipe, writing = os.pipe()
        self._pipes[self._setup_pipe] = "own"
        return open(writing, "wb")

    def _start(
        self, step: Step, cwd: str, env: dict[str, str], output: IO[bytes] | None = None
    ) -> subprocess.Popen[bytes]:
        argv, text = list(step["argv"]), step.get("stdin")
        argv[0] = tool_paths.resolve(argv[0], env.get("PATH", ""))
        if step.get("sudo"):
            # sudo resets PATH and drops variables, so they travel on standard input instead.
            text = json.dumps({"argv": argv, "env": env, "cwd": cwd, "give_back": self.job.root}) + "\n"
            helper = os.path.join(os.path.dirname(__file__), "steps", "as_root.py")
            argv = [
                tool_paths.resolve("sudo", env.get("PATH", "")),
                "-n",
                "--",
                sys.executable,
                "-I",
                "-S",
                "-B",
                helper,
            ]
        out, err = ("own", "own") if "stream" in step else ("stdout", "stderr")
        with contextlib.ExitStack() as files:
            if output or step.get("kind") == "setup":
                stdout = stderr = output or files.enter_context(self._open_setup_pipe())
            else:
                stdout = files.enter_context(open(step.get("stdout_file") or self.job.path(out + ".pipe"), "wb"))
                stderr = files.enter_context(open(self.job.path(err + ".pipe"), "wb"))
            stdin = subprocess.DEVNULL if text is None else subprocess.PIPE
            child = subprocess.Popen(
                argv, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
            )
        self._children[child.pid], self._has_children = child, True
        if child.stdin and text is not None:
            # A step that never reads its input must not keep us from watching it.
            os.set_blocking(child.stdin.fileno(), False)
            self._unsent[child.stdin] = text.encode(), not step.get("sudo")
        return child

    def _watch(self, child: subprocess.Popen[bytes], step: Step) -> str | None:
        """Wait for the step to end. Returns the reason if it has to be stopped instead."""
        limit = Limit(self.job.cancelled, step.get("timeout_s"), _EXPORT_GRACE_S if "needs_file" in step else 0.0)
        cap = Limit(lambda: self.job.stop_reason == "cost", None, _CAPPED_EXPORT_GRACE_S)
        while child.returncode is None:
            if reason := limit.reason() or cap.reason():
                return reason
            if self._has_clashed:
                return "clash"
            if self._reminder:
                self._reminder.say_if_due()
            self._pump(0.05)
        return None

    def _stop(
        self, child: subprocess.Popen[bytes], step: Step, cwd: str, env: dict[str, str], spare: list[int]
    ) -> None:
        """Stops a step gently at first, since profilers write their results only on an orderly exit."""
        if "stop_argv" in step:
            with contextlib.suppress(OSError):
                stopper = self._start({"argv": step["stop_argv"], "stream": self._stream}, cwd, env)
                self._wait(lambda: stopper.returncode is not None, _STOP_COMMAND_LIMIT_S)
        _hang_up(child)  # root's processes take no signal from us; as_root.py stops them on this
        for number, patience_s in ((signal.SIGINT, step.get("grace_s", 2.0)), (signal.SIGTERM, 2.0)):
            if child.returncode is None:
                if not step.get("sudo"):
                    # A tool with a stop command passes the first signal on, and needs its helpers to finish.
                    relays = "stop_argv" in step and number == signal.SIGINT
                    processes.send(number, child.pid, [] if relays else processes.descendants(os.getpid(), spare))
                self._wait(lambda: child.returncode is not None, patience_s * (3 if step.get("sudo") else 1))

    def _kill(self, child: subprocess.Popen[bytes], spare: list[int]) -> None:
        _hang_up(child)
        for _ in range(100):  # again, in case one of them forked meanwhile
            left = processes.descendants(os.getpid(), spare) if self._has_children else []
            processes.send(signal.SIGKILL, child.pid, left)
            if child.returncode is not None and not left:
                return
            time.sleep(0.01)
            self._reap()

    def _wait(self, done: Callable[[], bool], limit_s: float | None) -> None:
        deadline = time.monotonic() + (limit_s or float("inf"))
        while not done() and time.monotonic() < deadline:
            self._pump(0.05)

    def _drain(self) -> None:
        """Journal what a step wrote last. A server that it left running may never fall silent."""
        for _ in range(_MOST_DRAINING_READS):
            if not self._pump(0):
                return

    def _pump(self, wait_s: float) -> bool:
        """Move what is waiting in the pipes to the journal. True if there was any."""
        inputs = [pipe for pipe in self._unsent if not pipe.closed]
        ready, writable, _ = select.select([self._wakeup, *self._pipes], inputs, [], wait_s)
        for pipe in writable:
            self._feed(pipe)
        for descriptor in ready:
            data = os.read(descriptor, 1 << 16)
            name = self._pipes.get(descriptor)
            if not data:
                del self._pipes[descriptor]
                os.close(descriptor)
                if descriptor == self._setup_pipe:
                    self._setup_pipe = None
            elif name == "report":
                self._report += data
            elif name:
                self.job.log(self._stream if name == "own" else name, data)
                if name == "own":
                    self._tail = (self._tail + data)[-_TAIL_BYTES:]
                if self._stop_on and name == "stderr":
                    self._recent = self._recent[-_TAIL_BYTES:] + data
                    self._has_clashed |= bool(self._stop_on.search(self._recent))
                if self._reminder:
                    self._reminder.note_output()
        self._reap()
        return bool(ready)

    def _feed(self, pipe: IO[bytes]) -> None:
        data, closes = self._unsent.pop(pipe)
        try:
            data = data[os.write(pipe.fileno(), data) :]
        except BrokenPipeError:
            data = b""
        if data:
            self._unsent[pipe] = data, closes
        elif closes:
            pipe.close()

    def _reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._children:
                    self._children.pop(ended[0]).returncode = processes.exit_code(ended[1])
        except ChildProcessError:
            self._has_children = False


def _not_started(step: Step, error: OSError) -> Message:
    is_missing = isinstance(error, FileNotFoundError)
    program = "sudo" if step.get("sudo") else step["argv"][0]
    outcome = {"exit_code": 127 if is_missing else 126, "not_started": f"{program}: {error.strerror}"}
    if is_missing and step.get("sudo"):  # the automatic profile goes on without counters, and its warning quotes this
        outcome["tail"] = "--sudo needs sudo, which was not found. Leave out --sudo, or install sudo on the target"
    return outcome


def _hang_up(child: subprocess.Popen[bytes]) -> None:
    if child.stdin:
        with contextlib.suppress(OSError):
            child.stdin.close()

"""Follows a job's output and downloads its artifacts. Both can resume after any interruption."""

import contextlib
import itertools
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from chisel import disk
from chisel.errors import LinkDropped, TargetError
from chisel.model import units
from chisel.model.path_map import LocalPaths
from chisel.model.progress import Progress
from chisel.model.run import Run
from chisel.pipeline.build.compiler_output import WarningFolder
from chisel.remote.link.connection import Connection
from chisel.remote.link.session import Remote
from chisel.remote.sync import download
from chisel.store.runs import LOGS
from chisel.store.safe_paths import Names
from chisel_agent.protocol import HEARTBEAT_S, Message

INCOMING, LOCK = ".incoming", ".lock"
_MOST_SILENT_BEATS = 9
_LONGEST_LINE_BYTES = 1 << 16
_STEP = re.compile(r"\[(\d{1,9})/([1-9]\d{0,8})\] (.*)")


@contextlib.contextmanager
def sole_collector(run: Run, progress: Progress) -> Iterator[None]:
    """One collector at a time, since the logs' sizes are its offsets."""
    waiting = "Another chisel is following this run; waiting for it"
    with disk.wait_for_lock(run.directory / LOCK, lambda: progress.note(waiting)):
        (run.directory / INCOMING).mkdir(exist_ok=True)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # unless a download is still to be resumed
                (run.directory / INCOMING).rmdir()


class Collector:
    def __init__(self, run: Run, remote: Remote, paths: LocalPaths) -> None:
        self._run, self._remote, self._paths = run, remote, paths
        self._incoming = run.directory / INCOMING
        self._unfinished_lines: dict[str, bytes] = {}
        self._warnings = WarningFolder()
        self._damaged = 0
        self._has_previewed = False

    def follow(self, job_id: str) -> Message:
        """Ask for what the run's directory does not hold yet: the files' sizes are the offsets."""
        offsets = {stream: _size(self._run.directory / name) for stream, name in LOGS.items()}
        self._remote.send("follow", job=job_id, offsets=offsets, have=download.held(self._incoming))
        return self.receive(job_id)

    def receive(self, job_id: str) -> Message:
        """Take in output and artifacts until the job is over. Returns its result."""
        with contextlib.ExitStack() as files:
            logs: dict[str, BinaryIO] = {}
            message, body = self._next_news()
            while message["type"] == "output":
                if (stream := message["stream"]) not in logs:
                    logs[stream] = files.enter_context((self._run.directory / LOGS[stream]).open("ab"))
                logs[stream].write(body)
                logs[stream].flush()
                self._show(stream, body)
                message, body = self._next_news()
        result: Message = self._remote.expect(message, "finished")["result"]
        for stream in [stream for stream, rest in self._unfinished_lines.items() if rest]:
            self._show(stream, b"\n")
        if count := self._warnings.count:
            self._remote.progress.note(
                f"The build gave {units.amount(count, 'warning')}; {LOGS['build']} has all its output"
            )
        sizes = {artifact["sha256"]: artifact["size"] for artifact in result["artifacts"]}
        try:
            if message["wide"]:
                self._download_in_lanes(job_id, sizes)
            else:
                self._download(sizes, [self._remote])
        except LinkDropped:
            # With every byte here, the result must not depend on reaching the target again.
            held = download.held(self._incoming)
            is_complete = all(held.get(digest) == size for digest, size in sizes.items())
            if not (is_complete and download.Download(self._incoming, sizes).finish()):
                raise
            self._remote.disconnect()
        return result

    def _next_news(self) -> tuple[Message, bytes]:
        message, body = _next(self._remote)
        while message["type"] == "preview":
            if not self._has_previewed:  # each new connection brings it again
                from chisel.pipeline import preview

                self._has_previewed = True
                preview.say_findings(body, self._remote.progress)
            message, body = _next(self._remote)
        return message, body

    def _download_in_lanes(self, job_id: str, sizes: dict[str, int]) -> None:
        with self._remote.lanes(wide=True) as lanes:
            have = download.held(self._incoming)
            for number, lane in enumerate(lanes):
                lane.send("fetch", job=job_id, have=have, lane=number, lanes=len(lanes))
            self._download(sizes, lanes)

    def _show(self, stream: str, data: bytes) -> None:
        progress = self._remote.progress
        if stream in ("stdout", "stderr"):
            progress.output(stream, data)
            return
        data = self._unfinished_lines.get(stream, b"") + data
        end = data.rfind(b"\n") + 1
        end = len(data) if len(data) - end > _LONGEST_LINE_BYTES else end
        text, self._unfinished_lines[stream] = data[:end].decode(errors="replace"), data[end:]
        if stream == "progress":
            for line in text.splitlines():
                if step := _STEP.fullmatch(line):
                    progress.advance(step[3], int(step[1]), int(step[2]))
                else:
                    progress.note(line)
        elif text := self._paths.rewrite(self._warnings.fold(text)) if stream == "build" else text:
            progress.output(stream, text.encode(errors="replace"))

    def _download(self, sizes: dict[str, int], lanes: Sequence[Remote | Connection]) -> None:
        """The connections carry the chunks in turn, so each file grows from its start."""
        done, total = sum(download.held(self._incoming).values()), sum(sizes.values())
        parts, turns = download.Download(self._incoming, sizes), itertools.cycle(lanes)
        message, body = _next(next(turns))
        while message["type"] == "artifact" and message["sha256"] in sizes:
            parts.add(message["sha256"], body)
            done += len(body)
            self._remote.progress.transfer("Downloading", min(done, total), total)
            message, body = _next(next(turns))
        for last in (message, *(_next(next(turns))[0] for _ in lanes[1:])):
            self._remote.expect(last, "done")
        if not parts.finish():
            self._damaged += 1
            kind = LinkDropped if self._damaged < 3 else TargetError
            raise kind(f"An artifact from {self._remote.target.name} keeps failing its checksum.", "Check its disk.")

    def place(self, artifacts: list[Message]) -> list[Path]:
        """Move verified downloads to their names."""
        names, placed = Names(), []
        last_use = {artifact["sha256"]: artifact for artifact in artifacts}
        for artifact in artifacts:
            path = self._run.directory / "artifacts" / names.local(artifact["name"])
            # Without the prefix, Windows stops at 260 characters.
            long = Path(f"\\\\?\\{path}") if path.drive.endswith(":") else path
            long.parent.mkdir(parents=True, exist_ok=True)
            part = download.part(self._incoming, artifact["sha256"])
            if last_use[artifact["sha256"]] is artifact:
                part.replace(long)
            else:
                shutil.copyfile(part, self._incoming / "copy")
                (self._incoming / "copy").replace(long)
            placed.append(path)
        return placed


def _next(source: Remote | Connection) -> tuple[Message, bytes]:
    """A followed agent sends heartbeats, so a long silence means that the link is dead."""
    while True:
        message, body = source.receive(_MOST_SILENT_BEATS * HEARTBEAT_S)
        if message["type"] != "alive":
            return message, body


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0

"""--pull: copies the matching files that a job wrote into its artifacts, and says what it had to leave."""

from __future__ import annotations

import contextlib
import errno
import os
import threading

from chisel_agent import disk, masking, wait_limits
from chisel_agent.files import artifacts
from chisel_agent.files.pull_patterns import WILDCARD, Match, Search
from chisel_agent.jobs import Job
from chisel_agent.protocol import MOST_FILES, Message
from chisel_agent.wait_limits import Limit, Reminder, Stopped

_SHORTEST_LIMIT_S = 30.0  # a --timeout that suits a quick program must not cost it its files
_SEARCH_GRACE_S, _COPY_GRACE_S = 5.0, 20.0  # after a cancel
_LARGE_BYTES = 64 << 20
_EXAMPLES = 3


class Pull:
    """The time limit is on the search, and on each pause in the copying. So it never cuts a large copy short."""

    def __init__(
        self, job: Job, patterns: list[str], cwd: str, timeout_s: float | None, variables: dict[str, str] | None = None
    ) -> None:
        self._variables = variables or {}  # their values are masked in the names that a warning gives
        self._job, self._patterns, self._cwd = job, list(dict.fromkeys(patterns)), cwd
        self.limit_s = max(timeout_s or wait_limits.STALL_S, _SHORTEST_LIMIT_S)
        self.stopped: str | None = None  # why it did not finish, as in a step's outcome
        self._draft = job.path("pulling")
        self._warnings: list[str] = []
        self._failure: str | None = None
        self._copied: dict[str, str] = {}  # each file's name in the working directory, and among the artifacts
        self._not_copied: dict[str, str] = {}  # with the reason
        self._changing: list[str] = []
        self._recording = threading.Lock()  # a thread that was left behind must not add an artifact later
        self._is_over = False

    def run(self, since_ns: int) -> Message:
        """Returns the names of the new artifacts, and warnings."""
        # The smallest come first, so that a cancel leaves the fewest behind.
        wanted = sorted(self._choose(self._search(), since_ns), key=lambda match: (match.size, match.name))
        limit = Limit(self._job.cancelled, self.limit_s, _COPY_GRACE_S)
        reminder = Reminder(self._job.say, "Still copying the files for --pull on the target")
        try:
            wait_limits.call_within(limit, lambda: self._copy_all(wanted, limit), reminder)
        except Stopped as stop:
            self.stopped = stop.reason
        with self._recording:
            self._is_over = True
        self._warn_of_left(wanted)
        result: Message = {"warnings": self._warnings, "pulled": sorted(self._copied.values())}
        if self._failure:
            result["failure"] = self._failure
        return result

    def _search(self) -> Search:
        search = Search(self._cwd, self._patterns)
        limit = Limit(self._job.cancelled, self.limit_s, _SEARCH_GRACE_S)
        try:
            wait_limits.call_within(
                limit, search.run, Reminder(self._job.say, "Still searching for the files for --pull")
            )
        except Stopped as stop:
            search.is_stopped, self.stopped = True, stop.reason
            self._warnings.append(
                f"--pull was stopped while it searched {os.path.join(self._cwd, self._masked(search.current))}. "
                f"Any file that it had not found yet is still in {self._cwd}."
            )
        if passed_over := search.passed_over.copy():
            self._warnings.append(f"--pull skipped {self._some_with_reasons(passed_over)}.")
        return search

    def _choose(self, search: Search, since_ns: int) -> list[Match]:
        named: dict[str, Match] = {}
        for pattern, matches in search.matches.items():
            found = {match.name: match for match in matches.copy()}
            # A leftover from an earlier run must never pass for this run's result.
            old = [name for name, match in found.items() if match.changed_ns <= since_ns]
            new = {name: match for name, match in found.items() if match.changed_ns > since_ns and name not in named}
            if not found and not search.is_stopped:
                self._warnings.append(f"--pull {pattern} matched no file.")
            elif old:
                self._warnings.append(
                    f"--pull {pattern} left what this run did not write ({len(old):,} in all), such as "
                    f"{self._masked(min(old))}. `chisel fetch RUN GLOB` downloads such files."
                )
            if len(named) + len(new) > MOST_FILES:
                limit = f"the limit of {MOST_FILES:,} files"
                self._warnings.append(f"--pull {pattern} passes {limit}. They are still in {self._cwd}.")
            else:
                named.update(new)
        return self._once_each(sorted(named.values()))

    def _once_each(self, matches: list[Match]) -> list[Match]:
        """A file keeps the first of its names, and any other that a pattern spells out in full."""
        spelled_out = {os.path.normpath(pattern) for pattern in self._patterns if not WILDCARD.search(pattern)}
        first_names: dict[str, str] = {}
        chosen, repeats = [], {}
        for match in matches:
            first = first_names.setdefault(match.real_path, match.name)
            if first == match.name or match.name in spelled_out:
                chosen.append(match)
            else:
                repeats[match.name] = f"the same file as {self._masked(first)}"
        if repeats:
            self._warnings.append(f"--pull takes each file once, so it left out {self._some_with_reasons(repeats)}.")
        return chosen

    def _copy_all(self, wanted: list[Match], limit: Limit) -> None:
        reserved = set(os.listdir(self._job.artifacts))
        for match in wanted:
            name = f"pulled/{match.name}" if match.name.split("/")[0] in reserved else match.name
            try:
                self._copy(match, name, limit)
            except OSError as error:
                with contextlib.suppress(OSError):
                    os.unlink(self._draft)
                with self._recording:
                    self._stop_if_over()
                    self._not_copied[match.name] = str(error.strerror)
                    if disk.is_full(error) and not self._failure:
                        shown = self._masked(match.name)
                        where = os.path.join(self._cwd, shown)
                        self._failure = f"--pull could not copy {shown} ({error.strerror}). It is still at {where}"

    def _copy(self, match: Match, name: str, limit: Limit) -> None:
        def note_progress() -> None:
            self._stop_if_over()
            limit.note_progress()

        note_progress()
        if match.size > _LARGE_BYTES:
            self._check_room(match.size)
        with open(self._draft, "wb") as draft:
            artifact = artifacts.describe(match.real_path, name, note_progress, copy_to=draft)
        copy = os.path.join(self._job.artifacts, name)
        with self._recording:
            self._stop_if_over()
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            os.rename(self._draft, copy)
            self._copied[match.name], self._job.described[name] = name, artifact
            if artifact["size"] != match.size:
                self._changing.append(match.name)

    def _check_room(self, size: int) -> None:
        """Checks the free space first, since finding out by trying would fill the disk for everyone on the machine."""
        room = os.statvfs(self._job.artifacts)
        if room.f_blocks and size > room.f_bfree * room.f_frsize:  # some file systems report no size at all
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _stop_if_over(self) -> None:
        if self._is_over:
            raise Stopped("cancelled")

    def _warn_of_left(self, wanted: list[Match]) -> None:
        where = f"Look in {self._cwd} on the target."
        if self._changing:
            self._warnings.append(f"--pull may have only a part of {self._some(self._changing)}, still being written.")
        if self._not_copied:
            self._warnings.append(f"--pull could not copy {self._some_with_reasons(self._not_copied)}. {where}")
        done = {*self._copied, *self._not_copied}
        if left := [match.name for match in reversed(wanted) if match.name not in done]:
            self._warnings.append(f"--pull was stopped before it had copied {self._some(left)}. {where}")

    def _some(self, names: list[str], reasons: dict[str, str] | None = None) -> str:
        shown = [self._masked(name) + (f" ({reasons[name]})" if reasons else "") for name in names[:_EXAMPLES]]
        listed = ", ".join(shown)
        return f"{listed} and {len(names) - _EXAMPLES:,} more" if len(names) > _EXAMPLES else listed

    def _some_with_reasons(self, reasons: dict[str, str]) -> str:
        return self._some(sorted(reasons), reasons)

    def _masked(self, name: str) -> str:
        return masking.masked(name, self._variables)

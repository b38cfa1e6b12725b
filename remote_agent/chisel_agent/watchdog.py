"""Deletes the droplet that it runs on, once that is idle or past its deadline.

cloud-init carries this one file, so it stays ASCII and imports nothing of chisel's. The agent
imports it for State, through which the two share everything. Nothing here needs a free disk.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from typing import Any, Iterator

_SYSROOT = "CHISEL_SYSROOT"  # a prefix for every path, where one machine plays several droplets
_TRANSFER_PAUSE_S = 120.0
_OVERRUN_S = 20.0  # a cap lies 30 s before the end of its budget
_SOON_POLLS, _LATER_POLLS = 2, 20
_BUSY_CPU_SHARE = 0.05
_WINDOW_S = 2.0
_UNATTENDED_OUTPUT_S = 3600.0  # a clock or a monitor redraws itself for ever


class State:
    """Files in two folders: one in memory, which is never full, and one that outlasts a reboot."""

    def __init__(self) -> None:
        root = os.environ.get(_SYSROOT, "")
        self._memory = root + "/run/chisel"
        self._folders = (self._memory, root + "/var/lib/chisel")
        os.makedirs(self._memory, 0o700, exist_ok=True)
        self._skew_s = 0.0
        self.settings: dict[str, Any] = self.read("settings")

    def read(self, name: str) -> Any:
        for folder in self._folders:
            with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, name)) as file:
                return json.load(file)
        return None

    def write(self, name: str, value: object = None, lasting: bool = True) -> None:
        """With no value the file is empty, and needs no space."""
        for folder in self._folders[: 1 + lasting]:
            draft = os.path.join(folder, f".{name}.{os.getpid()}")
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
                    if value is not None:
                        json.dump(value, file)
                        file.flush()
                        os.fsync(file.fileno())
                os.replace(draft, os.path.join(folder, name))
            except OSError:
                with contextlib.suppress(OSError):
                    os.unlink(draft)

    def remove(self, name: str) -> None:
        for folder in self._folders:
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder, name))

    def names(self, prefix: str) -> set[str]:
        return {name[len(prefix) :] for path in self._folders for name in os.listdir(path) if name.startswith(prefix)}

    def stamp(self, name: str) -> None:
        """The file's date holds the monotonic clock, which setting the time does not move."""
        path, now = os.path.join(self._memory, name), time.monotonic()
        with contextlib.suppress(OSError):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
            os.utime(path, (now, now))

    def age_s(self, name: str) -> float:
        try:
            return max(0.0, time.monotonic() - os.stat(os.path.join(self._memory, name)).st_mtime)
        except OSError:
            return float("inf")

    @contextlib.contextmanager
    def gate(self) -> Iterator[None]:
        """Admitting a job and beginning the deletion exclude each other. A stuck holder delays neither for long."""
        lock = self._open("gate")
        try:
            for _ in range(500):
                if _try_lock(lock, fcntl.LOCK_EX):
                    break
                time.sleep(0.01)
            yield
        finally:
            os.close(lock)

    def occupy(self) -> int:
        """The droplet is busy until every copy of this descriptor is closed. Call it inside the gate."""
        lock = self._open("busy")
        fcntl.flock(lock, fcntl.LOCK_SH)
        return lock

    def is_busy(self) -> bool:
        lock = self._open("busy")
        try:
            return not _try_lock(lock, fcntl.LOCK_EX)
        finally:
            os.close(lock)

    def _open(self, name: str) -> int:
        return os.open(os.path.join(self._memory, name), os.O_RDWR | os.O_CREAT, 0o600)

    def now(self) -> float:
        """By the API's clock, which is the one that deadlines are in."""
        return time.time() + (self._skew_s or float(self.read("skew") or 0))

    def set_clock(self, now: float) -> None:
        self._skew_s = now - time.time()
        self.write("skew", self._skew_s, lasting=False)

    def deadline(self) -> float:
        return float(max([self.settings["deadline"], *map(int, self.names("deadline-"))]))

    def extend(self, deadline: int) -> None:
        if deadline > self.deadline():
            self.write(f"deadline-{deadline}")

    def ending(self) -> str | None:
        """Returns the deadline or the credit's end, if it is so near that jobs must stop to save their results."""
        if self.now() >= self.deadline() - self.settings["margin_s"]:
            return "deadline"
        credit = self.read("credit")  # on a broker's droplet
        return "credit" if credit and self.now() >= credit["jobs_stop_at"] else None

    def idle_limit_s(self) -> float:
        limit_s: float = self.read("idle-limit") or self.settings["idle_s"]
        if not self.names("contacted"):  # the image may keep the first login out for a long time
            limit_s = max(limit_s, self.settings["boot_s"])
        return limit_s + float(self.settings["collect_s"] if self.names("waiting-") else 0)

    def idle_s(self) -> float:
        if self.age_s("active") == float("inf"):
            self.stamp("active")  # the first look since the boot
        return self.age_s("active")

    def closed(self) -> str | None:
        """Why the deletion has begun, if it has."""
        return min(self.names("closed-"), default=None)

    def due(self) -> str | None:
        """Why the droplet should go now. Call it inside the gate."""
        if self.now() >= self.deadline():
            return "deadline"
        caps = {job: self.read("cap-" + job) or 0 for job in self.names("cap-")}
        capped = {job for job, at in caps.items() if self.now() >= at}
        # A capped job that hangs, or whose download goes on and on, must not bill until the deadline.
        uncollected = capped & (self.names("waiting-") | self.names("upload-"))
        overrun = {job for job in uncollected if self.now() >= caps[job] + _OVERRUN_S}
        if overrun and not self._others_need_it(overrun):
            return "cost"
        if self.is_busy() and not overrun:  # beside an overrun job, those that really run stamp for themselves
            self.stamp("active")
            return None
        if self.idle_s() >= self.idle_limit_s():
            return "idle"
        if (capped or self.names("drain")) and self.is_drained(capped):
            return "cost" if capped else "down"
        return None

    def is_drained(self, forfeited: set[str]) -> bool:
        """Whether no job, result, transfer or shell would be lost, apart from what belongs to these jobs."""
        return not (self.is_busy() or self._is_moving("download-", set()) or self._others_need_it(forfeited))

    def _others_need_it(self, jobs: set[str]) -> bool:
        """Another job counts from its admission until it is collected."""
        return bool(
            self.names("waiting-") - jobs
            or self._is_moving("upload-", jobs)
            or self._is_moving("download-", jobs)
            or self.age_s("shell") < self.idle_limit_s()
            or (self.is_busy() and self.age_s("command") < _TRANSFER_PAUSE_S)
        )

    def _is_moving(self, direction: str, apart_from: set[str]) -> bool:
        return any(self.age_s(direction + job) < _TRANSFER_PAUSE_S for job in self.names(direction) - apart_from)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def fingerprint(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()[:12]


def logins() -> dict[str, tuple[float, float]]:
    """For each process that a person's SSH login started: its CPU seconds, and when its terminal was last used."""
    found, root = {}, os.environ.get(_SYSROOT, "").encode()
    for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else []):
        with contextlib.suppress(OSError):
            env = dict(entry.partition(b"=")[::2] for entry in _proc(pid, "environ").split(b"\0"))
            is_login = b"SSH_CONNECTION" in env and env.get(_SYSROOT.encode(), b"") == root
            if is_login and b"CHISEL_JOB" not in env and b"chisel-agent" not in _proc(pid, "cmdline"):
                fields = _proc(pid, "stat").rpartition(b")")[2].split()
                cpu_s, terminal = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK"), int(fields[4])
                info = os.stat(f"/dev/pts/{os.minor(terminal)}") if os.major(terminal) == 136 else None
                used = max(info.st_atime, min(info.st_mtime, info.st_atime + _UNATTENDED_OUTPUT_S)) if info else 0.0
                found[pid] = (cpu_s, used)
    return found


def watch_shells(state: State) -> None:
    """A shell is active while its terminal is used or its commands compute. A forgotten one is not.

    This has a thread of its own, since reading /proc blocks on a process that is stuck in a driver.
    """
    before: dict[str, tuple[float, float]] = {}
    while True:
        with contextlib.suppress(Exception):
            now = logins()
            cpu_s = sum(now[pid][0] - before[pid][0] for pid in now.keys() & before.keys())
            used, used_before = (max((used for _, used in seen.values()), default=0.0) for seen in (now, before))
            if cpu_s > _BUSY_CPU_SHARE * _WINDOW_S or used > used_before:
                state.stamp("shell")
                state.stamp("active")
            elif not now:
                state.remove("shell")
            before = now
        time.sleep(_WINDOW_S)


def _proc(pid: str, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()


class Watchdog:
    """The cloud's details are data, in the setting `self_destruct`.

    `metadata_url` answers with JSON that has this machine's id under `id_key`, and its `hostname` or `tags`.
    `url`, with that id in place of {id}, takes GET and DELETE. `tags_path` leads to the tags in the answer to GET.
    """

    def __init__(self, state: State) -> None:
        self.state, self.settings = state, state.settings
        self._droplet_id: int | None = None
        self._token: str | None = None
        self._token_state = "missing"  # or unconfirmed, refused, ok
        self._next_check = self._next_delete = 0.0
        self._last_said = ""

    def tick(self) -> None:
        state = self.state
        state.stamp("heartbeat")
        token = state.read("token")
        if token != self._token:
            self._token, self._token_state = token, "unconfirmed" if token else "missing"
            self._next_check = self._next_delete = 0.0
        # At the deadline too: a client may have written the tag that extends it, and then died.
        at_deadline = state.now() >= state.deadline() and self._token_state != "refused"
        if token and not state.closed() and (time.monotonic() >= self._next_check or at_deadline):
            with contextlib.suppress(Exception):  # no odd answer may put off the deletion
                self._check()
        with state.gate():
            reason = state.closed()
            # Closing without being able to delete would only lock the user out of a droplet that bills.
            if not reason and (due := state.due()) and self._token_state in ("ok", "unconfirmed"):
                reason = due
                state.write("closed-" + reason)
        if reason and token and time.monotonic() >= self._next_delete:
            self._delete(reason)
        report = {"token": self._token_state, "fingerprint": token and fingerprint(token)}
        if report != state.read("report"):
            state.write("report", report, lasting=False)

    def _check(self) -> None:
        """Try the token, and read the deadline's tags."""
        status, body = self._call("GET", self._own_id())
        if status == 200:
            prefix = self.settings["deadline_prefix"]
            for key in self.settings["self_destruct"]["tags_path"]:
                body = body[key]
            for tag in body:
                if tag.startswith(prefix) and tag[len(prefix) :].isdigit():
                    self.state.extend(int(tag[len(prefix) :]))
            if self._token_state != "ok":
                self._token_state = self._try_deleting() or self._token_state
        elif status in (401, 403):
            self._token_state = "refused"
        self._next_check = self._after(_SOON_POLLS if self._token_state == "unconfirmed" else _LATER_POLLS)
        self._say(f"token: {self._token_state}")

    def _try_deleting(self) -> str | None:
        """Deletes the lowest valid id, after seeing that it is not there. That only shows whether we may delete."""
        status = self._call("GET", 1)[0] if self.settings.get("check_delete", True) else 200
        if status == 404:
            status = self._call("DELETE", 1)[0]
        return {200: "ok", 400: "ok", 404: "ok", 422: "ok", 401: "refused", 403: "refused"}.get(status)

    def _delete(self, reason: str) -> None:
        """Never gives up, whatever the answer: while this runs, the droplet exists."""
        self._say(f"deleting ({reason})")  # first, since the machine may not live to hear the answer
        status = self._ask_to_delete(reason)
        if status in (401, 403):
            self._token_state = "refused"
        self._next_delete = self._after(_LATER_POLLS if status in (204, 401, 403, 429) else _SOON_POLLS)
        self._say(f"the answer to deleting: {status or 'none'}")

    def _ask_to_delete(self, reason: str) -> int:
        return self._call("DELETE", self._own_id())[0]

    def _after(self, polls: int) -> float:
        return time.monotonic() + polls * float(self.settings["poll_s"])

    def _own_id(self) -> int | None:
        """None on a droplet that was restored from a snapshot of this one: that is not chisel's."""
        if self._droplet_id is None:
            cloud = self.settings["self_destruct"]
            metadata = _request("GET", os.environ.get("CHISEL_METADATA_URL", cloud["metadata_url"]), {})[1]
            names = [metadata.get("hostname"), *(metadata.get("tags") or [])]
            if self.settings["name"] in names or self.settings["launch_tag"] in names:
                self._droplet_id = int(metadata[cloud["id_key"]])
        return self._droplet_id

    def _call(self, method: str, droplet_id: int | None) -> tuple[int, Any]:
        if droplet_id is None:
            return 0, {}
        url = self.settings["self_destruct"]["url"].replace("{id}", str(droplet_id))
        status, body, date = _request(method, url, {"Authorization": f"Bearer {self._token}"})
        if date is not None and abs(date - self.state.now()) > 2:
            self.state.set_clock(date)
        return status, body

    def _say(self, text: str) -> None:
        if text != self._last_said:
            self._last_said = text
            with contextlib.suppress(OSError):
                os.write(2, f"{text}\n".encode())


class LeaseWatchdog(Watchdog):
    """On a broker's droplet. Its token can only renew or end this lease, and the broker does the deleting."""

    _is_usable = _has_admitted = False

    def _check(self) -> None:
        self._next_check = self._after(1)
        if self._own_id() is None:
            return
        status, answer = self._post("renew", {"state": "usable"} if self._is_usable else self._examine())
        if status == 200:
            self._token_state, self._is_usable = "ok", answer["state"] != "booting"
            if abs(answer["now"] - self.state.now()) > 2:
                self.state.set_clock(answer["now"])
            self.state.extend(answer["deadline"])
            self.state.write("credit", answer["credit"], lasting=False)
            if answer["authorized_key"] and not self._has_admitted:
                self._admit(answer["authorized_key"])
            self._next_check = time.monotonic() + answer["renew_in_s"]
        elif status == 401:
            self._token_state, self._next_check = "refused", self._after(_LATER_POLLS)
        self._say(f"renewing: {status or 'no answer'}")

    def _admit(self, key: str) -> None:
        """Installs the user's key.

        This waits until the broker charges, since root could make the droplet look unusable.
        """
        folder = os.environ.get(_SYSROOT, "") + "/root/.ssh"
        os.makedirs(folder, 0o700, exist_ok=True)
        with open(os.open(folder + "/authorized_keys", os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            if key not in file.read():
                file.write(f"\n{key}\n")
        self._has_admitted = True

    def _examine(self) -> dict[str, str]:
        """The broker's own script says whether a user could work here yet."""
        try:
            done = subprocess.run(["/bin/sh", "-c", self.settings["usable_check"]], capture_output=True, timeout=40)
        except (OSError, subprocess.TimeoutExpired):
            return {"state": "waiting", "detail": "The machine is slow to answer"}
        state = {0: "usable", 3: "failed"}.get(done.returncode, "waiting")
        return {"state": state, "detail": done.stdout.decode("ascii", "ignore").strip()[:200]}

    def _ask_to_delete(self, reason: str) -> int:
        return self._post("end", {"reason": reason})[0] if self._own_id() else 0

    def _post(self, action: str, body: dict[str, str]) -> tuple[int, Any]:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        return _request("POST", f"{self.settings['lease_url']}/{action}", headers, json.dumps(body))[:2]


def _request(method: str, url: str, headers: dict[str, str], sent: str | None = None) -> tuple[int, Any, float | None]:
    """The status, body and date of the answer; 0 if there is none. No proxy and no redirect sees the token."""
    import http.client
    from email.utils import parsedate_to_datetime
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    try:
        with contextlib.closing(kind(parts.netloc, timeout=15)) as connection:
            connection.request(method, parts.path, sent, {"User-Agent": "chisel-watchdog", **headers})
            answer = connection.getresponse()
            data, date = answer.read(), answer.getheader("Date")
        body = json.loads(data) if answer.status == 200 else {}
        return answer.status, body, parsedate_to_datetime(date).timestamp() if date else None
    except (OSError, ValueError, TypeError, http.client.HTTPException):
        return 0, {}, None


def hold(command: str) -> int:
    """Run a command of `chisel ssh` as a job: the droplet is busy until it ends, or its session does."""
    state = State()
    with state.gate():
        if state.closed():
            sys.exit("This droplet is being deleted.")
        state.occupy()
        state.stamp("command")
    child = subprocess.Popen([os.environ.get("SHELL", "/bin/sh"), "-c", command])
    hang_up = select.poll()
    hang_up.register(1, 0)
    while child.poll() is None and not hang_up.poll(50):
        state.stamp("active")
        state.stamp("command")
    code = child.returncode or 0
    return code if code >= 0 else 128 - code


def main() -> None:
    if sys.argv[1:2] == ["hold"]:
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command
        sys.exit(hold(sys.argv[2]))
    state = State()
    watchdog = (LeaseWatchdog if "lease_url" in state.settings else Watchdog)(state)
    threading.Thread(target=watch_shells, args=(state,), daemon=True).start()
    while True:
        watchdog.tick()
        time.sleep(watchdog.settings["poll_s"])


if __name__ == "__main__":
    main()

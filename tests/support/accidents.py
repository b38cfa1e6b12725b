"""A run on a droplet with one accident at a chosen message of the protocol, and what must hold afterwards."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import threading

from support import processes, wait_for, wait_until, write
from support.wiretap import Wiretap

_HANG_S = 180
_STAGES = ("at boot", "on entering", "on leaving")
_EVERY_RUN = [
    *(f"{direction} droplet {stage}" for stage in _STAGES for direction in ("sending", "receiving")),
    *(f"sending {name}" for name in ("probe", "submit", "blob", "piece", "join", "ack")),
    *(f"receiving {name}" for name in ("facts", "need", "started", "alive", "output", "finished", "artifact", "done")),
]
_LARGE_DOWNLOAD = ["sending ping", "receiving pong", "sending fetch"]
_CANCEL = ["sending cancel", "receiving cancelling"]
POINTS = [
    *_EVERY_RUN,
    *_LARGE_DOWNLOAD,
    *_CANCEL,
    "sending follow",
    "sending gather",
    *(f"receiving {name}" for name in ("unknown_base", "closed", "error")),
]

SLEEPS = ("the link survives", "the link dies", "the droplet goes")


def _overwrite(pattern, content):
    def damage(customer):
        for path in customer.folder.glob(pattern):
            write(path.parent, {path.name: content})

    return damage


def _set_in_records(**changes):
    def damage(customer):
        for path in customer.state.glob("droplets/*.json"):
            path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))

    return damage


def _append_to_config(line):
    return lambda customer: customer.config.write_text(f"{customer.config.read_text()}\n{line}\n")


def _garble_config(customer):
    customer.env["CHISEL_DO_TOKEN"] = customer.cloud.tokens["main"]
    customer.config.write_bytes(b"\x80\x00" * 40)


def refuse_locks(customer):
    """For the commands that start from now on, as on NFS without its lock daemon."""
    refusal = (
        "import errno, fcntl\ndef flock(*_): raise OSError(errno.ENOLCK, 'No locks available')\nfcntl.flock = flock\n"
    )
    write(customer.folder, {"site/sitecustomize.py": refusal})
    customer.env["PYTHONPATH"] = str(customer.folder / "site")


DAMAGE = {
    "empty record": _overwrite("state/droplets/*.json", ""),
    "null deadline": _set_in_records(deadline=None),
    "wrong types": _set_in_records(ready="no", runs=[1], asked_at="noon"),
    "record deleted": lambda customer: shutil.rmtree(customer.state / "droplets", ignore_errors=True),
    "empty host key": _overwrite("state/hosts/*", ""),
    "readable key": lambda customer: (customer.state / "id_ed25519").chmod(0o644),
    "config syntax": _append_to_config("idle_minutes = = 5"),
    "config type": _append_to_config('idle_minutes = "five"'),
    "config garbled": _garble_config,
    "cache": _overwrite("cache/*.json", "[1]"),
    "no locks": refuse_locks,
    # These take away the only way to results that are not home yet. The droplet must still go, and the loss be told.
    "every record": _overwrite("state/*/*.json", "{"),
    "state deleted": lambda customer: shutil.rmtree(customer.state, ignore_errors=True),
    "empty key": _overwrite("state/id_ed25519", ""),
    "empty run.json": _overwrite("project/chisel-results/*/run.json", ""),
}
_CUTS_OFF_RESULTS = list(DAMAGE)[-4:]

ROUND = [
    *(("cut", point) for point in POINTS),
    *(("sleep", sleep) for sleep in SLEEPS for _ in range(3)),
    *(("damage", name) for name in DAMAGE),
]


class Accident:
    def __init__(self, customer, cloud, tap, point):
        self.customer, self.cloud, self._tap, self._point = customer, cloud, tap, point
        self.said, self.victim = "", None
        self._marks = customer.folder.parent
        self._size = 34_000_000 if point in _LARGE_DOWNLOAD else 1_500_000
        self._arrived, self._verdicts, self._is_provoked = threading.Event(), [], False
        customer.env["CHISEL_RECONNECT_S"] = "120"
        customer.write({"small": "small", "data": os.urandom(1_500_000)})

    def start(self, *flags):
        """Returns with the link held just before the message."""
        marks = self._marks
        gate = wait_for(marks / "go") if self._point in (*_CANCEL, "sending follow") else "true"
        program = (
            f"echo >> {marks}/began; echo one; {gate}; cat data /dev/zero | head -c {self._size} > out; "
            f"echo two; touch {marks}/ended"
        )
        command = ["run", "--json", "-f", ".", "--pull", "out", *flags, program]
        if self._point == "receiving unknown_base":
            self.chisel("run", "-f", ".", "-o", self._marks / "earlier", "true")
            shutil.rmtree(self.cloud.only().machine.root / "root/.cache/chisel/workspaces")
        elif self._point == "sending gather":
            self.chisel("run", "-f", ".", program)
            command = ["fetch", "--json"]
        elif gate != "true":
            self.chisel(*command[:-1], "--detach", program)
            wait_until((marks / "began").exists)
            command = ["cancel" if self._point in _CANCEL else "attach", "--json"]
        self._tap.on_message = self._on_message
        self.victim = self.customer.start(*command)
        wait_until(lambda: self._arrived.is_set() or self.victim.poll() is not None, _HANG_S)
        # The last message of all is seen after its sender has left.
        assert self._arrived.wait(10), f"the run ended without {self._point}: {self.victim.communicate()}"

    def _on_message(self, name):
        if name == self._point and not self._arrived.is_set():
            self._arrived.set()
            return wait_until(lambda: self._verdicts, 2 * _HANG_S)[0]
        if name == "sending submit" and not self._is_provoked:
            self._is_provoked = True
            if self._point == "receiving closed":
                (self.cloud.only().machine.state / "refusing").touch()
            elif self._point == "receiving error":
                return "garble"
        return None

    def carry_on(self, verdict=None):
        self._verdicts.append(verdict)
        if self._point not in _CANCEL:
            (self._marks / "go").touch()

    def signal_laptop(self, number):
        """chisel's own processes. ssh is left running, so that the link can end meanwhile."""
        for pid in processes.carrying("CHISEL_STATE_DIR", self.customer.state):
            if "-m" in processes.command_of(pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    def chisel(self, *arguments):
        return self.finish(self.customer.start(*arguments))

    def finish(self, process):
        try:
            stdout, stderr = process.communicate(timeout=_HANG_S)
        except subprocess.TimeoutExpired:
            process.kill()
            raise AssertionError(f"it hangs: {process.args[3:]} {process.communicate()}") from None
        print("$ chisel", *process.args[3:5], "->", process.returncode, stderr, sep=" ")
        self.said += stdout + stderr
        assert "Traceback" not in stderr
        if process is self.victim and process.returncode >= 0:
            result = json.loads(stdout)
            assert (result["status"] == "ok") == (process.returncode == 0)
            assert process.returncode == 0 or all(result["error"].values())
            return result["status"]
        return process.returncode

    def results_are_home(self):
        for directory in self.customer.project.glob("chisel-results/*"):
            for out in directory.glob("artifacts/**/out"):
                expected = (self.customer.project / "data").read_bytes().ljust(self._size, b"\0")
                assert out.read_bytes() == expected
                assert (directory / "stdout.log").read_text() == "one\ntwo\n"
                return True
        return False

    def program_ended(self):
        return (self._marks / "ended").exists()

    def check_the_bill(self):
        """Idleness takes 15 minutes here, so only --down or `down` can have ended it."""
        wait_until(lambda: not self.cloud.live())
        assert self.cloud.made_twice == []
        began = self._marks / "began"
        assert not began.exists() or began.read_text() == "\n", "the program ran twice"
        assert "Traceback" not in "".join(path.read_text() for path in self.customer.state.glob("*.log"))

    def check_unharmed(self):
        """The command ends as it would have without the accident."""
        status = self.finish(self.victim)
        if self._point == "receiving closed":
            assert "takes no more jobs" in self.said
            self.chisel("attach")
        elif self._point in _CANCEL:
            assert status == "cancelled"
            assert [path.read_text() for path in self.customer.project.glob("*/*/stdout.log")] == ["one\n"]
        elif self._point == "receiving error" and status != "ok":
            assert "could not follow a request" in self.said
        else:
            assert (status, self.results_are_home()) == ("ok", True)
        if self._point == "sending gather":
            self.chisel("down")
        self.check_the_bill()
        return "unharmed"


def cut(accident, verdict):
    accident.start("--down")
    accident.carry_on(verdict)
    return accident.check_unharmed()


def sleep(accident, meanwhile, verdict):
    accident.start("--down")
    accident.signal_laptop(signal.SIGSTOP)
    accident.carry_on(None if meanwhile == "the link survives" else verdict)
    if meanwhile == "the droplet goes":
        accident.cloud.faults.clock_ahead_s += 8 * 3600
        wait_until(lambda: not accident.cloud.live())
    else:
        threading.Event().wait(1)
    accident.signal_laptop(signal.SIGCONT)
    if meanwhile != "the droplet goes":
        return accident.check_unharmed()
    status = accident.finish(accident.victim)
    accident.check_the_bill()
    if status == "ok":
        assert accident.results_are_home()
        return "unharmed"
    assert any(droplet.name in accident.said for droplet in accident.cloud.made())
    return "slept past the deadline, and was told"


def damage(accident, name, rng):
    customer, cloud = accident.customer, accident.cloud
    if name == "no locks":
        refuse_locks(customer)
    accident.start(*rng.choice([["--down"], []]))
    if is_killed := rng.random() < 0.6:
        customer.shut_lid()
    DAMAGE[name](customer)
    accident.carry_on()
    status = accident.finish(accident.victim)
    assert is_killed or status == "ok" or name in _CUTS_OFF_RESULTS
    assert accident.chisel("status") == 0
    if rng.random() < 0.5 and name != "empty key":  # without the key, it would only wait for a login
        accident.chisel("run", "-o", customer.folder / "later", "true")
    assert accident.chisel("down") == 0
    assert cloud.live() == []
    accident.check_the_bill()
    if accident.results_are_home() or not accident.program_ended():
        return "unharmed"
    assert name in _CUTS_OFF_RESULTS, "the results were lost"
    assert "be collected" in accident.said
    return "lost its way to the results, and was told"


def play(kind, detail, customer, cloud, rng):
    """Returns how it ended."""
    point = detail if kind == "cut" else rng.choice(POINTS if kind == "sleep" else _EVERY_RUN)
    print(f"{kind}: {detail}, at {point}")
    with Wiretap(customer) as tap:
        accident = Accident(customer, cloud, tap, point)
        if kind == "damage":
            return damage(accident, detail, rng)
        verdict = rng.choice(["cut before", "cut after"])
        return cut(accident, verdict) if kind == "cut" else sleep(accident, detail, verdict)

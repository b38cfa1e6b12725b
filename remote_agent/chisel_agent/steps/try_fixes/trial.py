"""One start of the program, in the copy of the workspace and with the probe of chisel_probes/trial in it."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import time
from typing import Any, NamedTuple

from chisel_agent import disk, processes, tool_paths
from chisel_agent.steps.workspace_copy import Edits, WorkspaceCopy, workspace_above

_TIMED_S = 2.0
_POLL_S = 0.05
_LOG_END_BYTES = 8000
_SITE = os.path.normpath(os.path.join(os.path.abspath(__file__), *[os.pardir] * 4, "chisel_probes", "torch_site"))


class Trial(NamedTuple):
    problem: str | None  # crashed, out_of_memory, hung, outside, no_step or too_short
    report: dict[str, Any]  # as the probe wrote it
    wall_s: float
    began: float
    exit_code: int | None
    output: bytes  # its end

    @property
    def step_s(self) -> float:
        return float(self.report["step_s"])

    @property
    def startup_s(self) -> float:
        """How long it ran beyond its steps at their lasting speed."""
        return float(self.report["lasting_from"]) - self.began

    @property
    def error(self) -> str:
        """The type of the exception that ended it. Its message could quote a secret, and stays in the log."""
        names = re.findall(
            rb"(?m)^(?:\[rank\d+\]: )?(?:\w+\.)*(\w*(?:Error|Exception|Failed|Unsupported))\b", self.output
        )
        return names[-1].decode() if names else f"exit code {self.exit_code}"


class Trials:
    def __init__(self, spec: dict[str, Any]) -> None:
        self._spec, self._folder, self.count = spec, os.path.join(spec["job"], "trials"), 0
        # What every trial is told about the program.
        self.facts = {key: spec[key] for key in ("may_train", "may_compile", "script_names")}
        self.facts.update(is_training=False, epochs=None, steps=None)
        self.copy = WorkspaceCopy(workspace_above(spec["cwd"]), os.path.join(self._folder, "workspace"))

    def run(self, edits: Edits, limit_s: float, **order: Any) -> Trial:
        """`order` may set `overrides`, `other_seed`, `weight_bits` and `is_survey`."""
        self.copy.prepare(edits)
        self.count += 1
        report, log, order_path = (os.path.join(self._folder, name) for name in ("report.json", "log", "order.json"))
        disk.remove(report)
        usual = {"overrides": {}, "other_seed": False, "weight_bits": None, "is_survey": False, "seconds": _TIMED_S}
        disk.write_json(order_path, {**usual, **self.facts, **order, "root": self.copy.folder, "report": report})
        began, argv, env = time.time(), self._spec["argv"], self._variables(order_path)
        argv = [tool_paths.resolve(argv[0], os.environ.get("PATH", "")), *argv[1:]]
        with open(log, "w+b") as output:
            try:
                code, is_late = self._wait(argv, env, output, report, limit_s)
            except (FileNotFoundError, PermissionError) as error:
                code, is_late = 127, False
                output.write(f"{argv[0]}: {error.strerror}\n".encode())
            output.seek(max(0, output.seek(0, os.SEEK_END) - _LOG_END_BYTES))
            said = output.read()
        found = disk.read_json(report) or {}
        if "outside" in found:
            problem: str | None = "outside"
        elif code and not is_late:
            problem = "out_of_memory" if re.search(rb"(?i)out ?of ?memory", said) else "crashed"
        elif not found:
            problem = "hung" if is_late else "no_step"
        else:
            problem = None if "step_s" in found or order.get("is_survey") else "too_short"
        return Trial(problem, found, time.time() - began, began, code, said)

    def _variables(self, order: str) -> dict[str, str]:
        env = {**self.copy.variables(self._spec["cwd"], _SITE), "CHISEL_TRIAL": order}
        if self._spec["device"] == "cpu":
            env.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
        return env

    def _wait(
        self, argv: list[str], env: dict[str, str], output: Any, report: str, limit_s: float
    ) -> tuple[int | None, bool]:
        """Returns the exit code, or None if the probe ended it, and whether it ran out of time."""
        child = subprocess.Popen(
            argv,
            cwd=env["PWD"],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        deadline = time.monotonic() + limit_s
        try:
            while child.poll() is None:
                # The probe also reports at an exit, which may be a crash's. Only an exit code tells.
                if (disk.read_json(report) or {}).get("is_stopped"):
                    return None, False
                if time.monotonic() > deadline:
                    return None, True
                time.sleep(_POLL_S)
            return None if (disk.read_json(report) or {}).get("is_stopped") else child.returncode, False
        finally:
            _end_all(child)


def _end_all(child: subprocess.Popen[bytes]) -> None:
    """Every process below this one is a trial's. They must be gone, and their GPU memory with them, before the next."""
    deadline = time.monotonic() + 60
    while (others := processes.descendants(os.getpid())) and time.monotonic() < deadline:
        processes.send(signal.SIGKILL, child.pid, others)
        time.sleep(_POLL_S)
    if child.poll() is None:  # where there is no /proc to list them
        processes.send(signal.SIGKILL, child.pid, ())
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass

"""Proposals from any program on the laptop: the prompt on its standard input, the new file on its standard output."""

import contextlib
import os
import signal
import subprocess
import sys
from dataclasses import replace

from chisel.errors import UsageError
from chisel.optimize.proposers.base import Brief, Proposal, from_reply

_NOT_STARTED = (126, 127, 9009)  # of sh, and of cmd.exe


class Command:
    writes_code = True

    def __init__(self, line: str, cwd: str, limit_s: float = 1800) -> None:
        if not line.strip():
            raise UsageError("--proposer is empty.", "Give a command, such as 'claude -p'.")
        self._line, self._cwd, self._limit_s = line, cwd, limit_s
        self._has_failed = False
        self.name = "a command"  # its words may hold a key

    def propose(self, brief: Brief) -> Proposal:
        prompt = f"{brief.instructions}\n\n{brief.prompt()}".encode(errors="replace")
        with subprocess.Popen(
            self._line,
            shell=True,
            cwd=self._cwd,
            env={**os.environ, "CHISEL_VARIANT": brief.id, "CHISEL_PARENT": str(brief.parent.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as program:
            try:
                reply = program.communicate(prompt, self._limit_s)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                return Proposal(None, problem=f"The proposer gave no answer within {self._limit_s:g} s.")
            finally:
                _end(program)
        if program.returncode in _NOT_STARTED:
            raise UsageError(f"--proposer could not be started (exit code {program.returncode}).", "Check its name.")
        has_failed_before, self._has_failed = self._has_failed, bool(program.returncode)
        if program.returncode and has_failed_before:
            raise UsageError(f"--proposer failed twice running, with exit code {program.returncode}.", "Correct it.")
        if program.returncode:
            return replace(
                from_reply(reply), source=None, problem=f"The proposer exited with code {program.returncode}."
            )
        return from_reply(reply)


def _end(program: subprocess.Popen[bytes]) -> None:
    if program.poll() is None:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                program.kill()
            else:
                os.killpg(program.pid, signal.SIGKILL)

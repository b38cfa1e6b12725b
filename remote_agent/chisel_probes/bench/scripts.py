"""Compares scripts that time and check themselves. Nothing that they say can be verified."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys

from chisel_probes.bench.results import STAGES, Json, Rejected, Results

_MUST_AGREE = ("shape", "dtype", "iters", "seed", "protocol", "timing")


def compare(spec: Json, results: Results) -> None:
    roles, results.total = list(spec["sides"]), 1 + spec["trials"]
    times: dict[str, list[int]] = {role: [] for role in roles}
    for stage in STAGES:
        results.skip(stage, "the script checks itself")
    results.at("standard", "its own")
    for trial in range(1 + spec["trials"]):  # the first is the warm-up
        said = {role: _run(spec, role) for role in (roles if trial % 2 else roles[::-1])}
        for key in _MUST_AGREE:
            if any(line.get(key) != said["candidate"].get(key) for line in said.values()):
                raise Rejected("invalid", f"reports another {key} than the baseline")
        if trial:
            for role in roles:
                times[role].append(round(said[role]["ms"] * 1e6))
        results.advance("self-reported")
    sides = {role: {"trials_ns": found, "wall_trials_ns": None, "kernels": []} for role, found in times.items()}
    inputs = " ".join(f"{key}={said['candidate'][key]}" for key in _MUST_AGREE if key in said["candidate"])
    results.data["cases"].append(
        {"name": "self-reported", "inputs": inputs[:200], **({"sides": sides} if spec["trials"] else {})}
    )


def _run(spec: Json, role: str) -> Json:
    try:
        return _last_line(_output(spec["sides"][role]["path"], spec["timeout_s"]))
    except Rejected as rejected:
        rejected.subject = role
        raise


def _output(path: str, limit_s: float) -> str:
    command = [sys.executable, os.path.abspath(path)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True) as script:
        try:
            output = script.communicate(timeout=limit_s)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise Rejected("invalid", f"gave no answer within {limit_s:g} s", code="no_answer") from None
        finally:
            with contextlib.suppress(OSError):
                os.killpg(script.pid, signal.SIGKILL)
    sys.stderr.write(output[-2000:])
    if script.returncode and _found(output).get("ok") is not False:
        raise Rejected("invalid", f"exited with code {script.returncode}")
    return output


def _found(output: str) -> Json:
    for line in reversed(output.splitlines()):
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(data := json.loads(line), dict) and data.keys() & {"ms", "ok"}:
                return data
    return {}


def _last_line(output: str) -> Json:
    data = _found(output)
    if data.get("ok") is False:
        raise Rejected("incorrect", "reports that its output is wrong")
    ms = data.get("ms")
    if data.get("ok") is not True or type(ms) not in (int, float) or not 1e-6 <= (ms or 0) < 1e9:
        raise Rejected("invalid", 'printed no line such as {"ms": 1.5, "ok": true}')
    return data

"""Judges many problems with one import of PyTorch. Each gets a fork, so a crash or a hang costs only itself."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from typing import Callable

from chisel_probes.bench.results import Json

_BUILDS = "TORCH_EXTENSIONS_DIR"


def run(spec: Json, judge: Callable[[Json], int]) -> None:
    """Each result is saved as soon as it is reached, so that an interruption keeps it."""
    folder = os.path.dirname(spec["result"])
    with open(os.path.join(folder, "suite.json"), "w") as file:
        json.dump({"problems": [one["result"] for one in spec["problems"]], "unpaired": spec["unpaired"]}, file)
    for name in ("chisel_probes.bench.judge", "triton"):
        with contextlib.suppress(ImportError):  # each judge says what is missing
            importlib.import_module(name)
    own = [(number, one) for number, one in enumerate(spec["problems"]) if one.get("spec")]
    for done, (number, problem) in enumerate(own):
        print(f"[{done}/{len(own)}] {problem['result']['name']}", flush=True)
        result = os.path.join(folder, "problems", str(number), os.path.basename(spec["result"]))
        os.makedirs(os.path.dirname(result))
        if (child := os.fork()) == 0:
            _judge_and_exit({**problem["spec"], "result": result, "log": spec["log"]}, problem["result"], judge)
        os.waitpid(child, 0)
    print(f"[{len(own)}/{max(1, len(own))}] done", flush=True)


def _judge_and_exit(spec: Json, problem: Json, judge: Callable[[Json], int]) -> None:
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if _BUILDS in os.environ:  # many problems give their extensions one name
            os.environ[_BUILDS] = os.path.join(os.environ[_BUILDS], "suite", problem["candidate"].replace("/", "_"))
        judge(spec)
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stderr.flush()
        os._exit(0)

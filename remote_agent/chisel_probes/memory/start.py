"""A step's program: builds the tracer, and runs a command under it. It takes a JSON request, and the command."""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from chisel_agent import pick_kernels
from chisel_agent.steps import time_limit
from chisel_probes.memory import build


def variables(request: dict[str, Any]) -> dict[str, str]:
    cache, settings = request["cache"], dict(request["settings"])
    if request["vendor"] == "amd":
        loading = {"LD_PRELOAD": f"{build.amd_tracer(cache)}:{os.environ.get('LD_PRELOAD', '')}".rstrip(":")}
    else:
        api = build.find_api(request["nvcc"])
        settings.update(TRACER=build.nvidia_tracer(api, cache), NVCC=api.nvcc, CACHE=cache)
        settings["WAITING"] = pick_kernels.NEVER.pattern.replace("(?i)", "")
        loading = {"CUDA_INJECTION64_PATH": settings["TRACER"]}
        if "accesses" in settings["PROBES"]:
            settings["PATCH"] = build.patch(api, request["architectures"], cache)
        if "RANGE" in settings:
            loading["NVTX_INJECTION64_PATH"] = settings["TRACER"]
    settings["FROM_NS"] = time.time_ns() + round(1e9 * request["delay_s"]) if request["delay_s"] else 0
    settings["OWN"] = os.path.realpath(settings["OWN"])
    return {**loading, **{f"CHISEL_MEMORY_{name}": str(value) for name, value in settings.items()}}


def main() -> int:
    request, command = json.loads(sys.argv[1]), sys.argv[2:]
    try:
        os.environ.update(variables(request))
    except build.Unavailable as error:
        print("chisel-memory:", json.dumps(error.args))
        return 1
    os.makedirs(os.environ["CHISEL_MEMORY_FOLDER"], exist_ok=True)
    if not request["duration_s"]:
        os.execv(command[0], command)
    return time_limit.run(request["delay_s"] + request["duration_s"], command)


if __name__ == "__main__":
    sys.exit(main())

"""Turns an ncu report into JSON with NVIDIA's ncu_report module, in a fifth of the time of one `ncu --import`.

    export_ncu.py REPORT JSON [NCU [--code-only]]

With NCU, the module is the one that came with that program. chisel/profilers/ncu/read_json.py reads the result.
This is a program of its own on the laptop too, since a damaged report can crash that module.
"""

from __future__ import annotations

import glob
import importlib
import json
import math
import os
import re
import sys
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from chisel_agent import tool_paths
from chisel_agent.pick_kernels import LIBRARY

# The metric behind each count of an instruction.
COUNTS = {
    "executed": "inst_executed",
    "threads": "thread_inst_executed_true",
    "samples": "smsp__pcsamp_sample_count",
    "sectors": "memory_l2_theoretical_sectors_global",
    "ideal_sectors": "memory_l2_theoretical_sectors_global_ideal",
    "local_sectors": "memory_l2_theoretical_sectors_local",
    "wavefronts": "memory_l1_wavefronts_shared",
    "ideal_wavefronts": "memory_l1_wavefronts_shared_ideal",
}
_STALLS = {
    "long_sb": "long_scoreboard",
    "short_sb": "short_scoreboard",
    "lg": "lg_throttle",
    "mio": "mio_throttle",
    "math": "math_pipe_throttle",
    "tex": "tex_throttle",
    "dispatch": "dispatch_stall",
    "no_inst": "no_instructions",
    "sleep": "sleeping",
    "imc": "imc_miss",
    "gmma": "warpgroup_arrive",
    **{name: name for name in ("barrier", "branch_resolving", "drain", "membar", "misc")},
    **{name: name for name in ("not_selected", "selected", "wait")},
}
_PREDICATE = re.compile(r"^@\S+ ")

Json = Any


def _result(action: Any, is_code_only: bool) -> Json:
    name = action.name(action.NameBase_DEMANGLED)
    code = _instructions(action)
    if LIBRARY.search(name) and not any(one["place"] for one in code):
        code = by_opcode(code)
    values = ((metric, action[metric].value()) for metric in (() if is_code_only else action))
    metrics = {
        metric: (value, action[metric].unit() or "")
        for metric, value in values
        if isinstance(value, str) or (isinstance(value, (int, float)) and math.isfinite(value))
    }
    return {"kernel": name, "metrics": metrics, "instructions": code}


def _instructions(action: Any) -> list[Json]:
    """What the source page would show."""
    code: dict[int, Json] = {}
    files = {name: text.splitlines() for name, text in dict(action.source_files()).items()}
    names = {**COUNTS, **{short: f"smsp__pcsamp_warps_issue_stalled_{reason}" for short, reason in _STALLS.items()}}
    for field, name in names.items():
        metric = action.metric_by_name(name)
        if metric is None or not metric.has_correlation_ids():
            continue
        addresses = metric.correlation_ids()
        for index in range(metric.num_instances()):
            address = addresses.as_uint64(index)
            if address not in code and (text := " ".join((action.sass_by_pc(address) or "").split())):
                place = _place(action.source_info(address), files)
                code[address] = {"address": address, "text": text, "place": place, "stalls": {}}
            if address in code and (count := metric.as_uint64(index)):
                (code[address]["stalls"] if field in _STALLS else code[address])[field] = count
    return [code[address] for address in sorted(code)]


def _place(info: Any, files: dict[str, list[str]]) -> tuple[str, int, str] | None:
    if info is None:
        return None
    lines = files.get(info.file_name(), [])
    return info.file_name(), info.line(), lines[info.line() - 1].strip() if 0 < info.line() <= len(lines) else ""


def by_opcode(code: list[Json]) -> list[Json]:
    """A library's SASS can take megabytes, and only its sums are of use. Loading a constant is no arithmetic."""
    sums: dict[str, Json] = {}
    for one in code:
        text = _PREDICATE.sub("", one["text"]).split()[0] + (" -RZ, RZ" if "-RZ, RZ" in one["text"] else "")
        total = sums.setdefault(text, {"address": one["address"], "text": text, "place": None, "stalls": {}})
        for field in COUNTS.keys() & one.keys():
            total[field] = total.get(field, 0) + one[field]
        for reason, count in one["stalls"].items():
            total["stalls"][reason] = total["stalls"].get(reason, 0) + count
    return list(sums.values())


def _module_folders(tool: str) -> list[str]:
    """The ncu of a CUDA toolkit is a script, which starts the newest Nsight Compute beside it or in /opt/nvidia."""
    path = Path(os.path.realpath(tool_paths.resolve(tool, os.environ.get("PATH", ""))))
    near = [glob.escape(str(folder)) for folder in list(path.parents)[:3]]
    patterns = [*near, *(f"{folder}/nsight-compute*" for folder in near[:2]), "/opt/nvidia/nsight-compute/*"]
    return [one for pattern in patterns for one in sorted(glob.glob(f"{pattern}/extras/python"), reverse=True)]


def main(report: str, result: str, tool: str | None = None, *flags: str) -> None:
    sys.path[:0] = _module_folders(tool)[:1] if tool else []
    ncu_report = importlib.import_module("ncu_report")
    actions = [action for recorded_range in ncu_report.load_report(report) for action in recorded_range]
    results = [_result(action, "--code-only" in flags) for action in actions]
    Path(result).write_text(json.dumps({"chisel_ncu": 1, "results": results}))


if __name__ == "__main__":
    main(*sys.argv[1:])

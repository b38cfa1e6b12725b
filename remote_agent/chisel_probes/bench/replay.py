"""Calls the candidate in a plain loop, for the profilers of --explain."""

from __future__ import annotations

import torch

from chisel_probes.bench import inline_cuda, resources, tensors
from chisel_probes.bench.forms import EntryPoint
from chisel_probes.bench.inputs import InputMaker
from chisel_probes.bench.results import Json


def run(spec: Json) -> None:
    case = spec["cases"][0]
    dtype = tensors.dtype_of(case["dtype"]) if case["dtype"] else None
    resources.use_own_build_folder("candidate")
    if spec["compiling"]:
        inline_cuda.install()
    with torch.no_grad():
        reference, candidate = (EntryPoint(spec, role, 0) for role in ("reference", "candidate"))
        reference.arguments = case.get("arguments", {})
        inputs = InputMaker(reference).draw(case["shape"] and tuple(case["shape"]), dtype, "standard", 0)
        candidate.prepare(dtype, reference.init_inputs())
        candidate(inputs)  # compiling and tuning
        for _ in range(spec["replays"]):
            torch.cuda.synchronize()
            with torch.cuda.nvtx.range(spec["range"]):
                candidate(inputs)
        torch.cuda.synchronize()

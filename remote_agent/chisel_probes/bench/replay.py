"""Calls the candidate in a plain loop, for the profilers of --explain."""

from __future__ import annotations

import torch

from chisel_probes.bench import resources, tensors
from chisel_probes.bench.findings import Json
from chisel_probes.bench.forms import Subject
from chisel_probes.bench.inputs import Draws


def run(order: Json) -> None:
    case = order["cases"][0]
    dtype = tensors.dtype_of(case["dtype"]) if case["dtype"] else None
    resources.use_own_build_folder("candidate")
    with torch.no_grad():
        reference, candidate = (Subject(order, role, 0) for role in ("reference", "candidate"))
        inputs = Draws(reference).draw(case["shape"] and tuple(case["shape"]), dtype, "standard", 0)
        candidate.prepare(dtype, reference.init_inputs())
        candidate(inputs)  # compiling and tuning
        for _ in range(order["replays"]):
            torch.cuda.synchronize()
            with torch.cuda.nvtx.range(order["range"]):
                candidate(inputs)
        torch.cuda.synchronize()

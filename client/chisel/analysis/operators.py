"""Adds what PyTorch's operators tell: the rate of each matrix product, and a name for each library kernel."""

import math
import re
from dataclasses import replace

from chisel.analysis import peaks
from chisel.model.profile import Operator
from chisel.model.run import Profile
from chisel.model.units import amount
from chisel_agent.pick_kernels import LIBRARY

_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")
_TENSOR = re.compile(r"([\w:]*)\[([\d, ]{1,200})\]")
_PRECISIONS = {"Half": "tensor_fp16", "BFloat16": "tensor_fp16", "float": "fp32", "double": "tensor_fp64"}
# nsys's ranges give no types, so there the kernel's name has to tell.
_KERNEL_PRECISIONS = (
    ("tensor_tf32", r"tf32|^nvjet_(sm\d+_)?sss"),
    ("tensor_fp16", r"b?f16|fp16|^nvjet_(sm\d+_)?[th]s"),
    ("fp32", r"simt_sgemm|_sgemm|f32f32_f32f32_f32"),
)
_NEARLY_ALL = 0.9
_MOST_TENSORS = 3


def explain(profile: Profile) -> None:
    if not profile.operators:
        return
    known = peaks.find(profile.gpu.name)
    profile.operators = [_with_rate(one, known.flops_per_s if known else {}) for one in profile.operators]
    launchers: dict[str, list[Operator]] = {}
    for operator in profile.operators:
        for name in operator.kernels:
            launchers.setdefault(name, []).append(operator)
    for kernel in profile.kernels:
        if (own := launchers.get(kernel.name)) and LIBRARY.search(kernel.name):
            main = max(own, key=lambda operator: operator.kernels[kernel.name])
            kernel.operator = f"{main.name.removeprefix('aten::')} {_briefly(main.shapes or '')}".rstrip()
            if main.kernels[kernel.name] < _NEARLY_ALL * sum(one.kernels[kernel.name] for one in own):
                kernel.operator += f" and {amount(len(own) - 1, 'other call')}"


def _briefly(shapes: str) -> str:
    tensors = [found[0] for found in _TENSOR.finditer(shapes)]
    return shapes if len(tensors) <= _MOST_TENSORS else ", ".join([*tensors[:_MOST_TENSORS], "..."])


def _with_rate(operator: Operator, rates: dict[str, float]) -> Operator:
    tensors = _TENSOR.findall(operator.shapes or "")[-2:]  # a bias comes before the two factors
    if operator.name not in _PRODUCTS or len(tensors) < 2 or not operator.gpu_ns:
        return operator
    left, right = ([int(size) for size in re.findall(r"\d{1,12}", sizes)] for _, sizes in tensors)
    if not 2 <= len(left) == len(right) <= 3 or left[-1] != right[-2]:
        return operator
    rate = 2e9 * math.prod(left) * right[-1] * operator.count / operator.gpu_ns
    precision = _PRECISIONS.get(tensors[0][0], "")
    if not tensors[0][0]:
        main = next(iter(operator.kernels), "")
        precision = next((name for name, pattern in _KERNEL_PRECISIONS if re.search(pattern, main)), "")
    if precision == "fp32" and any(re.search("tf32|tensorop|nvjet", name) for name in operator.kernels):
        precision = "tensor_tf32"
    share_pct = round(100 * rate / rates[precision], 1) if precision in rates else None
    return replace(operator, flops_per_s=round(rate, 0), share_of_peak_pct=share_pct)

"""Finds runs of a framework's kernels that one fused kernel could replace."""

import re

import numpy as np

from chisel.analysis.timeline import kernel_kinds
from chisel.analysis.timeline.gpu_time import Blame
from chisel.analysis.timeline.launches import Launches
from chisel.model import columns
from chisel.model.columns import Column, Mask

_SOFTMAX = re.compile(r"(?i)^(?!.*LogSoftMax)(?!triton_).*at::native.*softmax|^void .{0,30}softmax_warp_")
_EAGER = re.compile(r"at::native::")
_MOST_BETWEEN_PRODUCTS = 12


def measure(launches: Launches, inside: Column) -> tuple[Blame, Blame]:
    """Returns the time that written-out attention takes between its products, and what fusing the rest could save."""
    inside = inside[~launches.are(kernel_kinds.COMMUNICATION)[inside]]
    durations_ns = launches.durations_ns[inside]
    is_elementwise = (launches.are(kernel_kinds.ELEMENTWISE) & launches.match(_EAGER))[inside]
    is_attention, attentions = _attention(launches, inside, is_elementwise)
    is_elementwise &= ~is_attention
    # A fused kernel still has to do the work of its longest part.
    chain = np.cumsum(columns.changes(is_elementwise))[is_elementwise]
    firsts = np.flatnonzero(columns.changes(chain))
    kept_ns = np.maximum.reduceat(durations_ns[is_elementwise], firsts).sum() if len(firsts) else 0
    return (
        Blame(int(durations_ns[is_attention].sum()), attentions, launches=inside[is_attention]),
        Blame(int(durations_ns[is_elementwise].sum() - kept_ns), len(chain) - len(firsts)),
    )


def _attention(launches: Launches, inside: Column, is_elementwise: Mask) -> tuple[Mask, int]:
    """Attention is a softmax between two matrix products, with nothing else but a few elementwise kernels."""
    is_product, is_softmax = launches.are(kernel_kinds.GEMM)[inside], launches.match(_SOFTMAX)[inside]
    stretch = np.cumsum(is_product)
    count = int(is_product.sum()) + 1
    softmaxes, strangers, lengths = (
        np.bincount(stretch[chosen], minlength=count)
        for chosen in (is_softmax, ~(is_product | is_softmax | is_elementwise), ~is_product)
    )
    is_found = (softmaxes == 1) & (strangers == 0) & (lengths <= _MOST_BETWEEN_PRODUCTS)
    is_found[[0, -1]] = False
    return is_found[stretch] & ~is_product, int(is_found.sum())

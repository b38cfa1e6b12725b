# /// script
# dependencies = ["torch", "triton"]
# ///
"""Badly configured: chisel optimize examples/bench/untuned_softmax.py --tune BLOCK=64,512,4096 --tune WARPS=1,4,8"""

import torch
import triton
import triton.language as tl

BLOCK = 64
WARPS = 8


def reference(inputs):
    return torch.softmax(inputs[0], -1)


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    row, top, total = tl.program_id(0).to(tl.int64) * width, -1e30, 0.0
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + columns, columns < width, -float("inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(values))
        top, total = higher, total * tl.exp(top - higher) + tl.sum(tl.exp(values - higher))
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + columns, columns < width).to(tl.float32)
        tl.store(out + row + columns, tl.exp(values - top) / total, columns < width)


def run(inputs):
    (x,) = inputs
    out = torch.empty_like(x)
    softmax[(x.numel() // x.shape[-1],)](x, out, x.shape[-1], BLOCK=BLOCK, num_warps=WARPS)
    return out

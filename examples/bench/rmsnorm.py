# /// script
# dependencies = ["torch", "triton"]
# ///
"""A residual add and an RMSNorm, fused into one Triton kernel: chisel sweep examples/bench/rmsnorm.py"""

import torch
import triton
import triton.language as tl

EPSILON = 1e-6
ELEMENTS_A_WARP = 512


def make_inputs(shape, dtype, mode):
    return [torch.randn(shape, dtype=dtype), torch.randn(shape, dtype=dtype), torch.randn(shape[-1], dtype=dtype)]


def reference(inputs):
    x, residual, weight = inputs
    total = x.float() + residual.float()
    scale = torch.rsqrt(total.square().mean(-1, keepdim=True) + EPSILON)
    return (total * scale * weight.float()).to(x.dtype)


@triton.jit
def residual_rmsnorm(x, residual, weight, out, width, epsilon, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    places = tl.program_id(0).to(tl.int64) * width + columns
    total = tl.load(x + places, inside, 0.0).to(tl.float32) + tl.load(residual + places, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(total * total) / width + epsilon)
    tl.store(out + places, total * scale * tl.load(weight + columns, inside).to(tl.float32), inside)


def run(inputs):
    x, residual, weight = inputs
    out, width = torch.empty_like(x), x.shape[-1]
    block = triton.next_power_of_2(width)
    warps = min(16, max(1, block // ELEMENTS_A_WARP))
    residual_rmsnorm[(x.numel() // width,)](x, residual, weight, out, width, EPSILON, BLOCK=block, num_warps=warps)
    return out

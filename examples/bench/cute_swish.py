# /// script
# dependencies = ["torch", "nvidia-cutlass-dsl"]
# ///
"""CuTe DSL, in krnl's form: chisel optimize examples/bench/cute_swish.py --tune THREADS=64,256 --tune VECTOR=1,4"""

import cutlass.cute as cute
import torch
from cutlass.cute.runtime import from_dlpack

ELEMENTS = 1 << 24
THREADS = 64
VECTOR = 1

compiled = {}


@cute.kernel
def swish_kernel(x: cute.Tensor, out: cute.Tensor):
    index = cute.arch.block_idx()[0] * THREADS + cute.arch.thread_idx()[0]
    if index < cute.size(x, mode=[1]):
        values = x[None, index].load()
        out[None, index].store(values / (1.0 + cute.exp(-1.0 * values)))


@cute.jit
def swish(x: cute.Tensor, out: cute.Tensor):
    tiles = [cute.zipped_divide(tensor, (VECTOR,)) for tensor in (x, out)]
    blocks = cute.ceil_div(cute.size(tiles[0], mode=[1]), THREADS)
    swish_kernel(*tiles).launch(grid=(blocks, 1, 1), block=(THREADS, 1, 1))


def swish_launch(x):
    assert x.numel() % VECTOR == 0
    out = torch.empty_like(x)
    tensors = [from_dlpack(tensor.view(-1), assumed_align=16) for tensor in (x, out)]
    if (x.numel(), x.dtype) not in compiled:
        compiled[x.numel(), x.dtype] = cute.compile(swish, *tensors)
    compiled[x.numel(), x.dtype](*tensors)
    return out


def swish_ref(x):
    return x * torch.sigmoid(x)


def get_test_inputs():
    return (torch.randn(ELEMENTS),)

# /// script
# dependencies = ["torch", "triton"]
# ///
"""A row-wise softmax in Triton, checked against PyTorch.

chisel profile -f examples/triton_softmax.py
"""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_rows(source, result, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    inside = columns < width
    row = tl.load(source + offsets, mask=inside, other=float("-inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(result + offsets, weights / tl.sum(weights, axis=0), mask=inside)


rows, width = 8192, 1000
x = torch.randn(rows, width, device="cuda")
y = torch.empty_like(x)
for _ in range(5):
    softmax_rows[(rows,)](x, y, width, BLOCK=triton.next_power_of_2(width))
torch.testing.assert_close(y.cpu(), torch.softmax(x.cpu(), dim=1))
print("softmax matches PyTorch")

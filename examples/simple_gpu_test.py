# /// script
# dependencies = ["torch"]
# ///
"""The smallest PyTorch program worth profiling: a matrix product and a reduction.

chisel profile -f examples/simple_gpu_test.py
"""

import torch

x = torch.randn(2048, 2048, device="cuda")
for _ in range(3):
    y = torch.relu(x @ x)
print(f"{torch.cuda.get_device_name()}: mean {y.mean().item():.3f}")

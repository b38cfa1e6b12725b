# /// script
# dependencies = ["torch"]
# ///
"""Five training steps of a small network, with an NVTX range around each.

chisel profile -f examples/torch_train.py
"""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batch = torch.randn(512, 1024)

for step in range(5):
    with torch.cuda.nvtx.range("step"):
        inputs = batch.cuda()
        loss = nn.functional.mse_loss(model(inputs), inputs)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")

# /// script
# dependencies = ["torch"]
# ///
"""A few training steps, for `chisel profile --memory=tensors,timeline -f train_step.py`."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(8192, 256)
        self.hidden = nn.Linear(256, 1024)
        self.head = nn.Linear(1024, 10)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        vectors = self.embedding(tokens)
        return self.head(self.hidden(vectors).relu())


torch.manual_seed(0)
net = Net().cuda()
optimizer = torch.optim.Adam(net.parameters())
tokens = torch.arange(0, 8192, 4, device="cuda")
labels = tokens % 10
forgotten = torch.empty(1 << 22, device="cuda")
for step in range(3):
    with torch.cuda.nvtx.range(f"step {step}"):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(tokens), labels)
        loss.backward()
        optimizer.step()
    print(f"step {step}: loss {loss.item():.6f}")

"""Nothing to fix: a compiled stack of gated MLPs in bf16, with a fused optimizer and large batches."""
import argparse
import time

import torch
import torch.nn as nn
import torch.nn.functional as F

p = argparse.ArgumentParser()
p.add_argument("--steps", type=int, default=20)
args = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"


class Gated(nn.Module):
    def __init__(self, dim=2048):
        super().__init__()
        self.norm = nn.RMSNorm(dim)
        self.up, self.down = nn.Linear(dim, 8 * dim, bias=False), nn.Linear(4 * dim, dim, bias=False)

    def forward(self, x):
        gate, value = self.up(self.norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * value)


torch.manual_seed(0)
with torch.device(dev):
    model = nn.Sequential(*(Gated() for _ in range(3))).bfloat16()
    x = torch.randn(16384, 2048).bfloat16()
opt = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
model = torch.compile(model)
for step in range(args.steps + 3):
    if step == 3:
        loss.item()
        t0 = time.perf_counter()
    loss = F.mse_loss(model(x), x)
    opt.zero_grad()
    loss.backward()
    opt.step()
last = loss.item()
print(f"STEP_MS {(time.perf_counter() - t0) / args.steps * 1e3:.3f} loss {last:.3f}")

"""A next-item recommender in bf16, with as many outputs as the catalogue has items."""
import argparse
import time

import torch
import torch.nn as nn
import torch.nn.functional as F

p = argparse.ArgumentParser()
p.add_argument("--fixed", action="store_true", help="pad the catalogue to a multiple of 64")
p.add_argument("--steps", type=int, default=20)
args = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"
ITEMS = 62_423


class Recommender(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.history = nn.EmbeddingBag(ITEMS, 1024)
        self.tower = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 1024))
        self.scores = nn.Linear(1024, outputs, bias=False)

    def forward(self, seen):
        user = self.tower(self.history(seen))
        return self.scores(user)


torch.manual_seed(0)
with torch.device(dev):
    model = Recommender(ITEMS + -ITEMS % 64 if args.fixed else ITEMS).bfloat16()
opt = torch.optim.Adam(model.parameters(), fused=True)
for step in range(args.steps + 3):
    if step == 3:
        loss.item()
        t0 = time.perf_counter()
    seen = torch.randint(ITEMS, (8192, 9), device=dev)
    loss = F.cross_entropy(model(seen[:, :-1]), seen[:, -1])
    opt.zero_grad()
    loss.backward()
    opt.step()
last = loss.item()
print(f"STEP_MS {(time.perf_counter() - t0) / args.steps * 1e3:.3f} loss {last:.3f}")

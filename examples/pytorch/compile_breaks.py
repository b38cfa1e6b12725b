"""A compiled model that checks its activations for NaNs in Python, which cuts the graph at each check."""
import argparse
import time

import torch
import torch.nn as nn
import torch.nn.functional as F

p = argparse.ArgumentParser()
p.add_argument("--fixed", action="store_true", help="no checks inside the model")
p.add_argument("--steps", type=int, default=300)
args = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.d, self.out = (nn.Linear(512, 512) for _ in range(5))

    def forward(self, x):
        x = F.gelu(self.a(x))
        if not args.fixed and x.isnan().any():
            print("NaN after a")
        x = x + F.gelu(self.b(x))
        if not args.fixed and x.isnan().any():
            print("NaN after b")
        x = x + F.gelu(self.c(x))
        if not args.fixed and x.isnan().any():
            print("NaN after c")
        x = x + F.gelu(self.d(x))
        if not args.fixed and x.isnan().any():
            print("NaN after d")
        return self.out(x).sigmoid()


torch.manual_seed(0)
model = torch.compile(Ranker().to(dev, torch.bfloat16).eval())
features = torch.randn(8192, 512, device=dev, dtype=torch.bfloat16)
with torch.no_grad():
    for step in range(args.steps + 5):
        if step == 5:
            scores.sum().item()
            t0 = time.perf_counter()
        scores = model(features)
scores.sum().item()
print(f"STEP_MS {(time.perf_counter() - t0) / args.steps * 1e3:.3f}")

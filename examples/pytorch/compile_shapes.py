"""A model that is compiled for static shapes, and then fed a new sequence length every few batches."""
import argparse
import time

import torch
import torch.nn as nn
import torch.nn.functional as F

p = argparse.ArgumentParser()
p.add_argument("--fixed", action="store_true", help="pad every batch to one length")
p.add_argument("--steps", type=int, default=28)
args = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(8192, 2048), nn.LayerNorm(2048)
        self.up, self.down = nn.Linear(2048, 8192), nn.Linear(8192, 2048)

    def forward(self, tokens):
        x = self.embed(tokens)
        return (x + self.down(F.gelu(self.up(self.norm(x))))).argmax(-1)


torch.manual_seed(0)
model = torch.compile(Tagger().to(dev, torch.bfloat16).eval(), dynamic=False)
with torch.no_grad():
    for step in range(args.steps + 4):
        if step == 4:
            tags.sum().item()
            t0 = time.perf_counter()
        tokens = torch.randint(8192, (64, 456 + step // 4 * 8), device=dev)
        if args.fixed:
            tokens = F.pad(tokens, (0, -tokens.shape[1] % 512))
        tags = model(tokens)
tags.sum().item()
print(f"STEP_MS {(time.perf_counter() - t0) / args.steps * 1e3:.3f}")

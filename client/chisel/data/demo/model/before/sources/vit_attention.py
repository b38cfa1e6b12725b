"""Inference with a vision transformer at high resolution, whose attention is written with einsum."""
import argparse
import time

import torch
import torch.nn as nn
import torch.nn.functional as F

p = argparse.ArgumentParser()
p.add_argument("--fixed", action="store_true", help="scaled_dot_product_attention")
p.add_argument("--steps", type=int, default=16)
args = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self, dim=768, heads=12):
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.qkv, self.proj = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.mlp = nn.Sequential(nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim))

    def attend(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if args.fixed:
            out = F.scaled_dot_product_attention(q, k, v)
        else:
            dots = torch.einsum("bhid,bhjd->bhij", q, k) * q.shape[-1] ** -0.5
            out = torch.einsum("bhij,bhjd->bhid", dots.softmax(dim=-1), v)
        return self.proj(out.transpose(1, 2).flatten(2))

    def forward(self, x):
        x = x + self.attend(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Linear(768, 768), nn.Linear(768, 1000)
        self.blocks = nn.Sequential(*(Block() for _ in range(12)))

    def forward(self, patches):
        return self.head(self.blocks(self.patches(patches)).mean(1))


torch.manual_seed(0)
with torch.device(dev):
    model = ViT().half().eval()
    patches = torch.randn(16, 1024, 768).half()
with torch.inference_mode():
    for step in range(args.steps + 3):
        if step == 3:
            t0 = time.perf_counter()
        classes = model(patches).argmax(-1).tolist()
print(f"STEP_MS {(time.perf_counter() - t0) / args.steps * 1e3:.3f}")

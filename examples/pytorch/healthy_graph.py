"""Nothing to fix: a bf16 encoder that serves batches by replaying one CUDA graph."""
import argparse
import time

import torch
import torch.nn as nn
import torch.nn.functional as F

p = argparse.ArgumentParser()
p.add_argument("--steps", type=int, default=60)
args = p.parse_args()


class Layer(nn.Module):
    def __init__(self, dim=2048):
        super().__init__()
        self.qkv, self.up, self.down = nn.Linear(dim, 3 * dim), nn.Linear(dim, 4 * dim), nn.Linear(4 * dim, dim)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 16, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        hidden = self.up(x).relu_()
        return F.layer_norm(self.down(hidden), x.shape[-1:])


torch.manual_seed(0)
with torch.device("cuda"), torch.no_grad():
    model = nn.Sequential(*(Layer() for _ in range(6))).bfloat16()
    batch = torch.randn(16, 512, 2048).bfloat16()
    model(batch)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        encoded = model(batch)
for step in range(args.steps + 3):
    if step == 3:
        torch.cuda.synchronize()
        t0 = time.perf_counter()
    batch.normal_()
    graph.replay()
torch.cuda.synchronize()
print(f"STEP_MS {(time.perf_counter() - t0) / args.steps * 1e3:.3f}")

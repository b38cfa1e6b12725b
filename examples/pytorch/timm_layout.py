"""A timm ResNet under autocast, left in NCHW, so that cuDNN converts the layout around every convolution."""
import argparse
import time

import timm
import torch
import torch.nn.functional as F

p = argparse.ArgumentParser()
p.add_argument("--fixed", action="store_true", help="channels_last")
p.add_argument("--steps", type=int, default=16)
args = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"
layout = torch.channels_last if args.fixed else torch.contiguous_format

torch.manual_seed(0)
model = timm.create_model("resnet34", num_classes=1000).to(dev, memory_format=layout)
opt = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
images = torch.randn(384, 3, 224, 224, device=dev).contiguous(memory_format=layout)
labels = torch.randint(1000, (384,), device=dev)
for step in range(args.steps + 3):
    if step == 3:
        loss.item()
        t0 = time.perf_counter()
    with torch.autocast(dev, torch.bfloat16):
        loss = F.cross_entropy(model(images), labels)
    opt.zero_grad()
    loss.backward()
    opt.step()
last = loss.item()
print(f"STEP_MS {(time.perf_counter() - t0) / args.steps * 1e3:.3f} loss {last:.3f}")

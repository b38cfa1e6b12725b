"""An evaluation that counts each class's hits in a Python loop over the batch."""
import argparse
import time

import torch
import torchvision

p = argparse.ArgumentParser()
p.add_argument("--fixed", action="store_true", help="count on the GPU")
p.add_argument("--steps", type=int, default=30)
args = p.parse_args()
dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
model = torchvision.models.resnet18(num_classes=10).to(dev, torch.half, memory_format=torch.channels_last).eval()
images = torch.randn(1024, 3, 96, 96, device=dev).half().contiguous(memory_format=torch.channels_last)
labels = torch.randint(10, (1024,), device=dev)
hits = torch.zeros(10, device=dev) if args.fixed else [0] * 10
with torch.no_grad():
    for step in range(args.steps + 3):
        if step == 3:
            float(sum(hits))
            t0 = time.perf_counter()
        is_right = model(images).argmax(1) == labels
        if args.fixed:
            hits.index_add_(0, labels, is_right.float())
        else:
            for label, right in zip(labels, is_right):
                hits[label.item()] += right.item()
total = float(sum(hits))
print(f"STEP_MS {(time.perf_counter() - t0) / args.steps * 1e3:.3f} hits {total:.0f}")

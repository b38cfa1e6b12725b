"""Twenty launches, so that nearly all of its time is start-up."""

import torch

torch.manual_seed(0)
values = torch.rand(1 << 20, device="cuda" if torch.cuda.is_available() else "cpu")
for _ in range(10):
    values = values.sin() * 2
print(f"{values.sum().item():.1f}")

"""Under torchrun, each rank launches a kernel of its own, as often as its number plus three. They may share a GPU."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
values = torch.ones(1 << 20, device=f"cuda:{rank % torch.cuda.device_count()}")
for _ in range(rank + 3):
    (values.sin, values.cos)[rank]()
torch.cuda.synchronize()
dist.barrier()
dist.destroy_process_group()

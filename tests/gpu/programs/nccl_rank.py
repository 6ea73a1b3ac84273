"""A PyTorch rank that joins its gang over NCCL, reports a sum, and keeps its GPU busy."""

import report
import torch
import torch.distributed as dist

torch.cuda.set_device(report.LOCAL_RANK)
dist.init_process_group("nccl")


def sum_over_ranks(number):
    tensor = torch.tensor([float(number)], device="cuda")
    dist.all_reduce(tensor)
    return tensor.item()


memory = torch.ones(report.MEMORY_MIB << 20, dtype=torch.uint8, device="cuda")
total = sum_over_ranks(report.RANK + 1)
report.write(sum=total, nccl=torch.cuda.nccl.version(), torch=torch.__version__)
while not sum_over_ranks(report.told_to_stop()):
    for _ in range(100):  # With one rank, NCCL has no work for the GPU.
        memory.add_(1)
dist.destroy_process_group()

"""An ordinary DistributedDataParallel script. It knows nothing of Gangline.

gangline run --gpus 2 -- python examples/pytorch_ddp.py
"""

import hashlib
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
else:
    device = torch.device("cpu")
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

torch.manual_seed(dist.get_rank())  # Each rank has its own data and its own first weights.
inputs = torch.randn(512, 8, device=device)
targets = inputs.sin().sum(dim=1, keepdim=True)
network = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
model = DistributedDataParallel(network)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step in range(101):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    if step % 25 == 0:
        print(f"step {step} loss {loss.item():.4f}")

weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
digest = hashlib.sha256(weights.tobytes()).hexdigest()[:16]
print(f"rank {dist.get_rank()} of {dist.get_world_size()} ends with weights {digest}")

# While the model holds the group, Gloo's threads can outlive it and abort Python's exit.
dist.barrier()
del model, loss
dist.destroy_process_group()

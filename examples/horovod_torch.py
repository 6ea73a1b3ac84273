"""An ordinary Horovod script. It needs neither horovodrun, MPI nor ssh.

gangline run --gpus 2 -- python examples/horovod_torch.py
"""

from hashlib import sha256

import horovod.torch as hvd
import torch

hvd.init()
if torch.cuda.is_available():
    torch.cuda.set_device(hvd.local_rank())
    torch.set_default_device("cuda")

torch.manual_seed(hvd.rank())  # Each rank has its own data and its own first weights.
points = torch.randn(512, 10)
labels = points[:, :3].argmax(dim=1)
model = torch.nn.Linear(10, 3)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(
    torch.optim.SGD(model.parameters(), lr=0.5), named_parameters=model.named_parameters()
)

for step in range(101):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(points), labels)
    loss.backward()
    optimizer.step()
    if step % 25 == 0:
        print(f"step {step} loss {loss.item():.4f}")

digest = sha256(b"".join(p.detach().cpu().numpy().tobytes() for p in model.parameters()))
print(f"rank {hvd.rank()} of {hvd.size()} ends with weights {digest.hexdigest()[:16]}")

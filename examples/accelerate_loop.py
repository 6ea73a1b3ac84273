"""An ordinary Accelerate training loop, run with no `accelerate launch`.

gangline run --gpus 2 -- python examples/accelerate_loop.py
"""

import hashlib

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator()
torch.manual_seed(0)
inputs = torch.randn(1536, 8)
loader = DataLoader(TensorDataset(inputs, inputs.sin().sum(dim=1, keepdim=True)), batch_size=64)
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

for epoch in range(5):
    for features, targets in loader:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(features), targets)
        accelerator.backward(loss)
        optimizer.step()
    accelerator.print(f"epoch {epoch} loss {loss.item():.4f}")

weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
digest = hashlib.sha256(weights.tobytes()).hexdigest()[:16]
print(f"rank {accelerator.process_index} of {accelerator.num_processes} ends with weights {digest}")
accelerator.end_training()

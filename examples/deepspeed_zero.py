"""An ordinary DeepSpeed script with ZeRO, run with no `deepspeed` launcher.

gangline run --gpus 2 -- python examples/deepspeed_zero.py
"""

import hashlib

import deepspeed
import torch
from torch import nn
from torch.utils.data import TensorDataset

CONFIG = {
    "train_micro_batch_size_per_gpu": 64,
    "optimizer": {"type": "Adam", "params": {"lr": 0.01, "torch_adam": True}},
    "zero_optimization": {"stage": 1, "reduce_bucket_size": 10_000},
}

torch.manual_seed(0)
inputs = torch.randn(1536, 8)
dataset = TensorDataset(inputs, inputs.sin().sum(dim=1, keepdim=True))
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
engine, _, loader, _ = deepspeed.initialize(
    model=model, model_parameters=model.parameters(), training_data=dataset, config=CONFIG
)

for epoch in range(5):
    for features, targets in loader:
        loss = nn.functional.mse_loss(engine(features.to(engine.device)), targets.to(engine.device))
        engine.backward(loss)
        engine.step()
    print(f"epoch {epoch} loss {loss.item():.4f}")

weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
digest = hashlib.sha256(weights.tobytes()).hexdigest()[:16]
print(f"rank {engine.global_rank} of {engine.world_size} ends with weights {digest}")
deepspeed.comm.barrier()
deepspeed.comm.destroy_process_group()

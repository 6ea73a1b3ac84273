"""An ordinary Lightning script, whose Trainer is told nothing of devices or hosts.

gangline run --hosts 2 --gpus-per-host 1 -- python examples/lightning_trainer.py
"""

import hashlib

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))

    def training_step(self, batch):
        features, targets = batch
        return nn.functional.mse_loss(self.network(features), targets)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


lightning.seed_everything(0)
inputs = torch.randn(1536, 8)
loader = DataLoader(TensorDataset(inputs, inputs.sin().sum(dim=1, keepdim=True)), batch_size=64)
model = Regression()
trainer = lightning.Trainer(max_epochs=5)
trainer.fit(model, loader)

weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
digest = hashlib.sha256(weights.tobytes()).hexdigest()[:16]
print(f"rank {trainer.global_rank} of {trainer.world_size} ends with weights {digest}")

"""An ordinary multi-process JAX script. Run it only with `--launcher jax`, or under Slurm.

gangline run --gpus 2 --launcher jax -- python examples/jax_data_parallel.py
"""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.distributed.initialize()

mesh = Mesh(np.array(jax.devices()), ("data",))
by_row = NamedSharding(mesh, PartitionSpec("data"))
own_rows = np.random.default_rng(jax.process_index()).normal(size=(512, 8)).astype(np.float32)
inputs = jax.make_array_from_process_local_data(by_row, own_rows)


@jax.jit
def train_step(weights, inputs):
    def loss_of(weights):
        return jnp.mean((inputs @ weights - jnp.sin(inputs).sum(axis=1)) ** 2)

    loss, gradient = jax.value_and_grad(loss_of)(weights)
    return weights - 0.05 * gradient, loss


weights = np.zeros(8, np.float32)
for step in range(101):
    weights, loss = train_step(weights, inputs)
    if step % 25 == 0:
        print(f"step {step} loss {float(loss):.4f}")

digest = hashlib.sha256(np.asarray(weights).tobytes()).hexdigest()[:16]
print(f"rank {jax.process_index()} of {jax.process_count()} ends with weights {digest}")

"""An ordinary MultiWorkerMirroredStrategy script. It reads its cluster from TF_CONFIG.

gangline run --gpus 2 --launcher tensorflow -- python examples/tensorflow_mirrored.py
"""

import hashlib

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank, world = strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync

tf.random.set_seed(rank)  # Each rank has its own data. The strategy shares rank 0's first weights.
inputs = tf.random.normal((512, 8))
targets = tf.reduce_sum(tf.sin(inputs), axis=1, keepdims=True)
with strategy.scope():
    model = tf.keras.Sequential(
        [tf.keras.Input((8,)), tf.keras.layers.Dense(32, "tanh"), tf.keras.layers.Dense(1)]
    )
    optimizer = tf.keras.optimizers.SGD(0.05)


@tf.function
def train_step():
    def on_replica():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(inputs) - targets)) / world
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return loss

    return strategy.reduce("SUM", strategy.run(on_replica), axis=None)


for step in range(101):
    loss = train_step()
    if step % 25 == 0:
        print(f"step {step} loss {float(loss):.4f}")

weights = b"".join(part.tobytes() for part in model.get_weights())
print(f"rank {rank} of {world} ends with weights {hashlib.sha256(weights).hexdigest()[:16]}")

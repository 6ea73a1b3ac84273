"""The demo's ranks: data-parallel logistic regression, each shard on its rank's own device."""

import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Step = Callable[[Vector], Vector]
"""Maps weights to one vector: the shard's mean gradient, followed by its mean loss."""

_SAMPLES, _FEATURES, _STEPS = 2048, 16, 60
_KERNEL = """
__kernel void terms(__global const float *x, __global const float *y, __global const float *w,
                    __global float *out, const int features) {
    const int sample = get_global_id(0);
    x += sample * features;
    out += sample * (features + 1);
    float logit = 0;
    for (int k = 0; k < features; k++) logit += w[k] * x[k];
    const float error = 1 / (1 + exp(-logit)) - y[sample];
    for (int k = 0; k < features; k++) out[k] = error * x[k];
    out[features] = fmax(logit, 0) - logit * y[sample] + log1p(exp(-fabs(logit)));
}
"""


def train(on_opencl: bool) -> None:
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    how, step = (_on_opencl if on_opencl else _on_numpy)(*_shard(rank))
    print(f"rank {rank} of {world} computes on {os.environ['GANGLINE_DEVICE_IDS']}, {how}")

    peers = _connect(rank, world)
    weights = np.zeros(_FEATURES, np.float32)
    for number in range(_STEPS + 1):
        mean = _average(step(weights), rank, peers)
        weights -= mean[:-1]
        if rank == 0 and number % 15 == 0:
            print(f"step {number:2}  loss {mean[-1]:.4f}")


def try_opencl() -> None:
    """Run one step with no peers. A driver that cannot run the kernel may abort the process."""
    _, step = _on_opencl(*_shard(0))
    step(np.zeros(_FEATURES, np.float32))


def _shard(rank: int) -> tuple[Vector, Vector]:
    truth = np.random.default_rng(0).normal(size=_FEATURES)
    x = np.random.default_rng(1 + rank).normal(size=(_SAMPLES, _FEATURES)).astype(np.float32)
    return x, (x @ truth > 0).astype(np.float32)


def _on_opencl(x: Vector, y: Vector) -> tuple[str, Step]:
    import pyopencl as cl
    import pyopencl.array

    context = cl.create_some_context(interactive=False)  # PYOPENCL_CTX picks our own device.
    queue = cl.CommandQueue(context)
    kernel = cl.Program(context, _KERNEL).build().terms
    device_x, device_y = (cl.array.to_device(queue, data) for data in (x, y))
    terms = cl.array.empty(queue, (_SAMPLES, _FEATURES + 1), np.float32)

    def step(weights: Vector) -> Any:
        arrays = (device_x, device_y, cl.array.to_device(queue, weights), terms)
        kernel(queue, (_SAMPLES,), None, *(array.data for array in arrays), np.int32(_FEATURES))
        return terms.get().mean(axis=0)

    device = context.devices[0]
    return f"OpenCL device {device.platform.get_devices().index(device)} ({device.name})", step


def _on_numpy(x: Vector, y: Vector) -> tuple[str, Step]:
    def step(weights: Vector) -> Vector:
        logit = x @ weights
        gradient = x.T @ (1 / (1 + np.exp(-logit)) - y) / _SAMPLES
        loss = np.mean(np.logaddexp(0, logit) - logit * y)
        return np.append(gradient, loss).astype(np.float32)

    return "with NumPy", step


def _connect(rank: int, world: int) -> list[socket.socket]:
    """Rank 0 gets a connection to every other rank, and they get one to it."""
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if rank == 0:
        with socket.create_server(address) as listener:
            return [listener.accept()[0] for _ in range(world - 1)]
    while True:
        try:
            return [socket.create_connection(address)]
        except ConnectionRefusedError:
            time.sleep(0.05)


def _average(own: Vector, rank: int, peers: list[socket.socket]) -> Vector:
    def receive(peer: socket.socket) -> Vector:
        return np.frombuffer(peer.recv(own.nbytes, socket.MSG_WAITALL), np.float32)

    if rank:
        peers[0].sendall(own.tobytes())
        return receive(peers[0])
    mean: Vector = np.mean([own, *map(receive, peers)], axis=0)
    for peer in peers:
        peer.sendall(mean.tobytes())
    return mean


def idle(cue: Path) -> None:
    while not cue.exists():
        time.sleep(0.05)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["train", library]:
            train(on_opencl=library == "opencl")
        case ["try-opencl"]:
            try_opencl()
        case ["idle", cue]:
            idle(Path(cue))
        case _:
            sys.exit("expected one of: train opencl, train numpy, try-opencl, idle FILE")

"""A PySpark application inside one job, with a task on each of the job's GPUs. It needs Java.

gangline run --gpus 2 --gpus-per-rank 2 -- python examples/spark_gpus.py
"""

import os
from pathlib import Path

from pyspark import BarrierTaskContext
from pyspark.sql import SparkSession

gpus = len(os.environ["GANGLINE_DEVICE_IDS"].split(","))
os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
spark = (
    # One worker on this host. A plain `local` master does not schedule GPUs.
    SparkSession.builder.master(f"local-cluster[1,{gpus},1024]")
    .config(
        "spark.worker.resource.gpu.discoveryScript", Path(__file__).resolve().with_suffix(".sh")
    )
    .config("spark.worker.resource.gpu.amount", gpus)
    .config("spark.executor.resource.gpu.amount", gpus)
    .config("spark.task.resource.gpu.amount", 1)
    .config("spark.ui.enabled", "false")
    .getOrCreate()
)


def find_gpu(_rows):
    """An address is a place among the GPUs that the job sees, as in `cuda:1`."""
    task = BarrierTaskContext.get()  # All run at once, as for training.
    task.barrier()
    (address,) = task.resources()["gpu"].addresses
    yield address, os.environ["GANGLINE_DEVICE_IDS"].split(",")[int(address)]


with spark:
    tasks = spark.sparkContext.parallelize(range(gpus), gpus).barrier().mapPartitions(find_gpu)
    for address, device in sorted(tasks.collect()):
        print(f"a task had address {address}, which is {device}")

"""A barrier stage with a task on each GPU of a gang. `spark_cluster.sh` says how to run it."""

import os

from pyspark import BarrierTaskContext
from pyspark.sql import SparkSession


def find_gpu(_rows):
    """An address is a place among the GPUs that this host's worker sees, as in `cuda:1`."""
    task = BarrierTaskContext.get()
    task.barrier()  # All run at once, as for training.
    (address,) = task.resources()["gpu"].addresses
    host = os.environ["GANGLINE_HOSTS"].split(",")[int(os.environ["NODE_RANK"])]
    yield host, os.environ["GANGLINE_DEVICE_IDS"].split(",")[int(address)]


with SparkSession.builder.getOrCreate() as spark:
    gpus = int(spark.conf.get("spark.cores.max"))
    tasks = spark.sparkContext.parallelize(range(gpus), gpus).barrier().mapPartitions(find_gpu)
    for host, device in sorted(tasks.collect()):
        print(f"a task on {host} had {device}")

#!/bin/sh
# Run a Spark application on all the GPUs of a gang, across its hosts. It needs Java and PySpark.
#
#   gangline run --gpus 16 --script -- examples/spark_cluster.sh examples/spark_barrier.py
set -eu
here=$(dirname "$0")
master=spark://$MASTER_ADDR:$MASTER_PORT

# Each host has its own settings. They hold the secret without which anyone could run code here.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
SPARK_SECRET=${SPARK_SECRET:-$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')}
export SPARK_SECRET SPARK_CONF_DIR="$work"
gpus=$(echo "$GANGLINE_DEVICE_IDS" | awk -F, '{print NF}')
cat >"$work/spark-defaults.conf" <<SETTINGS
spark.authenticate true
spark.authenticate.secret $SPARK_SECRET
spark.master.rest.enabled false
spark.ui.enabled false
spark.worker.resource.gpu.amount $gpus
spark.worker.resource.gpu.discoveryScript $(realpath "$here/spark_gpus.sh")
spark.executor.cores 1
spark.executor.resource.gpu.amount 1
spark.task.resource.gpu.amount 1
spark.scheduler.minRegisteredResourcesRatio 1
SETTINGS

if [ "$1" = --worker ]; then
  spark-class org.apache.spark.deploy.worker.Worker --webui-port 0 --work-dir "$work" \
    --cores "$gpus" --memory "${GANGLINE_MEMORY_MIB}m" "$2"
  exit
fi

spark-class org.apache.spark.deploy.master.Master --webui-port 0 \
  --host "$MASTER_ADDR" --port "$MASTER_PORT" &
gangline step --per-host -- "$0" --worker "$master" &
total=$(awk -F= '{gpus += $2} END {print gpus}' "$GANGLINE_HOSTFILE")
# When this ends, so does the job, and with it the master and the workers.
spark-submit --master "$master" --total-executor-cores "$total" \
  --conf "spark.driver.host=$MASTER_ADDR" "$@"

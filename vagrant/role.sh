#!/bin/bash
# role.sh prepare|master|agent|scheduler: what a machine runs once Gangline is installed on it.
# It reads NODE_NAME, NODE_ADDRESS, MASTER_ADDRESS and NODE_STATE, and `prepare` reads MESOS_SECRET.
set -euo pipefail
state=$NODE_STATE
authenticate=(--authenticate_http_readonly --authenticate_http_readwrite)

case ${1:-} in
prepare)
  install -d -m 700 "$state"
  python -Pm gangline.localcluster "$state/bin"
  credential="{\"principal\": \"gangline\", \"secret\": \"$MESOS_SECRET\"}"
  umask 077
  echo "$credential" >"$state/credential"
  echo "{\"credentials\": [$credential]}" >"$state/credentials"
  ;;
master)
  # With no ZooKeeper, agents return to a restarted master only after missing five pings, which by
  # default takes 75 s.
  exec "$state/bin/mesos-master" --ip="$NODE_ADDRESS" --work_dir="$state/master" \
    --agent_ping_timeout=3secs \
    --credentials="$state/credentials" "${authenticate[@]}" --authenticate_frameworks \
    --authenticate_http_frameworks --http_framework_authenticators=basic
  ;;
agent)
  # Two PoCL devices stand in for GPUs. The agent advertises more cpus than the VM has, so that
  # there are enough for a rank on each device.
  exec "$state/bin/mesos-agent" --ip="$NODE_ADDRESS" --work_dir="$state/agent" \
    --master="$MASTER_ADDRESS:5050" --hostname="$NODE_NAME" --no-switch_user \
    --http_credentials="$state/credentials" "${authenticate[@]}" \
    --resources='gpus:2;gpu_ids:{cpu-0,cpu-1};cpus:4;mem:2560;disk:4096' \
    --executor_environment_variables="{\"PATH\": \"$PATH\", \"GANGLINE_CPU_DEVICES\": \"2\",
      \"GANGLINE_RUNTIME_DIR\": \"$state/devices\"}"
  ;;
scheduler)
  exec gangline serve --master "$MASTER_ADDRESS:5050" --credential "$state/credential"
  ;;
*)
  echo "usage: $0 prepare|master|agent|scheduler" >&2
  exit 2
  ;;
esac

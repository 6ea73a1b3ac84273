#!/bin/bash
# provision.sh NAME ADDRESS MASTER_ADDRESS: make a Debian 12 machine the master or an agent.
set -euo pipefail
name=$1 address=$2 master=$3
source=/opt/gangline-source

export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
# Mesos needs libsasl2. Debian's PoCL, unlike the wheel, can compile for the newest processors.
apt-get install -qq --no-install-recommends python3-venv libsasl2-2 pocl-opencl-icd >/dev/null
python3 -m venv /opt/gangline
/opt/gangline/bin/pip install --quiet "$source"
ln -sf /opt/gangline/bin/gangline /usr/local/bin/gangline

install -d /etc/gangline
cat >/etc/gangline/node.env <<SETTINGS
NODE_NAME=$name
NODE_ADDRESS=$address
MASTER_ADDRESS=$master
NODE_STATE=/home/vagrant/node
PATH=/opt/gangline/bin:/usr/bin:/bin
SETTINGS
(
  set -a
  . /etc/gangline/node.env
  HOME=/home/vagrant setpriv --reuid vagrant --regid vagrant --init-groups \
    "$source/vagrant/role.sh" prepare
)

install -m 644 "$source/vagrant/gangline-node@.service" /etc/systemd/system
systemctl daemon-reload
roles=(agent)
[[ $address != "$master" ]] || roles=(master scheduler)
for role in "${roles[@]}"; do
  systemctl enable "gangline-node@$role"
  systemctl restart "gangline-node@$role"
done

# Any flag of `gangline serve` can be a key here. Relative paths start from this file's folder.
master: zk://zk1:2181,zk2:2181,zk3:2181/mesos
role: ml
credential: credential
listen: 0.0.0.0
tls_cert: tls/cert.pem
tls_key: tls/key.pem
url: https://scheduler.example.com:7470
log_format: json

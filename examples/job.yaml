# gangline run examples/job.yaml
name: ddp
command: python examples/pytorch_ddp.py
gpus: 2
memory_per_rank: 2G
env:
  TORCH_CPP_LOG_LEVEL: WARNING

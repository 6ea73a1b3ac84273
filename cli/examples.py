"""The examples at the foot of each command's --help."""

_EXAMPLES = {
    "submit": """
        --gpus 8 -- python train.py
        --gpus 16 --require 'memory>=40GiB' --time-limit 12h -- python train.py
        --sweep lr=0.1,0.01 --max-parallel 2 -- python train.py --lr {lr}
        --after 12 --upload . job.yaml
        --like 12 --gpus 32
    """,
    "run": """
        --gpus 8 -- python train.py
        --gpus 16 --per-host -- torchrun train.py
        -it --gpus 1 -- bash
        --gpus 16 --script -- ./job.sh
        --gpus 2 --cpu-devices 2 -- printenv RANK
    """,
    "list": "--state pending\n--name bert --since 2d\n12 --json",
    "status": "12",
    "why": "12",
    "logs": "-f 12 --tail 20\n12 --rank 0 --attempt 2",
    "clean": "12 13\n--older-than 7d",
    "wait": "12 && echo done",
    "cancel": "12 13\n--state pending\n12 --force",
    "requeue": "12",
    "stacks": "12",
    "retry": "12",
    "forward": "12 8888\n12 8080:jupyter",
    "ssh-config": ">> ~/.ssh/config",
    "step": "-- python train.py\n--per-host -- ./stage-data.sh\n--ranks 8 --gpus 0 -- ./actor",
    "exec": """
        12 -- nvidia-smi
        -it 12 -- bash
        12 --rank 3 -- sh -c 'ls -l /proc/$GANGLINE_RANK_PID/fd'
    """,
    "schema": "> job.schema.json",
    "update": "12 --time-limit 2d",
    "simulate": "trace.csv --nodes 64 --preemptible",
    "usage": """
        --since 2026-03-01 --until 2026-04-01 --by team --format csv
        --since 60d --format trace > trace.csv
    """,
    "reserve": "--gpus 16 --for vision --from 2d --until 4d",
    "reservations": "--cancel 3",
    "devices": "--topology\n--cluster\n--format mesos",
    "doctor": "--cluster\n--agent localhost:5051",
    "cordon": "gpu-3 --reason fans\ngpu-3 5",
    "drain": "gpu-3 --wait\ngpu-3 --by 30m --reason 'new driver'",
    "uncordon": "gpu-3",
    "serve": "--master zk://zk1:2181/mesos --role ml\n--config /etc/gangline/serve.yaml",
    "backup": "/mnt/backups/gangline.db",
    "cluster": "--agents 4 --gpus-per-agent 2",
    "login": "https://scheduler:7470",
}


def examples(command: str) -> str | None:
    lines = _EXAMPLES.get(command, "").strip().splitlines()
    shown = "".join(f"\n  gangline {command} {line.strip()}" for line in lines)
    return f"Examples:{shown}" if lines else None

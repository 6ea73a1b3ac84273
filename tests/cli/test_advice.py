"""The warnings that `submit` gives about a command, or about the script that it runs."""

import shlex

import pytest

from support.installation import Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server with no free GPU, so that nothing submitted here ever runs."""
    with Site(tmp_path_factory.mktemp("site")).serve("--cpu-devices", 1) as site:
        site.api.cordon(site.api.cluster().hosts[0].name, None, None)
        yield site


def advice(site, arguments, script=""):
    (site.folder / "job.sh").write_bytes(script.encode())
    return site.run("submit", *shlex.split(arguments)).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--gpus 2 -- /venv/bin/torchrun train.py", "leave torchrun out, or add --per-host"),
        ("--gpus 2 -- python -m torch.distributed.run train.py", "leave torchrun out"),
        ("--gpus 2 -- python -W ignore -m torch.distributed.run a.py", "leave torchrun out"),
        ("--gpus 2 -- uv run --frozen accelerate launch train.py", "leave accelerate out\n"),
        ("--gpus 2 -- sh -c 'cd src && deepspeed train.py'", "leave deepspeed out\n"),
        ("--gpus 2 --hosts 2 --per-host -- deepspeed train.py", "each would train alone"),
        ("--gpus 2 --hosts 2 --per-host -- accelerate launch train.py", "each would train alone"),
        ("--gpus 16 --per-host -- torchrun --standalone train.py", "each host train alone"),
        ("--gpus 1 --per-host -- deepspeed --num_gpus 1 train.py", "--num_gpus replaces CUDA_"),
        ("-- accelerate launch --gpu_ids=0 train.py", "--gpu_ids replaces CUDA_VISIBLE_DEVICES"),
        ("--gpus 2 --hosts 2 --per-host -- torchrun --nnodes 1 a.py", "leave --nnodes out"),
        ("--gpus 2 -- bash -euo pipefail -c 'torchrun train.py'", "leave torchrun out"),
        ("--gpus 2 -- conda run -n train --live-stream torchrun a.py", "leave torchrun out"),
        ("--gpus 2 -- horovodrun -np 2 python train.py", "leave horovodrun out"),
        ("-- sh -c 'GPUS=0; CUDA_VISIBLE_DEVICES=$GPUS python a.py'", "sets CUDA_VISIBLE"),
        (
            "--sweep rank=4,8 --output r{rank} -- echo {rank}",
            "{rank} in --output is not the sweep's",
        ),
        ("-- env CUDA_VISIBLE_DEVICES=0 python train.py", "sets CUDA_VISIBLE_DEVICES itself"),
    ],
)
def test_a_launcher_that_would_split_the_world_or_take_others_gpus(site, arguments, words):
    assert words in advice(site, arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        "--gpus 16 --per-host -- torchrun train.py",
        "--gpus 4 --gpus-per-rank 4 -- deepspeed train.py --num_gpus 4",
        "--gpus 2 -- python train.py --strategy deepspeed",
        "--gpus 2 -- conda run -n deepspeed python train.py",
        "--gpus 2 -- uv run train --strategy deepspeed",
        "--gpus 2 -- sh -c 'conda activate deepspeed; uv sync --extra deepspeed; D=/opt/deepspeed'",
        "--gpus 2 -- sh -c 'if [ $A = deepspeed ]; then CUDA_VISIBLE_DEVICES=-1 python a.py; fi'",
        "--gpus 2 -- python -m train --strategy deepspeed",
        "--gpus 2 -- uv run --with deepspeed python train.py",
        "--gpus 2 -- sh -c 'pip install deepspeed; echo torchrun; python train.py'",
        "--gpus 2 -- sh -c 'CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES python train.py'",
    ],
)
def test_a_sound_command_gets_no_warning(site, arguments):
    assert advice(site, arguments) == ""


@pytest.mark.parametrize(
    "command",
    [
        "bash job.sh",
        "./job.sh",
        "bash -eo pipefail job.sh",
        "env A=1 uv run bash job.sh",
        "bash -lc ./job.sh",
    ],
)
def test_a_launcher_inside_a_wrapper_script(site, command):
    script = "#!/bin/bash\n# deepspeed was slower\nA=1 \\\n  torchrun train.py\n"
    (warning,) = advice(site, f"--gpus 2 -- {command}", script).splitlines()
    assert "leave torchrun out" in warning


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        (
            ["--nodes=2", "--ntasks-per-node=8", "--gres=gpu:8", "--time=1-12", "--mem=64G"],
            "--gpus 16 --hosts 2 --memory-per-rank 8G --time-limit 1d12h",
        ),
        (
            ["-N 2 -t 90", "--gpus-per-node a100:4 # fast ones", "-J 'my run'", "-o %x-%j.out"],
            "--gpus 8 --hosts 2 --per-host --require 'model~a100' --time-limit 90m "
            "--name 'my run' --output 'my run-{job}.out'",
        ),
        (
            ["-n4", "--gpus-per-task=2", "-c 6", "--mem-per-cpu=512", "--exclude=a,b"],
            "--gpus 8 --gpus-per-rank 2 --memory-per-rank 3G --cpus-per-rank 6 "
            "--require 'host!=a|b'",
        ),
        (
            ["", "--gres=lscratch:100,gpu:a100-80gb:2", "--ntasks=2", "--comment=Bob's"],
            "--gpus 2 --hosts 1 --require 'model~a100' --require 'model~80gb'",
        ),
        (
            ["--nodes=1-2", "--gpus=4", "-C h100", "--signal=USR1@60", "-a 0-199", "-o %a.log"],
            "--gpus 4 --per-host --require 'model~h100'",
        ),
        (
            ["--array=1-5:2%2", "--gres=gpu", "--time=01:30:00", "--signal=B:USR1@120"],
            "--gpus 1 --hosts 1 --sweep n=1,3,5 --env 'ARRAY_TASK_ID={n}' --max-parallel 2 "
            "--time-limit 1h30m --signal USR1@120s",
        ),
    ],
)
def test_sbatch_lines_get_an_equivalent_command_that_gangline_takes(site, options, flags):
    script = "".join(["#!/bin/bash\n", *(f"#SBATCH {each}\n" for each in options), "true\n"])
    assert f"gangline submit {flags} -- ./job.sh" in advice(site, "-- ./job.sh", script)
    assert "#SBATCH" not in advice(site, f"{flags} -- ./job.sh", script)


def test_a_slurm_script_as_a_job_file_and_options_with_no_equivalent(site):
    lines = ["\ufeff#!/bin/bash", "#SBATCH --gpus=2 -n 2 --partition=gpu", "##SBATCH --nodes=9"]
    lines += ["srun python train.py", "#SBATCH --time=5"]
    (site.folder / "job.sbatch").write_bytes("\r\n".join(lines).encode())
    error = site.run("submit", "job.sbatch", code=2).stderr
    assert "gangline submit --gpus 2 -- bash job.sbatch (not translated: partition)" in error
    assert "take srun out" in error


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ("--gpus=8 --ntasks=3", "--gpus 8 --"),
        ("-n 4 --mem=64G", "--gpus 0 --memory-per-rank 64G --"),
    ],
)
def test_a_number_of_tasks_that_no_gang_can_have_is_not_translated(site, options, flags):
    (site.folder / "job.sbatch").write_text(f"#!/bin/bash\n#SBATCH {options}\ntrue")
    error = site.run("submit", "job.sbatch", code=2).stderr
    assert f"gangline submit {flags} bash job.sbatch (not translated: ntasks)" in error


def test_the_advice_on_srun_never_joins_per_host_with_script(site):
    (site.folder / "job.sbatch").write_text("#!/bin/bash\n#SBATCH -N 2 --gres=gpu:2\nsrun true")
    error = site.run("submit", "job.sbatch", code=2).stderr
    assert "replace --per-host with --script, and srun with `gangline step --per-host --`" in error


def test_the_advice_on_a_python_script_stops_once_the_equivalent_flags_are_given(site):
    script = "#!/usr/bin/env python3\n#SBATCH -N 2 --gres=gpu:2\nimport torchrun\n"
    assert "--gpus 4 --hosts 2 --per-host -- ./job.sh" in advice(site, "-- ./job.sh", script)
    assert "#SBATCH" in advice(site, "--gpus 1 --hosts 1 --per-host -- ./job.sh", script)
    assert advice(site, "--hosts 2 --gpus-per-host 2 --per-host -- ./job.sh", script) == ""

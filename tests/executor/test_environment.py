import pwd
from dataclasses import replace

from gangline.discovery import discover
from gangline.executor.environment import rank_environments
from support.executor import LAUNCH
from support.gpus import nvidia


def column(environments, name):
    return [env.get(name) for env in environments.values()]


def test_horovods_cross_ranks_on_uneven_hosts():
    launch = replace(LAUNCH, ranks_by_host=(1, 2))
    ranks = rank_environments(launch, []) | rank_environments(replace(launch, host_index=1), [])
    assert column(ranks, "HOROVOD_LOCAL_RANK") == ["0", "0", "1"]
    assert column(ranks, "HOROVOD_CROSS_RANK") == ["0", "1", "0"]
    assert column(ranks, "HOROVOD_CROSS_SIZE") == ["2", "2", "1"]
    assert column(ranks, "HOROVOD_HOSTNAME") == ["host-0", "host-1", "host-1"]


def test_a_rank_with_several_gpus_sees_only_its_own(machine):
    ids = machine([nvidia(bus) for bus in range(4)]).ids
    ranks = rank_environments(replace(LAUNCH, ranks_by_host=(2,), gpus=4), discover().devices)
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == ["0,1", "2,3"]
    assert column(ranks, "GANGLINE_DEVICE_IDS") == [",".join(ids[:2]), ",".join(ids[2:])]
    assert column(ranks, "LOCAL_RANK") == ["0", "0"]
    assert column(ranks, "PYOPENCL_CTX") == ["NVIDIA CUDA:0,1"] * 2


def test_a_job_with_no_gpus_sees_none():
    launch = replace(LAUNCH, inherited_env={"CUDA_VISIBLE_DEVICES": "0", "PYOPENCL_CTX": "0"})
    (env,) = rank_environments(launch, []).values()
    assert env["CUDA_VISIBLE_DEVICES"] == env["ROCR_VISIBLE_DEVICES"] == ""
    assert (env["GANGLINE_DEVICE_IDS"], env.get("PYOPENCL_CTX")) == ("", None)


def test_a_users_own_tuning_beats_our_defaults():
    launch = replace(
        LAUNCH, inherited_env={"NCCL_SOCKET_IFNAME": "ib0"}, env={"OMP_NUM_THREADS": "3"}
    )
    (env,) = rank_environments(launch, []).values()
    assert (env["NCCL_SOCKET_IFNAME"], env["OMP_NUM_THREADS"]) == ("ib0", "3")


def test_a_per_host_process_is_not_told_that_it_is_a_training_rank():
    (env,) = rank_environments(replace(LAUNCH, per_host=True), []).values()
    assert (env["PET_NNODES"], env["PET_NODE_RANK"]) == ("1", "0")
    assert not {"RANK", "LOCAL_RANK", "WORLD_SIZE"} & env.keys()


def test_what_describes_the_submitters_session_or_job_stays_behind(tmp_path):
    false = {
        "SSH_CONNECTION": "10.0.0.1 1 10.0.0.2 22",
        "SSH_AUTH_SOCK": "/gone/agent",
        "XDG_RUNTIME_DIR": "/gone",
        "DISPLAY": "localhost:10.0",
        "TMUX": "/tmp/tmux-0/default,1,0",
        "PBS_NODEFILE": "/var/spool/pbs/aux/1",
        "OMPI_MCA_orte_hnp_uri": "1.0;tcp://10.0.0.1:1",
        "TF_CONFIG": "{}",
        "GANGLINE_DEADLINE": "1",
    }
    true = {"TMPDIR": str(tmp_path), "XAUTHORITY": str(tmp_path), "HOME": str(tmp_path)}
    (env,) = rank_environments(replace(LAUNCH, inherited_env=false | true), []).values()
    assert not false.keys() & env.keys()
    assert true.items() <= env.items()


def test_a_rank_is_not_told_that_it_is_the_submitters_login():
    login = {"USER": "laptop", "LOGNAME": "laptop", "HOME": "/"}
    (env,) = rank_environments(replace(LAUNCH, user="daemon", inherited_env=login), []).values()
    assert (env["USER"], env["HOME"]) == ("daemon", pwd.getpwnam("daemon").pw_dir)


def test_a_job_that_a_rank_submits_gets_its_own_defaults():
    outer = rank_environments(replace(LAUNCH, ranks_by_host=(2,), cpus=200), [])[0]
    submitted = outer | {"NCCL_SOCKET_IFNAME": "ib0"}
    (env,) = rank_environments(replace(LAUNCH, inherited_env=submitted), []).values()
    assert outer["PL_TRAINER_DEVICES"] == "2"
    assert (env.get("PL_TRAINER_DEVICES"), env["OMP_NUM_THREADS"]) == (None, "1")
    assert env["NCCL_SOCKET_IFNAME"] == "ib0"


def test_on_gpus_jax_opens_only_the_ranks_own_and_accelerate_is_not_sent_to_the_cpu(machine):
    machine([nvidia(bus) for bus in range(4)])
    devices = discover().devices[2:]
    launch = replace(LAUNCH, ranks_by_host=(2,), gpus=2, jax=True)
    for changes, ids in [
        ({}, ["0", "1"]),
        ({"visible": "rank"}, ["0", "0"]),
        ({"visible": "all"}, ["2", "3"]),
        ({"ranks_by_host": (1,), "per_host": True}, ["0,1"]),
    ]:
        ranks = rank_environments(replace(launch, **changes), devices)
        assert column(ranks, "JAX_LOCAL_DEVICE_IDS") == ids
        assert not any(column(ranks, "ACCELERATE_USE_CPU"))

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

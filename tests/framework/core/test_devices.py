import pytest

from gangline.discovery import Cuda, Device, Inventory, Link, OpenCL
from gangline.framework.core import events
from gangline.framework.core.actions import LaunchTasks, SaveCordon, SaveInventory
from gangline.protocol.api_types import Cordon
from gangline.protocol.executor_messages import Failure
from gangline.spec.requirements import parse_requirement
from support.core_harness import Bench, only, placed


def card(key, name="NVIDIA A100", gib=40, capability="8.0", **fields):
    opencl = OpenCL(
        platform="p", platform_selector="p", platform_index=0, device_index=0,
        version="OpenCL 3.0 CUDA", compute_units=108, local_memory_bytes=48 << 10,
        extensions=("cl_khr_fp64",),
    )  # fmt: skip
    cuda = Cuda(compute_capability=capability, version="12.10")
    fields = {"vendor": "NVIDIA", "type": "gpu", "opencl": opencl, "cuda": cuda} | fields
    return Device(id=key, name=name, memory_mib=gib * 1024, **fields)


def t4(key):
    return card(key, "Tesla T4", 16, "7.5")


def bench_of(isolated=False, attributes=None, **hosts):
    bench = Bench({name: len(cards) for name, cards in hosts.items()}, attributes=attributes)
    for name, cards in hosts.items():
        bench.send(events.InventoryKnown(name, Inventory(tuple(cards)), isolated))
    return bench


def devices(job):
    return [device for task in job.attempt.tasks for device in task.device_ids]


@pytest.mark.parametrize(
    ("condition", "met"),
    [
        ("memory>=40GiB", True), ("memory > 40G", False), ("local_memory>=48KiB", True),
        ("model~h100|a100", True), ("model!~A100", False), ("vendor=nvidia", True),
        ("type=fpga", False), ("compute_capability>=8", True), ("compute-capability<8.0", False),
        ("cuda_version>=12.4", True), ("opencl_version>=3.0", True), ("compute_units>108", False),
        ("extension=cl_khr_fp64", True), ("extensions~fp16", False), ("attr.rack=R1", True),
        ("attr.rack!=r1", False), ("attr.level>=9.5", True), ("attr.absent=1", False),
    ],
)  # fmt: skip
def test_conditions(condition, met):
    bench = bench_of(a=[card("0")], attributes={"a": {"rack": "r1", "level": "10"}})
    job = bench.submit(require=[condition])
    bench.offer()
    assert (job.state == "starting") == met


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("memory", "put it in quotes"), ("memroy>=1G", "did you mean memory"),
        ("rack=a", "attr.rack"), ("memory>=40", "not a size"), ("model>A", "cannot be compared"),
        ("attr.rack>a", "not a number"), ("model~a|", "empty value"),
    ],
)  # fmt: skip
def test_a_bad_condition_is_explained(condition, words):
    with pytest.raises(ValueError, match=words):
        parse_requirement(condition)


def test_requirements_hold_per_device_on_a_mixed_host():
    bench = bench_of(a=[t4("t0"), card("a0"), t4("t1"), card("a1")])
    assert devices(bench.run(1, require=["memory>=40G"])) == ["a0"]
    gang = bench.submit(2, require=["memory>=40G"])
    late = bench.submit(2)
    bench.offer()
    assert (gang.state, devices(late)) == ("pending", ["t0", "t1"])


def test_a_queue_for_one_model_does_not_keep_gangs_from_holding_another():
    bench = bench_of(t=[t4("t0"), t4("t1")], **{f"a{n}": [card(f"a{n}")] for n in range(6)})
    for model in ["T4", *["A100"] * 12]:
        bench.submit(require=[f"model~{model}"])
    bench.offer()
    bench.submit(2, require=["model~T4"])
    bench.offer()
    assert bench.held == {"t": 1}


def test_why_names_the_requirement_and_the_nearest_device():
    bench = bench_of(a=[t4("t")], b=[card("a", "NVIDIA A10", 24)])
    assert bench.why(bench.submit(require=["memory>=40GiB", "vendor=NVIDIA"])).endswith(
        "no device meets memory>=40GiB; the nearest is NVIDIA A10, with 24 GiB of memory on b"
    )


def test_under_the_isolator_every_gpu_of_a_host_must_do():
    bench = bench_of(isolated=True, mixed=[t4("t"), card("a")], pure=[card("b"), card("c")])
    job = bench.run(require=["model~A100"])
    assert (placed(job), devices(job)) == ({"pure": 1}, [])
    assert "the isolator may grant any GPU" in bench.why(bench.submit(require=["model~T4"]))


def test_a_preference_is_granted_where_it_costs_no_wait():
    bench = bench_of(a=[t4("t0")], b=[t4("t1"), card("h", "H100")])
    wishes = ["model~B200", "model~H100"]
    assert devices(bench.run(prefer=wishes)) == ["h"]
    assert devices(bench.run(prefer=wishes))[0].startswith("t")


def test_accelerators_and_slices_go_only_to_jobs_that_can_use_them():
    bench = bench_of(a=[card("fpga", type="accelerator"), card("MIG-1"), card("MIG-2")])
    assert "MIG slices go to one-rank jobs only" in bench.core.why.sentence(
        bench.submit(2, require=["type=gpu"])
    )
    assert [devices(bench.run()) for _ in range(2)] == [["MIG-1"], ["MIG-2"]]
    plain = bench.submit()
    assert devices(bench.run(require=["type=fpga"])) == ["fpga"]
    assert plain.state == "pending"


def test_a_single_gpu_does_not_break_up_a_linked_pair():
    pairs = {"0": "1", "1": "0", "2": "3", "3": "2"}
    bench = bench_of(a=[card(key, links=(Link(peer, "NV4"),)) for key, peer in pairs.items()])
    assert [devices(bench.run(gpus)) for gpus in (1, 1, 2)] == [["0"], ["1"], ["2", "3"]]


def test_a_range_takes_as_many_as_fit_once_offers_have_settled():
    bench = Bench({"a": 4, "b": 4})
    bench.run(1)
    job = bench.submit("2-8")
    bench.offer("a")
    bench.offer("b")
    bench.wait(1)
    assert job.attempt.gpus == 7


def test_a_range_from_zero_falls_back_to_the_cpu_after_its_patience():
    bench = Bench({"a": 1})
    bench.run(1)
    job = bench.submit("0-2", patience="10m")
    bench.wait(599)
    bench.offer()
    assert bench.why(job).endswith("it does without GPUs in 1s")
    bench.wait(1)
    bench.offer()
    bench.wait(1)
    assert placed(job) == {"a": 0}


@pytest.mark.parametrize(("isolated", "cordoned"), [(False, "0"), (True, None)])
def test_a_broken_gpu_is_cordoned_and_the_gang_requeued(isolated, cordoned):
    bench = bench_of(isolated, a=[card("0"), card("1")])
    job = bench.run(1)
    done = bench.end(
        job, "failed", Failure(fault="cluster", message="Xid 79", broken_devices=("0",))
    )
    assert [save.cordon.device for save in only(SaveCordon, done)] == [cordoned]
    bench.offer()
    assert job.state == ("pending" if isolated else "starting")
    bench.send(events.CordonChanged(Cordon(host="a", device=cordoned), lifted=True))
    bench.offer()
    assert (job.state, len(job.attempts)) == ("starting", 2)


def test_a_probe_comes_first_and_under_the_isolator_takes_every_gpu():
    bench = Bench({"a": 2}, probe_hosts=True)
    job = bench.submit(1)

    def probe(inventory):
        (launch,) = only(LaunchTasks, bench.offer())
        (assignment,) = launch.assignments
        return assignment.task.resources.gpus, bench.update(
            assignment.task, "finished", inventory=inventory
        )

    assert probe(Inventory(denied_nodes=("/dev/nvidia0",)))[0] == 0
    gpus, done = probe(whole := Inventory((card("0"), card("1"))))
    assert (gpus, only(SaveInventory, done)) == (2, [SaveInventory("a", whole, True)])
    bench.offer()
    assert job.state == "starting"


def test_jobs_go_ahead_where_a_probe_hangs():
    bench = Bench({"a": 2}, probe_hosts=True)
    job = bench.submit(1)
    bench.offer()
    bench.offer()
    assert bench.why(job).endswith("waiting for a probe of a")
    bench.wait(120)
    assert job.state == "starting"

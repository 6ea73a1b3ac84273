import pytest

from gangline.discovery import Cuda, Device, Inventory, Link, OpenCL
from gangline.framework.core import events
from gangline.framework.core.actions import LaunchTasks, SaveCordon, SaveInventory
from gangline.protocol.api_types import Cordon
from gangline.protocol.executor_messages import Failure
from gangline.spec.requirements import parse_requirement
from support.core_harness import CoreHarness, only, placed


def card(key, name="NVIDIA A100", gib=40, capability="8.0", **fields):
    opencl = OpenCL(
        platform="p", platform_selector="p", platform_index=0, device_index=0,
        version="OpenCL 3.0 CUDA", compute_units=108, local_memory_bytes=48 << 10,
        extensions=("cl_khr_fp64",),
    )  # fmt: skip
    cuda = Cuda(compute_capability=capability, version="12.10")
    fields = {"vendor": "NVIDIA", "type": "gpu", "opencl": opencl, "cuda": cuda} | fields
    return Device(id=key, name=name, memory_mib=round(gib * 1024), **fields)


def t4(key):
    return card(key, "Tesla T4", 16, "7.5")


def harness_with(isolated=False, attributes=None, **hosts):
    harness = CoreHarness(
        {name: len(cards) for name, cards in hosts.items()}, attributes=attributes
    )
    for name, cards in hosts.items():
        harness.send(events.InventoryKnown(name, Inventory(tuple(cards)), isolated))
    return harness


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
    harness = harness_with(a=[card("0")], attributes={"a": {"rack": "r1", "level": "10"}})
    job = harness.submit(require=[condition])
    harness.offer()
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


@pytest.mark.parametrize(
    ("reported_mib", "sold_gib"),
    [
        (10240, 10), (11019, 11), (11264, 11), (11441, 12), (15109, 16), (15360, 16), (20475, 20),
        (22528, 22), (22731, 24), (23028, 24), (24564, 24), (40536, 40), (45056, 44), (46068, 48),
        (65520, 64), (81559, 80), (85651, 84), (95830, 94), (97871, 96), (143771, 141),
        (146831, 144), (183359, 180), (196592, 192),
    ],
)  # fmt: skip
def test_a_card_has_the_memory_that_it_is_sold_with_and_no_more(reported_mib, sold_gib):
    def true_of(size):
        return " ".join(
            symbol
            for symbol in ("<", "<=", "=", "!=", ">=", ">")
            if parse_requirement(f"memory{symbol}{size}").holds([reported_mib << 20])
        )

    assert true_of(f"{sold_gib}GB") == true_of(f"{reported_mib}MiB") == "<= = >="
    assert true_of(f"{sold_gib + 1}GiB") == "< <= !="
    assert true_of(f"{reported_mib - 1}MiB") == "!= >= >"


def test_an_h100_runs_a_job_that_needs_80_gb():
    harness = harness_with(a=[card("a100"), card("h100", gib=81559 / 1024)])
    assert devices(harness.run(require=["memory>=80GB"])) == ["h100"]


def integrated(key, only_on_request=True):
    fields = {"vendor": "Intel", "subtype": "integrated", "only_on_request": only_on_request}
    return card(key, "Intel UHD Graphics", **fields)


@pytest.mark.parametrize(
    ("conditions", "given"),
    [
        ([], ["arc"]), (["type=gpu"], ["arc"]), (["vendor=Intel"], ["arc"]),
        (["model!~T4", "type!=cpu"], ["arc"]), (["type=integrated"], ["uhd"]),
        (["model~UHD"], ["uhd"]), (["type=simulator"], ["grind"]),
        (["type=gpu|integrated"], ["arc", "uhd"]),
    ],
)  # fmt: skip
def test_integrated_gpus_and_simulators_go_only_to_jobs_that_ask(conditions, given):
    grind = card("grind", "Oclgrind", subtype="simulator", only_on_request=True)
    harness = harness_with(a=[grind, integrated("uhd"), card("arc", "Arc A770", vendor="Intel")])
    jobs = [harness.submit(require=conditions) for _ in range(3)]
    harness.offer()
    assert [devices(job)[0] for job in jobs if job.state == "starting"] == given


def test_why_says_how_to_ask_for_an_integrated_gpu():
    harness = harness_with(a=[integrated("uhd"), card("a")])
    assert "jobs that require type=integrated" in harness.why(harness.submit(2))


@pytest.mark.parametrize("conditions", [[], ["type=gpu"], ["type=integrated"]])
def test_a_lone_integrated_gpu_is_a_gpu_like_any_other(conditions):
    harness = harness_with(a=[integrated("uhd", only_on_request=False)])
    assert devices(harness.run(require=conditions)) == ["uhd"]


def test_requirements_hold_per_device_on_a_mixed_host():
    harness = harness_with(a=[t4("t0"), card("a0"), t4("t1"), card("a1")])
    assert devices(harness.run(1, require=["memory>=40G"])) == ["a0"]
    gang = harness.submit(2, require=["memory>=40G"])
    late = harness.submit(2)
    harness.offer()
    assert (gang.state, devices(late)) == ("pending", ["t0", "t1"])


def test_a_queue_for_one_model_does_not_keep_gangs_from_holding_another():
    harness = harness_with(t=[t4("t0"), t4("t1")], **{f"a{n}": [card(f"a{n}")] for n in range(6)})
    for model in ["T4", *["A100"] * 12]:
        harness.submit(require=[f"model~{model}"])
    harness.offer()
    harness.submit(2, require=["model~T4"])
    harness.offer()
    assert harness.held == {"t": 1}


def test_why_names_the_requirement_and_the_nearest_device():
    harness = harness_with(a=[t4("t")], b=[card("a", "NVIDIA A10", 24)])
    assert harness.why(harness.submit(require=["memory>=40GiB", "vendor=NVIDIA"])).endswith(
        "no device meets memory>=40GiB; the nearest is NVIDIA A10, with 24 GiB of memory on b"
    )


def test_under_the_isolator_every_gpu_of_a_host_must_do():
    harness = harness_with(isolated=True, mixed=[t4("t"), card("a")], pure=[card("b"), card("c")])
    job = harness.run(require=["model~A100"])
    assert (placed(job), devices(job)) == ({"pure": 1}, [])
    assert "the isolator may grant any GPU" in harness.why(harness.submit(require=["model~T4"]))


def test_a_preference_is_granted_where_it_costs_no_wait():
    harness = harness_with(a=[t4("t0")], b=[t4("t1"), card("h", "H100")])
    wishes = ["model~B200", "model~H100"]
    assert devices(harness.run(prefer=wishes)) == ["h"]
    assert devices(harness.run(prefer=wishes))[0].startswith("t")


def test_accelerators_and_slices_go_only_to_jobs_that_can_use_them():
    harness = harness_with(a=[card("fpga", type="accelerator"), card("MIG-1"), card("MIG-2")])
    assert "MIG slices go to one-rank jobs only" in harness.core.why_pending(
        harness.submit(2, require=["type=gpu"])
    )
    assert [devices(harness.run()) for _ in range(2)] == [["MIG-1"], ["MIG-2"]]
    plain = harness.submit()
    assert devices(harness.run(require=["type=fpga"])) == ["fpga"]
    assert plain.state == "pending"


def test_a_single_gpu_does_not_break_up_a_linked_pair():
    pairs = {"0": "1", "1": "0", "2": "3", "3": "2"}
    harness = harness_with(a=[card(key, links=(Link(peer, "NV4"),)) for key, peer in pairs.items()])
    assert [devices(harness.run(gpus)) for gpus in (1, 1, 2)] == [["0"], ["1"], ["2", "3"]]


def test_a_range_takes_as_many_as_fit_once_offers_have_settled():
    harness = CoreHarness({"a": 4, "b": 4})
    harness.run(1)
    job = harness.submit("2-8")
    harness.offer("a")
    harness.offer("b")
    harness.wait(1)
    assert job.attempt.gpus == 7


def test_a_range_from_zero_falls_back_to_the_cpu_after_its_patience():
    harness = CoreHarness({"a": 1})
    harness.run(1)
    job = harness.submit("0-2", patience="10m")
    harness.wait(599)
    harness.offer()
    assert harness.why(job).endswith("it does without GPUs in 1s")
    harness.wait(1)
    harness.offer()
    harness.wait(1)
    assert placed(job) == {"a": 0}


@pytest.mark.parametrize(("isolated", "cordoned"), [(False, "0"), (True, None)])
def test_a_broken_gpu_is_cordoned_and_the_gang_requeued(isolated, cordoned):
    harness = harness_with(isolated, a=[card("0"), card("1")])
    job = harness.run(1)
    done = harness.end(
        job, "failed", Failure(fault="cluster", message="Xid 79", broken_devices=("0",))
    )
    assert [save.cordon.device for save in only(SaveCordon, done)] == [cordoned]
    harness.offer()
    assert job.state == ("pending" if isolated else "starting")
    harness.send(events.CordonChanged(Cordon(host="a", device=cordoned), lifted=True))
    harness.offer()
    assert (job.state, len(job.attempts)) == ("starting", 2)


def test_a_probe_comes_first_and_under_the_isolator_takes_every_gpu():
    harness = CoreHarness({"a": 2}, probe_hosts=True)
    job = harness.submit(1)

    def probe(inventory):
        (launch,) = only(LaunchTasks, harness.offer())
        (assignment,) = launch.assignments
        return assignment.task.resources.gpus, harness.update(
            assignment.task, "finished", inventory=inventory
        )

    assert probe(Inventory(denied_nodes=("/dev/nvidia0",)))[0] == 0
    gpus, done = probe(whole := Inventory((card("0"), card("1"))))
    assert (gpus, only(SaveInventory, done)) == (2, [SaveInventory("a", whole, True)])
    harness.offer()
    assert job.state == "starting"


def test_jobs_go_ahead_where_a_probe_hangs():
    harness = CoreHarness({"a": 2}, probe_hosts=True)
    job = harness.submit(1)
    harness.offer()
    harness.offer()
    assert harness.why(job).endswith("waiting for a probe of a")
    harness.wait(120)
    assert job.state == "starting"

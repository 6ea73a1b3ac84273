from dataclasses import replace

from gangline.framework.runtime.gpu_history import GpuHistory
from gangline.protocol.executor_messages import DeviceUse
from support.core_harness import CoreHarness
from support.gpus import nvidia
from support.installation import Site, until_exists
from support.waiting import until


def test_a_long_jobs_use_is_thinned_and_still_spans_it():
    history, job = GpuHistory(), CoreHarness({"a": 1}).run()
    for at in range(0, 86400, 3):
        history.add(job, (DeviceUse(device_id="a", rank=0, busy_percent=50),), at)
    (plot,) = history.of(job.id)
    assert 120 <= len(plot.points) <= 240
    assert (plot.points[0], plot.points[-1][0] > 85000) == ((0, 50, None), True)


def test_jobs_with_no_readings_push_out_no_history():
    """Their executors send heartbeats too."""
    history, job = GpuHistory(), CoreHarness({"a": 1}).run()
    history.add(job, (DeviceUse(device_id="GPU-0", rank=0),), 0)
    history.retire(job)
    for other in (replace(job, id=n) for n in range(2, 2000)):
        history.add(other, (), 0)
        history.retire(other)
    assert list(history.of(job.id))


def test_a_job_that_is_retried_keeps_its_plots_while_others_end():
    history, job = GpuHistory(), CoreHarness({"a": 1}).run()
    use = (DeviceUse(device_id="GPU-0", rank=0),)
    history.add(job, use, 0)
    history.retire(job)
    job.attempt.number += 1
    history.add(job, use, 1)
    for other in (replace(job, id=n) for n in range(2, 300)):
        history.add(other, use, 2)
        history.retire(other)
    assert len(list(history.of(job.id))) == 1


def test_the_standalone_backend_has_plots_too(machine, tmp_path):
    gpus = machine([nvidia(1)])
    with Site(tmp_path).serve() as site:
        job = site.submit(until_exists("/never"))
        (plot,) = until(lambda: site.api.connection.request("GET", f"/ui/use/{job}", dict)["plots"])
    assert plot["device_id"] == gpus.ids[0]

"""A gang that hangs in its first attempt, and the steps by which a user finds out where."""

from support.installation import shell
from support.waiting import until


def ticking(command):
    """The first attempt prints until the file `quiet` exists, so it stalls when the test says."""
    ticks = "until [ -e quiet ] && [ $GANGLINE_ATTEMPT = 1 ]; do echo tick; sleep 0.2; done"
    return shell(f"({ticks}) & exec {command}")


def name_the_stuck_rank_and_retry(site, flags, command, summary):
    flags = [*flags.split(), "--stall-timeout", "5s", "--retries", 1]
    job = int(site.run("submit", *flags, "--", *ticking(command)).stdout)
    site.reach(job, "running")
    until(lambda: site.api.stacks(job).summary == summary, timeout_s=120)
    assert site.run("stacks", job).stdout.splitlines()[0] == summary
    assert "rank 1: running, silent for" in site.run("status", job).stdout

    (site.folder / "quiet").touch()
    ended = site.api.wait(job)
    (site.folder / "quiet").unlink()
    stalled, _ = ended.attempts
    assert ended.state == "succeeded"
    assert (stalled.failure.fault, stalled.failure.exit_code) == ("job", 124)
    status = site.run("status", job).stdout
    assert "stalled: no rank printed for 5s" in status
    assert summary in status
    return job

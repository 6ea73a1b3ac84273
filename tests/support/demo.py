import re


def check_demo(printed):
    assert re.search(r"needs 2 GPUs; holding 1 on \S+, waiting for job 1 on \S+", printed)
    assert sorted(re.findall(r"computes on (cpu-\d)", printed)) == ["cpu-0", "cpu-1"]
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 2

import pytest

from gangline.executor.steps.allocation import Allocator
from gangline.executor.steps.options import StepError, parse_step


def gang(gpus, each=1, ports=8):
    return Allocator(gpus, each, [range(100 * n, 100 * n + ports) for n in range(len(gpus))])


def take(allocator, flags):
    return allocator.take(parse_step([*flags.split(), "--", "true"]))


@pytest.mark.parametrize(
    ("gpus", "each", "flags", "shares"),
    [
        ([4, 2], 1, "", [(0, 4, 4), (1, 2, 2)]),
        ([4, 2], 2, "", [(0, 2, 4), (1, 1, 2)]),
        ([4, 2], 1, "--ranks 2", [(1, 2, 2)]),
        ([4, 2], 1, "--gpus 5", [(0, 4, 4), (1, 1, 1)]),
        ([4, 2], 1, "--ranks 1 --gpus 3", [(0, 1, 3)]),
        ([4, 2], 1, "--gpus 0", [(0, 1, 0), (1, 1, 0)]),
        ([4, 2], 1, "--gpus 0 --ranks 5", [(0, 3, 0), (1, 2, 0)]),
        ([4, 2], 1, "--per-host", [(0, 1, 4), (1, 1, 2)]),
        ([4, 2], 1, "--per-host --gpus 2", [(0, 1, 1), (1, 1, 1)]),
        ([4, 2], 1, "--per-host --ranks 1", [(0, 1, 4)]),
        ([0, 0], 0, "--ranks 3", [(0, 2, 0), (1, 1, 0)]),
    ],
)
def test_the_shape_of_a_step(gpus, each, flags, shares):
    found = take(gang(gpus, each), flags).shares
    assert [(share.host, share.ranks, len(share.devices)) for share in found] == shares


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--gpus 8", "whose hosts have 4 and 2 GPUs"),
        ("--ranks 1 --gpus 6", "does not fit"),
        ("--ranks 4 --gpus 6", "cannot be split evenly"),
        ("--gpus 3", "also give --ranks"),
        ("--per-host --ranks 3", "each of the 2 hosts"),
        ("--gpus 0 --ranks 9999", "at most 256"),
        ("--ranks 0", "at least 1"),
        ("--gpus two", "invalid int"),
        ("--gpu 2", "no option --gpu"),
        ("python", "after --"),
    ],
)
def test_a_step_that_could_never_run_is_refused(flags, words):
    with pytest.raises(StepError, match=words):
        take(gang([4, 2], each=2), flags)


def test_a_step_waits_for_gpus_or_for_ports():
    allocator = gang([2], ports=4)
    first, second = take(allocator, "--gpus 1"), take(allocator, "--gpus 1")
    assert (first.shares[0].devices, second.shares[0].devices) == ((0,), (1,))
    assert take(allocator, "--gpus 0") is None
    allocator.release(first)
    assert take(allocator, "--gpus 2") is None
    assert {*take(allocator, "--gpus 0").ports, *second.ports} == {0, 1, 2, 3}

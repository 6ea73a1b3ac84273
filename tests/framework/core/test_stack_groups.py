"""Which ranks are named as odd, and in what words."""

import pytest

from gangline.framework.core.state.stack_groups import group_stacks, odd_ranks
from gangline.protocol.executor_messages import Frame, RankStack

TORCH = "/env/lib/python3.11/site-packages/torch"


def frames(*places):
    split = (place.split() for place in places)
    return tuple(Frame(function=name, file=file, line=int(line)) for name, file, line in split)


def collective(name, line):
    inner = f"{name} {TORCH}/distributed/distributed_c10d.py 2900"
    wrapper = f"wrapper {TORCH}/distributed/c10d_logger.py 81"
    return frames(inner, wrapper, f"<module> train.py {line}")


PLACES = {
    "A": {"frames": collective("all_reduce", 9)},
    "a": {"frames": collective("all_reduce", 12)},
    "B": {"frames": collective("barrier", 20)},
    "b": {"frames": frames(f"backward {TORCH}/_tensor.py 600", "<module> train.py 8")},
    "R": {"frames": frames("get /usr/lib/python3.11/queue.py 171", "read_shard train.py 4")},
    "r": {"frames": frames("get /opt/lib/python3.11/queue.py 171", "read_shard /b/train.py 4")},
    "I": {"frames": frames("step train.py 7")},
    "M": {"frames": frames("<module> train.py 1")},
    "L": {"frames": frames(f"load {TORCH}/serialization.py 5")},
    "S": {"frames": collective("all_reduce", 9), "problem": "stopped on a signal"},
    "X": {"problem": "exited with code 0"},
    "?": {"problem": "did not answer"},
    "0": {},
}
READS = "is in read_shard (train.py:4)"


def gang(letters):
    """A letter for each rank, or with spaces, a word for each rank and a letter for each worker."""
    ranks = enumerate(letters.split() if " " in letters else letters)
    return group_stacks(RankStack(rank=n, **PLACES[each]) for n, word in ranks for each in word)


@pytest.mark.parametrize(
    ("letters", "odd", "summary"),
    [
        ("AARA", (2,), f"ranks 0, 1, 3 wait in all_reduce; rank 2 {READS}"),
        ("AR", (1,), f"rank 0 waits in all_reduce; rank 1 {READS}"),
        ("Rb", (0,), f"rank 1 waits in backward; rank 0 {READS}"),
        ("ARr", (1, 2), "rank 0 waits in all_reduce; ranks 1, 2 are in read_shard (train.py:4)"),
        ("AAA", (), "ranks 0, 1, 2 wait in all_reduce"),
        ("R", (), f"rank 0 {READS}"),
        ("IIR", (2,), f"ranks 0, 1 are in step (train.py:7); rank 2 {READS}"),
        ("ML", (), "rank 0 is at train.py:1; rank 1 is in load (serialization.py:5)"),
        (
            "AaA",
            (1,),
            "ranks 0, 2 wait in all_reduce (train.py:9); rank 1 waits in all_reduce (train.py:12)",
        ),
        (
            "AB",
            (),
            "rank 0 waits in all_reduce (train.py:9); rank 1 waits in barrier (train.py:20)",
        ),
        ("XAA", (0,), "ranks 1, 2 wait in all_reduce; rank 0 exited with code 0"),
        ("XXR", (2,), f"ranks 0, 1 exited with code 0; rank 2 {READS}"),
        ("AA??", (2, 3), "ranks 0, 1 wait in all_reduce; ranks 2, 3 did not answer"),
        ("I?", (1,), "rank 0 is in step (train.py:7); rank 1 did not answer"),
        ("??", (), "ranks 0, 1 did not answer"),
        ("ASA", (1,), "ranks 0, 2 wait in all_reduce; rank 1 stopped on a signal"),
        ("A0", (1,), "rank 0 waits in all_reduce; rank 1 ran no Python code"),
        ("AAA ARA", (1,), f"rank 0 waits in all_reduce; rank 1 {READS}"),
        ("II IR II", (1,), f"ranks 0, 2 are in step (train.py:7); rank 1 {READS}"),
        (
            "A" * 70 + "R" + "A" * 57,
            (70,),
            f"ranks 0-69, 71-127 wait in all_reduce; rank 70 {READS}",
        ),
        ("", (), ""),
    ],
)
def test_summary_and_odd_ranks(letters, odd, summary):
    stacks = gang(letters)
    assert (odd_ranks(stacks), stacks.summary) == (odd, summary)
    if odd:
        assert stacks.groups[0].ranks == odd


def test_a_majority_outside_a_collective_is_not_blamed_along_with_a_straggler():
    """An NCCL call returns at once, so most ranks wait at whichever line needs its result."""
    assert odd_ranks(gang("IIIIIAR")) == (6,)


def test_the_summary_of_a_scattered_gang_is_short_and_keeps_those_that_wait():
    scattered = (RankStack(rank=n, frames=frames(f"f t.py {n}")) for n in range(0, 200, 2))
    waiting = (RankStack(rank=n, **PLACES["A"]) for n in range(1, 200, 2))
    stacks = group_stacks([*scattered, *waiting])
    assert len(stacks.groups) == 101
    assert stacks.summary == (
        "ranks 1, 3, 5, 7, 9, 11, 13, 15 and 92 more wait in all_reduce; rank 0 is in f (t.py:0); "
        "rank 2 is in f (t.py:2); rank 4 is in f (t.py:4); 97 more elsewhere"
    )

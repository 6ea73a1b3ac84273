"""A rank that records what it does, and what those records prove, whatever the scheduler says."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

# Each line is a rank's own word that it held its device at that moment.
_SCRIPT = """
me="$GANGLINE_JOB_ID $GANGLINE_ATTEMPT $GANGLINE_DEVICE_IDS $$"
say() { echo $1 $me ${EPOCHREALTIME/,/.} >> records; }
for ((beat = 0; beat < $0; beat++)); do say alive; echo step $beat; sleep 0.2; done
if [ $RANK = $1 ] && mkdir hung.$GANGLINE_JOB_ID 2>&-; then
    while :; do say hung; sleep 0.5; done
fi
say finished
"""


def recording_rank(beats, hung_rank=None):
    """The command of a gang. `hung_rank` hangs before its end, the first time it gets there."""
    return ["bash", "-c", _SCRIPT, str(beats), str(hung_rank)]


class _Line(NamedTuple):
    word: str
    attempt: tuple[int, int]
    """The job's id and the attempt's number."""
    device: str
    pid: int
    at: float


class RankRecords:
    """What the ranks that ran in `folder` have recorded so far."""

    def __init__(self, folder):
        with (folder / "records").open("a+") as file:
            file.seek(0)
            rows = [line.split() for line in file if line.endswith("\n")]
        self._lines = [
            _Line(word, (int(job), int(attempt)), device, int(pid), float(at))
            for word, job, attempt, device, pid, at in rows
        ]

    def hung_attempts(self):
        return {line.attempt for line in self._lines if line.word == "hung"}

    def unfinished_pids(self):
        last_words = {line.pid: line.word for line in self._lines}
        return {pid for pid, word in last_words.items() if word != "finished"}

    def whole_runs(self, sizes):
        """By job id, in how many attempts all of its `sizes[id]` ranks finished."""
        finished = Counter(line.attempt for line in self._lines if line.word == "finished")
        return Counter(job for (job, _), ranks in finished.items() if ranks == sizes[job])

    def shared_devices(self):
        """Each device that two ranks held at once, with their attempts."""
        held = defaultdict(lambda: defaultdict(list))
        for line in self._lines:
            held[line.device][line.attempt, line.pid].append(line)
        return [
            (device, one[0].attempt, other[0].attempt)
            for device, holders in held.items()
            for one, other in itertools.pairwise(sorted(holders.values(), key=lambda h: h[0].at))
            if one[-1].at >= other[0].at
        ]

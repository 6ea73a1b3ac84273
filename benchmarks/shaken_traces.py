"""Vary a recorded trace a little, and give its jobs time limits like those that users give.

A single replay says little: a few seconds more on each job can move its mean wait by a quarter.
"""

from dataclasses import replace

HOUR, DAY = 3600, 86400
ROUND_LIMITS_S = [hours * HOUR for hours in (1, 4, 12, 24, 72, 168, 336, 720)]
ASK_FOR_THE_MOST = 0.2


def shaken(trace, nodes, seed):
    """Up to 30 s more on each duration, and 60 s on each arrival (Tsafrir et al., 2007).

    Seed 0 leaves the times as they were recorded.
    """
    numbers, jobs = _mt19937_64(seed * 100_003 + nodes), []

    def uniform():
        return ((next(numbers) >> 11) + 0.5) / 2**53

    for job in trace:
        longer, later = (next(numbers) % 31, next(numbers) % 61) if seed else (0, 0)
        accuracy, laziness, _, _ = (uniform() for _ in range(4))
        duration_s = job.duration_s + longer
        limit_s = _users_limit_s(duration_s, accuracy, laziness < ASK_FOR_THE_MOST)
        jobs.append(
            replace(job, submit_s=job.submit_s + later, duration_s=duration_s, time_limit_s=limit_s)
        )
    return sorted(jobs, key=lambda job: job.submit_s)


def _users_limit_s(duration_s, accuracy, asks_for_the_most):
    """A job uses a uniform part of its limit (Mu'alem and Feitelson, 2001), which is round."""

    def rounded_up(seconds):
        return next((each for each in ROUND_LIMITS_S if seconds <= each), 60 * DAY)

    most_s = max(7 * DAY, rounded_up(duration_s), duration_s)
    return most_s if asks_for_the_most else min(most_s, rounded_up(duration_s / accuracy))


def _mt19937_64(seed):
    """C++'s std::mt19937_64. The published waits were measured on the inputs that it makes."""
    size, mask, low = 312, 2**64 - 1, 2**31 - 1
    state = [seed]
    for n in range(1, size):
        state.append((6364136223846793005 * (state[-1] ^ state[-1] >> 62) + n) & mask)
    while True:
        for n in range(size):
            mixed = state[n] & ~low | state[(n + 1) % size] & low
            x = state[n] = state[(n + 156) % size] ^ mixed >> 1 ^ mixed % 2 * 0xB5026F5AA96619E9
            x ^= x >> 29 & 0x5555555555555555
            x ^= x << 17 & 0x71D67FFFEDA60000
            x ^= x << 37 & 0xFFF7EEE000000000
            yield x ^ x >> 43

"""The baseline for wait times: EASY backfill, which is Slurm's kind.

Each job is placed on the fewest nodes that can hold it. At each point in time, the simulation first
ends the jobs that finish, then queues the jobs that arrive, and then goes through the queue once.
"""

import heapq


def easy_waits(trace, nodes, told_s, size=8):
    """`told_s` gives for a job the longest that EASY is told it can run."""
    arriving = sorted(trace, key=lambda job: job.submit_s)[::-1]
    free, queue, running, waits = [size] * nodes, [], [], {}

    def start(job, now, usable):
        if placement := _place(list(map(min, free, usable)), size, job.gpus):
            _add(free, placement, -1)
            queue.remove(job)
            waits[job] = now - job.submit_s
            heapq.heappush(
                running, (now + job.duration_s, len(waits), placement, now + told_s(job))
            )
        return placement

    while arriving or queue:
        now = min([job.submit_s for job in arriving[-1:]] + [end for end, *_ in running[:1]])
        while running and running[0][0] == now:
            _add(free, heapq.heappop(running)[2], 1)
        while arriving and arriving[-1].submit_s == now:
            queue.append(arriving.pop())
        while queue and start(queue[0], now, free):
            pass
        if queue:
            reserved_at, spare = _reserve(queue[0], now, free, running, size)
            too_big = {False: queue[0].gpus, True: queue[0].gpus}
            for job in queue[1:]:
                outlasts = now + told_s(job) > reserved_at
                if job.gpus < too_big[outlasts]:
                    if not (taken := start(job, now, spare if outlasts else free)):
                        too_big[outlasts] = job.gpus
                    elif outlasts:
                        _add(spare, taken, -1)
    return waits


def _reserve(head, now, free, running, size):
    """When the job at the head of the queue can start, and the GPUs that will be spare then."""
    spare, reserved_at = free.copy(), now
    for _, _, placement, end in sorted(running, key=lambda each: each[3]):
        if end > reserved_at and _place(spare, size, head.gpus):
            break
        reserved_at = end
        _add(spare, placement, 1)
    _add(spare, _place(spare, size, head.gpus) or [], -1)
    return reserved_at, spare


def _place(free, size, gpus):
    whole, rest = divmod(gpus, size)
    nodes = [node for node, count in enumerate(free) if count == size][:whole]
    fits = [(count, node) for node, count in enumerate(free) if count >= rest and node not in nodes]
    if len(nodes) < whole or (rest and not fits):
        return None
    return [(node, size) for node in nodes] + ([(min(fits)[1], rest)] if rest else [])


def _add(free, placement, sign):
    for node, gpus in placement:
        free[node] += sign * gpus

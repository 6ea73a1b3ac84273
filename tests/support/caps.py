"""Cap a process's memory and cpu time, so that the kernel ends it if some input costs too much."""

import math
import os
import resource
import signal

import psutil


def cap(pid, memory_mib, cpu_s):
    """Allow the process this much more than it has used so far."""
    process = psutil.Process(pid)
    for limit, most in (
        (resource.RLIMIT_DATA, process.memory_info().data + (memory_mib << 20)),
        (resource.RLIMIT_CPU, math.ceil(sum(process.cpu_times()[:2]) + cpu_s)),
    ):
        process.rlimit(limit, (most, process.rlimit(limit)[1]))


def outcome(call, memory_mib=64, cpu_s=5):
    """Make the call in a capped copy of this process. Return "accepted", or what it raised."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            cap(os.getpid(), memory_mib, cpu_s)
            call()
            os.write(writer, b"accepted")
        except Exception as error:
            os.write(writer, f"{type(error).__name__}: {error}"[:2000].encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return f"killed by {signal.Signals(-code).name}" if code else text

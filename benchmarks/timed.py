"""timed.py CORES COMMAND...: run a command on that many cores, and print its wall time, CPU time and peak megabytes.

This is a process of its own because a child's peak memory counts that of the parent that started it.
"""

import os
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-int(sys.argv[1]) :])
    start_time = time.perf_counter()
    exit_code = subprocess.run(sys.argv[2:], stdout=sys.stderr).returncode
    wall_seconds = time.perf_counter() - start_time
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    )
    sys.exit(exit_code)

"""A gateway that is left running."""

import time
from collections.abc import Iterator
from contextlib import closing

from benchmarks import processes
from benchmarks.contestants.base import JOB_TROUBLE, Queue
from benchmarks.lab import Lab
from benchmarks.report import Row, Sample
from benchmarks.timing import Tail, stopwatch

ROWS = MEMORY, IDLE = (
    Row("soak: memory at the end (MB)", 1.03, "base"),
    Row("... CPU when idle afterwards (% of a core)", 0.3),
)
SECONDS, IDLE_SECONDS, PAUSE = 1800, 60, 1


def _megabytes(queue: Queue) -> float:
    queue.settle()
    return processes.megabytes((process.pid for process in queue.daemons()), "VmRSS")


def soak(lab: Lab) -> Iterator[Sample]:
    """30 minutes of small batches, in the pool and on `batch fork`. The base is the memory a third of the way in."""
    with closing(lab.gateway()) as queue:
        queue.resource = "batch fork"
        queue.start()
        log, elapsed = Tail(queue.write("pool.log", "")), stopwatch()
        for column, until in (("base", SECONDS / 3), ("gw", SECONDS)):
            while elapsed() < lab.scaled(round(until)):
                queue.run_jobs(10)
                queue.submit("log = pool.log", 10)
                log.await_lines(10, "Normal termination (return value 0)", JOB_TROUBLE)
                time.sleep(PAUSE)
            yield MEMORY, column, _megabytes(queue)
        before = queue.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        yield IDLE, "gw", (queue.cpu_seconds() - before) / IDLE_SECONDS * 100

"""Short jobs in pilots, against the same jobs as one Slurm array."""

from collections.abc import Iterator
from contextlib import closing

from benchmarks.contestants.base import JOB_TROUBLE
from benchmarks.contestants.floor import Floor
from benchmarks.lab import Lab
from benchmarks.report import Row, Sample
from benchmarks.timing import Tail, stopwatch

BARE = Row("2,000 jobs in pilots, their start included (s)", 1 / 5, "floor")
WITH_FILES = Row("... each with a file sent and one brought back (s)", 1, "floor")
COMMANDS = {
    BARE: "transfer_executable = false",
    WITH_FILES: "should_transfer_files = YES\noutput = out.$(Process)",
}
ROWS = [*COMMANDS]


def pilots(lab: Lab) -> Iterator[Sample]:
    """2,000 jobs from submission and `gw glidein` to the last one's end; a warm gateway with no slots."""
    count = lab.scaled(2000)
    for row in ROWS if "gw" in lab.entrants else ():
        yield row, "gw", _in_pilots(lab, COMMANDS[row], count)
    if "floor" in lab.entrants:  # Last, since it restarts Slurm, and no pilot should wait for that.
        with lab.slurm.configured(f"MaxArraySize={count + 1}"), closing(Floor("floor", lab.slurm)) as floor:
            seconds = floor.run_jobs(count)
            lab.slurm.await_empty()
        yield from ((row, "floor", seconds) for row in ROWS)


def _in_pilots(lab: Lab, commands: str, count: int) -> float:
    with closing(lab.gateway()) as gateway:
        gateway.configure(USE_OWN_MACHINE="false")
        gateway.start()
        log, elapsed = Tail(gateway.write("job.log", "")), stopwatch()
        gateway.submit(f"log = job.log\n{commands}", count)
        gateway.tool("glidein", "slurm", "-time", "10m", "-max", "2", "-cpus", "8")
        try:
            log.await_lines(count, "Normal termination (return value 0)", JOB_TROUBLE)
        except TimeoutError as error:
            views = [gateway.tool(*words).output for words in (["factory"], ["status"], ["q", "-totals"])]
            raise TimeoutError("\n".join([str(error), *views, lab.slurm.run("squeue")])) from None
        seconds = elapsed()
    lab.slurm.cancel_all()
    return seconds

"""Jobs on real Slurm."""

import random
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import chain

from benchmarks.contestants.base import Contestant
from benchmarks.contestants.floor import Floor
from benchmarks.lab import Lab
from benchmarks.report import Row, Sample
from benchmarks.timing import Tail
from tests.support.servers import Sshd

LATENCY = Row("one job, submit to end (s)", 1.5, "floor")
MAKESPAN = Row("200 jobs, makespan (s)", 1.2, "floor")
CALLS = Row("... Slurm commands run", 20)
CPU = Row("... CPU on the gateway side (s)", 1 / 15, "tuned")
REMOTE_MAKESPAN = Row("200 jobs over SSH, against locally (s)", 1.5, "base")
CONNECTIONS = Row("... SSH connections", 1)


def in_turns(lab: Lab, contestants: list[Contestant], rounds: int) -> Iterator[Contestant]:
    """Interleaved, each arriving at the same spread of points in Slurm's one-second scheduling cycle.

    Independent random arrivals would move a median of 20 by a fifth of the floor. The cycle drifts against
    the clock, so a bare job finds its beginning before each turn.
    """
    rounds = lab.scaled(rounds)
    with closing(Floor("cycle", lab.slurm)) as cycle:
        for number, slot in enumerate(random.sample(range(rounds), rounds)):
            # As shipped, HTCondor takes over a minute a round, and no target rests on it.
            for contestant in (each for each in contestants if each.name != "shipped" or not number):
                lab.slurm.await_empty()
                cycle.run_jobs(1)
                time.sleep((slot + 0.5) / rounds)
                yield contestant


def one_job(lab: Lab) -> Iterator[Sample]:
    """One job from submission to its end, on a warm gateway; median of 20."""
    with lab.together() as contestants:
        for contestant in in_turns(lab, contestants, 20):
            yield LATENCY, contestant.name, contestant.run_jobs(1)


def burst(lab: Lab) -> Iterator[Sample]:
    """200 jobs at once: makespan, Slurm commands and CPU; median of 9, or of 3 for HTCondor."""
    with lab.together() as contestants:
        # Slurm's own time for the array varies by a quarter from round to round.
        quick = [contestant for contestant in contestants if contestant.name in ("gw", "floor")]
        for contestant in chain(in_turns(lab, contestants, 3), in_turns(lab, quick, 6)):
            calls, cpu = Tail(contestant.calls), contestant.cpu_seconds()
            yield MAKESPAN, contestant.name, contestant.run_jobs(lab.scaled(200))
            time.sleep(2)  # Clearing up after the last job is part of the cost.
            yield CALLS, contestant.name, len(calls.read())
            yield CPU, contestant.name, contestant.cpu_seconds() - cpu


def over_ssh(lab: Lab) -> Iterator[Sample]:
    """200 jobs through real sshd against the same jobs locally; median of 3."""
    if "gw" not in lab.entrants:
        return
    sshd = Sshd(lab.sandbox)
    with closing(lab.gateway()) as remote, closing(lab.gateway("base")) as local:
        remote.write(".ssh/config", sshd.client_config("cluster"))
        remote.resource = f"batch slurm {sshd.user}@cluster"
        for gateway in (remote, local):
            gateway.start()
            gateway.run_jobs(1)
        for contestant in in_turns(lab, [remote, local], 3):
            yield REMOTE_MAKESPAN, contestant.name, contestant.run_jobs(lab.scaled(200))
        yield CONNECTIONS, "gw", sshd.logins()

"""One negotiation, in this process, against one a tenth of its size."""

import gc
import random
import time
from collections.abc import Iterator
from statistics import fmean

from benchmarks.lab import Lab
from benchmarks.measures.growth import sizes
from benchmarks.report import Row, Sample
from gateway.local_pool.matching import Demand
from tests.support.matching import SIZES, claims, job, machine, pool_of

ROWS = FIRST, FULL = (
    Row("match 100,000 jobs, against 10,000 (s)", 12, "base"),
    Row("... again, when one job has ended (s)", 12, "base"),
)
SHAPES, USERS = 100, 20


def negotiation(lab: Lab) -> Iterator[Sample]:
    """100,000 idle jobs of 100 shapes against 10,000 simulated slots."""
    gc.set_threshold(50_000)  # As in the server.
    for column, jobs in sizes(lab, 100_000):
        # The short case is repeated, so that both last as long and meet the same noise.
        runs = [negotiate(jobs) for _ in range(10 if column == "base" else 1)]
        first, full = map(fmean, zip(*runs, strict=True))
        yield FIRST, column, first
        yield FULL, column, full


def negotiate(jobs: int) -> tuple[float, float]:
    """CPU seconds. As in a real pool, no two slots have the same disk space."""
    chance = random.Random(1)
    slots = [
        machine(f"m{n}", chance.choice([4, 8, 16]), Disk=chance.randrange(10**7, 10**8), Rack=n % 10)
        for n in range(max(jobs // 10, 1))
    ]
    demands = []
    for n in range(SHAPES):
        requirements = f"={SIZES} && TARGET.Rack != {n % 10}"
        ad = job(f"u{n % USERS}", 1 + n % 3, RequestMemory=256 + 16 * n, Requirements=requirements)
        demands.append(Demand(n, ad, max(jobs // SHAPES, 1)))
    pool = pool_of(*slots)
    gc.collect()
    start = time.process_time()
    decision = pool.negotiate(demands, 0)
    first = time.process_time() - start
    granted = claims(decision)
    if sum(claim.weight for claim in granted) < 0.9 * sum(slot["Cpus"] for slot in slots):
        raise RuntimeError("the negotiation left more than a tenth of the cores idle")
    left = {demand.key: demand.jobs for demand in demands}
    for grant in decision.grants:
        left[grant.demand.key] -= len(grant.claims)
    pool.release(granted[0], 1)
    start = time.process_time()
    pool.negotiate([demand._replace(jobs=left[demand.key]) for demand in demands], 1)
    return first, time.process_time() - start

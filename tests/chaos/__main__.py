"""Run rounds of the fault campaign, as root. The exit code is 1 if any round fails."""

import argparse
import compileall
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import traceback
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.chaos.campaign import LONGEST_COMMAND, Round
from tests.support.servers import CHECKOUT, Sandbox, Slurm, Sshd

MOST_SHOWN = 5  # Violations of one round. Its evidence has them all.


class Result(NamedTuple):
    seed: int
    jobs: int
    faults: int
    seconds: float
    violations: list[str]
    crash: str  # Why the round itself broke off, if it did.
    evidence: Path

    @property
    def passed(self):
        return not (self.violations or self.crash)

    def __str__(self):
        line = f"seed {self.seed}: {figures([self], self.seconds)}{', broke off' * bool(self.crash)}"
        if self.evidence.exists():
            line += f"; evidence in {self.evidence}"
        return "\n    ".join([line, *self.violations[:MOST_SHOWN], *self.crash.splitlines()[-MOST_SHOWN:]])


def figures(results, seconds):
    jobs, faults = sum(each.jobs for each in results), sum(each.faults for each in results)
    violations = sum(len(each.violations) for each in results)
    return f"{jobs} jobs, {faults} faults, {seconds:.0f} s, {violations} violations"


def play(seed, jobs, keep):
    began, round, crash = time.monotonic(), None, ""
    evidence = Path(tempfile.mkdtemp(prefix=f"chaos-seed-{seed}-"))
    try:
        with closing(Sandbox()) as sandbox:
            round = Round(Slurm(sandbox), Sshd(sandbox), seed, evidence)
            round.run(jobs)
    except Exception:
        crash = traceback.format_exc()
    done = (len(round.jobs), round.done.total()) if round else (0, 0)
    result = Result(seed, *done, time.monotonic() - began, round.found if round else [], crash, evidence)
    (evidence / "report.txt").write_text("\n".join([*result.violations, crash, round.logs if round else ""]))
    if result.passed and not keep:
        shutil.rmtree(evidence)
    return result


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(1, 21))
    parser.add_argument("--jobs", type=int, default=1000, help="in each round")
    parser.add_argument("--at-once", type=int, default=1, metavar="N", help="rounds to run side by side")
    parser.add_argument("--keep", action="store_true", help="the evidence of rounds that pass, too")
    options = parser.parse_args()
    if min(options.jobs, options.at_once) < 1:
        parser.error("--jobs and --at-once must be at least 1")
    if os.geteuid():
        parser.error("real servers need root: run `sudo make chaos`")
    os.environ.setdefault("TESTBED_TIMEOUT", str(LONGEST_COMMAND))
    for package in ("gateway", "adapters"):
        compileall.compile_dir(CHECKOUT / package, quiet=2)
    began, results = time.monotonic(), []
    with multiprocessing.Pool(options.at_once) as pool:
        for result in pool.imap_unordered(partial(play, jobs=options.jobs, keep=options.keep), options.seeds):
            results.append(result)
            print(result, flush=True)
    failed = sorted(result.seed for result in results if not result.passed)
    total = f"{len(results) - len(failed)} of {len(results)} rounds passed: "
    total += figures(results, time.monotonic() - began)
    print(total + (f"; failed seeds: {' '.join(map(str, failed))}" if failed else ""))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

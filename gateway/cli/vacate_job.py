"""gw vacate-job"""

from gateway.cli.common.pool_actions import JOB_FLAGS, JOBS, VACATE_FLAGS, act_on_jobs
from gateway.cli.options import Arguments, Usage

USAGE = Usage(
    "Evict running pool jobs; they run again later",
    JOBS,
    [*VACATE_FLAGS, *JOB_FLAGS],
    ["gw vacate-job 12.0", "gw vacate-job -fast -all"],
)


def main(arguments: Arguments) -> int:
    return act_on_jobs(
        arguments, "kill" if arguments.one_of("graceful", "fast") == "fast" else "vacate", "vacated"
    )

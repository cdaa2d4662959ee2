"""gw vacate"""

from gateway.cli.common.pool_actions import MACHINE_FLAGS, VACATE_FLAGS, act_on_machines
from gateway.cli.options import Arguments, Usage, UsageError
from gateway.jobs.ids import parse_id

USAGE = Usage(
    "Evict the jobs of some machines or slots; they run again later",
    "[FLAGS] [MACHINE | SLOT]...",
    [*VACATE_FLAGS, *MACHINE_FLAGS],
    ["gw vacate slot1_2@node7", "gw vacate -fast node7"],
)


def main(arguments: Arguments) -> int:
    how = arguments.one_of("graceful", "fast") or "graceful"
    if any(map(parse_id, arguments.words)):
        raise UsageError("this takes machines. For jobs, use `gw vacate-job`.")
    return act_on_machines(arguments, "vacate", "is being vacated", how=how)

"""gw off"""

from gateway.cli.common.pool_actions import MACHINE_FLAGS, MACHINES, act_on_machines
from gateway.cli.options import Arguments, Flag, Usage

USAGE = Usage(
    "Take machines out of the pool until `gw on`",
    MACHINES,
    [
        Flag("graceful", "Vacate jobs when their retirement time is over; the default"),
        Flag("peaceful", "Let them finish"),
        Flag("fast", "Kill them now"),
        Flag("startd", "The only daemon that can be meant"),
        *MACHINE_FLAGS,
    ],
    ["gw off", "gw off -peaceful node7"],
)


def main(arguments: Arguments) -> int:
    how = arguments.one_of("graceful", "peaceful", "fast") or "graceful"
    return act_on_machines(
        arguments, "drain", "takes no more jobs", how=how, reason="it was switched off by `gw off`"
    )

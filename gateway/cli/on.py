"""gw on"""

from gateway.cli.common.pool_actions import MACHINE_FLAGS, MACHINES, act_on_machines
from gateway.cli.options import Arguments, Flag, Usage

USAGE = Usage(
    "Let machines that are off or drained take jobs again",
    MACHINES,
    [Flag("startd", "The only daemon that can be meant"), *MACHINE_FLAGS],
    ["gw on", "gw on node7"],
)


def main(arguments: Arguments) -> int:
    return act_on_machines(arguments, "resume", "takes jobs again")

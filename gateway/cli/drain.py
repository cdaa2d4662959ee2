"""gw drain"""

from gateway.cli.common.pool_actions import MACHINE_FLAGS, MACHINES, act_on_machines
from gateway.cli.options import Arguments, Flag, Usage

USAGE = Usage(
    "Empty machines, and keep new jobs off them",
    MACHINES,
    [
        Flag("graceful", "Vacate jobs when their retirement time is over; the default"),
        Flag("quick", "Vacate them now"),
        Flag("fast", "Kill them now"),
        Flag("reason TEXT", "Show this as DrainReason"),
        Flag("resume-on-completion", "Take jobs again once empty"),
        Flag("exit-on-completion", "Stop the worker once empty"),
        Flag("cancel", "Take jobs again now"),
        *MACHINE_FLAGS,
    ],
    ["gw drain -reason 'new disk' node7", "gw drain -cancel node7"],
)


def main(arguments: Arguments) -> int:
    then = arguments.one_of("resume-on-completion", "exit-on-completion", "cancel").partition("-")[0]
    if then == "cancel":
        arguments.one_of("cancel", "graceful", "quick", "fast", "reason")
        return act_on_machines(arguments, "resume", "takes jobs again")
    how, reason = arguments.one_of("graceful", "quick", "fast") or "graceful", arguments.get("reason") or ""
    return act_on_machines(arguments, "drain", "is draining", how=how, then=then, reason=reason)

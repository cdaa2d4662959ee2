"""gw hold"""

from functools import partial

from gateway.cli.common.acting import FLAGS, SYNOPSIS, Action, act
from gateway.cli.options import Arguments, Flag, Usage
from gateway.client import Client, Status

USAGE = Usage(
    "Stop jobs, and keep them in the queue until they are released",
    SYNOPSIS,
    [*FLAGS, Flag("subcode NUMBER", "Record this as HoldReasonSubCode")],
    ["gw hold 12.0", "gw hold -reason 'wrong input' 12"],
)
HOLD = Action(
    "hold",
    "held",
    (Status.IDLE, Status.RUNNING, Status.SUSPENDED),
    (Status.HELD,),
    lambda status: (
        "already held" if status == Status.HELD else f"cannot be held: it is {status.name.lower()}"
    ),
)


def main(arguments: Arguments) -> int:
    client = Client()
    details = partial(
        client.hold, reason=arguments.get("reason") or "", subcode=arguments.integer("subcode") or 0
    )
    return act(arguments, HOLD, client, details)

"""gw release"""

from functools import partial

from gateway.cli.common.acting import FLAGS, SYNOPSIS, Action, act
from gateway.cli.options import Arguments, Usage
from gateway.client import Client, Status

USAGE = Usage(
    "Let held jobs run again",
    SYNOPSIS,
    FLAGS,
    ["gw release 12.0", "gw release -constraint 'HoldReasonCode == 13'"],
)
RELEASE = Action(
    "release",
    "released",
    (Status.HELD,),
    (Status.IDLE, Status.RUNNING, Status.COMPLETED),
    lambda status: "has reached SYSTEM_MAX_RELEASES" if status == Status.HELD else "not held to be released",
)


def main(arguments: Arguments) -> int:
    client = Client()
    return act(arguments, RELEASE, client, partial(client.release, reason=arguments.get("reason") or ""))

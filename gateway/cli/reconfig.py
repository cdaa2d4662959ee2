"""gw reconfig"""

from gateway.cli.options import Arguments, Usage, UsageError, warn
from gateway.client import Client, GatewayError, Unavailable

USAGE = Usage("Apply the configuration files to the running gateway", "")


def main(arguments: Arguments) -> int:
    if arguments.words:
        raise UsageError("gw reconfig takes no arguments.")
    try:
        warnings = Client().request("POST", "reconfig")["warnings"]
    except Unavailable:
        raise
    except GatewayError as error:
        raise GatewayError(f"{error}\nThe old settings stay in force.") from None
    warn(*warnings)
    print("The gateway has read its configuration again.")
    return 0

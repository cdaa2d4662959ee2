"""gw ca"""

import sys

from gateway.cli.options import Arguments, Flag, Usage
from gateway.client import Client

USAGE = Usage(
    "Make a CA and a host certificate for the gateway, and print the CA",
    "[FLAGS] [HOST_NAME...]",
    [
        Flag("listen [ADDRESS]", "Also take remote clients, at PORT, HOST or HOST:PORT, or on any free port"),
        Flag("close", "Only stop taking remote clients"),
    ],
    ["gw ca ce.example.org > ca.pem", "gw ca -listen 9620 > ca.pem"],
)


def main(arguments: Arguments) -> int:
    client = Client()
    if arguments.alone("close"):
        client.request("DELETE", "listener")
        print("The gateway takes no more remote clients.", file=sys.stderr)
        return 0
    made = client.request("POST", "ca", {"names": arguments.words})
    print(made["certificate"], end="")
    print(f"The host certificate is for {', '.join(made['names'])}.", file=sys.stderr)
    if "listen" in arguments:
        opened = client.request("PUT", "listener", {"address": arguments.get("listen") or ""})
        print(f"The gateway is listening at {opened['url']}.", file=sys.stderr)
    return 0

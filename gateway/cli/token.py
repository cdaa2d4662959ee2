"""gw token"""

import json
import sys
import time
from typing import Any

from gateway.cli.options import Arguments, Flag, Usage, UsageError
from gateway.cli.output.table import Column, Row, print_table
from gateway.client import Client
from gateway.errors import did_you_mean

SCOPES = ["read", "read-all", "write", "admin", "worker"]
HTCONDOR_SCOPES = {"administrator": "admin", "advertise_startd": "worker"}
USAGE = Usage(
    "Make, list or revoke tokens for remote clients and workers",
    "create [FLAGS] | list [-json] | revoke ID...",
    [
        Flag.of(
            "create",
            "scope|authz SCOPES",
            f"any of {', '.join(SCOPES)}; by default, write, which includes read",
        ),
        Flag.of("create", "lifetime TIME", "how long it lasts; by default, 30d"),
        Flag.of("create", "identity|user USER", "whom it stands for; by default, you"),
        Flag.of("create", "label TEXT", "a reminder of what it is for"),
        Flag.of("create", "owner USER", "a worker with this token runs only these users' jobs"),
        Flag.of("create", "single-use", "it works only for the first process that presents it"),
        Flag.of("create list", "json", "print JSON"),
    ],
    ["gw token create -lifetime 12h -label laptop > token", "gw token list", "gw token revoke 5f0c2a91be47"],
)


def main(arguments: Arguments) -> int:
    match arguments.words:
        case ["create"]:
            issued = Client().request("POST", "tokens", wanted(arguments))
            print(json.dumps(issued) if "json" in arguments else issued["secret"])
            if sys.stderr.isatty():
                token = issued["token"]
                print(f"Token {token['id']} lasts until {_when(token['expires'])}.", file=sys.stderr)
        case ["list"]:
            tokens = Client().request("GET", "tokens")["tokens"]
            if "json" in arguments:
                print(json.dumps(tokens))
            else:
                print_table(
                    [*map(Column, ("ID", "USER", "SCOPES", "EXPIRES", "STATE", "LABEL"))], map(_row, tokens)
                )
        case ["revoke", *ids] if ids:
            for id in ids:
                id = id.split(".")[1] if "." in id else id  # The whole token will do.
                print(f"Token {Client().request('POST', 'tokens/revoke', {'id': id})['id']} is revoked.")
        case _:
            raise UsageError("write `gw token create`, `list` or `revoke ID`. See `gw help token`.")
    return 0


def wanted(arguments: Arguments, days: int = 30) -> dict[str, Any]:
    scopes = [
        HTCONDOR_SCOPES.get(word, word) for word in map(str.lower, arguments.listed("scope") or ["write"])
    ]
    for scope in scopes:
        if scope not in SCOPES:
            raise UsageError(
                f"the scopes are {', '.join(SCOPES)}, not {scope!r}.{did_you_mean(scope, SCOPES)}"
            )
    return {
        "scopes": scopes,
        "lifetime": round(arguments.seconds("lifetime", days * 86400, least=1)),
        "user": arguments.get("identity"),
        "label": arguments.get("label") or "",
        "owners": arguments.listed("owner"),
        "single_use": "single-use" in arguments,
    }


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def _state(token: dict[str, Any]) -> str:
    if token["revoked"] or token["expires"] <= time.time():
        return "revoked" if token["revoked"] else "expired"
    return "used" if token["used"] else "unused" if token["single_use"] else "valid"


def _row(token: dict[str, Any]) -> Row:
    scopes = ",".join(token["scopes"])
    return Row([token["id"], token["user"], scopes, _when(token["expires"]), _state(token), token["label"]])

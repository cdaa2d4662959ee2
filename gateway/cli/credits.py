"""gw credits"""

import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from gateway.accounting import exports
from gateway.cli.options import Arguments, Flag, Usage, UsageError
from gateway.cli.output.table import Column, Row, print_table, printable
from gateway.client import Client, protocol

Json = dict[str, Any]
USAGE = Usage(
    "Show balances, prices and statements, or grant credits",
    "[FLAGS] [prices | statement [ACCOUNT] | grant ACCOUNT AMOUNT | audit]",
    [
        Flag.of("grant", "memo TEXT", "what it is for"),
        Flag.of("statement", "limit N", "the most lines. The default is 100, and 0 means all"),
        Flag("json", "Print JSON"),
        Flag("csv", "Print CSV"),
    ],
    ["gw credits", "gw credits grant alice 500 -memo 'first quarter'", "gw credits statement alice -csv"],
)
OFF = "Credits are off, so nothing is charged. To turn them on, set CREDITS_ENABLED and run `gw reconfig`."
_BALANCE = ("account", "balance", "reserved", "available", "waiting")
_PRICE = ("name", "core", "gpu", "owner", "resources")
_LINE = ("time", "amount", "balance", "other_account", "memo")
_TEXTS = ("account", "name", "owner", "resources", "time", "other_account", "memo")


def main(arguments: Arguments) -> int:
    client, form = Client(), arguments.one_of("json", "csv")
    match arguments.words:
        case [] | ["prices"]:
            found = client.request("POST", "credits", {})
            if not found["enabled"]:
                print(OFF, file=sys.stderr)
            _show(form, *((_PRICE, found["prices"]) if arguments.words else (_BALANCE, found["accounts"])))
        case ["statement", *account] if len(account) < 2:
            if (limit := arguments.integer("limit")) is not None and not 0 <= limit < 2**31:
                raise UsageError("-limit needs a number of lines, or 0 for all.")
            lines = _statement(client, account[0] if account else None)
            _show(form, _LINE, [*islice(lines, 100 if limit is None else limit or None)][::-1])
        case ["grant", account, amount]:
            if not re.fullmatch(r"[-+]?([0-9]{1,9}(\.[0-9]{0,6})?|\.[0-9]{1,6})", amount):
                raise UsageError(f"{amount!r} is not an amount such as 500 or -2.5, of under 1000000000.")
            grant = {"account": account, "amount": float(amount), "memo": arguments.get("memo") or ""}
            balance = client.request("POST", "credits/grant", grant | {"key": protocol.new_key()})
            _show(form, _BALANCE, [balance])
        case ["audit"]:
            faults = client.request("GET", "credits/audit")["discrepancies"]
            if form:
                _show(form, ["discrepancy"], [{"discrepancy": fault} for fault in faults])
            else:
                print("\n".join(map(printable, faults)) or "The ledger balances.")
            return 1 if faults else 0
        case _:
            raise UsageError(f"write `gw credits {USAGE.synopsis}`.")
    return 0


def _statement(client: Client, account: str | None) -> Iterator[Json]:
    query: Json = {"owner": account, "limit": 1000}
    while lines := client.request("POST", "credits/statement", query)["lines"]:
        yield from lines
        query["before"] = lines[-1]["id"]


def _show(form: str, fields: Sequence[str], found: list[Json]) -> None:
    rows = [[_plain(field, entry[field]) for field in fields] for entry in found]
    if form == "json":
        print(json.dumps(found, indent=2))
    elif form == "csv":
        exports.write_csv(sys.stdout, fields, rows)
    else:
        columns = [Column(f.upper()) if f in _TEXTS else Column(f.upper(), len(f), True) for f in fields]
        print_table(columns, (Row([_written(value) for value in row]) for row in rows))


def _plain(field: str, value: Any) -> object:
    if field == "time":
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(value))
    return ", ".join(value) if isinstance(value, list) else value


def _written(value: object) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)

"""gw reserve"""

import json
import time
from datetime import datetime
from functools import partial

from gateway.cli.options import Arguments, Flag, Usage, UsageError, seconds_in
from gateway.cli.output.table import Column, Row, print_table
from gateway.client import Client, reservations
from gateway.client.reservations import Part, Reservation
from gateway.jobs.reservations import STORAGE
from gateway.submit.kinds import quantity

_wish = partial(Flag.of, "create modify")
USAGE = Usage(
    "Reserve computing or scratch space ahead of time, on one resource or several at once",
    "[FLAGS] create NAME | list [NAME] | modify NAME | cancel NAME",
    [
        _wish("duration TIME", "how long it lasts"),
        _wish("start WHEN", "the earliest start: now, +2h, 2031-05-17T14:00 or seconds since 1970"),
        _wish("end WHEN", "the latest end"),
        _wish("on RESOURCE", "pool (the default), a site, a grid_resource or any. Each -on begins a part"),
        _wish("nodes COUNT", "how many nodes this part has; by default 1"),
        _wish("cpus COUNT", "cores on each node; by default, the whole node"),
        _wish("memory SIZE", "memory on each node, in the pool; by default, in proportion to the cores"),
        _wish("space SIZE", "scratch space on each node, in place of cores"),
        _wish("kind KIND", "computing or storage"),
        _wish("requirements EXPR", "which machines of the pool, or which sites with `-on any`, will do"),
        _wish("rank EXPR", "which of them are better"),
        Flag.of("create list modify", "json", "print the reservations as JSON"),
    ],
    [
        "gw reserve create demo -start +1h -duration 30m -nodes 2 -cpus 4",
        "gw reserve create both -duration 2h -on hpc -nodes 8 -on pool -space 100G",
        "gw reserve modify demo -duration 1h",
    ],
)


def main(arguments: Arguments) -> int:
    client = Client()
    duration = round(arguments.seconds("duration", 0, least=1)) or None
    start, end = (_moment(text) if (text := arguments.get(name)) else None for name in ("start", "end"))
    match arguments.words:
        case ["create", name] if duration:
            parts = _parts(arguments, [])
            found = [reservations.create(client, name, parts, duration, start or 0, end or 0)]
        case ["create", _]:
            raise UsageError("say how long it is to last, as in -duration 30m.")
        case ["modify", name]:
            parts = _parts(arguments, next((each.parts for each in reservations.find(client, name)), []))
            found = [reservations.modify(client, name, parts, duration, start, end)]
        case ["list", *names] if len(names) < 2:
            found = reservations.find(client, *names)
        case ["cancel", name]:
            reservations.cancel(client, name)
            print(f"Reservation {name} cancelled.")
            return 0
        case _:
            raise UsageError("write `gw reserve create NAME`, `list`, `modify NAME` or `cancel NAME`.")
    show(found, "json" in arguments)
    return 0


def show(found: list[Reservation], as_json: bool) -> None:
    if as_json:
        print(json.dumps([each._asdict() | {"parts": [p._asdict() for p in each.parts]} for each in found]))
        return
    rows = []
    for each in found:
        state = "active" if each.start <= time.time() else "waiting"
        times = [time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at)) for at in (each.start, each.end)]
        for number, (part, place) in enumerate(zip(each.parts, each.places, strict=True)):
            size = f"{part.space_mb} MB" if part.space_mb else f"{part.cpus} cpus" if part.cpus else "node"
            rows.append(
                Row([each.name, f"{each.cluster}.{number}", state, *times, f"{part.nodes} x {size}", place])
            )
    print_table([*map(Column, ("NAME", "ID", "STATE", "START", "END", "SIZE", "WHERE"))], rows)


def _parts(arguments: Arguments, present: list[Part]) -> list[Part]:
    """Flags before any -on are for the first part. With -on, `present` is replaced as a whole."""
    parts = list(present) if present and "on" not in arguments else [Part()]
    at, named = 0, False
    for flag, value in ((each.name, text) for each in arguments.flags for text in each.values):
        if flag == "on":
            parts += [Part()] * named
            at, named = len(parts) - 1, True
        parts[at] = _changed(parts[at], flag, value)
    return parts


def _changed(part: Part, flag: str, value: str) -> Part:
    match flag:
        case "on":
            lane = " ".join(value.split())
            is_site = " " not in lane and lane.lower() not in ("pool", "any", "slurm")
            return part._replace(on=f"site {lane}" if is_site else lane if " " in lane else lane.lower())
        case "nodes" | "cpus" if not (value.isdecimal() and 0 < int(value[:10]) < 10**6):
            raise UsageError(f"-{flag} needs a number above 0, not {value!r}.")
        case "nodes":
            return part._replace(nodes=int(value))
        case "cpus":
            return part._replace(cpus=int(value))
        case "memory":
            return part._replace(memory_mb=_megabytes(value))
        case "space":
            return part._replace(resource=STORAGE, space_mb=_megabytes(value))
        case "kind":
            return part._replace(resource=value.lower())
        case "requirements":
            return part._replace(requirements=value)
        case "rank":
            return part._replace(rank=value)
    return part


def _megabytes(text: str) -> int:
    try:
        if type(size := quantity(1 << 20)(text)) is int and size > 0:
            return size
    except ValueError:
        pass
    raise UsageError(f"{text!r} is not a size. Write megabytes, or such as 100G.")


def _moment(text: str) -> int:
    ahead = 0 if text.lower() == "now" else seconds_in(text[1:]) if text[0] == "+" else None
    if ahead is not None:
        return int(time.time() + ahead)
    try:
        return (
            int(text)
            if text.isdecimal() and len(text) >= 9
            else int(datetime.fromisoformat(text).timestamp())
        )
    except (ValueError, OverflowError):
        raise UsageError(
            f"{text!r} is not a time. Write now, +2h, 2031-05-17T14:00 or seconds since 1970."
        ) from None

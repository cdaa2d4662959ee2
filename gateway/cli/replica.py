"""gw replica"""

import os

from gateway.cli.options import Arguments, Flag, Usage, UsageError
from gateway.cli.output.table import Column, Row, print_table
from gateway.client import Client, GatewayError

USAGE = Usage(
    "Keep the catalogue of where the copies of your logical files are",
    "[FLAGS] add NAME PATH | list [NAME]... | remove NAME",
    [
        Flag("site NAME", "The site that has the copy. Without it, `add` means the gateway's host"),
        Flag.of("add", "size BYTES", "for a file on the gateway's host that this command cannot see"),
    ],
    ["gw replica add run7.dat data/run7.dat", "gw replica add -site hpc run7.dat /scratch/run7.dat"],
)


def main(arguments: Arguments) -> int:
    client, site = Client(), arguments.get("site")
    match arguments.words:
        case ["add", name, path]:
            if not (size := arguments.get("size") or "").isdecimal() and size:
                raise UsageError(f"-size needs a number of bytes, not {size!r}.")
            if not site and not client.remote:
                path, size = os.path.abspath(path), size or str(os.path.getsize(path))
            copy = {"name": name, "site": site or "", "path": path, "size": int(size or 0)}
            client.request("POST", "replicas/add", copy)
        case ["list", *names]:
            copies = client.request("POST", "replicas/query", {"names": names})["replicas"]
            cells = ([c["name"], c["site"] or "-", str(c["size"] or "-"), c["path"]] for c in copies)
            columns = [Column("NAME"), Column("SITE"), Column("BYTES", right=True), Column("PATH")]
            print_table(columns, (Row(row) for row in cells if not site or row[1] == site.lower()))
        case ["remove", name]:
            if not client.request("POST", "replicas/remove", {"name": name, "site": site})["removed"]:
                raise GatewayError(f"the catalogue has no such copy of {name}. See `gw replica list`.")
        case _:
            raise UsageError("write `gw replica add NAME PATH`, `list` or `remove NAME`.")
    return 0

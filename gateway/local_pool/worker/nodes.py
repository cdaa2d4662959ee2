"""What a worker adds for a node of a parallel job."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Callable
from typing import Any

import gateway
from gateway.classad import ClassAd
from gateway.jobs import parallel
from gateway.transfer.channel import Broken, Channel

_LAUNCH = (
    "import sys; sys.path.append(sys.argv.pop(1)); "
    "from gateway.local_pool.worker.node_launcher import main; main()"
)


def launcher_command(*arguments: str) -> list[str]:
    packages = os.path.dirname(os.path.dirname(gateway.__file__))
    return [sys.executable, "-I", "-S", "-c", _LAUNCH, packages, *arguments]


def wrap(job: ClassAd, slot: ClassAd, argv: list[str], environment: dict[str, str]) -> list[str]:
    """The node's command. Its variables are added to `environment`."""
    environment.update(
        _CONDOR_PROCNO=str(job.integer("Node", 0)), _CONDOR_NPROCS=str(parallel.least_nodes(job))
    )
    kind, cpus = parallel.launcher(job), max(slot.integer("Cpus", 1), 1)
    cpus = min(cpus, max(job.integer("RequestCpus", 1), 1))  # A static slot may have more than was asked.
    return launcher_command(kind, str(cpus), *argv) if kind else argv


def introduce(job: Channel, dial: Callable[[Any], Channel], address: str) -> None:
    """Tells a node where to listen, passes its contact on, and brings back the others'."""
    try:
        with dial({"op": "meet"}) as shadow:
            if not address and shadow.socket.family != socket.AF_UNIX:
                address = shadow.socket.getsockname()[0]  # The others reach the gateway too.
            job.send(address)
            shadow.send(job.receive())
            job.send(shadow.receive())
    except Broken:
        return  # The node sees its connection close, and asks again.

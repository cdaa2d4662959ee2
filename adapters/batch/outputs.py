"""Brings a finished job's files home."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from gateway import checkpoint
from gateway.errors import GatewayError
from gateway.gahp.adapter import Cause, Done, Later, Refused, Reply, Seen, State, Task
from gateway.jobs.states import HoldCode

from ..plan import Plan, plan
from ..shell import Delivery, NotYet
from . import checkpointing
from .folder import LONGEST_LIST, Folder
from .scripts import stream_paths

# Seconds after a job's end beyond which a file that it wrote in place is missing by somebody's choice.
LONGEST_LAG = 300
CONTINUED = Seen(
    State.RECLAIMED, reason="It saved a checkpoint near its time limit, and continues as a new batch job"
)


class Listed(NamedTuple):
    """A file as the node saw it when the payload had ended."""

    non_empty: bool
    old: bool


class Shipment(NamedTuple):
    deliveries: Sequence[Delivery] = ()
    verdict: Reply = Done()  # Provided that they arrive.


def fetch(folder: Folder, tasks: Sequence[Task]) -> list[Reply]:
    lists = folder.read((task.token for task in tasks if task.outcome), "outputs", LONGEST_LIST)
    shipments = [_shipment(folder, task, lists.get(task.token, "")) for task in tasks]
    errors = iter(folder.shell.deliver([each for shipment in shipments for each in shipment.deliveries]))
    return [
        _reply(task, shipment, list(islice(errors, len(shipment.deliveries))))
        for task, shipment in zip(tasks, shipments, strict=True)
    ]


def _reply(task: Task, shipment: Shipment, errors: Sequence[OSError | None]) -> Reply:
    for (source, destination, _), error in zip(shipment.deliveries, errors, strict=True):
        if error is None or task.outcome is None:  # From a job that was killed, we take what there is.
            continue
        if isinstance(error, NotYet):
            return Later(f"The job wrote {source}, but the shared filesystem does not show it", Cause.LAG)
        remedy = "The result is kept: mend that, and release the job."
        reason = f"Cannot write {destination}: {error.strerror or error}. {remedy}"
        return Refused(reason, HoldCode.TRANSFER_OUTPUT_ERROR, keep=True)
    return shipment.verdict


def _shipment(folder: Folder, task: Task, text: str) -> Shipment:
    try:
        planned = plan(task.job, folder.shell.shares_files)
    except GatewayError as error:
        return Shipment(verdict=Refused(str(error), HoldCode.TRANSFER_OUTPUT_ERROR, keep=True))
    at_site = stream_paths(planned, folder.of(task.token), folder.shell.shares_files)
    streams = {p: s.path for p, s in zip(at_site, (planned.stdout, planned.stderr), strict=True) if s.here}
    so_far = [Delivery(*pair) for pair in streams.items()]
    if task.outcome is None:
        if planned.checkpointing:  # If it saved any, a release goes on from there.
            checkpointing.bring_home(folder.shell, folder.of(task.token), task.job)
        return Shipment(so_far)
    if planned.checkpointing and task.outcome.exit_code == planned.checkpointing.code:
        return Shipment(
            [each for each in so_far if each.source != each.destination], _continued(folder, task)
        )
    *entries, last = text.split("\0")
    if last != "end":
        missing = f"{folder.of(task.token)}/outputs"
        return Shipment(
            verdict=Later(f"The job has ended, but the shared filesystem does not show {missing}", Cause.LAG)
        )
    listed = {entry[2:].removeprefix("./"): Listed(entry[0] == "s", entry[1] == "o") for entry in entries}
    recent = time.time() - (task.outcome.ended or 0) < LONGEST_LAG
    deliveries = [
        Delivery(source, destination, listed[source].non_empty)
        for source, destination in streams.items()
        if source in listed and (recent or source != destination)
    ]
    wanted = planned.outputs if planned.outputs is not None else list(_new(planned, listed))
    sandbox = f"{folder.of(task.token)}/sandbox"
    deliveries += [
        Delivery(os.path.join(sandbox, name), planned.destination(name), listed[name].non_empty)
        for name in wanted
        if name in listed
    ]
    # A payload that failed has told the truth already, and its exit code is of more use than a hold.
    if (absent := [name for name in wanted if name not in listed]) and task.outcome.exit_code == 0:
        reason = f"The job exited with code 0, but did not write {', '.join(absent)} (transfer_output_files)."
        return Shipment(deliveries, Refused(reason, HoldCode.TRANSFER_OUTPUT_ERROR))
    return Shipment(deliveries)


def _continued(folder: Folder, task: Task) -> Reply:
    error = checkpointing.bring_home(folder.shell, folder.of(task.token), task.job)
    if isinstance(error, NotYet):
        return Later("The job saved a checkpoint, but the shared filesystem does not show it", Cause.LAG)
    if error:
        reason = (
            f"Cannot store the job's checkpoint: {error}. The site keeps it: mend that, and release the job."
        )
        return Refused(reason, HoldCode.TRANSFER_OUTPUT_ERROR, keep=True)
    return CONTINUED


def _new(planned: Plan, listed: dict[str, Listed]) -> Iterator[str]:
    """Everything at the top of the sandbox but the inputs that are unchanged."""
    inputs = {os.path.basename(path) for path in planned.inputs}
    for path in planned.inputs:
        with contextlib.suppress(OSError):
            inputs.update(os.listdir(path) if path.endswith("/") else ())
    unwanted = {name for name in inputs if name in listed and listed[name].old}.union(
        planned.data, [checkpoint.FILE]
    )
    return (name for name in listed if name[0] != "/" and name not in unwanted)

"""The public Python API. See docs/python.md."""

from gateway.client.blocking import Client
from gateway.client.protocol import (
    CursorExpired,
    NoSuchJob,
    NotAuthorised,
    QueueFull,
    Submission,
    Tally,
    Unavailable,
)
from gateway.errors import GatewayError
from gateway.jobs.ids import JobId
from gateway.jobs.states import Status
from gateway.jobs.stream import JobEvent

__all__ = [
    "Client",
    "CursorExpired",
    "GatewayError",
    "JobEvent",
    "JobId",
    "NoSuchJob",
    "NotAuthorised",
    "QueueFull",
    "Status",
    "Submission",
    "Tally",
    "Unavailable",
]

"""The words of `gw reserve`."""

import shlex

import pytest

from gateway.cli import options, reserve
from gateway.client import GatewayError, reservations
from gateway.client.reservations import Part


def parsed(line):
    return options.parse("reserve", reserve.USAGE, shlex.split(line))


def test_each_on_begins_a_part():
    line = "create a -nodes 2 -on hpc -cpus 4 -on Pool -space 1G -on 'batch  slurm'"
    assert reserve._parts(parsed(line), []) == [
        Part("site hpc", nodes=2, cpus=4),
        Part("pool", "storage", space_mb=1024),
        Part("batch slurm"),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("create a", "how long"),
        ("create a -duration soon", "needs a length of time"),
        ("create a -duration 1h -start 14", "not a time"),
        ("create a -duration 1h -end +5m", "shorter than the duration"),
        ("create a -duration 1h -end 2001-01-01", "has passed"),
        ("create a -duration 999d", "a year"),
        ("create a -duration 1h -nodes 0", "above 0"),
        ("create a -duration 1h -space lots", "not a size"),
        ("create a -duration 1h -kind bandwidth", "no resource offers it"),
        ("create a -duration 1h -requirements 'a &&'", "cannot read the expression"),
        ("create 'a b' -duration 1h", "cannot name a reservation"),
    ],
)
def test_refusals_come_before_anything_is_submitted(line, message, monkeypatch):
    monkeypatch.setattr(reserve, "Client", lambda: None)
    monkeypatch.setattr(reservations, "find", lambda *_: [])
    with pytest.raises(GatewayError, match=message):
        reserve.main(parsed(line))

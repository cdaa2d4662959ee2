"""What an administrator's settings forbid the owner of a job."""

from contextlib import closing

import pytest

from gateway.classad import user_maps
from gateway.config.settings import from_text
from gateway.errors import GatewayError
from tests.support.door import HELD_JOB, OTHER, OWNER, Door


@pytest.fixture
def door(tmp_path, monkeypatch):
    monkeypatch.setenv("GW_HOME", str(tmp_path))
    monkeypatch.setenv("GW_CONFIG", "")
    with closing(Door(tmp_path, ALLOW_WRITE="*@site.example")) as door:
        yield door
    user_maps.install({})


def test_only_an_administrator_releases_past_the_limit(door):
    door.configure(SYSTEM_MAX_RELEASES=2)
    owner = door.client(door.token())
    owner.submit({"executable": "/bin/true"})
    released = []
    for _ in range(4):
        owner.hold("1")
        released.append(owner.release(constraint="true || false").changed)
    assert released == [1, 1, 0, 0]
    assert door.admin.release("1").changed == 1


def test_accounting_groups_come_from_a_map_and_stay(door, tmp_path):
    (tmp_path / "groups").write_text(f"* {OWNER} physics,chemistry\n")
    door.run(door.schedd.reconfigure(from_text(f"use FEATURE : AssignAccountingGroup({tmp_path}/groups)")))
    owner = door.client(door.token())
    owner.submit(HELD_JOB)
    owner.submit(HELD_JOB | {"accounting_group": "Chemistry", "accounting_group_user": "boss"})
    groups = [group for (group,) in owner.values(["AccountingGroup"])]
    assert groups == [f"physics.{OWNER}", f"chemistry.{OWNER}"]
    with pytest.raises(GatewayError, match="not in the accounting group law"):
        owner.submit(HELD_JOB | {"accounting_group": "law"})
    with pytest.raises(GatewayError, match=f"{OTHER} is in no accounting group"):
        door.client(door.token(OTHER)).submit(HELD_JOB)
    with pytest.raises(GatewayError, match="IMMUTABLE_JOB_ATTRS"):
        owner.edit({"acctgroup": "law"}, "1")

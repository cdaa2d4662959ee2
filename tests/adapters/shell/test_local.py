import os

from gateway_adapters.shell import Delivery
from gateway_adapters.shell.local import LocalShell


def test_the_next_delivery_clears_away_a_killed_ones_draft(tmp_path, monkeypatch):
    (source := tmp_path / "source").write_text("whole")
    delivery = [Delivery(str(source), str(tmp_path / "home/out"))]
    with monkeypatch.context() as killed:
        killed.setattr(os, "replace", lambda *_: None)
        LocalShell().deliver(delivery)
    assert LocalShell().deliver(delivery) == [None]
    assert os.listdir(tmp_path / "home") == ["out"]
    assert source.read_text() == (tmp_path / "home/out").read_text() == "whole"

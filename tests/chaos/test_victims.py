import os
import subprocess
from types import SimpleNamespace

from tests.chaos.campaign import Round


def test_a_fork_that_is_about_to_become_a_payload_is_no_victim():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        round = Round(SimpleNamespace(sandbox=None), None, seed=1)
        round.gw.close()
        round.gw.survivors = lambda: {os.getpid(): "spawner", child.pid: "spawner"}
        assert {round._victim() for _ in range(20)} == {os.getpid()}

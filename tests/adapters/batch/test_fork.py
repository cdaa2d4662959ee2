import contextlib
import os
import shutil
import signal
import subprocess

from gateway_adapters.batch import Array, Request
from gateway_adapters.batch.fork import Fork
from tests.support import until


def test_an_acknowledged_job_outlives_its_adapters_process_group(tmp_path):
    """With -f, setsid returns before its child has left the group. The stand-in draws that moment out."""
    real = shutil.which("setsid")
    (tmp_path / "setsid").write_text(
        f'#!/bin/sh\n[ "$1" = -f ] || exec {real} "$@"\nshift\n'
        f'(until [ -e go ]; do sleep 0.05; done; exec {real} "$@") &\n'
    )
    (tmp_path / "setsid").chmod(0o755)
    script = Fork().submit(Array("gw-a-1", 1, Request(), "true >ran", str(tmp_path)))
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    adapter = subprocess.Popen(["sh", "-c", script], cwd=tmp_path, env=env, start_new_session=True)
    assert adapter.wait() == 0
    with contextlib.suppress(ProcessLookupError):
        os.killpg(adapter.pid, signal.SIGKILL)
    (tmp_path / "go").touch()
    until((tmp_path / "ran").exists, 10)

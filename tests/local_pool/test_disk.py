"""A worker's disk fills and empties by other hands than its jobs'."""

from contextlib import ExitStack, closing

from tests.support.gateway import Gateway
from tests.support.pool import QUICK
from tests.support.waiting import until


def test_a_worker_that_starts_on_a_full_disk_takes_jobs_once_there_is_room(sandbox):
    with ExitStack() as unmount, closing(Gateway(sandbox)) as gw:
        execute = gw.mkdir(sandbox.home / "small-disk")
        sandbox.run("mount", "-t", "tmpfs", "-o", f"size=16m,uid={gw.user}", "-", execute, user="root")
        unmount.callback(sandbox.run, "umount", execute, user="root")
        gw.configure(**QUICK, EXECUTE=execute)
        fill = ["fallocate", "-l", "15500K", execute / "filler"]
        gw.run(fill)
        job = gw.submit("shell = :\nrequest_disk = 4M\nqueue")
        until(lambda: "No machine meets TARGET.Disk" in gw("why", job).stdout, 60)

        gw.run(["rm", execute / "filler"])
        assert gw.await_status(job, 4)["NumJobStarts"] == 1

        gw.run(fill)
        until(lambda: int(gw("status", "-af", "TotalDisk").stdout.split()[0]) < 1024, 60)

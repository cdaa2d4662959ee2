"""Machines through a real gateway and the real SDKs."""

import contextlib
import json
import os
import signal
import threading

import pytest

from gateway.gahp.adapter import Target
from gateway.gahp.host import adapter_class
from tests.adapters.cloud.site import CloudSite
from tests.support import until

IDLE, RUNNING, COMPLETED, HELD = 1, 2, 4, 5
STEPS = {
    "ec2": {"ImportKeyPair", "RunInstances", "TerminateInstances", "DeleteKeyPair"},
    "gce": {"POST instances", "DELETE instances"},
    "azure": {
        *("PUT resourceGroups", "PUT networkSecurityGroups", "PUT virtualNetworks", "PUT virtualMachines"),
        "DELETE resourceGroups",
    },
}


@pytest.fixture
def gw(gw, cloud):
    gw.env["AWS_EC2_METADATA_DISABLED"] = "true"
    gw.configure(CLOUD_PROBE_INTERVAL=0.2, CLOUD_SETTLE_TIME=2, GRIDMANAGER_JOB_PROBE_INTERVAL=0.7)
    gw.configure(GAHP_SSL_CAFILE=cloud.options.get("GAHP_SSL_CAFILE", ""))
    cloud.made.clear()
    return gw


def description(cloud, **more):
    commands = {"universe": "grid", "grid_resource": cloud.resource, "executable": "worker", "log": "job.log"}
    return (
        "".join(f"{name} = {value}\n" for name, value in (commands | cloud.commands | more).items())
        + "queue\n"
    )


def running(gw, job, other_than=None):
    def ad():
        ad = gw.ad(job)
        return ad if ad["JobStatus"] == RUNNING and ad["AttemptToken"] != other_than else None

    return until(ad, 150, explain=lambda: gw.ad(job))["AttemptToken"]


def everything_left(cloud):
    return [thing for token in cloud.made for thing in cloud.leftovers(token)]


@contextlib.contextmanager
def killing(gw, cloud, *moments):
    """Kill the adapter and the steward at these moments of each kind of change, the first time."""
    survived, killed, lock = set(), set(), threading.Lock()

    def kill_once(step, moment):
        with lock:
            if moment not in moments or (step, moment) in survived:
                return False
            survived.add((step, moment))
            for pid, command in gw.survivors().items():
                if "gateway.daemons.adapter" in command or "gateway.daemons.steward" in command:
                    killed.add(pid)
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
            return True

    cloud.on_change = kill_once
    try:
        yield survived
    finally:
        cloud.on_change = lambda *_: False
    assert len(killed) >= len(survived) > 0


def test_a_spot_machine_waits_for_quota_is_reclaimed_and_completes(gw, cloud):
    with cloud.being("full"):
        submitted = gw("submit", "-terse", gw.write("job.sub", description(cloud, **cloud.spot)))
        job = submitted.stdout.split()[0]
        assert not submitted.stderr
        until(lambda: "quota" in gw.ad(job).get("GridJobStatusReason", "").lower(), 60, lambda: gw.ad(job))
        assert gw.ad(job)["JobStatus"] == IDLE and "quota" in gw("why", job).stdout.lower()
    first = running(gw, job)
    until(lambda: gw.ad(job).get("CloudAddress"))

    cloud.reclaim(first)
    second = running(gw, job, other_than=first)
    assert "Job was evicted" in (gw.work / "job.log").read_text() and not cloud.leftovers(first)

    saved = cloud.credential.rename(gw.work / "saved")
    assert str(cloud.credential) in gw.await_status(job, HELD)["HoldReason"]
    saved.rename(cloud.credential)
    assert running(gw, job) == second

    with killing(gw, cloud, "before"):  # By then the job has left the queue.
        cloud.power_off(second)
        assert gw.await_status(job, COMPLETED)["ExitCode"] == 0
        until(lambda: not everything_left(cloud), 90)
    assert cloud.made == {first: 1, second: 1}


@pytest.mark.timeout(400)
def test_kill_9_before_and_after_every_step_of_create_and_delete(gw, cloud):
    with killing(gw, cloud, "before", "after") as survived:
        job = gw.submit(description(cloud))
        token = running(gw, job)
        gw("rm", job)
        until(lambda: not gw.ads(), 120)
    steps = STEPS[cloud.resource.split()[0]]
    assert survived >= {(step, moment) for step in steps for moment in ("before", "after")}
    assert cloud.made == {token: 1} and not everything_left(cloud)


@pytest.mark.parametrize("cloud", ["ec2"], indirect=True)
def test_sweep_deletes_our_strays_and_nothing_else(gw, cloud):
    assert "Nothing carries" in gw("cloud", "list").stdout
    job = gw.submit(description(cloud))
    wanted = running(gw, job)
    identity = json.loads(gw.ad(job)["AttemptOptions"])["GATEWAY_ID"]
    stray, foreign = tasks = [CloudSite(cloud).task() for _ in range(2)]
    for task, owner in zip(tasks, [identity, "another"], strict=True):
        adapter = adapter_class("ec2")(Target(cloud.resource, cloud.options | {"GATEWAY_ID": owner}))
        adapter.submit([task])
        until(lambda: "instance" in adapter.inventory().get(task.token, ""))  # noqa: B023

    rows = [line.split()[:2] for line in gw("cloud", "list").stdout.splitlines()[1:]]
    assert sorted(rows) == [[job, wanted], ["stray", stray.token]]
    assert "nothing was deleted" in gw("cloud", "sweep", check=False).stderr and cloud.instance(stray.token)
    assert "Deleted 1 stray" in gw("cloud", "sweep", "job.sub", input="yes\n").stdout
    assert not cloud.leftovers(stray.token) and cloud.instance(wanted) and cloud.instance(foreign.token)
    with cloud.being("locked"):
        refused = gw("cloud", "sweep", "-yes", check=False)
    assert refused.returncode == 1 and "AuthFailure" in refused.stderr and "no strays" not in refused.stdout


@pytest.mark.parametrize("cloud", ["ec2"], indirect=True)
def test_a_cloud_that_is_known_by_a_sites_name_is_searched_too(gw, cloud):
    gw.configure(SITE_FAR_AWAY_RESOURCE=cloud.resource, SITE_HERE_RESOURCE="batch fork")
    gw.submit("universe = grid\ngrid_resource = site here\nshell = :\nqueue")
    job = gw.submit(description(cloud, grid_resource="site far-away"))
    token = running(gw, job)
    for files in ([], ["job.sub"]):
        rows = gw("cloud", "list", *files).stdout.splitlines()[1:]
        assert [row.split()[:2] for row in rows] == [[job, token]]

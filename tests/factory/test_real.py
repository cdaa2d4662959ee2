"""Pilots on real Slurm: directly, over SSH, through a CE, and under Python 3.9. And on a cloud's machine."""

import contextlib
import copy
import os
import socket
import subprocess
import threading
from contextlib import closing

import pytest

from gateway.factory import entries
from tests.router.test_whole_path import host, issuer, start_entrypoint, user  # noqa: F401
from tests.support import pilots, until
from tests.support.gateway import Gateway
from tests.support.servers import SCRIPTS, SYSTEM_PATH, output_of

SMALL = ("-time", "10m", "-idle", "2", "-memory", "2048")


@pytest.fixture
def python39():
    return output_of([SCRIPTS / "python39"]).strip()


def test_2000_jobs_run_in_pilots_on_slurm_under_python_3_9(slurm_gw, slurm, python39):
    gw = pilots.without_slots(slurm_gw)
    cluster = pilots.submit_marking(gw, marks := gw.work / "marks", 2000)
    gw("glidein", "slurm", "-max", "2", *SMALL, "-append", f"environment = PATH={python39}:{SYSTEM_PATH}")
    entry = pilots.await_all_ran_once(gw, cluster, marks, 2000)
    assert entry["submitted"] == 2 and 0 < entry["efficiency"] < 1
    log = min(gw.home.glob("pilots/*.log")).read_text()
    assert "Python 3.9." in log and "it has 4 CPUs and 2048 MB" in log and "had no job for 2 seconds" in log
    assert not gw("status", "-af", "Name").stdout and "pilot" not in gw("token", "list").stdout
    slurm.await_empty()


def test_a_pilot_finds_its_allocation_and_a_cancelled_one_evicts_its_job(slurm_gw, slurm):
    gw = pilots.without_slots(slurm_gw, FACTORY_BACKOFF=0.1)
    # On SIGTERM it exits with 0, which must not pass for success.
    script = f"cd {gw.work}; trap 'exit 0' TERM; echo $CUDA_VISIBLE_DEVICES >>marks; "
    script += "until [ -e go ]; do sleep 0.1; done; touch done"
    job = gw.submit(f"shell = {script}\nrequest_gpus = 1\nqueue")
    granted = "batch_extra_submit_args = --cpus-per-task=3 --mem=700 --time=7"
    gw("glidein", "slurm", "-gpus", "1", "-idle", "2", "-append", granted)
    until(lambda: (gw.work / "marks").exists(), 60, lambda: pilots.troubles(gw))
    slot = next(ad for ad in gw.ads("status") if ad["PartitionableSlot"])
    assert (slot["TotalCpus"], slot["TotalMemory"], slot["TotalGPUs"]) == (3, 700, 1)
    assert 360 < slot["GLIDEIN_ToDie"] - slot["DaemonStartTime"] <= 421

    slurm.run("scancel", f"--user={gw.user}")
    until(lambda: len((gw.work / "marks").read_text().split()) == 2, 90, lambda: pilots.troubles(gw))
    gw.write("go", "")
    assert gw.await_status(job, 4)["NumJobStarts"] == 2 and (gw.work / "done").exists()
    assert (gw.work / "marks").read_text() == "0\n0\n"
    assert "cancel" in pilots.entries(gw)[0]["last_failure"]["reason"].lower()


def test_surplus_pilots_are_withdrawn_from_slurms_queue(slurm_gw, slurm):
    gw = pilots.without_slots(slurm_gw, FACTORY_SURPLUS_TIME=0.5)
    cluster = pilots.submit_marking(gw, "marks", 12)
    gw("glidein", "slurm", *SMALL, "-append", "batch_extra_submit_args = --begin=now+1hour")

    def pending():
        return len(slurm.run("squeue", "--noheader", "--array").splitlines())

    until(lambda: pending() == 3, 60, lambda: pilots.troubles(gw))
    gw("rm", "-constraint", f"ClusterId == {cluster} && ProcId >= 4")
    until(lambda: pending() == 1, 60, lambda: pilots.troubles(gw))
    gw("glidein", "-stop", "batch slurm")
    slurm.await_empty()


@contextlib.contextmanager
def with_own_mounts(sandbox):
    """What is mounted on either side from now on, the other does not see."""
    argv = [*sandbox._enter, "unshare", "--mount", "sh", "-c", "echo && read -r _"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        keeper.stdout.readline()
        box = copy.copy(sandbox)
        box._enter = ["nsenter", f"--mount=/proc/{keeper.pid}/ns/mnt"]
        yield box


def test_logs_come_back_from_nodes_that_see_neither_gw_home_nor_the_launch_script(slurm):
    nodes = slurm.sandbox
    with with_own_mounts(nodes) as box, closing(Gateway(box)) as gw, contextlib.ExitStack() as undo:
        box.run("mount", "-t", "tmpfs", "-o", f"uid={gw.user},mode=700", "-", gw.mkdir(gw.home), user="root")
        gw.home.chmod(0)  # What the nodes find there.
        nodes.run("mount", "--bind", os.devnull, entries.LAUNCH, user="root")
        undo.callback(nodes.run, "umount", entries.LAUNCH, user="root")
        pilots.without_slots(gw, BATCH_WORK_DIR=gw.root / "shared")
        cluster = pilots.submit_marking(gw, marks := gw.work / "marks", 1)
        gw("glidein", "slurm", *SMALL)
        pilots.await_all_ran_once(gw, cluster, marks, 1)
        assert "it ran 1 jobs" in gw.run(["cat", gw.home / f"pilots/{gw.user}-slurm.0.log"]).stdout


def test_the_port_is_opened_no_wider_than_the_pilots_need(user_gw):
    def listening():
        port = user_gw.run(["python", "-c", LISTENER]).stdout.strip().rpartition(":")[2]
        (line,) = user_gw.run(["ss", "-Hltn", f"sport = :{port}"]).stdout.splitlines()
        return line.split()[3].rpartition(":")[::2]

    def close():
        user_gw.run(["python", "-c", LISTENER.replace("GET", "DELETE")])

    for near in (["slurm", "-host", "localhost"], ["batch fork"], ["batch slurm me@127.0.0.1"]):
        assert "all interfaces" not in user_gw("glidein", *near).stdout
        assert listening()[0] == "127.0.0.1"
        close()
    user_gw("glidein", "slurm", "-host", "127.0.0.1:4711")
    user_gw("glidein", "slurm", "-host", "127.0.0.1")
    assert listening() == ("127.0.0.1", "4711")
    assert "port 4711, on all interfaces" in user_gw("glidein", "slurm").stdout
    assert listening() in (("*", "4711"), ("0.0.0.0", "4711"))


@contextlib.contextmanager
def apart(sandbox, port):
    """Another network. All that joins it to the servers' is that `port` of theirs can be called from it."""
    script = "ip link set lo up && echo && read -r _"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--net", "sh", "-c", script], **pipes) as keeper:
        keeper.stdout.readline()
        box = copy.copy(sandbox)
        box.network_path = f"/proc/{keeper.pid}/ns/net"
        with box.network():
            listener = socket.create_server(("127.0.0.1", port))
        with sandbox.network():
            threading.Thread(target=forward, args=(listener, port), daemon=True).start()
        with listener:
            yield box
            listener.shutdown(socket.SHUT_RDWR)


def forward(listener, port):
    def carry(source, sink):
        with contextlib.suppress(OSError), source:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    with contextlib.suppress(OSError):
        while caller := listener.accept()[0]:
            with (
                caller,
                contextlib.suppress(ConnectionError),
                socket.create_connection(("127.0.0.1", port)) as callee,
            ):
                for ends in ((caller.dup(), callee.dup()), (callee.dup(), caller.dup())):
                    threading.Thread(target=carry, args=ends, daemon=True).start()


def test_2000_jobs_run_over_ssh_though_no_node_can_reach_the_gateway(slurm, sshd):
    with apart(slurm.sandbox, sshd.port) as box, closing(Gateway(box)) as gw:
        gw.configure(USE_OWN_MACHINE="false")
        gw.write(gw.root / "home/.ssh/config", sshd.client_config("cluster"))
        gw("site", "add", "far", "batch slurm cluster")
        cluster = pilots.submit_marking(gw, marks := gw.work / "marks", 2000)
        gw("glidein", "far", "-max", "2", *SMALL)
        url = gw.run(["python", "-c", LISTENER]).stdout.strip()
        assert url.startswith("https://127.0.0.1:")
        with slurm.sandbox.network(), pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
        pilots.await_all_ran_once(gw, cluster, marks, 2000)

        # Files go both ways, and a job runs on while the link is down.
        gw.write("big", content := bytes(range(256)) * 40_000)
        wait = f"cp big copy; until [ -e {gw.work}/go ]; do sleep 0.1; done"
        job = gw.submit(f"shell = {wait}\ntransfer_input_files = big\nqueue")
        gw.await_status(job, 2)
        with sshd.link_down():
            pilots.entry_once(gw, lambda entry: "the relay is down" in entry["obstacle"])
            gw.write("go", "")
        assert gw.await_status(job, 4)["NumJobStarts"] == 1 and (gw.work / "copy").read_bytes() == content
        until(lambda: not gw("q", "-af", "ClusterId").stdout, 60, lambda: pilots.troubles(gw))


LISTENER = "from gateway.client import Client; print(Client().request('GET', 'listener')['url'])"


def test_2000_jobs_run_in_pilots_sent_through_a_ce(host, slurm, issuer, user):  # noqa: F811
    start_entrypoint(host, slurm, issuer)
    gw = pilots.without_slots(user)
    gw.write("token", issuer.token())
    cluster = pilots.submit_marking(gw, marks := slurm.work / "marks-of-pilots", 2000)
    access = ("-append", "scitokens_file = token", "-append", f"gateway_ca_file = {host.folder}/ca.pem")
    gw("glidein", "gateway 127.0.0.1", "-max", "2", *SMALL, *access)
    pilots.await_all_ran_once(gw, cluster, marks, 2000)
    assert "it has 4 CPUs and 2048 MB" in min(gw.home.glob("pilots/*.log")).read_text()
    assert marks.owner() == slurm.sandbox.user

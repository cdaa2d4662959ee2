"""Gateways with no slots of their own, whose jobs need pilots."""

import contextlib
import json
import socket
import threading

from tests.support.servers import free_port
from tests.support.waiting import until

MARKING = (
    "executable = /bin/sh\ntransfer_executable = false\narguments = \"-c '{}'\"\nlog = job.log\n{}\nqueue {}"
)


def without_slots(gw, **knobs):
    gw.env["TMPDIR"] = str(gw.mkdir(gw.root / "tmp"))
    gw.root.chmod(0o755)  # A pilot of root's runs jobs as nobody.
    gw.configure(
        USE_OWN_MACHINE="false", TLS_LISTEN=f"127.0.0.1:{free_port()}", FACTORY_INTERVAL=0.2, **knobs
    )
    return gw


@contextlib.contextmanager
def one_way_at_will(url):
    """Another URL for the gateway, and an event. While that is set, what the gateway sends is lost."""
    deaf, gateway = threading.Event(), ("127.0.0.1", int(url.rpartition(":")[2]))

    def carry(source, sink, lossy):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                sink.sendall(b"" if lossy and deaf.is_set() else data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while caller := listener.accept()[0]:
                callee = socket.create_connection(gateway)
                for ends in ((caller, callee, False), (callee, caller, True)):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"https://127.0.0.1:{listener.getsockname()[1]}", deaf
        listener.shutdown(socket.SHUT_RDWR)


def entries(gw):
    return json.loads(gw("factory", "status", "-json").stdout)


def entry_once(gw, condition, timeout=90):
    """The only entry's status, once `condition` holds of it."""
    found = until(lambda: [*filter(condition, entries(gw))], timeout, lambda: troubles(gw))
    return found[0]


def troubles(gw):
    logs = "".join(f"{log.name}:\n{log.read_text()}" for log in sorted(gw.home.glob("pilots/*"))[-3:])
    return gw("factory").stdout + gw("q", "-nobatch", "-limit", "20").stdout + logs


def submit_marking(gw, marks, count, commands=""):
    """Each job adds its number to the file `marks`. Returns their cluster."""
    return gw.submit(MARKING.format(f"echo $(Process) >>{marks}", commands, count)).partition(".")[0]


def await_all_ran_once(gw, cluster, marks, count):
    """And the pilots have left, having said what they did."""
    assert gw("wait", "-wait", "120", "job.log", cluster, check=False, timeout=130).returncode == 0, troubles(
        gw
    )
    assert sorted(map(int, marks.read_text().split())) == list(range(count))
    until(lambda: not gw("q", "-af", "ClusterId").stdout, 60, lambda: troubles(gw))
    ends = gw("history", cluster, "-af", "ExitCode", "NumJobStarts").stdout.splitlines()
    assert ends == ["0 1"] * count
    (entry,) = entries(gw)
    assert (entry["jobs"], entry["failed"]) == (count, 0), troubles(gw)
    return entry

"""gw server"""

import json
import os
import signal
import time

from gateway.cli.options import Arguments, Flag, Usage, UsageError
from gateway.client import Client, local
from gateway.config.home import home, is_shared
from gateway.errors import GatewayError

USAGE = Usage(
    "Start, stop or inspect the gateway",
    "start|stop|restart|status [-json]",
    [Flag.of("status", "json", "print the processes as JSON")],
    ["gw server status", "gw server stop   # jobs at their sites run on, and the next start picks them up"],
)
STOP_PATIENCE = 60
CHILDREN = {"master": ("server", "steward"), "server": ("startd",), "steward": ("adapter",)}


def processes() -> list[tuple[str, int]]:
    """Read from the kernel, so that the answer is true even when the server is not answering."""
    local.refuse_if_elsewhere(home())
    master = local.presence(home())
    if not (master and master.alive_here):
        return []
    parents = {int(name): _read(name, "stat").rpartition(")")[2].split()[1:2] for name in _pids()}
    found = [("master", master.pid)]
    for role, parent in found:
        for pid in (pid for pid in parents if parents[pid] == [str(parent)]):
            words = _read(str(pid), "cmdline").split("\0")
            found += [(child, pid) for child in CHILDREN.get(role, ()) if f"gateway.daemons.{child}" in words]
    return found


def _pids() -> list[str]:
    return [name for name in os.listdir("/proc") if name.isdigit()]


def _read(pid: str, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def start() -> int:
    Client(home()).request("GET", "status")
    print(f"The gateway in {home()} is running.")
    return 0


def stop() -> int:
    running = {pid: local.start_time(pid) for _, pid in processes()}
    if not running:
        print(f"No gateway is running in {home()}.")
        return 0
    try:
        os.kill(next(iter(running)), signal.SIGTERM)
    except PermissionError:
        raise GatewayError(f"the gateway in {home()} is not yours to stop.") from None
    deadline = time.monotonic() + STOP_PATIENCE
    while left := [pid for pid, started in running.items() if started and local.start_time(pid) == started]:
        if time.monotonic() > deadline:
            raise GatewayError(f"the gateway has not stopped. It is safe to kill its processes: {left}.")
        time.sleep(0.01)
    print("The gateway has stopped. Jobs at their sites run on, and the next start picks them up.")
    return 0


def status(as_json: bool) -> int:
    running = processes()
    if as_json:
        print(
            json.dumps({"home": home(), "processes": [{"role": role, "pid": pid} for role, pid in running]})
        )
    elif running:
        print(
            f"The gateway in {home()} is running.", *(f"  {role:<8} {pid}" for role, pid in running), sep="\n"
        )
    else:
        starter = "`systemctl start grid-gateway`" if is_shared(home()) else "Any command that needs one"
        print(f"No gateway is running in {home()}. {starter} starts it.")
    return 0 if running else 1


def remote_status(arguments: Arguments) -> int:
    if arguments.words != ["status"]:
        raise UsageError("only `gw server status` works with -remote; start and stop a gateway on its host.")
    about = Client().request("GET", "status")
    text = f"{arguments.get('remote')} runs grid-gateway {about['version']}, and you are {about['user']}."
    print(json.dumps(about) if "json" in arguments else text)
    return 0


def main(arguments: Arguments) -> int:
    if "remote" in arguments:
        return remote_status(arguments)
    match arguments.words:
        case ["start"]:
            return start()
        case ["stop"]:
            return stop()
        case ["restart"]:
            return stop() or start()
        case ["status"]:
            return status("json" in arguments)
    raise UsageError("write `gw server start`, `stop`, `restart` or `status`.")

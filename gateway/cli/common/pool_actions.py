"""What the commands that act on the pool's running jobs and on its machines share."""

import sys

from gateway.cli.common.selecting import CONSTRAINT, FOREIGN_FLAGS, own_by_default, select
from gateway.cli.options import Arguments, Flag, UsageError
from gateway.client import Client

JOBS = "[FLAGS] [CLUSTER | CLUSTER.PROC | OWNER]..."
JOB_FLAGS = [Flag("all", "All of your jobs"), CONSTRAINT, *FOREIGN_FLAGS]
MACHINES = "[FLAGS] [MACHINE]..."
MACHINE_FLAGS = [
    Flag("all", "Every worker; with no name, this host's is meant"),
    Flag("name MACHINE", "The same as naming the machine"),
    *FOREIGN_FLAGS,
]
VACATE_FLAGS = [
    Flag("graceful", "Let them save their work first; the default"),
    Flag("fast", "Kill them at once"),
]


def act_on_jobs(arguments: Arguments, action: str, done: str, which: str = "running in the pool") -> int:
    constraints = arguments.all("constraint")
    if not (arguments.words or constraints or "all" in arguments):
        raise UsageError("name the jobs: ids, an owner, -constraint EXPR or -all.")
    if "all" in arguments and arguments.words:
        raise UsageError("give -all or the jobs, not both.")
    client, status = Client(), 0
    for word in arguments.words or [""]:
        selection = select([word] if word else [], constraints)
        selection = selection if word else own_by_default(client, selection)
        tally = client.request(
            "POST", "pool/jobs", {"action": action, "ids": selection.ids, **selection.filters}
        )
        one = "." in word and selection.ids
        if tally["changed"]:
            print(f"Job {word} {done}" if one else f"{tally['changed']} job(s) {done}")
            continue
        if one:
            print(
                f"Job {word} is not {which}" if tally["matched"] else f"Job {word} not found", file=sys.stderr
            )
        else:
            print(f"No such job is {which}", file=sys.stderr)
        status = 1
    return status


def act_on_machines(arguments: Arguments, action: str, done: str, **details: str) -> int:
    named = [*arguments.words, *arguments.all("name")]
    if "all" in arguments and named:
        raise UsageError("give -all or the machines, not both.")
    names = None if "all" in arguments else named or [_this_host()]
    request = {"action": action, "names": names, **details}
    machines = Client().request("POST", "pool/machines", request)["machines"]
    for machine in machines:
        print(f"{machine} {done}")
    if not machines:
        print("No such worker is connected", file=sys.stderr)
    return 0 if machines else 1


def _this_host() -> str:
    from gateway.config import settings

    return settings.load().string("FULL_HOSTNAME")

"""Runs the jobs in examples/grid through a gateway of its own, and shows what became of them."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from gateway.client import Client

GRID = Path(__file__).resolve().parent / "grid"


def gw(*arguments: str) -> None:
    print(f"\n$ gw {subprocess.list2cmdline(arguments)}", flush=True)
    subprocess.run([sys.executable, "-m", "gateway", *arguments], check=True)


def follow(client: Client, after: int, jobs: int) -> None:
    """Print each job's progress until all have ended or are held."""
    print()
    for event in client.events(after=after, follow=True):
        if event.type in ("Delegated", "Started", "Completed", "Held"):
            print(f"  {event.job}  {event.type.lower()} {event.data.get('remote_id', '')}", flush=True)
        jobs -= event.type in ("Completed", "Held")
        if not jobs:
            return


def demonstrate(resource: str) -> bool:
    client = Client()
    start = client.latest_event()
    gw("submit", "primes.sub", f"resource={resource}")
    gw("submit", "mishaps.sub", f"resource={resource}")
    follow(client, start, jobs=11)
    gw("history", "-forwards", "-af:jh", "JobDescription", "ExitCode", "ExitSignal", "LastRemoteHost")
    for held in client.query(limit=1):  # One mishap is held; or every job, if the resource takes none.
        gw("why", f"{held['ClusterId']}.{held['ProcId']}")
    gw("rm", "-all")
    results = [path.read_text() for path in sorted(Path().glob("primes.*.out"))]
    if len(results) < 8 or not all(results):
        return False
    print(f"\n$ cat primes.*.out\n{''.join(results)}", end="")
    gw("run", "--on", resource, "--", "echo", "Hello from a job")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", default="batch fork", help="a grid_resource")
    resource = parser.parse_args().on
    folder = Path("demo-output").resolve()
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(GRID, folder)
    os.chdir(folder)
    os.environ.update(GW_HOME=str(folder / "state"), GW_CONFIG="ONLY_ENV")
    try:
        return 0 if demonstrate(resource) else 1
    except KeyboardInterrupt:
        gw("rm", "-all")
        return 130
    except subprocess.CalledProcessError as failed:  # `gw` has said why.
        return failed.returncode
    finally:
        gw("server", "stop")


if __name__ == "__main__":
    sys.exit(main())

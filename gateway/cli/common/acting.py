"""What hold, release and rm share: choosing the jobs, and HTCondor's words for how it went."""

import sys
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from gateway.cli.common.selecting import (
    CONSTRAINT,
    FOREIGN_FLAGS,
    Selection,
    is_id,
    own_by_default,
    select,
)
from gateway.cli.options import Arguments, Flag, UsageError
from gateway.client import Client, JobId, NoSuchJob, Status, Tally
from gateway.jobs.ids import parse_id

SYNOPSIS = "[FLAGS] [CLUSTER | CLUSTER.PROC | OWNER]..."
FLAGS = [
    Flag("all", "All of your jobs"),
    CONSTRAINT,
    Flag("reason TEXT", "Record this as the reason"),
    Flag("totals", "Print counts in place of a line for each job"),
    *FOREIGN_FLAGS,
]


class Action(NamedTuple):
    verb: str
    done: str
    fits: Collection[Status]  # The states in which it applies,
    gives: Collection[Status]  # and those in which it leaves a job.
    refusal: Callable[[Status], str]


Perform = Callable[..., Tally]  # One of the client's methods, given its details already.


def act(arguments: Arguments, action: Action, client: Client, perform: Perform) -> int:
    jobs, groups = _targets(arguments.words)
    constraints = arguments.all("constraint")
    if not (jobs or groups or constraints or "all" in arguments):
        raise UsageError(f"name the jobs to {action.verb}: ids, an owner, -constraint EXPR or -all.")
    if "all" in arguments and arguments.words:
        raise UsageError("give -all or the jobs, not both.")
    whole = select(arguments.words, constraints if constraints or arguments.words else ["true"])
    if "all" in arguments:
        whole = own_by_default(client, whole)
    if "totals" in arguments:
        return _print_counts(perform(*whole.ids, **whole.filters), len(jobs))
    outcomes = _on_jobs(action, client, perform, select([*map(str, jobs)], constraints), jobs) if jobs else []
    for word in groups:
        phrase = f" in cluster {word}" if is_id(word) else f' of user "{word}"'
        outcomes.append(_on_group(action, perform, select([word], constraints), phrase))
    if not arguments.words:
        phrase = f" matching constraint ({whole.constraint})" if constraints else ""
        outcomes.append(_on_group(action, perform, whole, phrase))
    return 0 if all(outcomes) else 1


def _targets(words: Sequence[str]) -> tuple[list[JobId], list[str]]:
    """Single jobs, and the words that name a cluster or an owner. Every word is checked before we act."""
    jobs, groups = [], []
    for word in words:
        cluster, proc = (is_id(word) and parse_id(word)) or (0, None)
        if proc is None:
            groups.append(word)
        else:
            jobs.append(JobId(cluster, proc))
    return [*dict.fromkeys(jobs)], [*dict.fromkeys(groups)]


def _say(good: bool, text: str) -> bool:
    print(text, file=sys.stdout if good else sys.stderr)
    return good


def _on_group(action: Action, perform: Perform, selection: Selection, phrase: str) -> bool:
    tally = perform(*selection.ids, **selection.filters)
    if tally.changed:
        return _say(True, f"All jobs{phrase} have been {action.done}")
    if not phrase and not tally.matched:
        print("There are no jobs in the queue", file=sys.stderr)
        return True
    return _say(False, f"Couldn't find/{action.verb} all jobs{phrase}")


def _on_jobs(
    action: Action, client: Client, perform: Perform, selection: Selection, jobs: list[JobId]
) -> list[bool]:
    """One request acts on them all. Their states just before it tell what became of each."""
    rows = client.values(["ClusterId", "ProcId", "JobStatus"], *selection.ids, **selection.filters)
    states = {(cluster, proc): Status(int(str(status))) for cluster, proc, status in rows}
    fitting = [job for job in jobs if states.get(job) in action.fits]
    changed = set(fitting)
    if fitting and perform(*fitting, **selection.filters).changed < len(fitting):
        states |= {job: _state(client, job) for job in fitting}  # Some moved on in between.
        changed = {job for job in fitting if states[job] in action.gives}

    def report(job: JobId) -> bool:
        if job in changed:
            return _say(True, f"Job {job} {action.done}")
        return _say(False, f"Job {job} {action.refusal(states[job]) if job in states else 'not found'}")

    return [report(job) for job in jobs]


def _state(client: Client, job: JobId) -> Status:
    try:
        return Status(client.job(job).integer("JobStatus", 0))
    except NoSuchJob:
        return Status.REMOVED


def _print_counts(tally: Tally, named: int) -> int:
    unfit, not_found = tally.matched - tally.changed, max(named - tally.matched, 0)
    print(
        f"{tally.changed} Succeeded, 0 Failed, {not_found} Not Found, {unfit} Bad Status, "
        "0 Already Done, 0 Permission Denied"
    )
    return 0 if tally.changed else 1

"""Holds what the gateway reports against what the payloads say that they did. It imports nothing of the gateway's."""

import re
from collections import Counter, defaultdict

from tests.chaos.workload import DOOMED, IN_THE_POOL

COMPLETED, HELD = 4, 5


def violations(jobs, ads, work, released):
    """`released` counts, by name, the holds with a true reason that the campaign released."""
    by_name = defaultdict(list)
    for ad in ads:
        if "RoutedFromJobId" not in ad:
            by_name[ad.get("ChaosName")].append(ad)
    entries = re.findall(r"^(?:005|009) \((\d+)\.(\d+)", _text(work / "jobs.log"), re.MULTILINE)
    endings = Counter((int(cluster), int(proc)) for cluster, proc in entries)
    for job in jobs:
        if len(found := by_name[job.name]) != 1:
            yield f"{job.name}: the gateway has {len(found)} jobs of that name"
            continue
        marks = _text(work / "marks" / job.name).splitlines()
        faults = [*_runs(job, found[0], marks, released[job.name]), *_result(job, found[0], marks, work)]
        logged = endings[found[0]["ClusterId"], found[0]["ProcId"]]
        if logged != (found[0]["JobStatus"] == COMPLETED):
            faults.append(f"its log has {logged} endings")
        yield from (
            f"{job.name} ({found[0]['ClusterId']}.{found[0]['ProcId']}): {fault}; {marks}" for fault in faults
        )


def _text(path):
    return path.read_text() if path.exists() else ""


def _runs(job, ad, marks, releases):
    sandboxes = [mark for mark in marks if mark.startswith("start ")]
    if "overlap" in marks:
        yield "two copies ran at once"
    if len(set(sandboxes)) < len(sandboxes):
        yield "one attempt started twice"
    # The pool may lose a run with its machine, and then says so.
    elif len(sandboxes) > 1 + releases and not (job.kind in IN_THE_POOL and "LastVacateTime" in ad):
        yield f"it ran {len(sandboxes)} times"


def _result(job, ad, marks, work):
    if job.kind in DOOMED:
        if ad["JobStatus"] != HELD or DOOMED[job.kind] not in ad["HoldReason"]:
            yield f"it should be held, and has status {ad['JobStatus']}: {ad.get('HoldReason')}"
    elif ad["JobStatus"] != COMPLETED:
        yield f"it has status {ad['JobStatus']}: {ad.get('HoldReason') or ad.get('GridJobStatusReason')}"
    elif marks[-1:] != [f"end {ad.get('ExitCode')}"]:
        yield f"it is reported with exit code {ad.get('ExitCode')} and signal {ad.get('ExitSignal')}"
    elif _text(work / "out" / job.name) != f"{job.name}\n":
        yield "its output is wrong"

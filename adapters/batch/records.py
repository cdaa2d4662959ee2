"""Where a job is, from what its wrapper has recorded and what the scheduler says. No I/O."""

import contextlib
import re
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from gateway.gahp.adapter import Seen, State
from gateway.jobs.events import Outcome
from gateway.jobs.states import HoldCode

from .dialect import Dialect, Entry, Stage

HIGHEST_SIGNAL = 64


class End(NamedTuple):
    time: int
    how: str  # exit, signal, status (a shell's, which may be either), saved (a checkpoint), failed or unseen.
    code: int
    calm: str  # calm, stirred or terminated: the signals that the wrapper itself got.
    user_cpu: float | None
    system_cpu: float | None
    peak_kb: float | None

    @property
    def final(self) -> bool:
        """Whether it is beyond suspicion. If not, the scheduler may be the cause, and must be asked."""
        return self.calm == "calm" and self.how in ("exit", "status", "saved", "failed") and self.code <= 128


class Run(NamedTuple):
    number: int
    started: int
    host: str
    id: str
    end: End | None = None

    def outcome(self) -> Outcome:
        if self.end is None:
            return Outcome(started=self.started, host=self.host)
        ended, how, code, _, user_cpu, system_cpu, peak = self.end
        return Outcome(
            exit_code=code if how in ("exit", "status", "saved") else None,
            signal=code if how == "signal" else None,
            may_be_signal=how == "status" and 128 < code <= 128 + HIGHEST_SIGNAL,
            started=self.started,
            ended=ended,
            host=self.host,
            user_cpu=user_cpu,
            system_cpu=system_cpu,
            peak_memory_kb=int(peak) if peak else None,
        )


def token_of(record: str) -> str:
    return record.partition("~")[0]


def latest_runs(records: Iterable[str], tokens: Container[str]) -> dict[str, Run]:
    runs: dict[str, Run] = {}
    ends: dict[tuple[str, int], End] = {}
    for record in records:
        if token_of(record) not in tokens:
            continue
        with contextlib.suppress(ValueError):  # One bad record must not spoil the rest.
            match record.split("~"):
                case [token, number, time, "start", host, id]:
                    run = Run(int(number), int(time), host, id)
                    runs[token] = max(run, runs.get(token, run))
                case [token, number, time, "end", how, code, calm, user, system, peak]:
                    figures = _figure(user), _figure(system), _figure(peak)
                    ends[token, int(number)] = End(int(time), how, int(code), calm, *figures)
    return {token: run._replace(end=ends.get((token, run.number))) for token, run in runs.items()}


def _figure(text: str) -> float | None:
    """Of "1.5", or a shell's "2m1,5s". One that is unreadable is unknown, and changes nothing else."""
    found = re.fullmatch(r"(?:(\d{1,9})m)?(\d{1,15}(?:[.,]\d+)?)s?", text)
    return int(found[1] or 0) * 60 + float(found[2].replace(",", ".")) if found else None


def from_records(run: Run, problem: str = "") -> Seen:
    """All that can be said without the scheduler. `problem` is why the payload could not start, if so."""
    if run.end is None:
        return _seen(State.RUNNING, run)
    return _own_end(run, problem) if run.end.final else _seen(State.ENDING, run)


def follow(run: Run | None, remote_id: str, entries: Sequence[Entry]) -> Entry | None:
    """Of the scheduler's jobs that bear a token: the one that claimed it, or else the likeliest to."""
    if run:
        return next((entry for entry in entries if entry.id.partition("@")[0] == run.id), None)
    return min(entries, key=lambda entry: (entry.stage >= Stage.ENDED, entry.id != remote_id), default=None)


class Evidence(NamedTuple):
    run: Run | None
    entry: Entry | None
    run_before: int  # The latest that had begun before the scheduler was asked.
    alarm: str  # The scheduler's words in the job's log.
    problem: str


def judge(dialect: Dialect, evidence: Evidence) -> Seen:
    run, entry, run_before, alarm, problem = evidence
    if run and run.end and run.end.final:
        return _own_end(run, problem)
    if entry is None or entry.stage is Stage.ENDED:
        return _gone(dialect, evidence)
    said = f"{entry.status} ({entry.reason})" if entry.reason else entry.status
    if entry.stage is Stage.KILLED:
        if entry.status == "FAILED" and not run and not alarm:
            alarm = "Check that the node can see and write BATCH_WORK_DIR."
        return _killed(run, f"{dialect.name} ended job {entry.id}: {said}. {alarm}", entry.code, entry.id)
    if entry.stage is Stage.STUCK:
        return _killed(run, f"{dialect.name} will never start job {entry.id}: {said}.", entry.code, entry.id)
    if entry.stage is Stage.WAITING and (run is None or run.number == run_before):
        reason = f"{dialect.name} says {said}"
        return Seen(State.WAITING, entry.id, "IDLE", reason, run_before)
    if run is None:
        return Seen(
            State.WAITING, entry.id, "IDLE", f"{dialect.name} says {said}, and the payload has yet to start"
        )
    if run.end or entry.stage is Stage.ENDING:
        return _seen(State.ENDING, run)
    unusual = entry.stage is Stage.RUNNING and entry.status != "RUNNING"
    return _seen(State.RUNNING, run, f"{dialect.name} says {said}" if unusual else "")


def _gone(dialect: Dialect, evidence: Evidence) -> Seen:
    """The scheduler has nothing against the job, or has forgotten it."""
    run, entry, run_before, alarm, problem = evidence
    id = entry.id if entry else ""
    if alarm:
        return _killed(run, f"{dialect.name} ended the job: {alarm}", 0, id)
    if run and run.end:
        if run.end.how == "unseen" or (run.end.calm == "terminated" and not entry):
            return _killed(
                run, f"The job was killed from outside on {run.host}, and {dialect.name} does not say why."
            )
        return _own_end(run, problem)
    if run and run.number == run_before and not dialect.lags:
        return _killed(run, f"The job's processes were killed, or {run.host} was restarted.")
    if run and run.number > run_before:
        return _seen(State.RUNNING, run)  # It began after the scheduler had answered.
    said = (
        f"{dialect.name} says {entry.status} {entry.reason}."
        if entry
        else f"{dialect.name} does not list it."
    )
    if run:
        return _seen(State.ABSENT, run, f"{said} It had started on {run.host}.")
    return Seen(
        State.ABSENT, id, reason=f"{said} It has not recorded a start. Can the node see BATCH_WORK_DIR?"
    )


def _own_end(run: Run, problem: str) -> Seen:
    assert run.end
    if run.end.how != "failed":
        return _seen(State.FINISHED, run, outcome=run.outcome())
    *details, why = problem.strip().splitlines() or ["Cannot start the payload"]
    return _killed(run, f"{why.rstrip('.')} (on {run.host}). {' '.join(details)}", run.end.code)


def _killed(run: Run | None, reason: str, code: int = 0, id: str = "") -> Seen:
    if not code and re.search("memory|oom.kill", reason, re.IGNORECASE):
        code = HoldCode.JOB_OUT_OF_RESOURCES
    if not code and "time limit" in reason.lower():
        code = HoldCode.JOB_DURATION_EXCEEDED
    if run and run.end and run.end.how == "saved" and code == HoldCode.JOB_DURATION_EXCEEDED:
        return _own_end(run, "")  # It saved on the scheduler's own signal.
    if run is None:
        return Seen(State.KILLED, id, reason=reason, code=int(code))
    return _seen(State.KILLED, run, reason, run.outcome(), int(code))


def _seen(state: State, run: Run, reason: str = "", outcome: Outcome | None = None, code: int = 0) -> Seen:
    return Seen(state, run.id, "", reason, run.number, run.host, run.started, outcome, code)

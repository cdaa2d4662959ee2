"""The life cycle's four rules, over random orders of events and random policies."""

import random
from collections import Counter

import pytest

from gateway.classad import ClassAd, parse
from gateway.config.settings import from_text
from gateway.jobs import attempts, events
from gateway.jobs.events import EVENT_TYPES, Outcome
from gateway.jobs.states import Status
from gateway.schedd.lifecycle import RULES, NotAllowed
from gateway.schedd.policy import Policy

POLICIES = {
    "PeriodicHold": ["NumJobStarts == 2", "time() % 7 == 0", "true"],
    "PeriodicRelease": ["true", "NumHolds < 3"],
    "PeriodicRemove": ["NumHolds > 3", "JobStatus == 4"],
    "PeriodicVacate": ["time() % 2 == 0 || NumJobStarts == 1"],
    "OnExitHold": ["ExitCode == 1"],
    "OnExitRemove": ["ExitCode == 0", "false"],
    "LeaveJobInQueue": ["true", "JobStatus == 4"],
    "AllowedJobDuration": ["50"],
    "DeferralTime": ["1100"],
    "CronMinute": ['"*"'],
}


def random_event(chance, current, fresh):
    token = current if chance.random() < 0.85 else chance.choice(["gw-stale-0", ""])
    return chance.choice(
        [
            *[None, events.Released("why"), events.AttemptEnded(token), events.Started(token, 1, "host")] * 3,
            *[events.AttemptBegan(fresh, "site"), events.Exited(token, Outcome(chance.randrange(3)))] * 3,
            chance.choice([events.Removing("why"), events.Abandoned(), events.AttemptBegan("", "site")]),
            events.Held("why", 1),
            events.Edited({"JobPrio": 1}),
            events.Delegated(token, "site", "1"),
            events.Evicted(token, "why"),
            events.AttemptFailed(token, "why", 6, discard=chance.random() < 0.5),
            events.ResourceDown(token, "site", "why"),
            events.ResourceUp(token, "site"),
            events.Noted(token, "PENDING", "why"),
        ]
    )


def check_one_life(policy, chance):
    job = ClassAd({"JobStatus": 1, "JobUniverse": 9, "GridResource": "site"})
    job.update(
        {name: parse(chance.choice(texts)) for name, texts in POLICIES.items() if chance.random() < 0.2}
    )
    # What an onlooker knows from the events alone.
    attempt, alive, abandoned, seen, now = "", False, False, Counter(), 1000
    for step in range(60):
        now += chance.choice([0, 1, 70])
        event, before = random_event(chance, attempt, f"gw-test-{step}"), job.copy()
        try:
            happened = policy.advance(job, event, now)
        except NotAllowed:
            happened = []
        assert happened or job == before, "1: a job changed without an event"
        if event and happened:
            assert before["JobStatus"] in RULES[type(event)].states
        for each in happened:
            seen[type(each)] += 1
            if isinstance(each, events.AttemptBegan):
                assert each.token and not attempt, "3: two attempts at once"
                attempt, alive = each.token, True
            elif isinstance(each, events.AttemptEvent):
                assert each.token == attempt, "2: an event of another attempt counted"
            match each:
                case events.Exited() | events.AttemptFailed(discard=True):
                    alive = False
                case events.AttemptEnded():
                    attempt, alive = "", False
                case events.Abandoned():
                    abandoned = True
                case events.Removed():
                    assert abandoned or not alive, "4: removed while the payload may be alive"
        status, place = job["JobStatus"], policy.place(job, now)
        ends = seen[events.Completed] + seen[events.Removed]
        assert ends == bool(job.integer("EndedAt")), "4: not exactly one end"
        assert ends or (place.listed and status != Status.COMPLETED)
        assert ends or status != Status.REMOVED or alive, "4: a removal that nothing will finish"
        assert status != Status.RUNNING or alive
        if alive and status in (Status.HELD, Status.REMOVED):
            kept = status == Status.HELD and job[attempts.STATE] == "kept"  # A result waits for the release.
            assert kept or job[attempts.STATE] == "revoked", "3: not revoked"
        assert place.active == bool(attempt)
        if status == Status.IDLE:
            assert [place.active, place.lane, place.due] != [False, None, None], "an idle job is forgotten"
        assert place.lane is None or (status == Status.IDLE and not attempt)
    return seen


def test_the_rules_hold_in_any_order_of_events():
    policy, seen = Policy(from_text("")), Counter()
    for seed in range(400):
        try:
            seen += check_one_life(policy, random.Random(seed))
        except AssertionError as failure:
            pytest.fail(f"seed {seed}: {failure}")
    common = {
        events.Completed,
        events.Removed,
        events.Requeued,
        events.Vacated,
        events.Offered,
        events.Evicted,
    }
    assert common <= set(seen)


def test_every_event_has_a_rule():
    assert set(EVENT_TYPES.values()) - set(RULES) == {events.Submitted}

"""Submit commands in, behaviour out, as HTCondor's manual describes it."""

import pytest

from gateway.jobs import events
from gateway.jobs.events import Outcome

IDLE, RUNNING, REMOVED, COMPLETED, HELD = range(1, 6)


def hold_of(job):
    assert job["JobStatus"] == HELD
    return job["HoldReasonCode"], job["HoldReasonSubCode"], job["HoldReason"]


def test_periodic_hold_gives_its_reason_and_subcode_and_revokes_the_attempt(queue):
    id = queue.submit(
        "periodic_hold = JobStatus == 2\nperiodic_hold_subcode = 40 + 2\n"
        'periodic_hold_reason = strcat("ran on ", LastRemoteHost)'
    )
    queue.start(id)
    assert hold_of(queue.job(id)) == (3, 42, "ran on node1")
    assert queue.job(id)["AttemptState"] == "revoked"


def test_a_job_that_policy_wants_held_is_never_offered(queue):
    id = queue.submit("+Size = $(Item)\n+Big = Size > 5\nperiodic_hold = Big", "in 1 9 2 9")
    assert queue.waiting() == ["1.0", "1.2"]
    queue.pass_time(0)
    reason = "The job attribute PeriodicHold expression 'Big' evaluated to TRUE"
    assert hold_of(queue.job(f"{id}.3")) == (3, 0, reason)


def test_so_too_when_the_expression_does_not_name_what_it_reads(queue):
    queue.submit('+Size = $(Item)\nperiodic_hold = eval(strcat("Si", "ze")) > 5', "in 1 2 9 3")
    assert queue.waiting() == ["1.0", "1.1", "1.3"]


@pytest.mark.parametrize("value", ["NoSuchAttribute > 1", "1 / 0", '"yes"'])
def test_what_is_neither_true_nor_false_does_nothing(queue, value):
    id = queue.submit(
        "".join(f"{name} = {value}\n" for name in ("periodic_hold", "on_exit_hold", "on_exit_remove"))
    )
    queue.run_job(id, 1)
    assert queue.job(id)["JobStatus"] == COMPLETED


def test_only_expressions_that_read_the_clock_are_swept(queue):
    queue.submit("periodic_remove = NumHolds > 3")
    id = queue.submit("periodic_remove = time() - QDate > 9999")
    due = queue.read(lambda db: db.execute("SELECT cluster, due FROM jobs").fetchall())
    assert due == [(1, None), (int(id), queue.now + 60)]


def test_release_waits_for_a_review_and_spares_what_a_person_held(queue):
    failed, by_hand = queue.submit("periodic_release = true"), queue.submit("periodic_release = true")
    queue.act(events.Held("mine", 1), by_hand)
    token = queue.start(failed)
    queue.report(failed, events.AttemptFailed(token, "no such partition", 6, discard=True))
    queue.report(failed, events.AttemptEnded(token))
    queue.pass_time(59)
    assert queue.waiting() == []
    queue.pass_time(1)
    assert queue.waiting() == ["1.0"]
    assert queue.job(failed)["LastHoldReason"] == "no such partition"
    assert "HoldReason" not in queue.job(failed)


def test_system_max_releases_ends_periodic_release(queue):
    queue.configure("SYSTEM_MAX_RELEASES = 2")
    id = queue.submit("periodic_hold = true\nperiodic_release = true")
    for seconds in (0, 60, 60, 60, 60):
        queue.pass_time(seconds)
    assert queue.timeline(id) == ["Submitted", *["Held", "Released"] * 2, "Held"]


def test_release_is_asked_before_remove(queue):
    id = queue.submit(
        "on_exit_hold = true\nperiodic_release = NumHolds < 2\nperiodic_remove = JobStatus == 5"
    )
    queue.run_job(id)
    queue.pass_time(60)
    queue.run_job(id)
    decisions = [kind for kind in queue.timeline(id) if kind in ("Held", "Released", "Removed")]
    assert decisions == ["Held", "Released", "Held", "Removed"]


def test_hold_and_release_that_are_both_true_take_turns_by_the_interval(queue):
    id = queue.submit("periodic_hold = true\nperiodic_release = true")
    for seconds in (0, 0, 60, 0):
        queue.pass_time(seconds)
    assert queue.timeline(id) == ["Submitted", "Held", "Released", "Held"]


def test_periodic_remove_waits_for_the_payload_to_die(queue):
    id = queue.submit("periodic_remove = JobStatus == 2")
    token = queue.start(id)
    assert queue.ids() == ["1.0"] and not queue.ended(id)
    queue.report(id, events.AttemptEnded(token))
    assert queue.ids() == [] and queue.ended(id)
    assert "PeriodicRemove" in queue.job(id)["RemoveReason"]


def test_periodic_vacate_stops_the_run_and_the_job_waits_again(queue):
    id = queue.submit("periodic_vacate = NumJobStarts == 1")
    token = queue.start(id)
    assert (queue.job(id)["JobStatus"], queue.job(id)["AttemptState"], queue.waiting()) == (
        IDLE,
        "revoked",
        [],
    )
    queue.report(id, events.AttemptEnded(token))
    queue.run_job(id)
    assert queue.job(id)["JobStatus"] == COMPLETED


@pytest.mark.parametrize(
    ("commands", "status"),
    [
        ("on_exit_hold = ExitCode == 3\non_exit_remove = true", HELD),
        ("periodic_remove = ExitCode =?= 3\non_exit_hold = true", REMOVED),
        ("periodic_hold = ExitCode =?= 3\nperiodic_remove = ExitCode =?= 3 && JobStatus == 2", HELD),
        ("on_exit_remove = ExitCode == 0", IDLE),
        ("periodic_remove = JobStatus == 4", COMPLETED),  # It has left the queue by then.
    ],
)
def test_precedence_at_exit(queue, commands, status):
    id = queue.submit(commands)
    queue.run_job(id, 3)
    assert queue.job(id)["JobStatus"] == status


def test_on_exit_hold_sees_a_signal(queue):
    id = queue.submit(
        'on_exit_hold = ExitBySignal\non_exit_hold_subcode = ExitSignal\non_exit_hold_reason = "crashed"'
    )
    queue.run_job(id, None, signal=11)
    assert hold_of(queue.job(id)) == (3, 11, "crashed")
    assert "ExitCode" not in queue.job(id)


@pytest.mark.parametrize(
    ("commands", "exit_codes"),
    [
        ("max_retries = 2", [1, 1, 1]),
        ("max_retries = 0", [1]),
        ("max_retries = 5", [1, 0]),
        ("success_exit_code = 7", [0, 0, 0]),
        ("success_exit_code = 7", [0, 7]),
        ("max_retries = 5\nretry_until = 13", [1, 13]),
        ("max_retries = 5\nretry_until = !member(ExitCode, {17, 34})", [17, 34, 2]),
        ("max_retries = 5\non_exit_remove = ExitCode == 9", [1, 9]),
    ],
)
def test_retries(queue, commands, exit_codes):
    id = queue.submit(commands)
    for code in exit_codes:
        assert queue.waiting() == ["1.0"]
        queue.run_job(id, code)
        assert queue.waiting() == []  # Done, or pausing after so quick a run.
        queue.pass_time(300)
    job = queue.job(id)
    assert (job["JobStatus"], job["ExitCode"], job["NumJobStarts"]) == (COMPLETED, code, len(exit_codes))


def test_leave_in_queue_until_it_is_false(queue):
    id = queue.submit("leave_in_queue = JobStatus == 4 && Collected =!= true", "3")
    for proc in range(3):
        queue.run_job(f"{id}.{proc}")
    assert len(queue.ids()) == 3 and queue.ended(id)
    queue.act(events.Edited({"Collected": True}), "1.0")
    queue.act(events.Removing("done"), "1.1")
    assert (queue.ids(), queue.ids(history=True)) == (["1.2"], ["1.1", "1.0"])
    assert "Removed" not in queue.timeline("1.1")


def test_a_job_never_comes_back_from_the_history(queue):
    id = queue.submit("leave_in_queue = AttemptToken is undefined")
    queue.run_job(id)
    assert (queue.ids(), queue.ids(history=True), queue.summary().everybody) == ([], ["1.0"], {})


def test_noop_job(queue):
    queue.submit("noop_job = ProcId != 1\nnoop_job_exit_code = ProcId", "3")
    signalled = queue.submit("noop_job = true\nnoop_job_exit_signal = 9")
    assert queue.waiting() == ["1.1"]
    queue.pass_time(0)
    assert [queue.job(id)["ExitCode"] for id in ("1.0", "1.2")] == [0, 2]
    assert queue.job(signalled)["ExitSignal"] == 9
    assert queue.timeline("1.0") == ["Submitted", "Completed"]


@pytest.mark.parametrize(
    ("command", "code"), [("allowed_job_duration", 46), ("allowed_execute_duration", 47)]
)
def test_durations_count_from_the_start(queue, command, code):
    id = queue.submit(f"{command} = 100")
    queue.pass_time(500)
    queue.start(id)
    queue.pass_time(99)
    assert queue.job(id)["JobStatus"] == RUNNING
    queue.pass_time(1)
    assert hold_of(queue.job(id))[0] == code


def test_priority_then_age(queue):
    queue.submit("priority = $(Item)", "in 0 5 -3")
    queue.submit("priority = 5")
    assert queue.waiting() == ["1.1", "2.0", "1.0", "1.2"]
    queue.act(events.Edited({"JobPrio": 2**63 - 1}), "1.2")
    assert queue.waiting()[0] == "1.2"


@pytest.mark.parametrize("universe", ["local", "scheduler"])
def test_local_universes_wait_in_their_own_lane(queue, universe):
    queue.submit(f"universe = {universe}\ngrid_resource =")
    assert (queue.waiting("local"), queue.waiting()) == (["1.0"], [])


def test_system_policy_reaches_jobs_already_queued_and_names_come_first(queue):
    queue.submit("+Size = $(Item)", "in 1 7 7 99")
    queue.configure(
        'SYSTEM_PERIODIC_HOLD = Size > 5\nSYSTEM_PERIODIC_HOLD_REASON = strcat("job ", ProcId)\n'
        "SYSTEM_PERIODIC_HOLD_SUBCODE = Size\nSYSTEM_PERIODIC_HOLD_NAMES = huge\n"
        "SYSTEM_PERIODIC_HOLD_huge = Size > 50\n"
    )
    assert [hold_of(job) for job in queue.jobs()[1:]] == [
        (26, 7, "job 1"),
        (26, 7, "job 2"),
        (26, 0, "The system macro SYSTEM_PERIODIC_HOLD_huge expression 'Size > 50' evaluated to TRUE"),
    ]
    queue.configure("SYSTEM_PERIODIC_RELEASE = Size == 7\nSYSTEM_PERIODIC_REMOVE = Size == 99")
    assert queue.waiting() == queue.ids() == ["1.0", "1.1", "1.2"]


def test_a_reason_that_is_not_unicode_does_not_stop_reviews(queue):
    ad = {"PeriodicHold": True, "PeriodicHoldReason": {"expr": r'"caf\351"'}, "PeriodicHoldSubCode": True}
    queue.send(key="k", parts=[{"ad": ad, "jobs": [{}]}])
    queue.pass_time(0)
    assert hold_of(queue.job("1")) == (3, 1, "caf?")


def test_deferral(queue):
    id = queue.submit(f"deferral_time = {queue.now + 100}")
    queue.pass_time(99)
    assert queue.waiting() == []
    assert queue.report(id, events.AttemptBegan("gw-early-0", "site")) == (IDLE, "", "")
    queue.pass_time(1)
    assert queue.waiting() == ["1.0"]


def test_a_missed_deferral_holds_unless_within_its_window(queue):
    missed = queue.submit(f"deferral_time = {queue.now - 100}")
    queue.submit(f"deferral_time = {queue.now - 100}\ndeferral_window = 120")
    queue.pass_time(0)
    assert (hold_of(queue.job(missed))[0], queue.waiting()) == (20, ["2.0"])
    queue.act(events.Released("run it anyway"), missed)
    assert queue.waiting() == ["1.0", "2.0"]


def test_editing_the_deferral_time_moves_the_start(queue):
    id = queue.submit(f"deferral_time = {queue.now + 9999}")
    queue.pass_time(0)
    queue.act(events.Edited({"DeferralTime": queue.now + 5}), id)
    queue.pass_time(5)
    assert queue.waiting() == ["1.0"]


def test_a_cron_job_runs_on_each_of_its_minutes_until_its_schedule_is_taken_away(queue):
    queue.now -= queue.now % 300 - 10
    id = queue.submit("cron_minute = */5\non_exit_remove = false")
    queue.pass_time(0)
    for _ in range(2):
        queue.pass_time(289)
        assert queue.waiting() == []
        queue.pass_time(1)
        token = queue.start(id)
        queue.pass_time(10)
        queue.report(id, events.Exited(token, Outcome(0)), events.AttemptEnded(token))
    queue.act(events.Edited({"CronMinute": None, "DeferralTime": None}), id)
    assert queue.waiting() == ["1.0"]


def test_an_impossible_schedule_holds(queue):
    id = queue.submit("cron_month = 2\ncron_day_of_month = 30")
    queue.pass_time(0)
    assert hold_of(queue.job(id))[0] == 37

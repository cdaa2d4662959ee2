from gateway.local_pool.pilot.life import Life


def test_the_idle_time_counts_neither_validation_nor_the_wait_for_the_gateway():
    life = Life(0, 3600, idle_time=2, cpus=1)
    life.ready(200)
    life.review(229)
    life.in_touch(229)
    life.in_touch(230)
    life.review(230.9)
    assert not life.leaving
    life.review(231)
    assert "had no job for 2 seconds" in life.leaving.reason


def test_a_pilot_gives_up_on_a_gateway_that_never_answers():
    life = Life(0, 3600, idle_time=60, cpus=1)
    life.ready(200)
    life.review(259)
    assert not life.leaving
    life.review(260)
    assert "did not answer for 60 seconds" in life.leaving.reason

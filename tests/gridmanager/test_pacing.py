from gateway.gridmanager.pacing import Pace, Probes


def test_a_burst_is_free_and_the_rest_are_spaced():
    pace = Pace(interval=2, burst=3)
    assert [pace.book(100) for _ in range(5)] == [0, 0, 0, 2, 4]
    assert pace.book(200) == 0


def test_probes_thin_out_to_the_interval():
    probes = Probes(due=60)
    probes.hurry(0, delay=1, gap=8)
    times = []
    for _ in range(6):
        times.append(probes.due)
        probes.begin(probes.due, interval=60)
    assert times == [1, 9, 25, 57, 117, 177]


def test_a_large_probe_puts_off_the_next_even_if_that_is_hurried():
    probes = Probes()
    probes.begin(now=100, interval=4)
    probes.charge(now=100, jobs=50_000)
    probes.hurry(now=101, delay=0, gap=1)
    assert probes.due == 125
    probes.begin(now=125, interval=4)
    probes.charge(now=125, jobs=10)
    assert probes.due == 126

"""When to call a resource. No I/O, and no clock of its own."""

from dataclasses import dataclass

JOBS_A_SECOND = 2000  # The most that status queries ask about. It keeps them to a tenth of a core.


@dataclass
class Pace:
    """Allows `burst` calls at once, then one in each `interval`. What waits meanwhile goes in one call."""

    interval: float
    burst: int
    _booked_until: float = 0

    def delay(self, now: float) -> float:
        return max(self._booked_until - (self.burst - 1) * self.interval - now, 0)

    def book(self, now: float) -> float:
        """Take the next turn, and return the seconds until it comes."""
        delay = self.delay(now)
        self._booked_until = max(self._booked_until, now) + self.interval
        return delay


@dataclass
class Probes:
    """Status queries come sooner when there is reason to, and then ever more seldom up to the interval."""

    due: float = 0
    _gap: float = float("inf")
    _earliest: float = 0

    def hurry(self, now: float, delay: float, gap: float) -> None:
        self.due, self._gap = min(self.due, max(now + delay, self._earliest)), min(self._gap, gap)

    def begin(self, now: float, interval: float) -> None:
        self.due, self._gap = now + min(self._gap, interval), self._gap * 2

    def charge(self, now: float, jobs: int) -> None:
        """The next query waits in proportion to this one's size, however much it is hurried."""
        self._earliest = now + jobs / JOBS_A_SECOND
        self.due = max(self.due, self._earliest)

"""One Slurm for the whole run, and fresh contestants for each measure."""

import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

from benchmarks.contestants import gw, htcondor
from benchmarks.contestants.base import Contestant, Queue
from benchmarks.contestants.floor import Floor
from tests.support.servers import Sandbox, Slurm

CONTESTANTS = ("gw", "tuned", "shipped", "floor")


class Lab:
    def __init__(self, entrants: list[str], scale: float) -> None:
        os.umask(0o022)  # The job user runs what we install.
        self.entrants, self._scale = entrants, scale
        self.sandbox = Sandbox()
        self.slurm = Slurm(self.sandbox)

    def close(self) -> None:
        self.sandbox.close()

    def describe(self) -> dict[str, object]:
        setting = {"cores": os.cpu_count(), "python": platform.python_version(), "scale": self._scale}
        setting["slurm"] = self.slurm.run("sbatch", "--version").split()[-1]
        if {"tuned", "shipped"} & set(self.entrants):
            setting["htcondor"] = htcondor.install()
        return dict(setting)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self._scale))

    @cached_property
    def programs(self) -> Path:
        return gw.install(self.sandbox.folder / "installed")

    def gateway(self, name: str = "gw") -> gw.Gateway:
        return gw.Gateway(name, self.slurm, self.programs)

    def _queue(self, name: str) -> Queue:
        return self.gateway() if name == "gw" else htcondor.HTCondor(name, self.slurm)

    def queues(self) -> Iterator[Queue]:
        """Each entrant that has a queue, running alone."""
        for name in self.entrants:
            if name != "floor":
                with closing(self._queue(name)) as queue:
                    queue.start()
                    yield queue

    @contextmanager
    def together(self) -> Iterator[list[Contestant]]:
        """Every entrant, running and warmed by one job, to be measured in turns."""
        with ExitStack() as stack:
            stack.callback(self.slurm.cancel_all)
            contestants: list[Contestant] = []
            for name in self.entrants:
                contestant = Floor(name, self.slurm) if name == "floor" else self._queue(name)
                stack.callback(contestant.close)
                contestant.start()
                if name != "shipped":  # Its timers dwarf what warming would save.
                    contestant.run_jobs(1)
                contestants.append(contestant)
            yield contestants

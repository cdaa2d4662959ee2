"""Accounting groups: a tree of quotas. Each group's own users are one more branch of it."""

from abc import ABC, abstractmethod
from math import inf

from gateway.config.settings import Config

NO_GROUP = "<none>"
SLACK = 1e-6  # So that 0.3 of 10 slots is 3.


class Node(ABC):
    """Anything that competes with its siblings: a group, a group's own users, or a submitter."""

    name: str
    used: float = 0
    leaving: float = 0  # The part of `used` that is being preempted.

    @property
    def cap(self) -> float:
        return inf

    @abstractmethod
    def standing(self, extra: float = 0) -> float:
        """How well served it would be with `extra` more. The lowest goes first."""


class Group(Node):
    def __init__(self, name: str, parent: "Group | None") -> None:
        self.name = name
        self.path: list[Group] = [*parent.path, self] if parent else []  # From below the root.
        self.children: list[Group] = []
        self.fixed: float | None = None
        self.fraction = 0.0
        self.surplus = True
        self.factor: float | None = parent.factor if parent else None
        self.quota = 0.0
        self.members = self  # The branch that its own users are in.

    @property
    def cap(self) -> float:
        return inf if self.surplus else self.quota + SLACK

    def standing(self, extra: float = 0) -> float:
        # Those with no quota come after all that have one, and share evenly among themselves.
        return (self.used + extra) / self.quota if self.quota > SLACK else 1e12 + self.used + extra


class Groups:
    def __init__(self, config: Config) -> None:
        self._oversubscribe = config.boolean("NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION")
        self.root = Group(NO_GROUP, None)
        self.named: dict[str, Group] = {}  # By name in lower case.
        for name in sorted(config.list("GROUP_NAMES"), key=len):
            if name.lower() not in self.named:
                self._add(name, config)
        for group in (self.root, *self.named.values()):
            group.members = Group(group.name, group)

    def _add(self, name: str, config: Config) -> None:
        def number(knob: str) -> float | None:
            value = config.number(f"{knob}_{name}") if config.get(f"{knob}_{name}") else None
            if value is not None and value < 0:
                raise config.error(f"{knob}_{name}", f"{knob}_{name} cannot be negative.")
            return value

        def switch(knob: str) -> bool:
            return config.boolean(f"{knob}_{name}" if config.get(f"{knob}_{name}") else knob)

        above = name.rpartition(".")[0]
        parent = self.named.get(above.lower()) if above else self.root
        if parent is None:
            raise config.error("GROUP_NAMES", f"GROUP_NAMES has {name} without {above}. Add that too.")
        group = self.named[name.lower()] = Group(name, parent)
        parent.children.append(group)
        group.fixed, group.fraction = number("GROUP_QUOTA"), number("GROUP_QUOTA_DYNAMIC") or 0
        if group.fraction > 1:
            knob = f"GROUP_QUOTA_DYNAMIC_{name}"
            raise config.error(knob, f"{knob} is a fraction: give a number from 0 to 1.")
        group.surplus = switch("GROUP_ACCEPT_SURPLUS") or switch("GROUP_AUTOREGROUP")
        group.factor = number("GROUP_PRIO_FACTOR") or parent.factor

    def of(self, submitter: str) -> Group:
        """The deepest group that the name begins with."""
        name = submitter.partition("@")[0].lower()
        while name and name not in self.named:
            name = name.rpartition(".")[0]
        return self.named.get(name, self.root)

    def divide(self, weight: float, group: Group | None = None) -> None:
        """Sets the quotas for a pool of this size. Fractions are of what fixed quotas leave."""
        group = group or self.root
        group.quota = weight
        fixed = sum(child.fixed or 0 for child in group.children)
        scale = 1 if self._oversubscribe or fixed <= weight else weight / fixed
        fractions = sum(child.fraction for child in group.children if child.fixed is None)
        rest = max(weight - fixed, 0) / max(fractions, 1)
        for child in group.children:
            self.divide(rest * child.fraction if child.fixed is None else child.fixed * scale, child)
        group.members.quota = max(weight - sum(child.quota for child in group.children), 0)

"""For sites that take one request for each job."""

import contextvars
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gateway.gahp.adapter import progress

Item = TypeVar("Item")
T = TypeVar("T")


def side_by_side(work: Callable[[Item], T], items: Iterable[Item], most: int) -> list[T]:
    """The results in order. A failure cancels the items that have not begun."""
    context = contextvars.copy_context()  # `progress` finds its caller there.

    def one(item: Item) -> T:
        result = work(item)
        progress()
        return result

    with ThreadPoolExecutor(most) as pool:
        return list(pool.map(lambda item: context.copy().run(one, item), items))

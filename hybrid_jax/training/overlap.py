"""Keeping the host and the devices busy at once."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from hybrid_jax.training import hosts

T = TypeVar("T")
U = TypeVar("U")


def one_late(launched: Iterable[T]) -> Iterator[T]:
    """Each item once the next has been launched, so that waiting for it leaves nothing idle."""
    for item, _ in itertools.pairwise(itertools.chain(launched, [None])):
        yield item  # type: ignore[misc]


def in_background(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """`map`, with the next result computed on another thread while this one is used."""
    if not hosts.alone():  # two threads' exchanges could reach the hosts in different orders
        yield from map(function, items)
        return
    with ThreadPoolExecutor(1) as worker:
        for future in one_late(worker.submit(function, item) for item in items):
            yield future.result()

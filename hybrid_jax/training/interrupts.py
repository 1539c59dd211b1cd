"""Ctrl-C, put off until there is a whole state to save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hybrid_jax.training import hosts


@contextmanager
def deferred() -> Iterator[threading.Event]:
    """An event that Ctrl-C or a scheduler's SIGTERM sets. A second signal acts as usual.

    Hosts would not all hear of it at one step, so with several the signals are left alone.
    """
    asked, previous = threading.Event(), dict[int, Any]()

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def ask(*_: object) -> None:
        asked.set()
        restore()

    if threading.current_thread() is threading.main_thread() and hosts.alone():
        for number in signal.SIGINT, signal.SIGTERM:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, ask)
    try:
        yield asked
    finally:
        restore()

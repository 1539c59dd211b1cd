"""The progress bar, which is drawn in a terminal or a notebook and never in a log file."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def with_bar(items: Sequence[T], description: str) -> Iterable[T]:
    """The items, with a bar on standard error that is erased after the last."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        return items
    from tqdm import tqdm  # its plain bar needs no notebook widgets

    class Bar(tqdm):
        monitor_interval = 0  # or tqdm leaves a thread running

    return Bar(items, description, leave=False, unit="step")

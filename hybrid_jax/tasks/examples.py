"""One example of any task."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Example(NamedTuple):
    """An input with its labels, of which None is an unknown one, and where it came from."""

    inputs: Any
    labels: Sequence[Any] = ()
    source: str = "the input"
    lines: Sequence[int] = ()  # of each item, in a text file
    sequence: int | None = None  # its number, in an archive or a list
    group: str = ""  # examples that share one, such as a speaker, are never split apart

    def place(self, item: int = 0) -> str:
        """Where an item came from, for messages."""
        if self.sequence is not None:
            return f"{self.source}, sequence {self.sequence}"
        return f"{self.source}, line {self.lines[item]}" if self.lines else self.source

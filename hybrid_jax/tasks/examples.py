"""One example of any task."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Example(NamedTuple):
    """One input with its labels, and where it came from.

    Attributes:
        inputs: Whatever the task's network reads, such as a list of words.
        labels: The true labels, in which None is an unknown one.
        source: The file's name, for messages.
        lines: The line of each item, in a text file.
        sequence: The example's number, in an archive or a list.
        group: Examples that share a group, such as a speaker, are never split apart.

    >>> Example(["Ann", "ran"], ["B-PER", "O"], "train.txt", lines=[7, 8]).place(1)
    'train.txt, line 8'
    """

    inputs: Any
    labels: Sequence[Any] = ()
    source: str = "the input"
    lines: Sequence[int] = ()
    sequence: int | None = None
    group: str = ""

    def place(self, item: int = 0) -> str:
        """Where an item came from, for messages."""
        if self.sequence is not None:
            return f"{self.source}, sequence {self.sequence}"
        return f"{self.source}, line {self.lines[item]}" if self.lines else self.source

"""A sequence with its labels."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid_jax.tasks.splits import Splits


class Example(NamedTuple):
    """One sequence. `inputs` has an entry for each item; a label of None is unknown."""

    inputs: Any
    labels: Sequence[str | None] = ()
    source: str = "the input"
    lines: Sequence[int] = ()  # of each item, in a text file
    sequence: int | None = None  # its number, in an archive

    def place(self, item: int = 0) -> str:
        """Where an item came from, for messages."""
        if self.sequence is not None:
            return f"{self.source}, sequence {self.sequence}"
        return f"{self.source}, line {self.lines[item]}" if self.lines else self.source


def training_file(splits: Splits) -> list[Example]:
    """The training examples, and any development examples that were split from them."""
    return splits.train + [x for x in splits.dev if x.source == splits.train[0].source]


def digest(examples: list[Example]) -> str:
    """A hash of the inputs and labels, whatever file they came from."""
    state = hashlib.sha256()
    for inputs, labels, *_ in examples:
        numeric = isinstance(inputs, np.ndarray)
        state.update(inputs.astype(np.float32).tobytes() if numeric else repr(inputs).encode())
        state.update(repr(labels).encode())
    return state.hexdigest()

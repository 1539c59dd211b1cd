"""One sequence of a table, as the task holds it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.tasks.examples import Example


@dataclass(frozen=True, eq=False)
class Rows:
    """The features of consecutive rows. NaN is a gap, and a category is its index."""

    values: NDArray[np.float64]  # [rows, features]
    names: tuple[str, ...]
    categories: tuple[tuple[str, ...] | None, ...]  # None for a column of numbers
    unit: str  # what an example's `lines` count: "line" or "row"

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Rows":
        return replace(self, values=self.values[rows])


class Stretch(Example):
    """An example whose `inputs` are `Rows`."""

    __slots__ = ()

    def place(self, item: int = 0) -> str:
        return f"{self.source}, {self.inputs.unit} {self.lines[item]}"


def cut(example: Example, first: int, last: int | None = None) -> Example:
    """The example's rows from `first` up to `last`."""
    rows = slice(first, last)
    return example._replace(
        inputs=example.inputs[rows], labels=example.labels[rows], lines=example.lines[rows]
    )


def pieces(examples: Sequence[Example], size: int) -> list[Example]:
    """Pieces of up to `size` rows. Neighbours share a row, so that no transition is lost."""
    return [
        cut(example, first, first + size)
        for example in examples
        for first in range(0, max(len(example.inputs) - 1, 1), size - 1)
    ]


def has_label(example: Example) -> bool:
    """Whether the label of any row is known."""
    return any(label is not None for label in example.labels)

"""The keys of the `data` section that every task has, and the splits and folds that they give."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainSerializer, PlainValidator

from hybrid_jax.data import registry
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.training.sections import Section

Split = Literal["train", "dev", "test"]


@dataclass(frozen=True)
class InMemory:
    """Examples that were given in Python. A run folder keeps only their number."""

    count: int
    items: Sequence[Any] | None = field(default=None, compare=False, repr=False)


Files = tuple[Path, ...]


def as_source(value: object) -> Files | InMemory:
    """A path, several paths, or anything else that lists examples."""
    if isinstance(value, InMemory):
        return value
    if isinstance(value, Mapping) and list(value) == ["in_memory"]:
        return InMemory(int(value["in_memory"]))
    is_table = hasattr(value, "columns")  # iterating over a DataFrame would give their names
    items = [value] if is_table or isinstance(value, str | os.PathLike) else value
    if isinstance(items, Mapping) or not isinstance(items, Iterable) or not (items := list(items)):
        raise UserError("give a file, a list of files, or a list of (input, labels) pairs")
    if all(isinstance(x, str | os.PathLike) for x in items):
        return tuple(Path(os.path.expanduser(x)) for x in items)
    return InMemory(len(items), items)


def _absolute(value: object) -> Files | InMemory:
    """Paths are stored whole, so that a run finds its files from any working directory."""
    source = as_source(value)
    return source if isinstance(source, InMemory) else tuple(x.absolute() for x in source)


def _stored(source: Files | InMemory) -> Any:
    if isinstance(source, InMemory):
        return {"in_memory": source.count}
    return list(map(str, source)) if source[1:] else str(source[0])


Source = Annotated[Files | InMemory, PlainValidator(_absolute), PlainSerializer(_stored)]


class Splits(NamedTuple):
    """Training, development and (perhaps no) test examples."""

    train: list[Example]
    dev: list[Example]
    test: list[Example]

    def given_for_training(self) -> list[Example]:
        """The training examples, and any development examples that were split from them."""
        sources = {x.source for x in self.train}
        return self.train + [x for x in self.dev if x.source in sources]


class Sources(Section):
    """Where the data is."""

    dataset: str | None = Field(None, description="A dataset's name from `hybrid-jax list`.")
    train: Source | None = Field(
        None, description="The training data, in place of a dataset: a file or a list of files."
    )
    dev: Source | None = Field(
        None, description="The development data. If there is none, it is split from data.train."
    )
    test: Source | None = Field(None, description="The test data, scored once after training.")
    dev_fraction: float = Field(
        0.1, gt=0, lt=1, description="The share of data.train that is split off for development."
    )
    folds: int = Field(
        4, ge=2, description="For cross-validation, the training data is cut into this many parts."
    )
    fold: int | None = Field(
        None,
        ge=0,
        description="For cross-validation, which of the data.folds parts to test on, counting "
        "from 0. The other parts are the training data.",
    )

    def given_for(self, split: Split) -> Files | InMemory:
        """Where a split is. A dataset supplies those that are not given, unless train is."""
        if self.train is None and self.dataset is None:
            raise UserError("data.train: give a training file, as in data.train=FILE.")
        if getattr(self, split) or self.train or self.dataset is None:
            return getattr(self, split) or ()
        path = registry.fetch(self.dataset, split)
        return (path,) if path else ()

    def ranks(self, examples: Sequence[Example], *, development: bool) -> NDArray[np.intp]:
        """Each example's group, numbered in an order that looks random and never changes."""
        numbers: dict[str | int, int] = {}
        groups = [numbers.setdefault(x.group or i, len(numbers)) for i, x in enumerate(examples)]
        return np.random.RandomState(0).permutation(len(numbers))[groups]

    def splits(self, read: Callable[[Split], list[Example]]) -> Splits:
        """All the data. Folds and any development split are the same for every seed."""
        train, dev = read("train"), read("dev")
        train, test = (train, read("test")) if self.fold is None else self._fold(train, self.fold)
        return Splits(train, dev, test) if dev else Splits(*self._development(train), test)

    def _development(self, train: list[Example]) -> tuple[list[Example], list[Example]]:
        ranks = self.ranks(train, development=True)
        if (groups := ranks.max() + 1) < 2:
            raise UserError(
                f"{train[0].source}: one example is too few to split development data from. "
                "Check that examples are separated, or give data.dev."
            )
        size = min(max(round(self.dev_fraction * groups), 1), groups - 1)
        return _parted(train, ranks < size)

    def _check_fold(self, fold: int) -> None:
        if self.test:
            raise UserError("data.fold: a fold is the test data, so data.test cannot be given too.")
        if fold >= self.folds:
            raise UserError(f"data.fold: folds count from 0, and data.folds is {self.folds}.")

    def _fold(self, examples: list[Example], fold: int) -> tuple[list[Example], list[Example]]:
        self._check_fold(fold)
        ranks = self.ranks(examples, development=False)
        if ranks.max() + 1 < self.folds:
            raise UserError(
                f"data.folds: {self.folds} folds are too many for {ranks.max() + 1} examples, or "
                "groups of examples such as speakers."
            )
        return _parted(examples, ranks % self.folds == fold)


def _parted(
    examples: list[Example], held: NDArray[np.bool_]
) -> tuple[list[Example], list[Example]]:
    return list(compress(examples, ~held)), list(compress(examples, held))

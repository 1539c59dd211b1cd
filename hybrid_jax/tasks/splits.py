"""The keys of the `data` section that every task has, and the splits that they give."""

from collections.abc import Callable
from itertools import compress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from hybrid_jax.data import registry
from hybrid_jax.errors import UserError
from hybrid_jax.training.sections import Location, Section

Split = Literal["train", "dev", "test"]


class Splits(NamedTuple):
    """Training, development and (perhaps no) test examples."""

    train: list[Any]
    dev: list[Any]
    test: list[Any]

    def held_out(self) -> tuple[list[Any], str]:
        """What `evaluate` scores by default, and its name."""
        return (self.test, "test") if self.test else (self.dev, "dev")


class Sources(Section):
    """Where the data is."""

    dataset: str | None = Field(None, description="A name from `hybrid-jax list`.")
    train: Location | None = Field(None, description="A file, in place of a dataset.")
    dev: Location | None = Field(None, description="If there is none, it is split from train.")
    test: Location | None = Field(None, description="Scored once, after training.")
    dev_fraction: float = Field(0.1, gt=0, lt=1, description="The share split from train.")

    def path(self, split: Split) -> Path | None:
        """The split's file. A dataset supplies those that are not given, unless train is."""
        if self.train is None and self.dataset is None:
            raise UserError("data.train: give a training file, as in data.train=FILE.")
        if getattr(self, split) or self.train or self.dataset is None:
            return getattr(self, split)
        return registry.fetch(self.dataset, split)

    def splits_of(self, read: Callable[[Split], list[Any]]) -> Splits:
        """All the data. Any development split from the training data is the same for every seed."""
        train, dev, test = read("train"), read("dev"), read("test")
        if dev:
            return Splits(train, dev, test)
        if len(train) < 2:
            raise UserError(
                f"{self.path('train')}: one example is too few to split development data from. "
                "Check that examples are separated, or give data.dev."
            )
        size = min(max(round(self.dev_fraction * len(train)), 1), len(train) - 1)
        held = np.random.RandomState(0).permutation(len(train)) < size  # a stream that is fixed
        return Splits(list(compress(train, ~held)), list(compress(train, held)), test)

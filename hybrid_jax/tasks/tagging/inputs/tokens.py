"""What every way of embedding text shares: a token is a tuple of its word and its features."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data.blocks import MAX_TOKENS
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs

Token = tuple[str, ...]
T = TypeVar("T", bound=Hashable)


def numbered(items: Iterable[T]) -> tuple[list[T], NDArray[np.int32]]:
    """The distinct items in order of appearance, and each item's place among them."""
    places: dict[T, int] = {}
    numbers = np.array([places.setdefault(item, len(places)) for item in items], np.int32)
    return list(places), numbers


class TextInputs(Inputs):
    """Inputs that are words, each with `columns` features."""

    columns: int

    def example(self, sequence: Any, source: str) -> Example:
        if isinstance(sequence, str):
            raise UserError(f"{source} is a string; give each sentence as a list of words.")
        tokens = [(x,) if isinstance(x, str) else tuple(map(str, x)) for x in sequence]
        if any(len(token) != 1 + self.columns for token in tokens):
            raise UserError(f"{source}: each token must be a word and {self.columns} features.")
        if len(tokens) > MAX_TOKENS:
            raise UserError(f"{source} has over {MAX_TOKENS:,} tokens.")
        return Example(tokens, source=source)

"""What every way of embedding text shares: a token is a tuple of its word and its features."""

import itertools
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data.blocks import MAX_TOKENS
from hybrid_jax.errors import UserError
from hybrid_jax.spellings import composed
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs

Token = tuple[str, ...]
T = TypeVar("T", bound=Hashable)

# The entry in `stored` of a model that composes its text. One without it looks text up as it comes.
COMPOSED = {"normal_form": "NFC"}


def given_tokens(inputs: Any, features: int, place: str) -> list[Token]:
    """A sentence as a caller in Python gives it, checked."""
    if isinstance(inputs, str):
        raise UserError(f"{place} is a string; give each sentence as a list of words.")
    try:
        tokens = [(x,) if isinstance(x, str) else tuple(map(str, x)) for x in inputs]
    except TypeError:
        raise UserError(f"{place} is not a list of words.") from None
    if (odd := next((x for x in tokens if len(x) != 1 + features), None)) is not None:
        raise UserError(
            f"{place}: each token must be a word and {features} features, one for each of "
            f"data.feature_columns, and {odd} is not."
        )
    if len(tokens) > MAX_TOKENS:
        raise UserError(f"{place} has over {MAX_TOKENS:,} tokens.")
    return tokens


def with_composed_text(examples: Sequence[Example]) -> list[Example]:
    """The examples with their words and features in NFC, so that é is one word however encoded."""

    def of(example: Example) -> Example:
        if unicodedata.is_normalized("NFC", " ".join(itertools.chain(*example.inputs))):
            return example
        return example._replace(inputs=[tuple(map(composed, token)) for token in example.inputs])

    return list(map(of, examples))


def numbered(items: Iterable[T]) -> tuple[list[T], NDArray[np.int32]]:
    """The distinct items in order of appearance, and each item's place among them."""
    places: dict[T, int] = {}
    numbers = np.array([places.setdefault(item, len(places)) for item in items], np.int32)
    return list(places), numbers


class TextInputs(Inputs):
    """Inputs that are words, each with `columns` features."""

    columns: int

    @property
    def composes(self) -> bool:
        """Whether the model was trained on text in NFC."""
        return COMPOSED.items() <= self.stored.items()

    def as_seen(self, examples: Sequence[Example]) -> Sequence[Example]:
        """The examples with their text as the model looks it up."""
        return with_composed_text(examples) if self.composes else examples

    def kind(self) -> object:
        return "text", self.columns

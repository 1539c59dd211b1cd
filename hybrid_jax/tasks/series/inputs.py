"""A table's features as the input of a network: standardised, with their gaps marked."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Self

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree
from numpy.typing import NDArray
from pydantic import Field

from hybrid_jax.errors import UserError
from hybrid_jax.nn.layers import uniform
from hybrid_jax.tasks.batching import Pack, Sizes
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.training.sections import Dropout, Section

logger = logging.getLogger(__name__)

_SHORT_GAP, _LONG_GAP = 4, 32  # rows that training hides at once: of one column, and of them all
_FARTHEST = 100.0  # deviations from the mean, beyond which a network sees no difference


class Features(Section):
    """From a table's features to the encoder's input."""

    gaps: Dropout = Field(
        0.05,
        description="The share of the readings that training hides, so that the network copes with "
        "gaps even if the training data has none.",
    )


class _Embedding(linen.Module):
    """Each number, each category's indicator, and for each column whether it has a gap."""

    symbols: tuple[int, ...]  # of each column; 0 for numbers
    gaps: float

    @linen.compact
    def __call__(self, x: Float[Array, "rows width columns"], *, train: bool = False) -> Array:
        absent = jnp.isnan(x)
        if train and self.gaps:
            absent |= self._hidden(x, _SHORT_GAP, x.shape[-1]) | self._hidden(x, _LONG_GAP, 1)
        numeric = np.flatnonzero(np.equal(self.symbols, 0))
        numbers = jnp.where(absent, 0, x.clip(-_FARTHEST, _FARTHEST))[..., numeric]
        codes = jnp.where(absent, -1, x).astype(jnp.int32)
        indicators = [jax.nn.one_hot(codes[..., c], n) for c, n in enumerate(self.symbols) if n]
        return jnp.concatenate([numbers, *indicators, absent.astype(x.dtype)], -1)

    def _hidden(self, x: Array, length: int, columns: int) -> Bool[Array, "rows width #columns"]:
        rows, width, _ = x.shape
        draws = uniform(self.make_rng("dropout"), (rows, -(-width // length), columns))
        return (draws < self.gaps / 2).repeat(length, 1)[:, :width]


class Readings(Inputs):
    """`stored` has the `columns`, their `categories`, and the `mean` and `scale` of numbers."""

    def __init__(self, config: Features, stored: dict[str, Any]) -> None:
        self.config, self.stored = config, stored
        self._unknown: set[str] = set()  # the columns whose new categories have been reported

    @classmethod
    def fit(cls, config: Features, examples: Sequence[Example]) -> Self:
        """Take the categories, means and deviations from training data."""
        names = examples[0].inputs.names
        stored: dict[str, Any] = {"columns": names, "categories": [], "mean": [], "scale": []}
        for c, name in enumerate(names):
            values = np.concatenate([x.inputs.values[:, c] for x in examples])
            if not len(values := values[~np.isnan(values)]):
                raise UserError(
                    f"{examples[0].source}, column {name!r} has no values to train on. Name it in "
                    "data.ignore_columns."
                )
            numeric = examples[0].inputs.categories[c] is None
            stored["categories"].append(None if numeric else _categories(examples, c))
            stored["mean"].append(float(values.mean()) if numeric else 0.0)
            # Rounding leaves a constant column a tiny deviation, which must not be divided by.
            stored["scale"].append(float(values.std()) if numeric and np.ptp(values) else 1.0)
        return cls(config, stored | {"columns": list(names)})

    def module(self) -> linen.Module:
        symbols = tuple(len(own or ()) for own in self.stored["categories"])
        return _Embedding(symbols, self.config.gaps)

    def kind(self) -> object:
        return self.stored["columns"], [own is None for own in self.stored["categories"]]

    def encode(
        self, examples: Sequence[Example], packs: list[Pack], sizes: Sizes
    ) -> Callable[[Pack], PyTree]:
        features = np.concatenate(list(map(self.standardised, examples)))
        return lambda pack: features[pack.items]

    def standardised(self, example: Example) -> NDArray[np.float32]:
        """Centred before the cast, in which values near 1.7e9 would lose all below 128."""
        centred = self.numbers(example) - self.stored["mean"]
        return (centred / self.stored["scale"]).astype(np.float32)

    def numbers(self, example: Example) -> NDArray[np.float64]:
        """The example's values, with this model's index for each category. A new one is a gap."""
        rows = example.inputs
        if not any(rows.categories):
            return rows.values
        values = rows.values.copy()
        for c, known in enumerate(self.stored["categories"]):
            if known is not None:
                table = [known.index(x) if x in known else np.nan for x in rows.categories[c]]
                codes = np.nan_to_num(values[:, c], nan=-1).astype(int)
                values[:, c] = np.array([*table, np.nan])[codes]
                if (new := np.isnan(values[:, c]) & (codes >= 0)).any():
                    self._report(example, int(new.argmax()), c)
        return values

    def _report(self, example: Example, row: int, c: int) -> None:
        rows = example.inputs
        if (name := rows.names[c]) not in self._unknown:
            self._unknown.add(name)
            message = "%s, column %r: %r was not seen in training. Such cells are taken as gaps."
            category = rows.categories[c][int(rows.values[row, c])]
            logger.warning(message, example.place(row), name, category)


def _categories(examples: Sequence[Example], c: int) -> list[str]:
    found: set[str] = set()
    for rows in (example.inputs for example in examples):
        codes = np.unique(rows.values[:, c])
        found.update(rows.categories[c][int(code)] for code in codes[~np.isnan(codes)])
    return sorted(found)

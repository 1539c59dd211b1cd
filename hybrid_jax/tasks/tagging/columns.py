"""The columns of labels that a tagger predicts: one, or with coupled chains two.

A structure numbers the labels of all the columns in turn, and has a variable for each column at
each position.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from hybrid_jax import mbr
from hybrid_jax.errors import UserError
from hybrid_jax.structures import queries
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.labels import Costs, Labels


def by_column(examples: Sequence[Example], count: int) -> list[Sequence[Example]]:
    """For each column, the examples with its labels alone."""
    if count == 1:
        return [examples]
    return [[x._replace(labels=[y[c] for y in x.labels]) for x in examples] for c in range(count)]


class Columns(tuple[Labels, ...]):
    """The `Labels` of each column."""

    @classmethod
    def from_json(cls, stored: Any) -> "Columns":
        return cls(map(Labels.from_json, stored if isinstance(stored, list) else [stored]))

    def to_json(self) -> Any:
        return self.shown([labels.to_json() for labels in self])

    @property
    def tags(self) -> list[tuple[str, ...]]:
        """The model's own labels in each column."""
        return [labels.tags.labels for labels in self]

    def shown(self, values: list[Any]) -> Any:
        """Something of each column as users get it, which for a single column is not in a list."""
        return values if self[1:] else values[0]

    @cached_property
    def names(self) -> list[str]:
        """Each of the structure's labels as the user writes it. Several may share a name."""
        return [name for labels in self for name in labels.names]

    @cached_property
    def firsts(self) -> list[int]:
        """The number of each column's first label."""
        return np.cumsum([0, *(len(labels.tags) for labels in self[:-1])]).tolist()

    @property
    def with_spans(self) -> list[int]:
        """The columns whose labels mark spans."""
        return [c for c, labels in enumerate(self) if labels.scheme]

    def need_spans(self, key: str) -> None:
        """Refuse what makes sense only for spans, if there are none."""
        if not self.with_spans:
            raise UserError(f"{key}: this needs labels that mark spans, like B-X.")

    def own(self, labelling: Any, c: int) -> Any:
        """Column c of a labelling, in its own numbers; negative for padding."""
        return labelling[..., c :: len(self)] - self.firsts[c]

    def joined(self, columns: Sequence[Array]) -> Array:
        """The labelling that has these columns."""
        pairs = zip(columns, self.firsts, strict=True)
        both = jnp.stack([jnp.where(x < 0, -1, x + first) for x, first in pairs], -1)
        return both.reshape(*both.shape[:-2], -1)

    def targets(
        self, examples: Sequence[Example]
    ) -> Callable[[NDArray[np.int32]], NDArray[np.int32]]:
        """A function from item numbers, counted through the examples, to their labelling."""
        columns = zip(self, by_column(examples, len(self)), self.firsts, strict=True)
        numbers = np.column_stack(
            [
                np.concatenate(list(map(labels.encode, own))) + first
                for labels, own, first in columns
            ]
        ).astype(np.int32)
        return lambda items: numbers[items].reshape(*items.shape[:-1], -1)

    def allowed(
        self, examples: Sequence[Example]
    ) -> Callable[[NDArray[np.int32]], NDArray[np.bool_]]:
        """Likewise, to what their known labels leave open for each variable."""
        tables = list(map(Labels.allowed_table, self, by_column(examples, len(self))))

        def of(items: NDArray[np.int32]) -> NDArray[np.bool_]:
            # No variable can take another column's labels, whatever is allowed of those.
            return np.concatenate([table(items) for table in tables], -1).repeat(len(self), -2)

        return of

    def span_marginals(self, structure: Any, c: int, longest: int | None = None) -> Array:
        """Those of column c, up to `longest` or else the length that the span decoders consider."""
        tags, longest = (
            self[c].tags,
            longest or self[c].span_limit(structure.shape[-2] // len(self)),
        )
        if self[1:]:
            return structure.span_marginals_of(c, tags, longest)
        return queries.span_marginals(structure, tags, longest)

    def by_name(self, values: Mapping[str, float], key: str, default: float) -> NDArray[np.float32]:
        """A value for each label, from the user's values for some of the names."""
        return np.concatenate([x.by_name(self._for(x, values), key, default) for x in self])

    def cost_matrix(self, costs: Costs, key: str) -> NDArray[np.float32]:
        """[predicted, true]: 0 for the right name and 1 for a wrong one, except as `costs` says."""
        matrix = np.ones((len(self.names),) * 2, np.float32)
        for labels, first in zip(self, self.firsts, strict=True):
            own = {name: self._for(labels, row) for name, row in self._for(labels, costs).items()}
            block = slice(first, first + len(labels.tags))
            matrix[block, block] = labels.cost_matrix(own, key)
        return matrix

    def _for(self, labels: Labels, values: Mapping[str, Any]) -> dict[str, Any]:
        """Without the entries that are another column's. Unknown names stay, to be refused."""
        others = {
            name for name in values if not labels.has(name) and any(x.has(name) for x in self)
        }
        return {name: value for name, value in values.items() if name not in others}

    def sequence_loss(self, name: str, key: str) -> Callable[[Array, Array], Array]:
        """1 - F1 or the edit distance between two labellings, summed over the columns."""
        losses: dict[int, Any] = dict.fromkeys(range(len(self)), mbr.edit_distance)
        if name == "f1":
            self.need_spans(key)
            losses = {c: mbr.sentence_f1(self[c].tags) for c in self.with_spans}
        return lambda x, y: jnp.sum(
            jnp.array([loss(self.own(x, c), self.own(y, c)) for c, loss in losses.items()])
        )

"""The probabilities of the spans that a tagger predicts."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hybrid_jax.errors import UserError
from hybrid_jax.schemes import spans_of
from hybrid_jax.structures.chain import Chain
from hybrid_jax.structures.chosen_spans import chosen_span_probabilities
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.protocol import Answer, rounded
from hybrid_jax.tasks.tagging.columns import Columns
from hybrid_jax.training import devices

_LARGEST_TABLE = 2**27  # entries of span marginals for one sequence


def probabilities(
    apply: devices.Compiled, columns: Columns, structure: Structure, labels: Array
) -> dict[int, Array]:
    """For each column with spans: at the last position of each predicted span, its probability."""
    if isinstance(structure, Chain) and columns.with_spans:
        tags = columns[0].tags
        return {
            0: apply("spans", lambda p, y: chosen_span_probabilities(p, tags, y), structure, labels)
        }
    fetched = devices.fetch(labels) if columns.with_spans else None
    return {c: _looked_up(apply, columns, structure, fetched, c) for c in columns.with_spans}


def _looked_up(
    apply: devices.Compiled, columns: Columns, structure: Structure, labels: Any, c: int
) -> Array:
    """From a table of all the spans that are no longer than those predicted."""
    tags, labels = columns[c].tags, np.maximum(columns.own(labels, c), -1)
    position = np.arange(labels.shape[-1], dtype=np.int32)
    opens = tags.allowed_start[labels] | (labels < 0)
    firsts = np.maximum.accumulate(np.where(opens, position, 0), -1)
    longest = max(1 << int((position - firsts).max()).bit_length(), 16)  # few sizes to compile
    if longest * len(position) * len(tags.span_types) > _LARGEST_TABLE:
        raise UserError(
            f"--probabilities: a predicted span of over {longest // 2:,} items is too long for "
            "this head, in a sequence of this length. A crf or softmax head has no such limit."
        )
    look_up = partial(_entries, columns, c, longest)
    return apply(("spans", c, longest), look_up, structure, firsts, tags.types[labels])


def _entries(
    columns: Columns, c: int, longest: int, structure: Structure, firsts: Array, types: Array
) -> Array:
    batch, position = jnp.arange(len(firsts))[:, None], jnp.arange(firsts.shape[1])[None]
    return columns.span_marginals(structure, c, longest)[batch, firsts, position - firsts, types]


def records(labels: list[str], answer: Answer, c: int) -> list[dict[str, Any]]:
    """The spans in one column of an example's labels, each with its probability."""
    return [
        span._asdict() | {"probability": rounded(answer["spans"][c][span.end - 1])}
        for span in spans_of(labels)
    ]

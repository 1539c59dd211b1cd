"""The probabilities of predicted spans, for sequences that are first regrouped by their length.

A pack's chain pads every sentence to the width of a row, which is about ten times its length, and
most sentences have no name in them. Working on that chain takes twice as long as the network does.
"""

from collections import defaultdict
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures.chain import Chain
from hybrid_jax.structures.chosen_spans import chosen_span_probabilities
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.protocol import Answer

_NARROWEST, _WIDENING = 32, 4  # each further width is one more compilation
_POSITIONS = 2048  # in a batch


def shared_tables(structure: Structure) -> list[Array] | None:
    """The pairwise, start and end scores of a pack's chain, if all its positions share them."""
    if type(structure) is not Chain:
        return None
    tables = [structure.pairwise, structure.start, structure.end]
    shared = structure.pairwise.shape[1:3] == (1, 1) and structure.pairwise.is_fully_addressable
    return tables if shared and structure.start.shape[1] == structure.end.shape[1] == 1 else None


class Regrouped:
    """Holds the compiled function for one set of tags."""

    def __init__(self, tags: TagSet) -> None:
        def probabilities(unary: Array, tables: list[Array], labels: Array) -> Array:
            with jax.default_matmul_precision("float32"):
                pairwise, start, end = tables
                chain = Chain(unary, pairwise, start, end, mask=labels >= 0)
                return chosen_span_probabilities(chain, tags, labels)

        self._tags, self._probabilities = tags, jax.jit(probabilities)

    def add_spans(self, answers: Sequence[Answer], tables: Sequence[Array]) -> None:
        """Give `spans` to each answer, which has the `labels` and the `unary` of one sequence."""
        of_one_part = [np.asarray(table)[0] for table in tables]
        in_span = np.append(self._tags.types >= 0, False)  # the label of padding is -1
        by_width = defaultdict(list)
        for answer in answers:
            answer["spans"] = {0: ()}
            if in_span[answer["labels"]].any():
                width, length = _NARROWEST, np.count_nonzero(answer["labels"] >= 0)
                while width < length:
                    width *= _WIDENING
                by_width[width].append((answer, length))
        for width, group in by_width.items():
            rows = max(_POSITIONS // width, 1)
            for batch in (group[first : first + rows] for first in range(0, len(group), rows)):
                unary = np.zeros((rows, width, len(self._tags)), np.float32)
                labels = np.full((rows, width), -1, np.int32)
                for row, (answer, length) in enumerate(batch):
                    unary[row, :length] = answer["unary"][:length]
                    labels[row, :length] = answer["labels"][:length]
                found = np.asarray(self._probabilities(unary, of_one_part, labels))
                for (answer, _), chances in zip(batch, found, strict=False):
                    answer["spans"] = {0: chances}

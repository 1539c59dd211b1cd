"""The heads of the series task: the tagger's CRF and softmax, and a model of runs' durations."""

from collections.abc import Sequence
from typing import Annotated, Literal

import flax.linen as linen
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray
from pydantic import Field

from hybrid_jax.nn.heads import unpack
from hybrid_jax.nn.layers import dense
from hybrid_jax.structures.arrays import ahead, with_rank
from hybrid_jax.structures.semi_markov import SemiMarkov
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.heads import CRFHead, SoftmaxHead
from hybrid_jax.training.sections import Section

_LONGEST_BY_DEFAULT = 64


class Runs(linen.Module):
    """A semi-Markov CRF over the runs of one label, which may be of any length.

    A run is any number of full segments of `max_length` rows, and then a closing one of up to that
    many. Segment type 2k closes a run of label k and 2k + 1 is a full one, so each labelling of the
    rows has exactly one segmentation, and the structure has four labels for each of the user's.
    """

    labels: int
    max_length: int

    @linen.compact
    def __call__(
        self,
        features: Float[Array, "rows width hidden"],
        lengths: Int[Array, " sequences"],
        starts: Int[Array, " sequences"] | None = None,
        *,
        train: bool = False,
    ) -> SemiMarkov:
        size, longest, zeros = self.labels, self.max_length, linen.initializers.zeros_init()
        scores = unpack(dense(3 * size, "unary")(features), starts)
        first_row, each_row, last_row = jnp.split(scores, 3, -1)
        first, more = jnp.arange(each_row.shape[1])[None, :, None], np.arange(longest)[None, None]
        # A run at either end of a sequence may have been cut short, so its length says little.
        cut_short = (first == 0) | (first + more == lengths[:, None, None] - 1)
        durations = with_rank(self.param("durations", zeros, (longest, size)), 4)
        closing = ahead(last_row, longest) + jnp.where(cut_short[..., None], 0, durations)
        onward = with_rank(self.param("onward", zeros, (size,)), 4)
        full = jnp.where((more == longest - 1)[..., None], onward, -jnp.inf)
        segments = jnp.stack([x + first_row[:, :, None] for x in (closing, full)], -1)

        label, is_full = np.divmod(np.arange(2 * size), 2)
        table = self.param("pairwise", zeros, (size, size))[label][:, label]
        allowed = (label[:, None] == label) == is_full[:, None]
        pairwise = jnp.where(allowed, table, -jnp.inf)
        end = jnp.where(is_full, -jnp.inf, 0).astype(table.dtype)
        runs = SemiMarkov(segments.reshape(*closing.shape[:-1], -1), pairwise, None, end, lengths)
        return runs.add_unary(each_row.repeat(4, -1))


def segmented(labels: NDArray[np.int32], max_length: int) -> NDArray[np.int32]:
    """The labelling of a `Runs` structure that gives each row its label.

    >>> segmented(np.array([0, 0, 0, 1]), max_length=2)
    array([2, 3, 0, 4], dtype=int32)
    """
    bounds = run_bounds(labels)
    sizes = np.diff(bounds)
    place = np.arange(len(labels)) - bounds[:-1].repeat(sizes)
    is_full = place // max_length < (sizes.repeat(sizes) - 1) // max_length
    return (4 * labels + 2 * is_full + (place % max_length > 0)).astype(np.int32)


def run_bounds(labels: NDArray[np.generic]) -> NDArray[np.intp]:
    """The row on which each run of equal labels begins, and lastly the number of rows."""
    return np.concatenate([[0], np.flatnonzero(labels[1:] != labels[:-1]) + 1, [len(labels)]])


class DurationHead(Section):
    """A semi-Markov CRF that learns how long each label lasts."""

    kind: Literal["segment"] = "segment"
    max_length: int | None = Field(
        None,
        ge=2,
        le=1024,
        description="Durations are learnt up to this many rows, and longer runs are still allowed. "
        f"By default it is the longest run in the training data, up to {_LONGEST_BY_DEFAULT}.",
    )

    def longest(self, examples: Sequence[Example]) -> int:
        """`max_length`, or its default for this training data."""
        runs = (np.diff(run_bounds(np.array(x.labels, object))).max() for x in examples)
        return self.max_length or int(np.clip(max(runs), 2, _LONGEST_BY_DEFAULT))


Head = Annotated[CRFHead | SoftmaxHead | DurationHead, Field(discriminator="kind")]

"""The hidden semi-Markov model: an HMM with explicit durations. Its posterior is a `SemiMarkov`."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hybrid_jax.structures.arrays import ahead, with_rank
from hybrid_jax.structures.emissions import Emissions
from hybrid_jax.structures.emissions.protocol import Shapes
from hybrid_jax.structures.hmm.columns import Columns
from hybrid_jax.structures.hmm.hidden import HiddenModel
from hybrid_jax.structures.logspace import log
from hybrid_jax.structures.semi_markov import SemiMarkov


class _Parameters(NamedTuple):
    start: Float[Array, " states"]
    transitions: Float[Array, "states states"]
    durations: Float[Array, "states longest"]
    emissions: Emissions
    columns: Columns | None = None


class HSMM(_Parameters, HiddenModel):  # type: ignore[misc]
    """A hidden semi-Markov model (Yu 2010): each visit to a state lasts for a drawn duration.

    A sequence begins with a new visit, and its last visit may go on past its end. The methods take
    what those of `HMM` take. In the `posterior`, label `2k` begins a visit to state `k` and
    `2k + 1` continues it; `smooth` and `predict` give plain states.

    Args:
        start: the probability of each state at the first frame.
        transitions: from one visit's state to the next one's; the diagonal is usually 0.
        durations: entry [k, d] is the probability that a visit to state k lasts d + 1 frames.
        emissions: one of `hj.emissions`, or your own.
        columns: the names and categories of a DataFrame's columns, which a fit fills in.

    >>> coins = hj.emissions.Categorical([[0.9, 0.1], [0.1, 0.9]])
    >>> in_pairs = HSMM([1, 0], [[0, 1], [1, 0]], [[0, 1], [0, 1]], coins)
    >>> in_pairs.predict([0, 0, 0, 1, 0])
    Array([0, 0, 1, 1, 0], dtype=int32)
    """

    __slots__ = ()
    table_names = ("start", "transitions", "durations")

    @staticmethod
    def structure(
        logs: Mapping[str, Array],
        scores: Array,
        lengths: Array | None = None,
        last: Array | None = None,
    ) -> SemiMarkov:
        frames, rank = scores.shape[-2], scores.ndim + 1
        if last is None:
            final = jnp.array(frames - 1) if lengths is None else lengths - 1
            last = with_rank(jnp.arange(frames), rank - 2) == with_rank(final[..., None], rank - 2)
        exactly = logs["durations"].T
        at_least = log(jax.lax.cumsum(jnp.exp(exactly), 0, reverse=True))
        reaches_end = ahead(last[..., None], len(exactly))
        segments = jnp.where(reaches_end, with_rank(at_least, rank), with_rank(exactly, rank))
        visits = SemiMarkov(segments, logs["transitions"], logs["start"], lengths=lengths)
        return visits.add_unary(jnp.repeat(scores, 2, -1))

    def _table_shapes(self, states: int) -> Shapes:
        return super()._table_shapes(states) | {"durations": (states, *self.durations.shape[-1:])}

    @property
    def free_parameters(self) -> int:
        """As for an HMM, less the diagonal of `transitions` where it is held at 0."""
        states = len(self.start)
        return super().free_parameters - (0 if np.diagonal(self.transitions).any() else states)

    def _draw_states(self, key: PRNGKeyArray, n: int, length: int) -> Int[Array, "n length"]:
        def step(visit: tuple[Array, ...], key: PRNGKeyArray) -> tuple[tuple[Array, ...], Array]:
            (state, left, following), (which, how_long) = visit, jax.random.split(key)
            state = jnp.where(left == 0, jax.random.categorical(which, log(following)), state)
            further = jax.random.categorical(how_long, log(self.durations)[state])
            return (state, jnp.where(left == 0, further, left - 1), self.transitions[state]), state

        zeros = jnp.zeros(n, int)
        first: tuple[Array, ...] = zeros, zeros, jnp.tile(self.start, (n, 1))
        return jax.lax.scan(step, first, jax.random.split(key, length))[1].T

    @jax.jit
    def _smooth(self, x: Array, lengths: Array | None) -> Array:
        labels = self._posterior(x, lengths).marginals()
        return labels[..., 0::2] + labels[..., 1::2]

    @jax.jit
    def _predict(self, x: Array, lengths: Array | None) -> Array:
        return self._posterior(x, lengths).argmax() // 2  # padding stays -1

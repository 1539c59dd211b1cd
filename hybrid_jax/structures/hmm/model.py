"""The hidden Markov model: a generative model whose posterior is a `Chain`."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from hybrid_jax.errors import UserError
from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import shifted, with_rank
from hybrid_jax.structures.chain import Chain, filtered
from hybrid_jax.structures.emissions import Emissions
from hybrid_jax.structures.hmm.columns import Columns
from hybrid_jax.structures.hmm.hidden import HiddenModel
from hybrid_jax.structures.hmm.sequences import Lengths, Observations, PerFrame, is_traced, read
from hybrid_jax.structures.logspace import log
from hybrid_jax.structures.state_graph import Graph, StateGraph


class _Parameters(NamedTuple):
    start: Float[Array, " states"]
    transitions: Float[Array, "states states"]
    emissions: Emissions
    columns: Columns | None = None


class HMM(_Parameters, HiddenModel):  # type: ignore[misc]
    """An HMM, given by probabilities (Rabiner 1989). It is a pytree, and works under `jit`.

    Each method takes one sequence (an array [T] or [T, D], or a DataFrame), a list of sequences of
    any lengths, a padded batch with `lengths`, or rows end to end with `lengths`. NaN is missing.

    Args:
        start: the probability of each state at the first frame.
        transitions: indexed [from, to]; each row adds up to 1.
        emissions: one of `hj.emissions`, or your own.
        columns: the names and categories of a DataFrame's columns, which a fit fills in.

    >>> coins = hj.emissions.Categorical(jnp.array([[0.9, 0.1], [0.1, 0.9]]))
    >>> hmm = HMM(jnp.array([0.5, 0.5]), jnp.array([[0.9, 0.1], [0.1, 0.9]]), coins)
    >>> hmm.predict([0, 0, 1, 0, 0])
    Array([0, 0, 0, 0, 0], dtype=int32)
    """

    __slots__ = ()
    table_names = ("start", "transitions")

    @staticmethod
    def structure(
        logs: Mapping[str, Array],
        scores: Array,
        lengths: Array | None = None,
        last: Array | None = None,
    ) -> Chain:
        return Chain(scores, logs["transitions"], logs["start"], lengths=lengths)

    def _draw_states(self, key: PRNGKeyArray, n: int, length: int) -> Int[Array, "n length"]:
        unary = jnp.zeros((length, len(self.start)), self.start.dtype)
        return Chain(unary, log(self.transitions), log(self.start)).sample(key, n)

    def posterior(self, observations: Observations, lengths: Lengths = None) -> Chain:
        return cast(Chain, super().posterior(observations, lengths))

    def filter(self, observations: Observations, lengths: Lengths = None) -> PerFrame:
        """p(state | the observations so far) at each frame: [..., T, states]."""
        model, sequences = self._prepared(observations, lengths)
        return sequences.per_frame(model._filter)

    @jax.jit
    def _filter(self, x: Array, lengths: Array | None) -> Array:
        return filtered(self._posterior(x, lengths))

    def align(
        self,
        observations: Observations,
        states: ArrayLike | list[ArrayLike],
        lengths: Lengths = None,
        state_lengths: Lengths = None,
    ) -> PerFrame:
        """Forced alignment: the best path that visits all of `states` in order.

        Args:
            states: [..., N], with `state_lengths` if it is padded; or a list, for each sequence.

        Returns:
            For each frame, its index into `states`; -1 if there is no such path.
        """
        model, sequences = self._prepared(observations, lengths)
        if isinstance(states, list) and states and np.ndim(states[0]):
            listed = read([np.asarray(own) for own in states], state_lengths, ())
            states, state_lengths = listed.padded()
            states = states[..., 0]  # type: ignore[call-overload,index]
        states = checks.as_integers("states", states)  # type: ignore[arg-type]
        if state_lengths is not None:
            state_lengths = jnp.asarray(state_lengths)
        if not is_traced((states, state_lengths)):
            count = np.inf if state_lengths is None else np.asarray(state_lengths)[..., None]
            wrong = np.less(states, 0) | np.greater_equal(states, len(model.start))
            if (wrong & (np.arange(states.shape[-1]) < count)).any():
                raise UserError(f"states must lie in 0..{len(model.start) - 1}.")
        x, lengths = sequences.padded()
        return sequences.unpadded(model._align(x, states, lengths, state_lengths))

    @jax.jit
    def _align(
        self, x: Array, states: Array, lengths: Array | None, state_lengths: Array | None
    ) -> Array:
        self = self.checked()
        place = with_rank(jnp.arange(states.shape[-1]), states.ndim)
        last = states.shape[-1] - 1 if state_lengths is None else state_lengths[..., None] - 1
        states, table = jnp.where(place <= last, states, 0), log(self.transitions)
        graph = Graph(
            states,
            jnp.where(place == 0, log(self.start)[states], -jnp.inf),
            jnp.where(place == last, 0, -jnp.inf).astype(table.dtype),
            jnp.stack([table[states, states], table[shifted(states, -1, -1), states]], -2),
        )
        return StateGraph(self._scores(x, lengths), graph, lengths).argmax()

"""The hidden Markov model: a generative model whose posterior is a `Chain`."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import shifted, with_rank
from hybrid_jax.structures.chain import Chain, filtered
from hybrid_jax.structures.emissions import Emissions
from hybrid_jax.structures.logspace import log
from hybrid_jax.structures.state_graph import Graph, StateGraph


def _is_list(x: object) -> bool:
    return isinstance(x, list)


class HMM(NamedTuple):
    """An HMM, given by probabilities (Rabiner 1989). It is a pytree, and its methods are jitted.

    Observations are [..., T] symbols or [..., T, D] vectors, with `lengths` [...] if padded.

    >>> coins = hj.emissions.Categorical(jnp.array([[0.9, 0.1], [0.1, 0.9]]))
    >>> hmm = HMM(jnp.array([0.5, 0.5]), jnp.array([[0.9, 0.1], [0.1, 0.9]]), coins)
    >>> hj.argmax(hmm.posterior(jnp.array([0, 0, 1, 0, 0])))
    Array([0, 0, 0, 0, 0], dtype=int32)
    """

    start: Float[Array, " states"]
    transitions: Float[Array, "states states"]  # [from, to]
    emissions: Emissions

    def checked(self) -> "HMM":
        """The model in one floating type, with its shapes checked."""
        leaves, tree = jax.tree.flatten(jax.tree.map(jnp.asarray, self, is_leaf=_is_list))
        hmm = jax.tree.unflatten(tree, checks.as_numbers(*leaves))
        (states,) = hmm.start.shape[-1:] or (1,)
        wanted = {"start": (states,), "transitions": (states, states)}
        wanted |= hmm.emissions.shapes(states)
        for name, array in (hmm._asdict() | hmm.emissions._asdict()).items():
            if name in wanted and array.shape != wanted[name]:
                raise ValueError(
                    f"{name} has shape {array.shape}, which does not fit {wanted[name]}."
                )
        return hmm

    def frames(self, observations: Array, lengths: Array | None) -> tuple[Array, tuple[int, ...]]:
        """The observations as one list of frames, with zeros for padding, and the (..., T)."""
        event = self.emissions.event_shape
        if event == (1,) and observations.ndim == 1:  # one sequence of scalars
            observations = observations[:, None]
        shape = observations.shape[: observations.ndim - len(event)]
        if not shape or observations.shape != shape + event:
            wanted = ", ".join(["..., T", *map(str, event)])
            raise ValueError(
                f"observations has shape {observations.shape}, which does not fit ({wanted})."
            )
        if event:
            (observations, _) = checks.as_numbers(observations, self.start)
        else:
            observations = checks.as_integers("observations", observations)
        if lengths is not None:
            checks.batch_shape("lengths", lengths.shape, (), shape[:-1], exact=True)
            kept = with_rank(jnp.arange(shape[-1]), len(shape)) < lengths[..., None]
            observations = jnp.where(kept[..., None] if event else kept, observations, 0)
        return observations.reshape(-1, *event), shape

    @jax.jit
    def emission_scores(
        self, observations: ArrayLike, lengths: ArrayLike | None = None
    ) -> Float[Array, "*batch frames states"]:
        """log p(observation | state) at each frame."""
        self = self.checked()
        frames, shape = self.frames(
            jnp.asarray(observations), None if lengths is None else jnp.asarray(lengths)
        )
        return self.emissions.log_prob(frames).reshape(*shape, len(self.start))

    @jax.jit
    def posterior(self, observations: ArrayLike, lengths: ArrayLike | None = None) -> Chain:
        """p(states | observations), for any query or decoder. Its log Z is the log-likelihood."""
        hmm, scores = self.checked(), self.emission_scores(observations, lengths)
        return Chain(scores, log(hmm.transitions), log(hmm.start), lengths=lengths)

    @jax.jit
    def log_likelihood(
        self, observations: ArrayLike, lengths: ArrayLike | None = None
    ) -> Float[Array, "*batch"]:
        """log p(observations)."""
        return self.posterior(observations, lengths).log_partition()

    @jax.jit
    def filter(
        self, observations: ArrayLike, lengths: ArrayLike | None = None
    ) -> Float[Array, "*batch frames states"]:
        """p(state | the observations so far)."""
        return filtered(self.posterior(observations, lengths))

    @jax.jit
    def smooth(
        self, observations: ArrayLike, lengths: ArrayLike | None = None
    ) -> Float[Array, "*batch frames states"]:
        """p(state | all the observations)."""
        return self.posterior(observations, lengths).marginals()

    @jax.jit
    def align(
        self,
        observations: ArrayLike,
        states: ArrayLike,
        lengths: ArrayLike | None = None,
        state_lengths: ArrayLike | None = None,
    ) -> Int[Array, "*batch frames"]:
        """Forced alignment: the best path that visits all of `states` [..., N] in order.

        The result indexes `states`, and is -1 if there is no such path.
        """
        self, states = self.checked(), checks.as_integers("states", states)
        place = with_rank(jnp.arange(states.shape[-1]), states.ndim)
        last = (
            states.shape[-1] - 1
            if state_lengths is None
            else jnp.asarray(state_lengths)[..., None] - 1
        )
        states, table = jnp.where(place <= last, states, 0), log(self.transitions)
        graph = Graph(
            states,
            jnp.where(place == 0, log(self.start)[states], -jnp.inf),
            jnp.where(place == last, 0, -jnp.inf).astype(table.dtype),
            jnp.stack([table[states, states], table[shifted(states, -1, -1), states]], -2),
        )
        return StateGraph(self.emission_scores(observations, lengths), graph, lengths).argmax()

    @partial(jax.jit, static_argnames=("n", "length"))
    def generate(
        self, key: PRNGKeyArray, n: int, length: int
    ) -> tuple[Int[Array, "n length"], Array]:
        """n sequences of states, and their observations."""
        self = self.checked()
        hidden, visible = jax.random.split(key)
        unary = jnp.zeros((length, len(self.start)), self.start.dtype)
        states = Chain(unary, log(self.transitions), log(self.start)).sample(hidden, n)
        observations = self.emissions.sample(visible, states.reshape(-1))
        return states, observations.reshape(n, length, *self.emissions.event_shape)

"""What HMMs and hidden semi-Markov models share: every method that takes observations."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpy.typing import NDArray

from hybrid_jax.errors import UserError
from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import with_rank
from hybrid_jax.structures.emissions import protocol
from hybrid_jax.structures.emissions.protocol import Emissions
from hybrid_jax.structures.hmm import storage
from hybrid_jax.structures.hmm.columns import Columns
from hybrid_jax.structures.hmm.sequences import (
    Lengths,
    Observations,
    PerFrame,
    Sequences,
    is_traced,
    read,
)
from hybrid_jax.structures.logspace import log
from hybrid_jax.structures.protocol import Structure

_BLOCK = 2**16  # frames whose emissions are scored at once


def _is_list(x: object) -> bool:
    return isinstance(x, list)


def column_names(columns: Columns | None, count: int) -> list[str]:
    """Each column as a message should name it."""
    return list(map(repr, range(count) if columns is None else columns.names))


def without_padding(x: Array, lengths: Array | None) -> Array:
    """[..., T, D] with zeros for padding, which may hold anything."""
    if lengths is None:
        return x
    frame = with_rank(jnp.arange(x.shape[-2]), x.ndim - 1)
    kept = frame < with_rank(lengths[..., None], x.ndim - 1)
    return jnp.where(kept[..., None], x, 0)


def _log_probs(emissions: Emissions, events: Array, states: int) -> Float[Array, "frames states"]:
    """A block of frames at a time, so that a long sequence needs little more than its scores."""
    first = emissions.log_prob(events[:_BLOCK])
    if first.shape != (wanted := (min(len(events), _BLOCK), states)):
        raise UserError(f"log_prob gave shape {first.shape}, which does not fit {wanted}.")
    if len(events) <= _BLOCK:
        return first

    def fill(index: Array, scores: Array) -> Array:
        # Both slices are clamped alike, so the last block overlaps the one before it.
        block = jax.lax.dynamic_slice_in_dim(events, index * _BLOCK, _BLOCK)
        return jax.lax.dynamic_update_slice_in_dim(
            scores, emissions.log_prob(block), index * _BLOCK, 0
        )

    empty = jnp.zeros((len(events), states), first.dtype)
    return jax.lax.fori_loop(0, math.ceil(len(events) / _BLOCK), fill, empty)


def bic(log_likelihood: float, free_parameters: int, sequences: Sequences) -> float:
    """Schwarz's criterion, counting the frames that have any value."""
    frames = (~np.isnan(sequences.end_to_end().values)).any(1).sum()
    return float(free_parameters * math.log(max(frames, 1)) - 2 * log_likelihood)


class HiddenModel:
    """A generative model of sequences with a hidden state at each frame.

    A subclass is a named tuple of tables of probabilities, `emissions` and `columns`.

    Each method takes `observations` as one sequence (an array [T] or [T, D], or a DataFrame), a
    list of sequences of any lengths, a padded batch with `lengths`, or rows end to end with
    `lengths` that add up to their number. A result for each frame comes back in the same form.
    """

    __slots__ = ()
    table_names: ClassVar[tuple[str, ...]]
    start: Float[Array, " states"]
    transitions: Float[Array, "states states"]
    emissions: Any
    columns: Columns | None
    _replace: Callable[..., Any]

    # What a subclass supplies.

    @staticmethod
    def structure(
        logs: Mapping[str, Array],
        scores: Float[Array, "*batch frames states"],
        lengths: Array | None = None,
        last: Bool[Array, "*batch frames"] | None = None,
    ) -> Structure:
        """The posterior, from the logs of the tables and of the emissions.

        Where a row holds several sequences, `last` marks the final frame of each.
        """
        raise NotImplementedError

    def _table_shapes(self, states: int) -> protocol.Shapes:
        return {"start": (states,), "transitions": (states, states)}

    def _draw_states(self, key: PRNGKeyArray, n: int, length: int) -> Int[Array, "n length"]:
        raise NotImplementedError

    # Parameters.

    def tables(self) -> dict[str, Array]:
        """The probabilities that govern the hidden states, by name."""
        return {name: getattr(self, name) for name in self.table_names}

    def _with_arrays(self) -> Self:
        """The model with arrays in place of lists, each in its own type, and checked shapes."""
        as_array = jnp.asarray if is_traced(self) else np.asarray
        model = jax.tree.map(as_array, self, is_leaf=_is_list)
        (states,) = model.start.shape[-1:] or (1,)
        protocol.check_shapes(model, model._table_shapes(states))
        protocol.check_parameters(model.emissions, states)
        return model

    def checked(self) -> Self:
        """The model in one floating type, with its shapes checked."""
        leaves, tree = jax.tree.flatten(self._with_arrays())
        return jax.tree.unflatten(tree, checks.as_numbers(*leaves))

    @property
    def free_parameters(self) -> int:
        """How many numbers a fit chooses. Each row of probabilities has one fewer than entries."""
        model = self._with_arrays()
        tables = sum(x.size - x.size // x.shape[-1] for x in model.tables().values())
        return tables + model.emissions.free_parameters

    def shifted(self, offset: NDArray[np.float64]) -> Self:
        """The model of `observations + offset`."""
        return self._replace(emissions=protocol.shifted(self.emissions, offset))

    # Inference.

    def read(self, observations: Observations, lengths: Lengths = None) -> Sequences:
        """The observations as numbers, with the model's columns."""
        return read(observations, lengths, self._with_arrays().emissions.event_shape, self.columns)

    def centred(self, sequences: Sequences) -> tuple[Self, Sequences, NDArray[np.float64]]:
        """Check the values, and move them and the model by an origin that keeps their precision."""
        model, frames = self._with_arrays(), sequences.end_to_end().values
        protocol.check_values(model.emissions, frames, column_names(self.columns, frames.shape[1]))
        origin = protocol.origin(model.emissions, frames)
        return model.shifted(-origin) if origin.any() else model, sequences.minus(origin), origin

    def _prepared(self, observations: Observations, lengths: Lengths) -> tuple[Self, Sequences]:
        model, sequences = self._with_arrays(), self.read(observations, lengths)
        if is_traced((model, sequences.values, sequences.lengths)):
            return model, sequences
        return model.centred(sequences)[:2]

    @jax.jit
    def _scores(self, x: Array, lengths: Array | None) -> Array:
        model, (*shape, columns) = self.checked(), x.shape
        places = jnp.broadcast_to(jnp.arange(shape[-1]), shape).ravel()
        frames = without_padding(x, lengths).reshape(-1, columns)
        events, states = protocol.as_events(model.emissions, frames, places), len(model.start)
        return _log_probs(model.emissions, events, states).reshape(*shape, states)

    @jax.jit
    def _posterior(self, x: Array, lengths: Array | None) -> Any:
        logs = jax.tree.map(log, self.checked().tables())
        return self.structure(logs, self._scores(x, lengths), lengths)

    @jax.jit
    def _log_likelihood(self, x: Array, lengths: Array | None) -> Array:
        return self._posterior(x, lengths).log_partition()

    @jax.jit
    def _smooth(self, x: Array, lengths: Array | None) -> Array:
        return self._posterior(x, lengths).marginals()

    @jax.jit
    def _predict(self, x: Array, lengths: Array | None) -> Array:
        return self._posterior(x, lengths).argmax()

    def emission_scores(self, observations: Observations, lengths: Lengths = None) -> PerFrame:
        """log p(observation | state) at each frame: [..., T, states]."""
        model, sequences = self._prepared(observations, lengths)
        return sequences.per_frame(model._scores)

    def posterior(self, observations: Observations, lengths: Lengths = None) -> Structure:
        """p(states | observations), for any query or decoder. Its log Z is the log-likelihood.

        Several sequences are padded to the longest, which the other methods avoid.
        """
        model, sequences = self._prepared(observations, lengths)
        return model._posterior(*sequences.padded())

    def log_likelihood(
        self, observations: Observations, lengths: Lengths = None
    ) -> Float[Array, "*batch"]:
        """log p(observations), for each sequence."""
        model, sequences = self._prepared(observations, lengths)
        return sequences.each(model._log_likelihood)

    def smooth(self, observations: Observations, lengths: Lengths = None) -> PerFrame:
        """p(state | all the observations) at each frame: [..., T, states]."""
        model, sequences = self._prepared(observations, lengths)
        return sequences.per_frame(model._smooth)

    def predict(self, observations: Observations, lengths: Lengths = None) -> PerFrame:
        """The state at each frame of the most probable path: [..., T]."""
        model, sequences = self._prepared(observations, lengths)
        return sequences.per_frame(model._predict)

    def bic(self, observations: Observations, lengths: Lengths = None) -> float:
        """The Bayesian information criterion of all the sequences together. Lower is better.

        It is `free_parameters * log(frames) - 2 * log_likelihood`, over the frames with any value.
        """
        model, sequences = self._prepared(observations, lengths)
        total = np.asarray(sequences.each(model._log_likelihood), float).sum()
        return bic(total, self.free_parameters, sequences)

    def generate(
        self, key: PRNGKeyArray, n: int, length: int
    ) -> tuple[Int[Array, "n length"], Array]:
        """Draw n sequences of states, and their observations [n, length, ...]."""
        return self._with_arrays()._generate(key, n, length)

    @partial(jax.jit, static_argnums=(2, 3))
    def _generate(self, key: PRNGKeyArray, n: int, length: int) -> tuple[Array, Array]:
        model, (hidden, visible) = self.checked(), jax.random.split(key)
        states = model._draw_states(hidden, n, length)
        if hasattr(model.emissions, "order"):  # each frame depends on those before it
            return states, jax.vmap(model.emissions.sample)(jax.random.split(visible, n), states)
        frames = model.emissions.sample(visible, states.ravel())
        return states, frames.reshape(n, length, *model.emissions.event_shape)

    # Saving.

    def to_arrays(self) -> tuple[storage.Arrays, storage.Description]:
        """A flat dict of NumPy arrays, and a dict for JSON that describes the rest."""
        return storage.to_arrays(self._with_arrays())

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, Any],
        description: storage.Description,
        kinds: Sequence[type] = (),
    ) -> Self:
        """The inverse of `to_arrays`. `kinds` lists the classes of any emissions of your own."""
        model = storage.from_arrays(cls, arrays, description, kinds)
        model._with_arrays()  # refuses shapes that do not fit each other
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one safetensors file."""
        storage.write(path, *self.to_arrays())

    @classmethod
    def load(cls, path: str | os.PathLike[str], kinds: Sequence[type] = ()) -> Self:
        """Read what `save` wrote. `kinds` lists the classes of any emissions of your own."""
        return cls.from_arrays(*storage.read(path), kinds)

"""HMMs whose parameters change from frame to frame, as a network or a regression gives them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from hybrid_jax.errors import UserError
from hybrid_jax.structures.chain import Chain, filtered
from hybrid_jax.structures.emissions import protocol
from hybrid_jax.structures.hmm.columns import Columns
from hybrid_jax.structures.hmm.hidden import column_names, without_padding
from hybrid_jax.structures.hmm.model import HMM
from hybrid_jax.structures.hmm.sequences import (
    Lengths,
    Observations,
    PerFrame,
    Sequences,
    is_traced,
    read,
)
from hybrid_jax.structures.logspace import log


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ConditionalHMM:
    """An HMM that is conditioned on inputs at each frame (Bengio and Frasconi 1995).

    Its methods are those of `HMM`, with `inputs` in the same form as the observations.

    Args:
        build: `build(params, inputs)` gives the `HMM` for one frame's inputs [features]. That HMM's
            transitions lead into the frame, and its `start` counts at a sequence's first frame.
        params: any pytree, such as a Flax module's variables.
        features: how many inputs a frame has.
        columns, input_columns: those of the tables that were fitted, so that later tables are read
            by name. Without them, columns are taken in order.

    >>> def build(slope, inputs):
    ...     return hj.HMM([1.0], [[1.0]], hj.emissions.Poisson(slope * inputs[None]))
    >>> ConditionalHMM(build, 2.0, features=1).log_likelihood([0, 0], inputs=[1.0, 3.0])
    Array(-8., dtype=float32)
    """

    build: Callable[[PyTree, Array], HMM] = dataclasses.field(metadata={"static": True})
    params: PyTree
    features: int = dataclasses.field(metadata={"static": True})
    columns: Columns | None = None
    input_columns: Columns | None = None

    def with_params(self, params: PyTree) -> Self:
        """The same model with other parameters."""
        return dataclasses.replace(self, params=params)

    def read(self, observations: Observations, inputs: Observations, lengths: Lengths) -> Sequences:
        """Checked sequences whose columns are the observations and then the inputs."""
        frame = jax.ShapeDtypeStruct((self.features,), jnp.result_type(float))
        hmm = jax.eval_shape(lambda p, u: self.build(p, u).checked(), self.params, frame)
        columns = hmm.columns or self.columns
        x = read(observations, lengths, hmm.emissions.event_shape, columns)
        u = read(inputs, lengths, (self.features,), self.input_columns)
        traced = is_traced((x.values, u.values, x.lengths))
        same_lengths = traced or np.array_equal(x.lengths, u.lengths)
        if x.values.shape[:-1] != u.values.shape[:-1] or not same_lengths:
            raise UserError("inputs must have a row for each frame of the observations.")
        if not traced:
            frames, given = x.end_to_end().values, u.end_to_end().values
            protocol.check_values(hmm.emissions, frames, column_names(columns, frames.shape[1]))
            reason = "but inputs must be finite: only observations may be missing"
            names = column_names(self.input_columns, self.features)
            protocol.refuse(~np.isfinite(given), given, names, reason)
        join = jnp.concatenate if traced else np.concatenate
        return dataclasses.replace(x, values=join([x.values, u.values], axis=-1))

    @jax.jit
    def chain(self, table: Array, lengths: Array | None) -> Chain:
        """The posterior of a padded batch [..., T, columns] of what `read` gives."""

        def of_frame(row: Array) -> tuple[Array, Array, Array]:
            x, inputs = row[: -self.features], row[-self.features :]
            hmm = self.build(self.params, inputs.astype(float)).checked()
            scores = hmm.emissions.log_prob(protocol.as_events(hmm.emissions, x[None]))
            return scores[0], log(hmm.transitions), log(hmm.start)

        shape = table.shape[:-1]
        if lengths is not None:  # a network may have no derivative at padding, but has at frame 0
            kept = without_padding(jnp.ones((*shape, 1)), lengths) > 0
            table = jnp.where(kept, table, jnp.nan_to_num(table[..., :1, :]))
        results = jax.vmap(of_frame)(table.reshape(math.prod(shape), -1))
        scores, transitions, start = (x.reshape(*shape, *x.shape[1:]) for x in results)
        return Chain(scores, transitions[..., 1:, :, :], start[..., 0, :], lengths=lengths)

    def _query(self, query: Callable[[Chain], Array]) -> Callable[[Any, Any], Array]:
        return lambda table, lengths: jax.jit(query)(self.chain(table, lengths))

    def posterior(
        self, observations: Observations, inputs: Observations, lengths: Lengths = None
    ) -> Chain:
        """p(states | observations, inputs), for any query or decoder."""
        return self.chain(*self.read(observations, inputs, lengths).padded())

    def log_likelihood(
        self, observations: Observations, inputs: Observations, lengths: Lengths = None
    ) -> Float[Array, "*batch"]:
        """log p(observations | inputs), for each sequence."""
        return self.read(observations, inputs, lengths).each(self._query(Chain.log_partition))

    def filter(
        self, observations: Observations, inputs: Observations, lengths: Lengths = None
    ) -> PerFrame:
        """p(state | the observations and inputs so far) at each frame."""
        return self.read(observations, inputs, lengths).per_frame(self._query(filtered))

    def smooth(
        self, observations: Observations, inputs: Observations, lengths: Lengths = None
    ) -> PerFrame:
        """p(state | all the observations and inputs) at each frame."""
        return self.read(observations, inputs, lengths).per_frame(self._query(Chain.marginals))

    def predict(
        self, observations: Observations, inputs: Observations, lengths: Lengths = None
    ) -> PerFrame:
        """The state at each frame of the most probable path."""
        return self.read(observations, inputs, lengths).per_frame(self._query(Chain.argmax))

"""Sequences of any lengths in one rectangle, so that EM compiles once and pads very little.

Several sequences share a row. Between them stands a frame that only a further state, the separator,
can explain. Any state may enter the separator at no cost, and it is left by the probabilities of
`start`, so the row's likelihood is exactly the product of its sequences'.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from hybrid_jax.structures.hmm.sequences import Sequences


class Packed(NamedTuple):
    """`places` is each frame's index in its sequence, or -1; None if each row is one sequence."""

    frames: Float[Array, "rows width columns"]
    places: Int[Array, "rows width"] | None

    def flat(self) -> tuple[Float[Array, "frames columns"], Int[Array, " frames"]]:
        """All the frames, and their places."""
        rows, width, columns = self.frames.shape
        places = jnp.tile(jnp.arange(width), rows) if self.places is None else self.places.ravel()
        return self.frames.reshape(-1, columns), places


def pack(sequences: Sequences) -> Packed:
    """Fill one row after another, longest sequence first. The longest sets the rows' width."""
    sequences = sequences.end_to_end()
    values, lengths = sequences.values, sequences.lengths[sequences.lengths > 0]
    if lengths.min() == lengths.max():
        return Packed(values.reshape(len(lengths), -1, values.shape[1]), None)
    width, position = int(lengths.max()) + 1, 0
    firsts = np.empty_like(lengths)
    for index in np.argsort(-lengths, kind="stable"):
        if lengths[index] >= (room := width - position % width):
            position += room
        firsts[index] = position
        position += lengths[index] + 1
    size = position + -position % width
    frames: NDArray[Any] = np.zeros((size, values.shape[1]), values.dtype)
    places: NDArray[Any] = np.full(size, -1, np.int32)
    own_places = places_in(lengths)
    targets = np.repeat(firsts, lengths) + own_places
    frames[targets], places[targets] = values, own_places
    return Packed(frames.reshape(-1, width, values.shape[1]), places.reshape(-1, width))  # type: ignore[arg-type]


def places_in(lengths: NDArray[Any]) -> NDArray[Any]:
    """For sequences end to end, each frame's index in its own."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def with_separator(
    logs: Mapping[str, Array], scores: Float[Array, "rows width states"], places: Array
) -> tuple[dict[str, Array], Array, Array]:
    """The log-tables and scores with the separator as a last state, and each sequence's end."""
    start, real = logs["start"], (places >= 0)[..., None]
    transitions = jnp.concatenate([logs["transitions"], start[None]])
    extended = {
        "start": jnp.pad(start, (0, 1), constant_values=-jnp.inf),
        "transitions": jnp.pad(transitions, ((0, 0), (0, 1))),
    }
    if "durations" in logs:
        one_frame = jnp.full_like(logs["durations"][:1], -jnp.inf).at[0, 0].set(0)
        extended["durations"] = jnp.concatenate([logs["durations"], one_frame])
    separator = jnp.where(real, -jnp.inf, 0).astype(scores.dtype)
    scores = jnp.concatenate([jnp.where(real, scores, -jnp.inf), separator], -1)
    return extended, scores, jnp.roll(places, -1, 1) <= 0

"""Searches for the most probable transcript under CTC and the transducer, for one utterance.

Use `vmap` for a batch. Alignments of one transcript are summed wherever the beam holds them both.
NaN in a kept frame, or a length out of range, gives labels of -1.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import shifted
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.logspace import is_invalid, log_add, logsumexp

_FRAMES = {"logits": "positions symbols"}


class Transcript(NamedTuple):
    """What the searches over transcripts return.

    Attributes:
        labels: The labels, padded with -1.
        frames: The frame at which each label was emitted, padded likewise.
    """

    labels: Int[Array, "*beam size"]
    frames: Int[Array, "*beam size"]

    @property
    def length(self) -> Int[Array, "*beam"]:
        return (self.labels >= 0).sum(-1)


def _empty(width: int, size: int, dtype: jnp.dtype, invalid: Array) -> tuple[Transcript, Array]:
    """A beam that holds only the empty transcript (or nothing, if `invalid`), and its scores."""
    scores = jnp.where((jnp.arange(width) == 0) & ~invalid, 0, -jnp.inf).astype(dtype)
    # Made like the scores, so that a `vmap` over a sharded batch shards the beam from the start.
    blank = jnp.broadcast_to(jnp.where(scores > 0, 0, -1).astype(jnp.int32)[:, None], (width, size))
    return Transcript(blank, blank), scores


def _checked(logits: ArrayLike, length: ArrayLike, blank: int) -> tuple[Array, int, Array]:
    """The logits in full precision, the blank counted from 0, and whether the input is invalid."""
    (logits,) = checks.as_floats(logits)
    if logits.ndim != 2 or not -logits.shape[1] <= blank < logits.shape[1]:
        raise ValueError(f"logits has shape {logits.shape}, which does not fit (T, V > blank).")
    return logits, blank % logits.shape[1], _invalid(logits, length)


def _invalid(frames: Array, length: ArrayLike) -> Array:
    length = checks.as_scalar("length", length, jnp.dtype("int32"))
    broken = is_invalid(frames).any(1) & (jnp.arange(len(frames)) < length)
    return broken.any() | (length < 0) | (length > len(frames))


def _unless(invalid: Array, transcript: Transcript) -> Transcript:
    return Transcript(*(jnp.where(invalid, -1, x) for x in transcript))


def _last(beam: Transcript) -> Int[Array, " beam"]:
    """Each transcript's last label; -1 if it is empty."""
    return jnp.take_along_axis(beam.labels, jnp.maximum(beam.length - 1, 0)[:, None], 1)[:, 0]


def _merge(
    beam: Transcript, alive: Array, extended: Float[Array, "beam symbols"]
) -> tuple[Array, Array]:
    """Split the extensions into those that the beam already holds, by holder, and the new ones."""
    position = jnp.arange(beam.labels.shape[1])[None]
    stem = jnp.where(position < beam.length[:, None] - 1, beam.labels, -1)
    parent = (beam.labels[:, None] == stem[None]).all(-1) & (alive & (beam.length > 0))[None]
    same = parent[..., None] & (_last(beam)[:, None] == jnp.arange(extended.shape[1])[None])[None]
    held = logsumexp(jnp.where(same, extended[:, None], -jnp.inf), (0, 2))
    return held, jnp.where(same.any(1), -jnp.inf, extended)


def _select(
    beam: Transcript, kept: Array, extended: Array, frames: Array, blank: int
) -> tuple[Transcript, Array, Array, Array]:
    """The best transcripts, as they are or extended: the beam, scores, parents, labels."""
    scores, best = jax.lax.top_k(extended.at[:, blank].set(kept).reshape(-1), len(kept))
    parent, label = jnp.divmod(best, extended.shape[1])
    place = jnp.where(label == blank, -1, beam.length[parent])
    here = jnp.arange(beam.labels.shape[1])[None] == place[:, None]
    labels = jnp.where(here, label[:, None], beam.labels[parent])
    frames = jnp.where(here, frames[parent, None], beam.frames[parent])
    return Transcript(labels, frames), scores, parent, label


@public("positions", axes=_FRAMES, static=["blank"])
def ctc_greedy(
    logits: Float[Array, "frames symbols"], length: ArrayLike, blank: int = 0
) -> Transcript:
    """The transcript of the best single alignment.

    Args:
        logits: One recording's [frames, symbols], as log-probabilities or unnormalised.
        length: The number of frames to read.
        blank: The symbol that stands for no label.

    Returns:
        The labels and their frames, each [frames] and padded with -1.

    >>> ctc_greedy(jnp.eye(3)[jnp.array([1, 1, 0, 1, 2])], 5).labels
    Array([ 1,  1,  2, -1, -1], dtype=int32)
    """
    logits, blank, invalid = _checked(logits, length, blank)
    best, frame = logits.argmax(-1).astype(jnp.int32), jnp.arange(len(logits), dtype=jnp.int32)
    emits = (best != blank) & (best != shifted(best, -1, 0, blank)) & (frame < length)
    order = jnp.argsort(~emits, stable=True)
    return _unless(invalid, Transcript(*(jnp.where(emits, x, -1)[order] for x in (best, frame))))


@public("positions", axes=_FRAMES, static=["width", "blank"])
def ctc_beam(
    logits: Float[Array, "frames symbols"], length: ArrayLike, width: int = 16, blank: int = 0
) -> Transcript:
    """The most probable transcript that a prefix beam search finds (Graves and Jaitly 2014).

    Args:
        logits: One recording's [frames, symbols], as log-probabilities or unnormalised.
        length: The number of frames to read.
        width: The number of transcripts that are kept at each frame.
        blank: The symbol that stands for no label.

    Returns:
        The labels and their frames, each [frames] and padded with -1.

    Here the best alignment is all blanks, but the three that spell label 1 are likelier together.

    >>> ctc_beam(np.log([[0.6, 0.4], [0.6, 0.4]]), 2, width=2).labels.tolist()
    [1, -1]
    """
    logits, blank, invalid = _checked(logits, length, blank)
    symbol = jnp.arange(logits.shape[1])[None]

    def step(state: PyTree, inputs: tuple[Array, Array]) -> tuple[PyTree, None]:
        (beam, in_blank, in_label), (p, frame) = state, inputs
        total, last = log_add(in_blank, in_label), _last(beam)
        extended = p[None] + jnp.where(symbol == last[:, None], in_blank[:, None], total[:, None])
        held, extended = _merge(beam, total > -jnp.inf, extended)
        in_blank, in_label = total + p[blank], log_add(in_label + p[last], held)
        frames = jnp.where(invalid, -1, jnp.full(width, frame))
        beam, scores, parent, label = _select(
            beam, log_add(in_blank, in_label), extended, frames, blank
        )
        stays = label == blank
        new = (
            beam,
            jnp.where(stays, in_blank[parent], -jnp.inf),
            jnp.where(stays, in_label[parent], scores),
        )
        return jax.tree.map(lambda a, b: jnp.where(frame < length, a, b), new, state), None

    beam, scores = _empty(width, len(logits), logits.dtype, invalid)
    inputs = jax.nn.log_softmax(logits), jnp.arange(len(logits), dtype=jnp.int32)
    beam = jax.lax.scan(step, (beam, scores, jnp.full_like(scores, -jnp.inf)), inputs)[0][0]
    return _unless(invalid, Transcript(beam.labels[0], beam.frames[0]))


class _Search(NamedTuple):
    steps: int | Array  # blanks and labels so far, the same for the whole beam
    beam: Transcript
    scores: Array
    states: PyTree
    best: Transcript  # of those that have reached the last frame
    best_score: Array


def transducer_beam(
    joint: Callable[[Array, PyTree], Float[Array, " symbols"]],
    advance: Callable[[PyTree, Int[Array, ""]], PyTree],
    state: PyTree,
    encoded: Float[Array, "frames features"],
    length: ArrayLike,
    width: int = 8,
    blank: int = 0,
    max_labels: int | None = None,
) -> Transcript:
    """Search a transducer with an alignment-length synchronous beam (Saon et al. 2020).

    Args:
        joint: `joint(frame, state)` gives the logits [symbols].
        advance: `advance(state, label)` gives the prediction network's next state.
        state: The prediction network's first state, as any pytree of arrays.
        encoded: The encoder's output for one recording, [frames, features].
        length: The number of frames to read.
        width: The number of transcripts that are kept at each step. With 1 the search is greedy.
        blank: The symbol that moves on to the next frame.
        max_labels: The most labels in a transcript; by default twice the frames.

    Returns:
        The labels and their frames, each [max_labels] and padded with -1.

    >>> joint = lambda frame, said: jnp.where(said > 0, -frame, frame)  # a label, and then blanks
    >>> search = lambda x: transducer_beam(joint, lambda said, _: said + 1, 0, x, 1, width=1)
    >>> jax.jit(search)(np.array([[0.0, 5.0]])).labels.tolist()
    [1, -1]
    """
    (encoded,), state = checks.as_numbers(encoded), jax.tree.map(jnp.asarray, state)
    blank %= jax.eval_shape(joint, encoded[0], state).shape[-1]
    size = 2 * len(encoded) if max_labels is None else max_labels

    def promising(search: _Search) -> Array:
        return search.scores.max() > search.best_score

    def step(search: _Search) -> _Search:
        steps, beam, scores, states, best, best_score = search
        frames = steps - beam.length
        p = jax.nn.log_softmax(jax.vmap(joint)(encoded[frames], states)) + scores[:, None]
        held, extended = _merge(
            beam, scores > -jnp.inf, jnp.where((beam.length < size)[:, None], p, -jnp.inf)
        )
        waiting = log_add(p[:, blank], held)
        beam, scores, parent, label = _select(
            beam, waiting, extended, frames.astype(jnp.int32), blank
        )

        def follow(state: PyTree, label: Array) -> PyTree:
            return jax.tree.map(partial(jnp.where, label == blank), state, advance(state, label))

        states = jax.vmap(follow)(jax.tree.map(lambda x: x[parent], states), label)
        done = steps + 1 - beam.length >= length
        finished = jnp.where(done, scores, -jnp.inf)
        better, winner = finished.max() > best_score, finished.argmax()
        best = jax.tree.map(lambda new, old: jnp.where(better, new[winner], old), beam, best)
        best_score = jnp.maximum(finished.max(), best_score)
        return _Search(steps + 1, beam, jnp.where(done, -jnp.inf, scores), states, best, best_score)

    invalid = _invalid(encoded, length)
    beam, scores = _empty(width, size, encoded.dtype, invalid)
    states = jax.tree.map(lambda x: jnp.broadcast_to(x, (width, *x.shape)), state)
    nothing = jnp.where(jnp.asarray(length) > 0, -jnp.inf, 0).astype(scores.dtype)
    first = _Search(0, beam, scores, states, Transcript(beam.labels[0], beam.frames[0]), nothing)
    return _unless(invalid, jax.lax.while_loop(promising, step, first).best)

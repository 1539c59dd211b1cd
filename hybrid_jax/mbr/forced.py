"""Forced alignment under CTC: the best path that spells a given transcript."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from hybrid_jax.losses.alignment import TRANSCRIPTS, checked, ctc_graph, logits_of
from hybrid_jax.structures import kernels
from hybrid_jax.structures.arrays import pick, shifted
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.logspace import is_invalid
from hybrid_jax.structures.state_graph import StateGraph

_MOST_CHOICES = 2**28  # bytes; a larger trellis goes to `StateGraph`, which keeps far less of it


@public(
    "batch positions", axes=TRANSCRIPTS | {"logits": "batch positions symbols"}, static=["blank"]
)
def ctc_align(
    logits: ArrayLike,
    logit_lengths: ArrayLike,
    labels: ArrayLike,
    label_lengths: ArrayLike,
    blank: int = 0,
) -> Int[Array, "batch frames"]:
    """The most probable alignment of each transcript. It takes the arguments of `hj.losses.ctc`.

    Args:
        logits: [batch, frames, symbols], as log-probabilities or unnormalised.
        logit_lengths: [batch], the frames of each recording.
        labels: [batch, labels], the transcripts.
        label_lengths: [batch], the labels in each.
        blank: The symbol that stands for no label.

    Returns:
        The symbol at each frame, blanks included. It is -1 past the length, and throughout where
        the transcript does not fit, or a label or a length is out of range, or a logit is NaN.

    >>> ctc_align(jnp.eye(3)[None, jnp.array([1, 1, 0, 1])], [4], [[1, 2]], [2])
    Array([[1, 1, 0, 2]], dtype=int32)
    """
    logits = logits_of(logits, "B, T, V")
    lengths, labels, sizes, wrong = checked(
        logits.shape, logit_lengths, labels, label_lengths, blank
    )
    (batch, frames, _), blank = logits.shape, blank % logits.shape[2]
    kept = jnp.arange(frames)[None] < lengths[:, None]
    graph = ctc_graph(labels, sizes, blank)
    if 0 < batch * frames * labels.shape[1] <= _MOST_CHOICES:
        wrong |= (is_invalid(logits) & kept[..., None]).any((1, 2))
        peaks = jnp.maximum(logits.max(2, keepdims=True), jnp.finfo(logits.dtype).min)
        arrays = logits - peaks, lengths, labels, jnp.clip(sizes, 0, labels.shape[1])
        search = partial(_states, blank=blank)
        states = (kernels.as_one(search) if kernels.available(arrays) else search)(*arrays)
    else:
        states = StateGraph(logits, graph, lengths).argmax()
    found = pick(graph.outputs, jnp.arange(batch)[:, None], jnp.maximum(states, 0))
    return jnp.where(kept & (states >= 0) & ~wrong[:, None], found, -1).astype(jnp.int32)


def _states(
    scores: Float[Array, "batch frames symbols"],
    lengths: Int[Array, " batch"],
    labels: Int[Array, "batch labels"],
    sizes: Int[Array, " batch"],
    blank: int,
) -> Int[Array, "batch frames"]:
    """Viterbi over the states of `ctc_graph`, of which ties go to the lowest.

    Blanks and labels are two arrays, so that a step is a few maxima over neighbouring entries. One
    byte says from how far back both the blank before a label and the label itself were reached:
    its lowest bit is the blank's step, and the others are the label's.
    """
    example, frames = jnp.arange(len(scores)), jnp.arange(scores.shape[1])
    labels = jnp.pad(labels, ((0, 0), (0, 1)), constant_values=blank)
    never = jnp.full(labels.shape, -jnp.inf, scores.dtype)
    skips = jnp.where(labels == shifted(labels, -1, 1), never, 0)

    def forward(alpha: tuple[Array, Array], frame: Array) -> tuple[tuple[Array, Array], Array]:
        (gap, label), now = alpha, kernels.entry(scores, frame, 1)[:, 0]
        previous = shifted(label, -1, 1, -jnp.inf)
        before = kernels.larger(previous + skips, gap)
        label_step = jnp.where(before < label, 0, jnp.where(previous + skips < gap, 1, 2))
        gap_step = jnp.where(previous >= gap, 1, 0)
        goes_on = (frame < lengths)[:, None]
        new_gap = kernels.larger(previous, gap) + now[:, blank, None]
        new_label = kernels.larger(before, label) + pick(now, example[:, None], labels)
        alpha = jnp.where(goes_on, new_gap, gap), jnp.where(goes_on, new_label, label)
        return alpha, (2 * label_step + gap_step).astype(jnp.uint8)

    def back(state: Array, frame: Array) -> tuple[Array, Array]:
        choice = pick(choices, frame[None], example, state >> 1).astype(state.dtype)
        step = jnp.where(state & 1, choice >> 1, choice & 1)
        return jnp.where(frame < lengths, jnp.maximum(state - step, 0), state), state

    start = jnp.where(jnp.arange(labels.shape[1])[None] == 0, 0, never)
    (gap, label), choices = jax.lax.scan(forward, (start, never), frames)
    gap, label = pick(gap, example, sizes), pick(shifted(label, -1, 1, -jnp.inf), example, sizes)
    last = jnp.where((label >= gap) & (sizes > 0), 2 * sizes - 1, 2 * sizes)
    _, states = jax.lax.scan(back, last, frames, reverse=True)
    return jnp.where(jnp.maximum(gap, label)[:, None] > -jnp.inf, states.T, -1)

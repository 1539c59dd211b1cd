"""Losses of a transcript whose alignment to the frames is unknown: CTC and the transducer.

Logits are unnormalised. A transcript that cannot be aligned has loss +inf and gradient 0. A label
that is out of range or equal to `blank`, or a length out of range, gives NaN.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from hybrid_jax.structures import checks
from hybrid_jax.structures.arrays import nonempty, shifted
from hybrid_jax.structures.backends import derivatives
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.lattice import Lattice
from hybrid_jax.structures.logspace import (
    clip_value,
    freeze_forbidden,
    is_invalid,
    log,
    logsumexp,
    peak,
    spoil,
    unless_forbidden,
    valid,
    zero_forbidden,
)
from hybrid_jax.structures.state_graph import Graph, StateGraph

TRANSCRIPTS = {"logit_lengths": "batch", "labels": "batch transcript", "label_lengths": "batch"}


def checked(
    shape: tuple[int, ...],
    logit_lengths: ArrayLike,
    labels: ArrayLike,
    label_lengths: ArrayLike,
    blank: int,
) -> tuple[Array, Array, Array, Bool[Array, " batch"]]:
    """The frames' lengths, the labels and their lengths as arrays, and which examples are wrong.

    `shape` is (batch, frames, symbols).
    """
    batch, frames, symbols = shape
    if not -symbols <= blank < symbols:
        raise ValueError(f"blank is {blank}, but the logits have {symbols} symbols.")
    labels = checks.as_integers("labels", labels)
    lengths = checks.as_integers("logit_lengths", logit_lengths)
    sizes = checks.as_integers("label_lengths", label_lengths)
    wanted = {
        "logit_lengths": (batch,),
        "label_lengths": (batch,),
        "labels": (batch, *labels.shape[-1:]),
    }
    for (name, fits), array in zip(wanted.items(), (lengths, sizes, labels), strict=True):
        if array.shape != fits:
            raise ValueError(f"{name} has shape {array.shape}, which does not fit {fits}.")
    kept = jnp.arange(labels.shape[1])[None] < sizes[:, None]
    outside = (labels < 0) | (labels >= symbols) | (labels == blank % symbols)
    wrong = (kept & outside).any(1)
    wrong |= (lengths < 0) | (lengths > frames) | (sizes < 0) | (sizes > labels.shape[1])
    labels = jnp.where(kept & ~outside, labels, blank % symbols)
    return jnp.clip(lengths, 0, frames), labels, sizes, wrong


def logits_of(logits: ArrayLike, layout: str) -> Array:
    """The logits as floats, with as many axes as `layout` names."""
    (logits,) = checks.as_floats(logits)
    if logits.ndim != layout.count(",") + 1:
        raise ValueError(f"logits has shape {logits.shape}, which does not fit ({layout}).")
    return logits


def ctc_graph(
    labels: Int[Array, "batch labels"], lengths: Int[Array, " batch"], blank: int = 0
) -> Graph:
    """The alignments of CTC: blanks at the even states, and label u at state 2u + 1.

    Args:
        labels: The transcripts, [batch, labels].
        lengths: The number of labels in each, [batch].
        blank: The symbol that stands for no label.

    Returns:
        A batch of graphs for `hj.StateGraph`, with 2 * labels + 1 states each.

    >>> jax.jit(ctc_graph)(np.array([[1, 2]]), np.array([2])).outputs.tolist()
    [[0, 1, 0, 2, 0]]
    """
    state = jnp.arange(2 * labels.shape[1] + 1)[None]
    last, spread = 2 * lengths[:, None], jnp.pad(jnp.repeat(labels, 2, 1), ((0, 0), (0, 1)))
    outputs = jnp.where((state % 2 == 1) & (state < last), spread, blank)
    skips = (state % 2 == 1) & (outputs != shifted(outputs, -2, 1))

    def allowed(where: Array) -> Array:
        return jnp.where(where & (state <= last), 0, -jnp.inf).astype(jnp.float32)

    weights = jnp.stack([allowed(state >= 0), allowed(state >= 1), allowed(skips)], 1)
    return Graph(outputs, allowed(state < 2), allowed(state >= last - 1), weights)


def _own_columns(logits: Array, graph: Graph) -> tuple[Array, Graph]:
    """Just the logits of the blank and of each label in turn, and CTC's graph over those."""
    state = jnp.arange(graph.outputs.shape[1])[None]
    symbols = jnp.concatenate([graph.outputs[:, :1], graph.outputs[:, 1::2]], 1)
    columns = jnp.take_along_axis(logits, symbols[:, None], -1, mode="promise_in_bounds")
    return columns, graph._replace(outputs=jnp.where(state % 2 == 1, (state + 1) // 2, 0))


@public("batch", axes=TRANSCRIPTS | {"logits": "batch positions symbols"}, static=["blank"])
def ctc(
    logits: ArrayLike,
    logit_lengths: ArrayLike,
    labels: ArrayLike,
    label_lengths: ArrayLike,
    blank: int = 0,
) -> Float[Array, " batch"]:
    """The loss of connectionist temporal classification (Graves et al. 2006).

    Args:
        logits: [batch, frames, symbols], as log-probabilities or unnormalised.
        logit_lengths: The number of frames in each recording, [batch].
        labels: The transcripts, [batch, labels].
        label_lengths: The number of labels in each transcript, [batch].
        blank: The symbol that stands for no label.

    Returns:
        -log p(transcript), summed over its alignments, [batch]. It is +inf if there is none.

    >>> loss = ctc(jnp.zeros((1, 2, 2)), jnp.array([2]), jnp.array([[1]]), jnp.array([1]))
    >>> round(float(loss[0]), 3)
    0.288
    """
    logits = logits_of(logits, "B, T, V")
    frames, labels, sizes, wrong = checked(
        logits.shape, logit_lengths, labels, label_lengths, blank
    )
    kept = (jnp.arange(logits.shape[1])[None] < frames[:, None])[..., None]
    shift = jnp.where(kept, peak(logits, -1), 0)
    logits = freeze_forbidden(logits)
    total = log(jnp.exp(jnp.where(kept, logits, 0) - shift).sum(-1, keepdims=True))
    graph = ctc_graph(labels, sizes, blank % logits.shape[-1])
    if logits.shape[-1] > graph.outputs.shape[-1]:  # then most symbols are in no transcript
        logits, graph = _own_columns(logits, graph)
    scores = (jnp.where(kept, logits, 0) - shift) - zero_forbidden(total)
    score = StateGraph(scores, graph, frames).log_partition()
    score = jnp.where((frames == 0) & (sizes > 0), -jnp.inf, score)
    return spoil(unless_forbidden(clip_value(-score), score), wrong | is_invalid(total).any((1, 2)))


def _arcs(logits: Array, labels: Array, inside: Array, blank: int) -> tuple[Array, Array]:
    """The log-probabilities of blank and of the next label, from logits [B, ..., U + 1, V]."""
    if labels.shape[1] != logits.shape[-2] - 1:
        fits = len(labels), logits.shape[-2] - 1
        raise ValueError(f"labels has shape {labels.shape}, which does not fit {fits}.")
    logits = jnp.where(inside[..., None], freeze_forbidden(logits), 0)
    total = zero_forbidden(logsumexp(logits, -1))
    total = spoil(total, is_invalid(total))
    following = jnp.expand_dims(jnp.pad(labels, ((0, 0), (0, 1))), (*range(1, logits.ndim - 2), -1))
    return logits[..., blank] - total, jnp.take_along_axis(logits, following, -1)[..., 0] - total


@public()
def _lattice(
    blanks: Array, emissions: Array, frames: Array, sizes: Array, wrong: Array
) -> Float[Array, " batch"]:
    """The loss, from the log-probabilities [B, T, U + 1] of each cell's two arcs."""
    blanks, emissions = nonempty(blanks), nonempty(emissions)
    wrong |= is_invalid(blanks).any((1, 2))
    kept = (jnp.arange(blanks.shape[1])[None] < frames[:, None])[..., None]
    blanks, emissions = (jnp.where(kept, valid(x), -jnp.inf) for x in (blanks, emissions))
    lattice = Lattice(blanks, emissions, frames, jnp.clip(sizes, 0, blanks.shape[2] - 1))
    score = derivatives.log_partition("lattice", lattice)
    return spoil(unless_forbidden(clip_value(-score), score), wrong)


@public("batch", axes=TRANSCRIPTS | {"logits": "batch positions places symbols"}, static=["blank"])
def transducer(
    logits: ArrayLike,
    logit_lengths: ArrayLike,
    labels: ArrayLike,
    label_lengths: ArrayLike,
    blank: int = 0,
) -> Float[Array, " batch"]:
    """The loss of the transducer (Graves 2012), in which every alignment ends in a blank.

    Args:
        logits: [batch, frames, labels + 1, symbols], for each frame and number of labels so far.
        logit_lengths: The number of frames in each recording, [batch].
        labels: The transcripts, [batch, labels].
        label_lengths: The number of labels in each transcript, [batch].
        blank: The symbol that moves on to the next frame.

    Returns:
        -log p(transcript), summed over its alignments, [batch].

    >>> loss = transducer(jnp.zeros((1, 1, 2, 2)), jnp.array([1]), jnp.array([[1]]), jnp.array([1]))
    >>> round(float(loss[0]), 3)
    1.386
    """
    logits = logits_of(logits, "B, T, U + 1, V")
    batch, length, width, symbols = logits.shape
    frames, labels, sizes, wrong = checked(
        (batch, length, symbols), logit_lengths, labels, label_lengths, blank
    )
    frame, place = jnp.arange(length)[None, :, None], jnp.arange(width)[None, None]
    inside = (frame < frames[:, None, None]) & (place <= sizes[:, None, None])
    return _lattice(*_arcs(logits, labels, inside, blank), frames, sizes, wrong)


def joint_transducer(
    joint: Callable[[Float[Array, "batch features"]], Float[Array, "batch labels+1 symbols"]],
    encoded: Float[Array, "batch frames features"],
    logit_lengths: ArrayLike,
    labels: ArrayLike,
    label_lengths: ArrayLike,
    blank: int = 0,
) -> Float[Array, " batch"]:
    """The loss of `transducer`, from a function that makes the logits of one frame at a time.

    They are made again for the gradient, so memory does not grow with the number of symbols.

    Args:
        joint: A function from one frame [batch, features] to logits [batch, labels + 1, symbols].
        encoded: The encoder's output, [batch, frames, features].
        logit_lengths: The number of frames in each recording, [batch].
        labels: The transcripts, [batch, labels].
        label_lengths: The number of labels in each transcript, [batch].
        blank: The symbol that moves on to the next frame.

    Returns:
        -log p(transcript), [batch].

    >>> joint = lambda frame: frame[:, None] + np.zeros((1, 2, 2))
    >>> loss = jax.jit(lambda encoded: joint_transducer(joint, encoded, [1], [[1]], [1]))
    >>> round(loss(np.zeros((1, 1, 2))).item(), 3)
    1.386
    """
    batch, length = encoded.shape[:2]
    _, width, symbols = jax.eval_shape(joint, encoded[:, 0]).shape
    frames, labels, sizes, wrong = checked(
        (batch, length, symbols), logit_lengths, labels, label_lengths, blank
    )

    @jax.checkpoint
    def frame(inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        features, kept = inputs
        (logits,) = checks.as_floats(joint(jnp.where(kept[:, None], features, 0)))
        return _arcs(
            logits, labels, kept[:, None] & (jnp.arange(width)[None] <= sizes[:, None]), blank
        )

    arcs = jax.lax.map(frame, (encoded.swapaxes(0, 1), jnp.arange(length)[:, None] < frames[None]))
    return _lattice(arcs[0].swapaxes(0, 1), arcs[1].swapaxes(0, 1), frames, sizes, wrong)

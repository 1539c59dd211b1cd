"""The fast path: forward-backward on scaled probabilities (Rabiner 1989, section V.A).

A step is one matrix product, but probabilities underflow, and a path that was lost may be the one
that wins. So each step adds to every label a `floor` that is larger than anything underflow can
take away. The forward pass then bounds the truth from above, and the backward pass gives exactly
the share of Z that came from the floor: the leak. Where the leak is below rounding, the answer is
certified, and anything as small as the leak is reported as 0. Elsewhere (a path that returns from
about 65 nats behind in float32, NaN, or no path at all) the caller must use `exact`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from hybrid_jax.structures.chain.trellis import Layout, Trellis
from hybrid_jax.structures.logspace import everywhere, peak, reciprocal

FEW_LABELS = 40  # up to which a [labels, labels] table is cheap to keep for each example
_MOST_COUNTED = 1024  # positions over which the edges' marginals can be summed accurately
_MOST_UNCORRECTED = 512  # positions; rounding moves the marginals' sum by about 1e-8 at each


class Forward(NamedTuple):
    """The forward pass. Arrays over time are in the layout that it was given."""

    log_partition: Float[Array, " batch"]
    alpha: Array  # p(label | the potentials so far)
    emission: Array  # exp(unary), at most 1
    transitions: Array  # exp(pairwise), at most 1, shaped like it
    scale: Array  # what normalised alpha
    weakest: Array  # the smallest message that each label received


class Backward(NamedTuple):
    """The backward pass."""

    beta: Array
    leak: Array
    certified: Bool[Array, ""]


class Posterior(NamedTuple):
    """log Z, the marginals, and what the edges' marginals are rebuilt from.

    Those come in one of three forms. If `keeps_counts`, `counts` is their sum over positions, and
    `sources` and `targets` are None. Otherwise these two hold a vector for each end of each edge:
    scaled probabilities if `is_scaled`, and else log alpha and the marginals. See the two
    `edge_expectation`s. A back end returns the batch first; the loops have it second.
    """

    log_partition: Float[Array, " batch"]
    is_scaled: Bool[Array, " batch"]  # the same for all
    marginals: Float[Array, "batch positions labels"]
    sources: Any  # [batch, edges, labels], or None
    targets: Any  # likewise
    counts: Any = None  # [batch, 1, labels, labels]

    def swapped(self) -> "Posterior":
        """With the batch and the positions exchanged."""
        return jax.tree.map(lambda x: x.swapaxes(0, 1) if x.ndim > 1 else x, self)


def keeps_counts(trellis: Trellis) -> bool:
    """Whether its posterior has `counts`. Over many positions, their sum would lose accuracy."""
    _, positions, labels = trellis.unary.shape
    small = labels <= max(FEW_LABELS, positions)  # beside the vectors whose place they take
    return small and 1 < positions <= _MOST_COUNTED and trellis.pairwise.shape[1] == 1


def _floor(trellis: Trellis) -> float:
    """More than underflow can take in a step: `tiny` from each term and each other operation."""
    return (trellis.unary.shape[-1] + 4) * float(jnp.finfo(trellis.unary.dtype).tiny)


def _negligible(leak: Array, log_partition: Array) -> Bool[Array, ""]:
    small = leak.reshape(-1) <= jnp.finfo(leak.dtype).eps / 8
    return everywhere(small & jnp.isfinite(log_partition))


def _transitions(trellis: Trellis) -> tuple[Array, Float[Array, "#batch #edges"]]:
    shift = peak(trellis.pairwise, (2, 3))
    return jnp.exp(trellis.pairwise - shift), shift[..., 0, 0]


def forward(trellis: Trellis, axes: Layout) -> Forward:
    """alpha_t is proportional to (alpha_{t-1} @ transitions) * emission_t + floor."""
    floor = _floor(trellis)
    kept, linked = axes.arrange(trellis.kept()), axes.arrange(trellis.linked())
    start_shift, end_shift = peak(trellis.start, 1), peak(trellis.end, 1)
    boundary = trellis._replace(start=trellis.start - start_shift, end=trellis.end - end_shift)
    unary = axes.arrange(trellis.unary)
    shift = axes.peak(unary)
    emission = jnp.exp((unary - shift) + axes.arrange(boundary.boundary()))
    transitions, table_shift = _transitions(trellis)

    def step(carry: tuple[Array, ...], table: Array, inputs: tuple[Array, ...]) -> tuple:
        (alpha, message, weakest), (emission, kept, linked) = carry, inputs
        if trellis.mask is not None:
            message = jnp.where(linked, message, 1)
        joint = message * emission + floor
        if trellis.mask is not None:
            joint = jnp.where(kept, joint, alpha)
        scale = reciprocal(axes.total(joint))
        alpha = joint * scale
        return (alpha, axes.product(alpha, table), jnp.minimum(weakest, message)), (alpha, scale)

    tables, ones = axes.arrange(transitions), jnp.ones_like(emission[0])
    (*_, weakest), (alpha, scale) = axes.scan_edges(
        step, (ones,) * 3, tables, (emission, kept, linked), leaving=True
    )
    nodes = jnp.where(kept, shift - jnp.log(scale), 0).sum((0, axes.labels))
    edges = jnp.where(trellis.linked()[:, 1:], table_shift, 0).sum(1)
    ends = jnp.where(trellis.kept().any(1), (start_shift + end_shift)[:, 0], 0)
    return Forward(nodes + edges + ends, alpha, emission, transitions, scale, weakest)


def plainly_certified(trellis: Trellis, axes: Layout, passed: Forward) -> Bool[Array, ""]:
    """A stricter test that needs no backward pass: beta is at most 1 / (the weakest message)."""
    _, positions, labels = trellis.unary.shape
    gain = passed.scale.max((0, axes.labels)) / passed.weakest.min(axes.labels)
    return _negligible(positions * labels * _floor(trellis) * gain, passed.log_partition)


def floor_share(trellis: Trellis, passed: Forward) -> Array:
    """A bound on alpha at a label that is impossible, in a pass that is `plainly_certified`."""
    return 2 * _floor(trellis) * passed.scale


def backward(trellis: Trellis, axes: Layout, passed: Forward) -> Backward:
    """beta_{t-1} = transitions @ (beta_t * emission_t), on the forward pass's scale."""
    kept, linked = axes.arrange(trellis.kept()), axes.arrange(trellis.linked())

    def step(carry: tuple[Array, Array], table: Array, inputs: tuple[Array, ...]) -> tuple:
        (beta, gain), (emission, scale, kept, linked) = carry, inputs
        before = axes.product(beta * (emission * scale), table)
        if trellis.mask is not None:
            before = jnp.where(linked, before, beta)
        return (before, gain + jnp.where(kept, beta * scale, 0)), beta

    reverse, ones = axes.transpose(axes.arrange(passed.transitions)), jnp.ones_like(passed.alpha[0])
    inputs = passed.emission, passed.scale, kept, linked
    (_, gain), beta = axes.scan_edges(step, (ones, 0 * ones), reverse, inputs, reverse=True)
    leak = _floor(trellis) * gain.sum(axes.labels, keepdims=True)[None]
    return Backward(beta, leak, _negligible(leak, passed.log_partition))


def posterior(trellis: Trellis, axes: Layout, passed: Forward, back: Backward) -> Posterior:
    """alpha * beta, less whatever the floor alone could have made; positions first."""
    beta = back.beta
    kept, linked = axes.arrange(trellis.kept()), axes.arrange(trellis.linked())
    if len(beta) > _MOST_UNCORRECTED:
        beta = beta * reciprocal((passed.alpha * beta).sum(axes.labels, keepdims=True))
    joint = passed.alpha * beta
    real = joint > 2 * back.leak
    marginals = axes.by_example(jnp.where(real & kept, joint, 0))
    sources = jnp.where(real, passed.alpha, 0)[:-1]
    targets = jnp.where(real & linked, beta * (passed.emission * passed.scale), 0)[1:]
    totals = passed.log_partition, jnp.ones(len(trellis.unary), bool)
    if keeps_counts(trellis):
        counts = axes.outer_sum(sources, targets) * passed.transitions[:, 0]
        return Posterior(*totals, marginals, None, None, counts[None])
    return Posterior(*totals, marginals, *map(axes.by_example, (sources, targets)))


def edge_expectation(
    trellis: Trellis, sources: Array, targets: Array, values: Array
) -> Float[Array, " batch"]:
    """The expected sum of `values`, shaped like `pairwise`, along the path.

    An edge's marginal is source[from] * transition[from, to] * target[to], and is never formed.
    """
    weighted = _transitions(trellis)[0] * values
    if weighted.shape[:2] == (1, 1):
        rows = jax.lax.collapse(sources, 0, 2)  # or its transpose would be made for the gradient
        pushed = jnp.matmul(rows, weighted[0, 0], precision="highest").reshape(targets.shape)
    elif weighted.shape[1] == 1:
        return (Layout().outer_sum(sources, targets) * weighted[:, 0]).sum((1, 2))
    else:
        pushed = (sources[..., None] * weighted.swapaxes(0, 1)).sum(-2)
    return (pushed * targets).sum((0, 2))

"""Questions that any structure answers. All are jitted, and all broadcast over batch axes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures import checks
from hybrid_jax.structures.calls import public
from hybrid_jax.structures.combination import differs_in
from hybrid_jax.structures.logspace import clip_value, excess, is_invalid, spoil, zero_forbidden
from hybrid_jax.structures.protocol import Structure

# Options that say how a structure is summed, and not which distribution it is.
_WAYS_TO_SUM = {"algorithm", "max_table", "iterations", "damping"}


def as_labels(structure: Structure, labels: ArrayLike, name: str = "labels") -> Array:
    """`labels` as integers, broadcast against the structure's batch."""
    labels = checks.as_integers(name, labels)
    *batch, variables, _ = structure.shape
    shape = checks.batch_shape(name, labels.shape, tuple(batch), (variables,), exact=True)
    return jnp.broadcast_to(labels, (*shape, variables))


def aligned(structure: Structure, labels: ArrayLike) -> tuple[Structure, Array]:
    """The structure and the labels, with the same batch shape."""
    labels = as_labels(structure, labels)
    if labels.shape != structure.shape[:-1]:
        zero = jnp.zeros((*labels.shape, structure.shape[-1]), structure.dtype)
        structure = structure.with_batch_rank(labels.ndim - 1).add_unary(zero)
    return structure, labels


def expected_unary(structure: Structure, values: Array) -> Float[Array, "*batch"]:
    """The mean of the sum over variables v of values[..., v, label of v]."""
    return (structure.marginals() * jnp.where(structure.kept()[..., None], values, 0)).sum((-1, -2))


@public()
def restrict(structure: Structure, allowed: ArrayLike) -> Structure:
    """Condition a structure on every label being an allowed one.

    Args:
        structure: Any structure.
        allowed: Booleans [*batch, variables, labels].

    Returns:
        A structure of the same kind, in which the other labels have a score of -inf.

    >>> restrict(hj.Chain(np.zeros((1, 2)), 0.0), np.array([[False, True]])).unary.tolist()
    [[-inf, 0.0]]
    """
    allowed = checks.as_mask("allowed", allowed)
    batch = checks.batch_shape(
        "allowed", allowed.shape, structure.shape[:-2], structure.shape[-2:], exact=True
    )
    term = jnp.where(allowed, 0, -jnp.inf).astype(structure.dtype)
    return structure.with_batch_rank(len(batch)).add_unary(term)


def support(structure: Structure) -> Structure:
    """The structure with every finite potential set to 0: uniform over what is allowed."""
    return structure.map(lambda x: jnp.where(jnp.isfinite(x), 0, jax.lax.stop_gradient(x)))


@public("batch", shows_failure=True)
def log_partition(structure: Structure) -> Float[Array, "*batch"]:
    """log Z, the log of the sum of exp(score) over all labellings.

    Args:
        structure: Any structure.

    Returns:
        log Z for each example, [*batch]. It is -inf if every labelling is forbidden.

    >>> round(float(log_partition(hj.Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))))), 3)
    2.079
    """
    return structure.log_partition()


@public("batch positions labels", shows_failure=True)
def marginals(structure: Structure) -> Float[Array, "*batch variables labels"]:
    """p(variable = label): the gradient of log Z with respect to an added unary term.

    Args:
        structure: Any structure.

    Returns:
        The probabilities, [*batch, variables, labels], which are 0 under the mask.

    >>> p = hj.Chain(jnp.log(jnp.array([[1.0, 3.0]])), jnp.zeros((2, 2)))
    >>> round(float(marginals(p)[0, 1]), 3)
    0.75
    """
    return structure.marginals()


@public()
def factor_marginals(structure: Structure) -> list[Array]:
    """The joint probabilities of each factor's variables.

    Args:
        structure: Any structure that has factors, such as a `FactorGraph` or a `Chain`.

    Returns:
        An array [*batch, factors, K_1, ..., K_arity] for each group of factors.

    >>> [x.shape for x in jax.eval_shape(factor_marginals, hj.Chain(np.zeros((3, 2)), 0.0))]
    [(2, 2, 2)]
    """
    return structure.factor_marginals()


@public("batch edges labels labels")
def edge_marginals(chain: Structure) -> Float[Array, "*batch edges labels labels"]:
    """The joint probabilities of each two neighbouring labels of a chain.

    Args:
        chain: A chain of T positions and K labels.

    Returns:
        p(from, to), [*batch, T - 1, K, K]. Entry t - 1 is the edge that enters kept position t.

    >>> np.asarray(edge_marginals(hj.Chain(np.zeros((2, 2)), 0.0))).round(2).tolist()
    [[[0.25, 0.25], [0.25, 0.25]]]
    """
    (edges,) = factor_marginals(chain)
    return edges


def span_marginals(
    structure: Structure, tags: TagSet, max_length: int | None = None
) -> Float[Array, "*batch positions lengths types"]:
    """The probability of every span, where spans are read from labels as conlleval reads them.

    Args:
        structure: A structure over a sequence of labels.
        tags: The labels, with the scheme in which they mark spans.
        max_length: The longest span to cover; by default the whole length.

    Returns:
        [*batch, positions, lengths, types]. Entry [t, l, x] is the probability that t..t + l is a
        span of type `tags.span_types[x]`. Positions count only those that the mask keeps.

    >>> tags = hj.TagSet(("O", "B-X", "I-X"), "iob2")
    >>> round(span_marginals(hj.Chain(np.log([[0.5, 0.3, 0.2]]), 0.0), tags).item(), 3)
    0.5
    """
    checks.has_spans(tags)
    checks.batch_shape("tags", (len(tags),), (), structure.shape[-1:], exact=True)
    if max_length is None:
        return _all_span_marginals(structure, tags)
    checks.at_least_one("max_length", max_length)
    return _short_span_marginals(structure, tags, max_length)


@public("batch positions positions types", static=["tags"])
def _all_span_marginals(structure: Structure, tags: TagSet) -> Array:
    return structure.span_marginals(tags, max(structure.shape[-2], 1))


@public("batch positions lengths types", static=["tags", "max_length"])
def _short_span_marginals(structure: Structure, tags: TagSet, max_length: int) -> Array:
    return structure.span_marginals(tags, max_length)


@public("batch")
def score(structure: Structure, labels: ArrayLike) -> Float[Array, "*batch"]:
    """The sum of the log-potentials that a labelling selects.

    Args:
        structure: Any structure.
        labels: The labellings, [*batch, variables]. Those under the mask are not read.

    Returns:
        The scores, [*batch]; NaN if a label is out of range.

    >>> float(score(hj.Chain(np.eye(2), np.full((2, 2), 0.5)), np.array([0, 1])))
    2.5
    """
    return structure.score(as_labels(structure, labels))


@public("batch", shows_failure=True)
def log_prob(structure: Structure, labels: ArrayLike) -> Float[Array, "*batch"]:
    """The log-probability of a labelling: score(labels) - log Z.

    Args:
        structure: Any structure.
        labels: The labellings, [*batch, variables].

    Returns:
        The log-probabilities, [*batch]; -inf, with gradient 0, for a labelling that is forbidden.

    >>> round(float(log_prob(hj.Chain(np.zeros((1, 2)), 0.0), np.array([0]))), 3)
    -0.693
    """
    return -excess(structure.log_partition(), score(structure, labels))


@public("batch positions")
def argmax(structure: Structure) -> Int[Array, "*batch variables"]:
    """A labelling of the highest score. On a chain, this is Viterbi's algorithm.

    Args:
        structure: Any structure.

    Returns:
        The labels, [*batch, variables]. They are -1 under the mask, or if no labelling is allowed.

    >>> argmax(hj.Chain(jnp.array([[0.0, 1.0], [2.0, 0.0]]), 5 * jnp.eye(2)))
    Array([0, 0], dtype=int32)
    """
    return jax.lax.stop_gradient(structure).argmax()


@public("batch positions, batch", static=["k"])
def top_k(
    structure: Structure, k: int
) -> tuple[Int[Array, "k *batch variables"], Float[Array, "k *batch"]]:
    """The k labellings of the highest scores, best first.

    Args:
        structure: Any structure.
        k: The number of labellings.

    Returns:
        The labels [k, *batch, variables] and their scores [k, *batch]. If there are fewer than k
        labellings, the rest have labels of -1 and scores of -inf.

    >>> top_k(hj.Chain(jnp.array([[0.0, 1.0]]), jnp.zeros((2, 2))), 3)[1]
    Array([  1.,   0., -inf], dtype=float32)
    """
    checks.at_least_one("k", k)
    labels = jax.lax.stop_gradient(structure).top_k(k)
    rank = jnp.arange(k).reshape(k, *[1] * (labels.ndim - 2))
    exists = (labels >= 0).any(-1) | ((rank == 0) & ~structure.kept().any(-1)[None])
    scores = structure.score(structure.filled(labels))
    scores = jnp.where(exists | jnp.isnan(scores), scores, -jnp.inf)
    # The search ranks by regret, which rounds differently from the total.
    order = jnp.argsort(-scores, 0, stable=True)
    return jnp.take_along_axis(labels, order[..., None], 0), jnp.take_along_axis(scores, order, 0)


@public("batch positions", static=["n"], shows_failure=True)
def sample(key: PRNGKeyArray, structure: Structure, n: int) -> Int[Array, "n *batch variables"]:
    """Draw independent labellings, each with its probability.

    Args:
        key: A JAX random key.
        structure: Any structure.
        n: The number of samples of each example.

    Returns:
        The labels, [n, *batch, variables], which are -1 under the mask.

    >>> sample(jax.random.key(0), hj.Chain(20 * np.eye(2), 0.0), 2).tolist()
    [[0, 1], [0, 1]]
    """
    checks.at_least_one("n", n)
    return jax.lax.stop_gradient(structure).sample(key, n)


def expectation(structure: Structure, values: Structure) -> tuple[Array, Array]:
    """log Z, and the mean under `structure` of the score under `values`: log Z's derivative."""

    def tilted(step: Array) -> Array:
        return structure.map(lambda x, value: x + step * value, values).log_partition()

    return jax.jvp(tilted, (jnp.zeros((), structure.dtype),), (jnp.ones((), structure.dtype),))


def _finite(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)


@public("batch", shows_failure=True)
def entropy(structure: Structure) -> Float[Array, "*batch"]:
    """The entropy in nats: log Z minus the expected score.

    Args:
        structure: Any structure.

    Returns:
        The entropy of each example's distribution over labellings, [*batch].

    >>> round(float(entropy(hj.Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))))), 3)
    2.079
    """
    total, mean = expectation(structure, structure.map(_finite))
    return clip_value(zero_forbidden(total) - mean)


def kl_divergence(p: Structure, q: Structure) -> Float[Array, "*batch"]:
    """KL(p || q) in nats.

    Args:
        p: a structure.
        q: one of the same kind, over the same labellings. Other arcs or other constraints are an
            error or, where that shows only under `jit`, give NaN.

    Returns:
        The divergence; +inf if q forbids something that p allows, NaN if their masks differ.

    >>> p, q = (hj.Chain(jnp.log(jnp.array([x])), 0.0) for x in ([1.0, 0.0], [1.0, 1.0]))
    >>> round(float(kl_divergence(p, q)), 3)
    0.693
    """
    if type(p) is not type(q):
        raise TypeError(f"p is a {type(p).__name__} but q is a {type(q).__name__}.")
    for field in set(p.static_fields) - _WAYS_TO_SUM:
        if getattr(p, field) != getattr(q, field):
            raise ValueError(f"p and q differ in their {field}.")
    rank = len(checks.batch_shape("q", q.shape, p.shape[:-2], p.shape[-2:], exact=True))
    if len(p.shape) != len(q.shape):
        p, q = p.with_batch_rank(rank), q.with_batch_rank(rank)
    for field in sorted(set(p.data_fields) - {"mask", "outputs"}):
        differs = differs_in(p, q, field)
        if isinstance(differs, jax.core.Tracer):
            p = p.spoiled(differs)
        elif differs.any():
            raise ValueError(f"p and q differ in their {field}, so their arcs cannot be compared.")
    return _divergence(p, q)


@public("batch")
def _divergence(p: Structure, q: Structure) -> Float[Array, "*batch"]:
    dtype = jnp.promote_types(p.dtype, q.dtype)
    p, q = (s.map(lambda x: x.astype(dtype)) for s in (p, q))
    total_p, mean = expectation(p, p.map(lambda x, y: _finite(x) - _finite(y), q))
    total_q = q.log_partition()
    divergence = clip_value(mean - zero_forbidden(total_p) + zero_forbidden(total_q))

    # Marginals underflow, so the supports are compared by a search for a forbidden potential.
    breaches = support(p).map(lambda x, y: x + (y == -jnp.inf).astype(dtype), q)
    escapes = breaches.score(p.filled(argmax(breaches))) > 0
    divergence = jnp.where(escapes, jnp.inf, jnp.where(total_p == -jnp.inf, 0, divergence))
    differ = (p.kept() != q.kept()).any(-1)
    return spoil(divergence, is_invalid(total_p) | is_invalid(total_q) | differ)

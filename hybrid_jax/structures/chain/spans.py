"""The probability of every span under a chain whose labels spell spans."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures.arrays import shifted, unrolled
from hybrid_jax.structures.chain import sums
from hybrid_jax.structures.chain.trellis import Layout, Trellis
from hybrid_jax.structures.logspace import zero_forbidden
from hybrid_jax.structures.products import log_product


def _origins(trellis: Trellis, sources: NDArray[np.intp], targets: NDArray[np.intp]) -> Array:
    """p(the previous label is `sources` | this one is `targets`), for just those pairs."""
    axes = Layout()

    def step(_: None, table: Array, alpha: Array) -> tuple[None, Array]:
        return None, zero_forbidden(log_product(alpha[..., None], table, 1))

    alpha = shifted(sums.log_filter(trellis, axes), -1, 0)
    _, messages = axes.scan_edges(step, None, axes.arrange(trellis.pairwise), alpha)
    links = trellis.pairwise[:, :, sources, targets]
    if links.shape[1] > 1:
        links = jnp.concatenate([links[:, :1], links], 1)  # the first position has no edge
    origins = axes.restore(alpha)[..., sources] + links - axes.restore(messages)[..., targets]
    return jnp.exp(jnp.where(trellis.linked()[..., None, None, None], origins, -jnp.inf))


def span_marginals(
    trellis: Trellis, marginals: Float[Array, "batch positions labels"], tags: TagSet, longest: int
) -> Float[Array, "batch positions longest types"]:
    """Given its last label, a span is a Markov chain run backwards until it stops joining."""
    # members[role, type] lists each type's labels; a type with fewer repeats one, not `present`.
    groups = [np.flatnonzero(tags.types == kind) for kind in range(len(tags.span_types))]
    roles = max(map(len, groups))
    members = np.stack([np.resize(group, roles) for group in groups], 1)
    present = np.arange(roles)[:, None] < np.array([len(group) for group in groups])
    sources, targets = np.broadcast_arrays(members[:, None], members[None])
    joins = tags.joins[sources, targets] & present[:, None] & present[None]

    joined = jnp.where(joins[None, None], _origins(trellis, sources, targets), 0)
    here = jnp.where(present[None, None], marginals[..., members], 0)
    if trellis.mask is not None:
        order = jnp.argsort(~trellis.mask, 1, stable=True)
        joined, here = jax.vmap(lambda j, h, i: (j[i], h[i]))(joined, here, order)
    opens = 1 - unrolled(jnp.add, joined, 2)
    closes = here - shifted(unrolled(jnp.add, joined * here[:, :, None], 3), 1, 1)

    def lengthen(reaching: Array, _: None) -> tuple[Array, Array]:
        # reaching[:, t, role]: p(the label at t, in a span that closes l positions later).
        longer = shifted(unrolled(jnp.add, joined * reaching[:, :, None], 3), 1, 1)
        return longer, unrolled(jnp.add, reaching * opens, 2)

    spans = jax.lax.scan(lengthen, closes, length=longest)[1]
    return jnp.clip(jnp.moveaxis(spans, 0, 2), 0, 1)

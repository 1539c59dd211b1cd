"""The probability of each span in one labelling of a chain, in linear time and memory."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hybrid_jax.schemes import TagSet
from hybrid_jax.structures.arrays import shifted
from hybrid_jax.structures.chain import Chain, filtered, forward_backward
from hybrid_jax.structures.logspace import softmax

_SMALLEST = 1e-30  # a filtered probability below this may have lost its precision


def chosen_span_probabilities(
    chain: Chain, tags: TagSet, labels: Int[Array, "batch positions"]
) -> Float[Array, "batch positions"]:
    """At the last position of each span in `labels`, the probability of that span.

    Given its last label, a span is a Markov chain run backwards, so its probability is that of
    ending there times, for each earlier label, that of coming before the next. The chain's mask
    must have no holes.
    """
    messages, labels = forward_backward(chain), jnp.maximum(labels, 0)
    # The normalised probabilities are the more precise, and their logs reach further down.
    precise, rough = filtered(chain), jax.nn.log_softmax(messages.log_alpha)
    before = shifted(jnp.where(precise > _SMALLEST, jnp.log(precise), rough), -1, 1)
    batch, position = jnp.arange(len(labels))[:, None], jnp.arange(labels.shape[1])[None]
    rows, edges = chain.pairwise.shape[:2]
    tables = jnp.broadcast_to(chain.pairwise, (rows, edges, len(tags), len(tags)))
    if not edges:
        return messages.marginals[batch, position, labels]

    def origin(previous: Array, label: Array) -> Array:
        """p(the label before each position is `previous` | the one there is `label`)."""
        entering = tables[batch % rows, jnp.maximum(position - 1, 0) % edges, :, label]
        return softmax(before + entering, -1)[batch, position, previous]

    # In IOB2, one label would carry a span on past its end. In BIOES, none can.
    previous, joins = shifted(labels, -1, 1), jnp.asarray(tags.joins)
    onward = jnp.asarray(np.argmax(tags.joins, 1))[previous]
    goes_on = messages.marginals[batch, position, onward] * origin(previous, onward)
    goes_on = jnp.where(joins[previous, onward] & chain.kept(), goes_on, 0)
    ends = messages.marginals[batch, position, labels] - shifted(goes_on, 1, 1)

    def extend(so_far: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        joined, factor = step
        so_far = jnp.where(joined, so_far * factor, 1)
        return so_far, so_far

    steps = (joins[previous, labels] & (position > 0)).T, origin(previous, labels).T
    return jnp.clip(ends * jax.lax.scan(extend, jnp.ones_like(ends[:, 0]), steps)[1].T, 0, 1)

"""A user's structure, with only what the protocol demands and a search outside JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hybrid_jax as hj
from tests.enumeration import close, normal


class Independent(hj.Structure):
    potential_fields = ("unary",)

    def __init__(self, unary):
        self.unary = unary

    @property
    def shape(self):
        return self.unary.shape

    def add_unary(self, term):
        return self.replace(unary=self.unary + term)

    def log_partition(self):
        return jax.nn.logsumexp(self.unary, -1).sum(-1)

    def score(self, labels):
        return jnp.take_along_axis(self.unary, labels[..., None], -1).sum((-1, -2))

    def argmax(self):
        result = jax.ShapeDtypeStruct(self.shape[:-1], jnp.int32)
        return jax.pure_callback(lambda x: np.argmax(x, -1).astype(np.int32), result, self.unary)


def test_its_argmax_need_not_be_differentiable():
    unary, other = normal(0, (2, 3, 4), (2, 3, 4))

    def objective(unary, build):
        p = build(unary)
        decoded = hj.argmax(p), hj.mbr.zero_one(p), hj.mbr.hamming(p), hj.mbr.additive(p)
        losses = sum(hj.losses.hinge(p, labels) for labels in decoded)
        return (losses + hj.kl_divergence(p, build(other))).sum()

    gradient = jax.jit(jax.grad(objective), static_argnums=1)
    soft, soft_other = jax.nn.log_softmax(unary), jax.nn.log_softmax(other)
    ratio, best = soft - soft_other, np.eye(4)[unary.argmax(-1)]
    divergence = np.exp(soft) * (ratio - (np.exp(soft) * ratio).sum(-1, keepdims=True))
    hinge = np.eye(4)[(unary + 1 - best).argmax(-1)] - best
    close(gradient(unary, Independent), 4 * hinge + divergence)


def test_what_it_lacks_is_named():
    p = Independent(jnp.zeros((2, 3, 4)))
    assert hj.combine([p, p])[1].shape == (3, 4)
    with pytest.raises(TypeError, match="Independent has no top_k"):
        hj.top_k(p, 2)
    with pytest.raises(TypeError, match="Independent has no sample"):
        hj.sample(jax.random.key(0), p, 2)

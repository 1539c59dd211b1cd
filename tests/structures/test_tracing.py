"""The public functions on explicitly sharded arrays, and exported with a symbolic batch size."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import hybrid_jax as hj
from tests.enumeration import close, normal

UNARY, PAIRWISE = normal(0, (4, 5, 3), (3, 3))
BATCH = UNARY, np.array([[1, 2, 1, 1, 2]] * 4, np.int32), np.array([5, 3, 4, 5], np.int32)


@jax.jit
def answers(unary, labels, lengths):
    p, transcripts = hj.Chain(unary, PAIRWISE, lengths=lengths), (labels[:, :2], lengths // 2)
    return (
        hj.argmax(p),
        hj.top_k(p, 2),
        jax.grad(lambda x: hj.losses.nll(p.replace(unary=x), labels).sum())(unary),
        hj.losses.ctc(unary, lengths, *transcripts),
        hj.losses.joint_transducer(lambda x: jnp.stack([x] * 3, 1), unary, lengths, *transcripts),
    )


@pytest.mark.slow
def test_explicitly_sharded_arrays_give_the_same_answers_sharded_alike():
    sharding = NamedSharding(jax.make_mesh((2,), ("data",)), PartitionSpec("data"))
    results = answers(*jax.device_put(BATCH, sharding))
    jax.tree.map(close, results, answers(*BATCH))
    assert results[0].sharding.spec[0] == results[1][0].sharding.spec[1] == "data"


def exported(function, *arrays):
    (batch,) = jax.export.symbolic_shape("batch")
    shapes = (jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype) for x in arrays)
    return jax.export.export(jax.jit(function))(*shapes)


@pytest.mark.slow
def test_an_export_takes_any_batch_size():
    jax.tree.map(close, exported(answers, *BATCH).call(*BATCH), answers(*BATCH))


def test_the_examples_of_an_export_draw_their_own_samples():
    draw = exported(lambda x: hj.sample(jax.random.key(0), hj.Chain(x, 0.0), 1)[0], UNARY)
    assert len(np.unique(draw.call(np.zeros((7, 5, 3), np.float32)), axis=0)) > 4

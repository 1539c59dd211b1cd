"""Indexing a structure along its batch, and combining several."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hybrid_jax as hj
from tests.enumeration import MAIN_CASES, MASK, close, flat, get_case, normal


def expanded(p):
    """Every array of a chain, written out for each example."""
    batch = p.shape[:-2]
    return [np.broadcast_to(x, batch + x.shape[len(batch) :]) for x in jax.tree.leaves(p)]


def grid_of_chains():
    unary, pairwise, start = normal(0, (3, 4, 5, 2), (2, 2), (3, 1, 2))
    return hj.Chain(unary, pairwise, start, lengths=np.array([5, 0, 2, 3]))


@pytest.mark.parametrize(
    "index",
    [
        -1,
        np.s_[1:],
        np.s_[:0],
        np.s_[2, 3],
        np.s_[::-1, 1],
        np.s_[..., [3, 3, 0]],
        np.s_[None, 1],
        np.s_[[0, 2], None, [1, 1]],
        np.array([[0, 1], [2, 2]]),
        np.array([True, False, True]),
        np.eye(3, 4, dtype=bool),
        [],
    ],
    ids=str,
)
def test_indexing_is_numpys_on_the_batch_axes(index):
    p = grid_of_chains()
    examples = np.arange(12).reshape(3, 4)[index]
    assert p[index].shape == (*examples.shape, 5, 2) and p[index].pairwise.size == 4
    for ours, whole in zip(expanded(p[index]), expanded(p), strict=True):
        np.testing.assert_array_equal(ours, whole.reshape(12, *whole.shape[2:])[examples])


@pytest.mark.parametrize("name", MAIN_CASES)
def test_every_structure_can_be_indexed(name):
    case = get_case(name)
    order = np.arange(len(case.references))[::-1]
    close(
        hj.log_partition(case.structure[order]), [case.references[b].log_partition for b in order]
    )
    assert [p.shape for p in case.structure] == [case.structure.shape[1:]] * len(order)


def test_a_batch_of_one_can_be_repeated():
    p = grid_of_chains()[0, :1][[0, 0, 0]]
    assert p.shape == (3, 5, 2) and p.pairwise.size == 4


def test_an_index_out_of_range_is_never_clamped():
    p = grid_of_chains()
    for index in 3, -4, (0, 4), jnp.array([0, 3]), (0, 0, 0), 0.5, np.ones(4, bool):
        with pytest.raises(IndexError):
            p[index]
    with pytest.raises(TypeError, match="no batch axis"):
        list(p[0, 0])
    unary = jax.jit(lambda i: p[i, 0].unary)(jnp.array([-1, 3]))
    close(unary[0], p.unary[2, 0])
    assert np.isnan(unary[1]).all()


@pytest.mark.parametrize("name", MAIN_CASES)
def test_combining_takes_the_mean_of_the_scores(name):
    case = get_case(name)
    other = normal(7, *(x.shape for x in case.potentials))
    mean = hj.combine([case.structure, case.build(*other)], [1, 3])
    scores = [r.scores / 4 + 0.75 * r.features @ flat(other) for r in case.references]
    close(hj.log_partition(mean), [np.logaddexp.reduce(x) for x in scores])


def test_a_weight_of_0_still_forbids_and_gradients_are_finite():
    case = get_case("chain")
    other = normal(7, (5, 5, 3), (5, 4, 3, 3))  # a table for each position, beside a shared one

    def total(potentials, weights):
        mean = hj.combine([case.build(*potentials), hj.Chain(*other, mask=MASK)], weights)
        return hj.log_partition(mean).sum(), mean

    gradient = jax.jit(jax.grad(total, (0, 1), has_aux=True))
    (of_potentials, of_weights), mean = gradient(case.potentials, jnp.array([0.0, 1.0]))
    close(mean.pairwise, np.where(case.potentials[1] == -np.inf, -np.inf, other[1]))
    assert not flat(of_potentials).any() and np.isfinite(of_weights).all() and of_weights[0] != 0


def test_structures_that_differ_do_not_combine():
    unary, pairwise = normal(0, (2, 4, 3), (3, 3))
    p, shorter = hj.Chain(unary, pairwise), hj.Chain(unary, pairwise, lengths=[4, 2])
    close(hj.combine([p, hj.Chain(unary, pairwise, lengths=[4, 4])]).unary, unary)
    with pytest.raises(ValueError, match="differ in their mask"):
        hj.combine([p, shorter])
    assert np.isnan(jax.jit(hj.combine)([p, shorter]).unary).any((1, 2)).tolist() == [False, True]
    with pytest.raises(ValueError, match=r"structures\[1\] has shape \(1, 4, 3\)"):
        hj.combine([p, p[:1]])
    with pytest.raises(TypeError, match="is a SemiMarkov"):
        hj.combine([p, get_case("semi-markov").structure])
    graph = get_case("state-graph").structure
    with pytest.raises(ValueError, match="differ in their sources"):
        hj.combine([graph, graph.replace(sources=graph.sources[..., ::-1])])
    for weights in [1], [1, -1], [0, 0], [1, np.nan]:
        with pytest.raises(ValueError, match="weights"):
            hj.combine([p, p], weights)


def test_marginals_inside_shard_map_are_each_devices_own():
    def marginals(unary):
        return hj.marginals(hj.Chain(unary, jnp.eye(3)))

    (unary,), mesh = normal(0, (2, 4, 3)), jax.sharding.Mesh(jax.devices(), "batch")
    split = jax.shard_map(marginals, mesh=mesh, in_specs=jax.P("batch"), out_specs=jax.P("batch"))
    close(jax.jit(split)(unary), marginals(unary))


def test_an_array_without_the_batch_axes_is_refused_and_not_indexed():
    class WithOwnShape(hj.Chain):
        shape = 2, 4, 3

    p = WithOwnShape(np.zeros((2, 4, 3)), np.zeros((3, 3))).replace(start=np.zeros(3))
    with pytest.raises(ValueError, match=r"shape \(3,\). Each must start with the batch axes"):
        p[0]

"""What is particular to factor graphs. The contract suite covers the queries that all share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

import hybrid_jax as hj
from hybrid_jax.structures import logspace
from hybrid_jax.structures.factor_graph.plan import plan
from hybrid_jax.structures.products import log_product
from tests import graphs
from tests.enumeration import close, flat, get_case, normal


@jax.jit
def exact(graph):
    return hj.log_partition(graph), hj.marginals(graph), hj.argmax(graph)


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_equal_enumeration(seed):
    case = graphs.random_graph(seed)
    (total,), (marginals,), (labels,) = exact(case.structure)
    (r,) = case.references
    close(total, r.log_partition)
    close(marginals, r.marginals)
    np.testing.assert_array_equal(labels, r.labellings[r.scores.argmax()])


def test_a_long_path_with_mixed_states_is_padded_and_equals_the_chain():
    states = np.random.default_rng(0).integers(2, 5, 80)
    unary, pairwise = normal(0, (2, 80, 4), (79, 4, 4))
    groups = [
        hj.Factors([[t, t + 1]], x[: states[t], : states[t + 1]]) for t, x in enumerate(pairwise)
    ]
    graph = hj.FactorGraph(states, groups, unary=unary)
    chain = hj.Chain(np.where(np.arange(4) < states[:, None], unary, -np.inf), pairwise)
    assert len(plan(graph.topology, 2**24)) <= 3
    for ours, theirs in zip(exact(graph), exact(chain), strict=True):
        close(ours, theirs)


def test_plans_stay_short_and_narrow():
    def runs(count, scopes):
        return plan(hj.FactorGraph([2] * count, hj.Factors(scopes, 0.0)).topology, 2**24)

    rng = np.random.default_rng(0)
    for parent in rng.integers, lambda i: 0, lambda i: i - 1, lambda i: (i - 1) // 2:
        assert len(runs(1000, [[i, parent(i)] for i in range(1, 1000)])) <= 12
    assert len(runs(600, hj.grid(2, 300))) <= 4
    shuffled = rng.permutation(256)[hj.grid(16, 16)]
    assert max(len(run.shape) for run in runs(256, shuffled)) <= 18


@pytest.mark.parametrize("gap", [0, 200])
def test_the_product_of_log_matrices_is_exact_with_its_derivatives(gap):
    a, b, direction = normal(0, (24, 20, 1), (24, 1, 20), (24, 20, 1))
    a[:12], b[12:], a[:, 0], b[3] = a[:12] - gap, b[12:] - gap, -np.inf, -np.inf
    a[1:, 1], b[0, 0, 2] = -np.inf, -np.inf

    def orders(function):
        gradient = jax.grad(lambda a: jnp.where((y := function(a)) > -jnp.inf, y, 0).sum())
        return jax.jit(lambda a: (function(a), *jax.jvp(gradient, (a,), (direction,))))(a)

    ours = orders(lambda a: log_product(a, b, 0))
    close(ours[0], logsumexp(a.astype(float) + b, 0))
    plain = orders(lambda a: logspace.logsumexp(a + b, 0))
    close(flat(ours[1:]), flat(plain[1:]), 5e-4)


def test_evidence_conditions_the_graph():
    case = get_case("factor-graph")
    evidence, graph = np.array([-1, 2, -1, -1, 0]), case.structure
    given = hj.FactorGraph(graph.num_states, graph.factors, unary=graph.unary, evidence=evidence)
    fits = ((case.references[0].labellings == evidence) | (evidence < 0)).all(1)
    close(hj.log_partition(given), [logsumexp(r.scores[fits]) for r in case.references])
    with pytest.raises(ValueError, match="variable 4 the state 2"):
        hj.FactorGraph(graph.num_states, graph.factors, evidence=[0, 0, 0, 0, 2])
    assert np.isnan(hj.score(graph, np.array([0, 0, 2, 0, 0]))).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["factor-graph", "loopy-tree"])
def test_factor_marginals_and_mbr_under_factor_losses(name):
    case = get_case(name)
    graph, groups = case.structure, case.structure.topology.scopes
    losses = normal(9, *(shape[2:] * 2 for shape in graph.factor_shapes()))
    marginals, decoded = hj.factor_marginals(graph), hj.mbr.additive(graph, factor_losses=losses)
    risks = hj.mbr.expected_loss(graph, decoded, factor_losses=losses)
    for b, r in enumerate(case.references):
        total = 0
        for scopes, loss, found in zip(groups, losses, marginals, strict=True):
            for scope, table in zip(scopes, found[b], strict=True):
                states, expected = r.labellings[:, scope].T, np.zeros(table.shape)
                np.add.at(expected, tuple(states), r.p)
                close(table, expected)
                total += loss[(*states[..., None], *states[:, None])] @ r.p
        assert r.index(decoded[b]) == np.where(r.allowed, total, np.inf).argmin()
        close(risks[b], total[r.index(decoded[b])])


def test_the_gradient_of_the_log_likelihood_is_the_indicator_minus_the_marginal():
    scopes, labels = [[0, 1], [1, 2], [2, 0]], np.array([1, 0, 1])
    (logs,) = normal(0, (3, 2, 2))
    indicator = np.zeros((3, 2, 2))
    indicator[range(3), *labels[np.transpose(scopes)]] = 1

    @jax.jit
    def gradients(logs):
        def log_p(logs):
            return hj.log_prob(hj.FactorGraph([2] * 3, hj.Factors(scopes, logs)), labels)

        (marginals,) = hj.factor_marginals(hj.FactorGraph([2] * 3, hj.Factors(scopes, logs)))
        return (
            marginals,
            jax.grad(log_p)(logs),
            jax.grad(lambda x: log_p(jnp.log(x)))(jnp.exp(logs)),
        )

    marginals, by_log, by_potential = gradients(logs)
    close(by_log, indicator - marginals)
    close(by_potential, (indicator - marginals) / np.exp(logs))


def test_loopy_is_exact_on_a_tree():
    case = get_case("loopy-tree")
    total, marginals, labels = exact(case.structure)
    close(total, [r.log_partition for r in case.references])
    close(marginals, [r.marginals for r in case.references])
    np.testing.assert_array_equal(
        labels, [r.labellings[r.scores.argmax()] for r in case.references]
    )
    close(case.gradient(hj.log_partition), sum(r.mean for r in case.references))
    gold = case.some_labels()
    picked = [r.marginals[range(5), y] for r, y in zip(case.references, gold, strict=True)]
    close(hj.losses.marginal_nll(case.structure, gold), -np.log(picked).sum(1))


def test_loopy_on_a_grid_converges_near_the_truth_and_says_when_it_does_not():
    unary, tables = normal(0, (2, 9, 2), (12, 2, 2))
    tables = np.stack([0.3 * tables, 8 * np.sign(tables[:, :1, :1]) * np.eye(2, dtype="f")])
    graph = hj.FactorGraph([2] * 9, hj.Factors(hj.grid(3, 3), tables), unary=unary)
    loopy = hj.Loopy(graph, 40, 0.3)
    report, beliefs = hj.convergence(loopy), hj.marginals(loopy)
    assert report.converged.tolist() == [True, False] and report.history.shape == (2, 40)
    close(beliefs[0], hj.marginals(graph)[0], 0.01)
    slope = jax.jit(jax.grad(lambda x: hj.log_partition(loopy.add_unary(x))[0]))(0 * unary)
    close(slope[0], beliefs[0])


def test_loopy_breaks_ties_one_way_and_finds_dead_and_invalid_examples():
    unary = np.zeros((3, 6, 2), np.float32)
    unary[1, :2, 0], unary[2, 5, 1] = -np.inf, np.nan
    differ = hj.Factors(hj.grid(2, 3), np.where(np.eye(2), -np.inf, 0))
    total, marginals, labels = exact(hj.Loopy(hj.FactorGraph([2] * 6, differ, unary=unary)))
    assert labels.tolist() == [[0, 1, 0, 1, 0, 1], [-1] * 6, [-1] * 6]
    assert total[1] == -np.inf and not marginals[1].any()
    assert np.isnan(total[2]) and np.isnan(marginals[2]).all()


def test_an_entry_that_is_huge_but_ruled_out_drowns_nothing():
    table = hj.Factors([[0, 1]], np.array([[1e8, 0], [0.5, 1.5]]))
    graph = hj.FactorGraph([2, 2], table, evidence=[1, -1])
    close(hj.marginals(graph)[1, 1], 1 / (1 + np.exp(-1)))
    assert hj.score(graph, np.array([1, 1])) == 1.5


def test_loopy_keeps_its_promises_where_max_product_fails_and_messages_run_away():
    pairs, (tables,) = np.transpose(np.triu_indices(5, 1)), normal(0, (60, 10, 3, 3))
    tables[tables < -0.5] = -np.inf
    tables[0] = np.where(np.eye(3), 0.01 * np.arange(3), -np.inf)
    graph = hj.FactorGraph([3] * 5, hj.Factors(pairs, tables))
    loopy, gold = hj.Loopy(graph, 150), hj.argmax(graph)
    solvable = np.asarray(gold[:, 0] >= 0)
    assert (hj.losses.hinge(loopy, gold) <= hj.losses.hinge(graph, gold) + 1e-4)[solvable].all()
    assert 1e3 < hj.losses.marginal_nll(loopy, np.zeros(5, int))[0] < np.inf
    assert hj.marginals(hj.Loopy(hj.FactorGraph([3] * 5, hj.Factors(pairs, tables[:0])))).size == 0


def test_loopy_says_what_it_cannot_do():
    loopy = get_case("loopy-tree").structure
    with pytest.raises(TypeError, match="Loopy has no top_k"):
        hj.top_k(loopy, 2)
    with pytest.raises(TypeError, match="Loopy has no sample"):
        hj.mbr.sampled(jax.random.key(0), loopy, hj.mbr.edit_distance, 2)


def test_a_wide_graph_is_refused_unless_the_limit_is_raised():
    edges = hj.Factors(hj.grid(40, 40), 0.0)
    with pytest.raises(ValueError, match=r"at least [\d,]+ entries.*16,777,216.*Loopy"):
        hj.marginals(hj.FactorGraph([2] * 1600, edges))
    with pytest.raises(ValueError, match="at least 9 entries"):
        hj.log_partition(hj.FactorGraph([3, 3], hj.Factors([[0, 1]], 0.0), max_table=8))


@pytest.mark.parametrize(
    ("scopes", "shape", "message"),
    [
        ([[0, 1], [1, 3]], (), r"Factor 1 of group 1 has the scope \[1, 3\].*outside 0\.\.2"),
        ([[0, 1], [1, 1]], (), "Factor 1 of group 1.*twice"),
        ([[0, 1], [1, 2]], (2, 2), r"Factor 1 of group 1.*\(2, 2\).*as a list"),
        ([[0, 1], [2]], (2, 2), "group 1 differ in size.*one table for each of the 2"),
        ([[0, 2]], (3, 2), r"group 1 .*factor 0.*\(3, 2\).*\(1, 2, 3\)"),
        ([0, 2], (), r"scopes has shape \(2,\)"),
    ],
)
def test_a_bad_factor_is_named(scopes, shape, message):
    with pytest.raises(ValueError, match=message):
        hj.FactorGraph([2, 2, 3], [hj.Factors([[0]], 0.0), hj.Factors(scopes, np.zeros(shape))])


def test_graphs_are_made_under_vmap_and_compile_once():
    traces = []

    @jax.jit
    def total(group):
        traces.append(1)
        return hj.log_partition(jax.vmap(lambda x: hj.FactorGraph([2, 2], x))(group))

    for seed in 0, 1:
        (tables,) = normal(seed, (3, 2, 2))
        close(total(hj.Factors([[0, 1]], tables)), logsumexp(tables, (1, 2)))
    assert len(traces) == 1


def test_graphs_with_other_scopes_have_no_divergence():
    p, q = (hj.FactorGraph([2] * 3, hj.Factors([x], np.eye(2))) for x in ([0, 1], [1, 2]))
    with pytest.raises(ValueError, match="differ in their"):
        hj.kl_divergence(p, q)


@pytest.mark.parametrize("wrap", [hj.Loopy, lambda graph: graph], ids=["loopy", "exact"])
def test_a_star_of_many_leaves_is_right_to_rounding(wrap):
    leaves, table = 5000, np.array([[0.3, -1.1], [-1.1, 0.3]])
    unary = np.concatenate([[[0.0, 0.5]], np.tile([[0.0, 1.7], [1.7, 0.0]], (leaves // 2, 1))])
    edges = hj.Factors(np.stack([np.zeros(leaves, int), np.arange(1, leaves + 1)], 1), table)
    star = wrap(hj.FactorGraph([2] * (leaves + 1), edges, unary=unary))
    hub = unary[0] + logsumexp(table + unary[1:, None], 2).sum(0)
    np.testing.assert_allclose(hj.log_partition(star), logsumexp(hub), rtol=1e-6)
    close(hj.marginals(star)[0], np.exp(hub - logsumexp(hub)), 1e-3)


def test_a_plain_list_of_mixed_factors_is_grouped_by_shape():
    states, scopes = [2, 3, 2], [[0, 1], [2], [2, 1], [0, 2], [0, 1, 2]]
    tables = normal(0, (4, 2, 3), (2,), (2, 3), (2, 2), (2, 3, 2))
    graph = jax.jit(lambda factors: hj.FactorGraph(states, factors))(hj.Factors(scopes, tables))
    assert [x.scopes.tolist() for x in graph.factors] == [
        [[0, 1], [2, 1]],
        [[2]],
        [[0, 2]],
        [[0, 1, 2]],
    ]
    joint = np.einsum("nab,c,cb,ac,abc->n", *map(np.exp, tables))
    close(hj.log_partition(graph), np.log(joint))
    assert hj.FactorGraph(states, hj.Factors(scopes, 0.0)).topology == graph.topology
    with pytest.raises(ValueError, match=r"Factor 1 of group 0.*shape \(3, 2\), not \(2, 3\)"):
        hj.FactorGraph(states, hj.Factors([[0, 1], [1, 2]], [tables[2], tables[2]]))


def test_nested_lists_are_still_one_shared_table():
    graph = hj.FactorGraph([2] * 3, hj.Factors([[0, 1], [1, 2]], [[1.0, 2.0], [3.0, 4.0]]))
    assert graph.tables[0].tolist() == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize("shape", [(1,), (4,), (3, 4), (1, 3), (2, 3, 2)])
@pytest.mark.parametrize("diagonals", [False, True])
def test_a_grid_joins_each_pair_of_neighbours_once(shape, diagonals):
    cells = np.array(list(np.ndindex(shape)))
    gaps = abs(cells[:, None] - cells[None])
    near = (gaps.max(2) if diagonals else gaps.sum(2)) == 1
    edges = hj.grid(*shape, diagonals=diagonals)
    assert sorted(edges.tolist()) == np.argwhere(np.triu(near)).tolist()


def test_boolean_tables_are_constraints_also_in_a_list_beside_scores():
    differ, scores = ~np.eye(2, dtype=bool), np.log([[1.0, 2.0], [3.0, 4.0]])
    edges = [[0, 1], [1, 2]]
    apart = [hj.Factors(edges[:1], differ), hj.Factors(edges[1:], scores)]
    for factors in apart, hj.Factors(edges, [differ, scores]):
        graph = hj.FactorGraph([2] * 3, factors, unary=np.array([[False, True], *[[True] * 2] * 2]))
        close(hj.log_partition(graph), np.log(3))

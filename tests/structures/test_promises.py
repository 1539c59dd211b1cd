"""The ten promises of docs/structures.md, on the chain. The contract suite covers the rest."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import hybrid_jax as hj
from hybrid_jax.structures import backends
from tests.enumeration import MASK, close, get_case, normal

INF = np.inf


def log_z(*potentials, **options):
    return hj.log_partition(hj.Chain(*potentials, **options))


def in_float64(unary, pairwise):
    """log Z and the marginals of one sequence, by the textbook recursion."""
    unary, pairwise = unary.astype(float), pairwise.astype(float)
    alpha, beta = unary.copy(), np.zeros_like(unary)
    for t in range(1, len(unary)):
        alpha[t] += np.logaddexp.reduce(alpha[t - 1, :, None] + pairwise, 0)
        beta[-t - 1] = np.logaddexp.reduce(pairwise + unary[-t] + beta[-t], 1)
    return logsumexp(alpha[-1]), softmax(alpha + beta, 1)


def test_1_vmap_reads_the_table_rightly_when_the_batch_is_as_long_as_the_edges():
    unary, tables = normal(0, (4, 5, 3), (4, 3, 3))
    expected = [in_float64(u, table)[0] for u, table in zip(unary, tables, strict=True)]
    close(hj.log_partition(jax.vmap(hj.Chain)(unary, tables)), expected)
    close(jax.vmap(log_z)(unary, tables), expected)
    close(log_z(unary, tables[:, None]), expected)


def test_1_vmap_of_grad_takes_the_fallback_when_one_example_needs_it():
    case = get_case("chain-fallback")
    unary, *shared = case.potentials
    gradient = jax.grad(lambda u, mask, table: log_z(u, table, *shared[1:], mask=mask), (0, 2))
    marginals, tables = jax.jit(jax.vmap(gradient, (0, 0, None)))(unary, MASK, shared[0])
    close(marginals, [r.marginals for r in case.references])
    close(tables.reshape(5, 9), [r.mean[unary.size :][:9] for r in case.references])


def test_1_vmap_keeps_the_fallback_behind_a_branch():
    text = jax.jit(jax.vmap(log_z, (0, None))).lower(*normal(0, (4, 5, 3), (3, 3))).as_text()
    assert "stablehlo.case" in text


def test_1_batch_axes_broadcast():
    unary, tables = normal(0, (2, 1, 5, 3), (4, 1, 3, 3))
    expected = [[in_float64(u[0, :3], table[0])[0] for table in tables] for u in unary]
    close(log_z(unary, tables, lengths=3), expected)


def test_1_hessian():
    case = get_case("batch-first")
    unary, pairwise, *ends = case.potentials
    hessian = jax.jit(jax.hessian(lambda table: log_z(unary, table, *ends)[0]))(pairwise)
    r, table = case.references[0], slice(unary.size, unary.size + 9)
    close(hessian.reshape(9, 9), [r.covariance(counts)[table] for counts in r.features[:, table].T])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairwise": np.zeros((2, 2))}, r"pairwise has shape \(2, 2\).*\(2, 4, 3, 3\)"),
        ({"pairwise": np.zeros((5, 3, 3))}, r"pairwise has shape \(5, 3, 3\).*\(2, 4, 3, 3\)"),
        ({"start": np.zeros(4)}, r"start has shape \(4,\).*\(2, 3\)"),
        ({"mask": np.ones((2, 4), bool)}, r"mask has shape \(2, 4\).*\(2, 5\)"),
        ({"lengths": np.ones(3, int)}, r"lengths has shape \(3,\).*\(2,\)"),
        ({"lengths": 1, "mask": np.ones(5, bool)}, "not both"),
    ],
)
def test_1_a_wrong_shape_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        hj.Chain(**{"unary": np.zeros((2, 5, 3)), "pairwise": np.zeros((3, 3)), **options})


def test_1_a_second_call_does_not_compile():
    hj.marginals(hj.Chain(*normal(0, (2, 7, 3), (3, 3)), lengths=[7, 2]))
    with jax.no_tracing():
        hj.marginals(hj.Chain(*normal(1, (2, 7, 3), (3, 3)), lengths=[1, 6]))


def test_2_a_mask_with_holes_is_the_sequence_without_them():
    unary, pairwise, start, end = normal(0, (5, 3), (4, 3, 3), 3, 3)
    masked = hj.Chain(unary, pairwise, start, end, mask=MASK[1])
    compact = hj.Chain(unary[[1, 3, 4]], pairwise[[2, 3]], start, end)
    close(hj.log_partition(masked), hj.log_partition(compact))
    close(hj.edge_marginals(masked)[2:], hj.edge_marginals(compact))


@pytest.mark.parametrize("name", ["chain", "chain-fallback"])
def test_2_forward_backward_gives_the_textbook_messages(name):
    case = get_case(name)
    unary, _, start, end = case.potentials
    result = jax.device_get(hj.forward_backward(case.structure))
    close(result.marginals, [r.marginals for r in case.references])
    joint = np.exp(result.log_alpha + result.log_beta - result.log_partition[:, None, None])
    close(joint[MASK], result.marginals[MASK])
    close(result.log_alpha[1, 1], start + unary[1, 1])
    close(result.log_beta[2, 1], end)
    assert not result.log_alpha[~MASK].any() and not result.log_beta[~MASK].any()


def test_3_nothing_under_the_mask_matters():
    clean = normal(0, (5, 5, 3), (5, 4, 3, 3))
    dirty = tuple(x.copy() for x in clean)
    dirty[0][~MASK], dirty[1][~MASK[:, 1:]], dirty[1][1, 0] = INF, np.nan, np.nan
    labels = np.where(MASK, 1, -100)
    loss = jax.jit(
        jax.value_and_grad(lambda x: hj.losses.nll(hj.Chain(*x, mask=MASK), labels).sum())
    )
    jax.tree.map(close, loss(dirty), loss(clean))
    assert not loss(dirty)[1][0][~MASK].any()


@pytest.mark.parametrize("shape", [(2, 0, 3), (0, 4, 3), (2, 1, 3)])
def test_3_empty_and_single_sequences(shape):
    p = hj.Chain(np.zeros(shape), np.full((3, 3), np.nan if shape[1] < 2 else 0))
    close(hj.log_partition(p), np.full(shape[0], shape[1] * np.log(3)))
    close(hj.losses.nll(p, np.zeros(shape[:2], int)), hj.log_partition(p))
    assert hj.marginals(p).shape == shape and hj.argmax(p).shape == shape[:2]
    assert hj.edge_marginals(p).shape == (shape[0], max(shape[1] - 1, 0), 3, 3)


@pytest.mark.parametrize("bad", [np.nan, INF])
@pytest.mark.parametrize("which", range(4))
def test_4_an_invalid_potential_spoils_its_example_alone(which, bad):
    potentials = normal(0, (2, 4, 3), (2, 1, 3, 3), (2, 3), (2, 3))
    potentials[which][0].flat[1] = bad
    p = hj.Chain(*potentials)
    for result in hj.log_partition(p), hj.marginals(p), hj.score(p, np.zeros((2, 4), int)):
        assert np.isnan(result[0]).all() and np.isfinite(result[1]).all()
    for labels in hj.argmax(p), hj.mbr.hamming(p), hj.mbr.hamming(p, constrained=False):
        assert (labels[0] == -1).all() and (labels[1] >= 0).all()


def test_5_minus_infinity_is_not_a_large_number():
    p = hj.Chain(np.array([[0, 1e30], [-1e30, 1e30]]), np.array([[0, -INF], [0, 0]]), [0, -INF])
    close(hj.log_partition(p), -1e30)
    np.testing.assert_array_equal(hj.marginals(p), [[1, 0], [1, 0]])
    np.testing.assert_array_equal(hj.argmax(p), [0, 0])


def test_5_states_that_cannot_be_reached_have_probability_exactly_zero():
    left_to_right = np.where(np.eye(6) + np.eye(6, k=1), 0, -INF)
    ends = np.where(np.eye(6)[[0, -1]], 0, -INF)
    marginals = hj.marginals(hj.Chain(3 * normal(0, (8, 6))[0], left_to_right, *ends))
    lag = np.arange(8)[:, None] - np.arange(6)
    np.testing.assert_array_equal(marginals > 0, (lag >= 0) & (lag <= 2))


def test_5_no_derivative_passes_through_a_forbidden_potential():
    unary, pairwise = np.array([[0, -INF], [0, 1]], np.float32), np.zeros((2, 2), np.float32)
    tangent = np.where(unary == -INF, np.nan, 1).astype(np.float32)
    close(jax.jvp(lambda u: log_z(u, pairwise), (unary,), (tangent,))[1], 2)


def test_6_out_of_range_is_never_clamped():
    unary, pairwise = normal(0, (3, 4, 2), (2, 2))
    lengths = np.array([5, -1, 4])
    with pytest.raises(ValueError, match=r"lengths must lie in 0\.\.4"):
        hj.Chain(unary, pairwise, lengths=lengths)
    traced = jax.jit(lambda n: log_z(unary, pairwise, lengths=n))(lengths)
    assert np.isnan(traced).tolist() == [True, True, False]
    labels = np.array([[0, 0, 2, 0], [0, -1, 0, 0], [1, 1, 1, 1]])
    assert np.isnan(hj.log_prob(hj.Chain(unary, pairwise), labels)).tolist() == [True, True, False]


def test_7_decoders_keep_to_the_support_and_break_ties_whole():
    p = hj.Chain(np.zeros((4, 2)), np.array([[-INF, 0], [0, -INF]]))
    for labels in hj.argmax(p), hj.mbr.hamming(p):
        assert labels.tolist() in ([0, 1, 0, 1], [1, 0, 1, 0])
    assert hj.score(p, hj.mbr.hamming(p, constrained=False)) == -INF


def test_7_the_support_does_not_come_from_marginals():
    p = hj.Chain(np.array([[0, -500.0]]), np.zeros((2, 2)))
    assert hj.mbr.additive(p, np.array([[1.0, 1.0], [0.0, 0.0]])).tolist() == [1]


def test_8_a_path_far_behind_wins_later():
    stay = np.where(np.eye(2), 0, -INF)
    close(log_z(np.array([[-200.0, 0], [0, 0]]), stay, [0, -INF]), -200)
    p = hj.Chain(np.array([[-200.0, 0], [400, 0], [-100, 0]]), stay)  # behind from either end
    close(hj.log_partition(p), 100)
    close(hj.marginals(p), [[1, 0]] * 3)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e6), (10, 0), (30, 0), (100, 0), (1e4, 0)])
def test_8_any_range_of_scores(scale, offset):
    tags = hj.TagSet.for_spans("XY", "iob2")
    unary, pairwise = normal(1, (60, 5), (5, 5))
    unary, pairwise = scale * unary + offset, np.where(tags.allowed_pairs, scale * pairwise, -INF)
    total, marginals = in_float64(unary, pairwise)
    close(log_z(unary, pairwise), total, 1e-6)
    close(hj.marginals(hj.Chain(unary, pairwise)), marginals)


def test_8_sharp_constrained_scores_stay_on_the_fast_path():
    tags = hj.TagSet.for_spans("ABCDEFGH", "iob2")
    unary, pairwise = normal(2, (16, 300, 17), (17, 17))
    p = hj.Chain(10 * unary, np.where(tags.allowed_pairs, pairwise, -INF))
    assert jax.jit(lambda t: backends.run("chain_posterior", t).is_scaled.all())(p._trellis())


@pytest.mark.parametrize("fallback", [False, True])
def test_8_a_hundred_thousand_positions(fallback):
    unary, pairwise = normal(3, (100_000, 3), (3, 3))
    unary += 5
    pairwise[0, 2] = -INF
    if fallback:
        unary[1, 1:] -= 100
        unary[2, :2] -= 100
    pairwise[:, 1], pairwise[1] = pairwise[:, 0], pairwise[0]
    unary[-1] = [50, 50.001, 0]
    total, marginals = in_float64(unary, pairwise)
    p = hj.Chain(unary, pairwise)
    close(hj.log_partition(p), total, 1e-6)
    assert abs(hj.marginals(p) - marginals).max() < 1e-4
    assert hj.argmax(p)[-1] == 1


def test_8_losses_are_clipped_in_value_only():
    unary, pairwise = normal(4, (64, 30, 3), (3, 3))
    p = hj.Chain(1e3 * unary, pairwise)
    assert (hj.losses.nll(p, hj.argmax(p)) >= 0).all() and (hj.entropy(p) >= 0).all()
    tied = jax.grad(lambda u: hj.losses.nll(hj.Chain(u, np.zeros((2, 2))), np.array([0])))
    close(tied(np.full((1, 2), 1e9, np.float32)), [[-0.5, 0.5]])


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_9_half_precision_is_summed_in_float32(dtype):
    unary, pairwise = (jnp.asarray(x, dtype) for x in normal(0, (300, 3), (3, 3)))
    result = log_z(unary, pairwise)
    assert result.dtype == jnp.float32
    close(result, in_float64(np.asarray(unary), np.asarray(pairwise))[0], 1e-6)


def test_9_float64_is_kept():
    case = get_case("chain")
    with jax.enable_x64():
        p = case.build(*(x.astype(float) for x in case.potentials))
        close(hj.marginals(p), [r.marginals for r in case.references], 1e-12)
        assert hj.entropy(p).dtype == hj.top_k(p, 2)[1].dtype == jnp.float64
        assert hj.argmax(p).dtype == hj.sample(jax.random.key(0), p, 1).dtype == jnp.int32


def test_9_every_matrix_product_asks_for_full_precision():
    loss = jax.jit(jax.grad(lambda x: hj.entropy(hj.Chain(*x)).sum()))
    lines = loss.lower(normal(0, (2, 5, 40), (40, 40))).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["nll", "risk", "entropy"])
def test_10_a_shared_table_is_never_copied_to_every_edge(loss):
    batch, length, size = 32, 512, 500

    def total(unary, pairwise):
        p, labels = hj.Chain(unary, pairwise, lengths=np.full(batch, 500)), np.zeros(length, int)
        return (hj.entropy(p) if loss == "entropy" else getattr(hj.losses, loss)(p, labels)).sum()

    shapes = [jax.ShapeDtypeStruct(s, jnp.float32) for s in [(batch, length, size), (size, size)]]
    memory = jax.jit(jax.grad(total, (0, 1))).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < (0.5e9 if loss == "nll" else 2e9)  # every edge: 16e9


def test_importing_is_lazy_and_inference_needs_only_jax():
    code = """
import sys, hybrid_jax as hj
assert "jax" not in sys.modules
hj.Chain, hj.losses.nll, hj.mbr.hamming
assert not {"flax", "optax", "pydantic", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_8_an_offset_on_every_label_of_one_position_keeps_the_history():
    unary = np.array([[0, 5], [-1e9, -1e9], [0, 0]], np.float32)
    assert hj.argmax(hj.Chain(unary, 3 * np.eye(2))).tolist() == [1, 1, 1]


def test_1_options_that_would_broadcast_wrongly_are_refused():
    p, tags = hj.Chain(np.zeros((3, 1, 3)), np.zeros((3, 3))), hj.TagSet.for_spans("X", "iob2")
    with pytest.raises(ValueError, match="temperature has shape"):
        hj.losses.soft_mbr(p, np.zeros(1, int), temperature=np.ones(3))
    with pytest.raises(ValueError, match="miss_cost has shape"):
        hj.mbr.spans(p, tags, miss_cost=np.ones(3))
    with pytest.raises(ValueError, match=r"segments has shape \(3, 1, 1\)"):
        hj.kl_divergence(*(hj.SemiMarkov(np.zeros((3, n, 1)), 0.0) for n in (2, 1)))


def test_5_boolean_potentials_are_constraints():
    tags = hj.TagSet.for_spans("X", "iob2")
    unary = 5 * np.eye(3, dtype=np.float32)[[0, tags.labels.index("I-X")]]
    p = hj.Chain(unary, tags.allowed_pairs, tags.allowed_start)
    close(p.pairwise[0], np.where(tags.allowed_pairs, 0, -INF))
    assert hj.argmax(p).tolist() != unary.argmax(1).tolist()
    never = np.array([False, True])
    graph = hj.Graph(np.arange(2), never, never | True, np.ones((1, 2), bool))
    for p in (
        hj.SemiMarkov(np.zeros((1, 1, 2)), 0.0, never),
        hj.SemiMarkov(np.zeros((1, 1, 2)), 0.0).add_unary(never.repeat(2)),
        hj.Chain(np.zeros((1, 2)), 0.0).add_unary(never),
        hj.StateGraph(np.zeros((1, 2)), graph),
        hj.FactorGraph([2], [hj.Factors([[0]], never)]),
    ):
        assert hj.log_partition(p) == 0


def test_1_graphs_with_other_arcs_have_no_divergence():
    def cycle(step, outputs=(0, 1, 2)):
        sources = (np.arange(3)[None] + step) % 3
        graph = hj.Graph(np.array(outputs), np.zeros(3), np.zeros(3), np.zeros((1, 3)), sources)
        return hj.StateGraph(np.log([[0.5, 0.25, 0.25]] * 2), graph)

    with pytest.raises(ValueError, match="differ in their sources"):
        hj.kl_divergence(cycle(1), cycle(2))
    assert np.isnan(jax.jit(hj.kl_divergence)(cycle(1), cycle(2)))
    # With other outputs the three paths have probabilities (2, 2, 1) / 5 and (2, 1, 2) / 5.
    close(hj.kl_divergence(cycle(1), cycle(1, (1, 0, 2))), np.log(2) / 5)

"""The Triton kernels against the reference, on what is too large or too odd for the contract suite.

They run on a GPU, or under the interpreter as in .ci/kernels.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.runs import check, trials
from hybrid_jax.structures.backends import choice
from tests.enumeration import close, normal

if obstacle := choice.obstacle("triton", jax.default_backend()):
    pytest.skip(f"Triton cannot run here: {obstacle}. See .ci/kernels.", allow_module_level=True)
INF = np.inf


def launches(lowered):
    text = lowered.as_text()
    return text.count("@xla_ffi_python_cpu_callback") + text.count("@triton_kernel")


def agree(function, *arrays, kernels, tolerance=2e-5):
    """The function launches so many kernels, and gives the reference's results."""
    results = []
    for backend in "reference", "triton":
        with hj.backends.use(backend):
            lowered = jax.jit(function).lower(*arrays)
            results.append(jax.device_get(lowered.compile()(*arrays)))
    assert launches(lowered) == kernels
    assert check.difference(*results[::-1]) <= tolerance
    return results[1]


def queries(build):
    """log Z with its gradient and the best labelling, as a function of the potentials."""

    def answers(*potentials):
        total, pull_back = jax.vjp(lambda *x: hj.log_partition(build(*x)), *potentials)
        weights = 1 + jnp.arange(total.size, dtype=total.dtype).reshape(total.shape)
        return total, pull_back(weights), hj.argmax(build(*potentials))

    return answers


@pytest.mark.parametrize(
    ("shape", "table", "kernels"),
    [
        ((2, 70, 5), (2, 1, 5, 5), 4),  # the edges are counted in three parts
        ((2, 5, 45), (45, 45), 4),  # and here apart from the posterior
        ((2, 2, 1), (1, 1), 4),
        ((1, 3, 128), (128, 128), 4),
    ],
)
def test_chains_of_every_size(shape, table, kernels):
    unary, pairwise, start, end = normal(0, shape, table, (shape[0], shape[2]), shape[2])
    pairwise[..., 0, 1:] = -INF
    mask = np.random.default_rng(0).random(shape[:2]) < 0.8
    potentials = 5 * unary, pairwise, start, end
    agree(queries(lambda *x: hj.Chain(*x, mask=mask)), *potentials, kernels=kernels)


def test_offsets_on_the_table_and_the_ends_drown_nothing():
    unary, pairwise, start, end = normal(1, (2, 6, 3), (3, 3), 3, 3)
    agree(queries(hj.Chain), unary, pairwise + 1e6, start - 1e6, end + 1e6, kernels=4)


def test_a_mapped_axis_joins_the_batch_and_mapped_tables_take_the_plain_loop():
    unary, tables = normal(2, (3, 4, 45), (3, 45, 45))
    agree(jax.vmap(queries(hj.Chain), (0, None)), unary, tables[0], kernels=4)
    with hj.backends.use("triton"):
        found = jax.jit(jax.vmap(queries(hj.Chain)))(unary, tables)
    close(found[1][1].sum((1, 2)), 3)
    close(found[1][0].sum(2), 1)


def test_second_derivatives_pass_through_the_counts():
    unary, pairwise, *direction = normal(3, (2, 3, 45), (45, 45), (2, 3, 45), (45, 45))
    gradient = jax.grad(lambda x: hj.log_partition(hj.Chain(*x)).sum())
    agree(lambda *x: jax.jvp(gradient, (x,), (tuple(direction),)), unary, pairwise, kernels=1)


def test_filtering():
    unary, pairwise = normal(4, (2, 5, 3), (3, 3))
    unary[1, 2, 0] = np.nan
    agree(lambda *x: hj.filtered(hj.Chain(*x, lengths=[4, 5])), unary, pairwise, kernels=1)


def random_graph(batch, states, arcs, junctions):
    """Most arcs leave state 0 or the last node, so that reversed they fill several tiles."""
    rng, nodes = np.random.default_rng(0), states + junctions
    sources = np.clip(rng.integers(-nodes, 2 * nodes, (*batch, arcs, states)), 0, nodes - 1)
    weights, *ends, feeder_weights = normal(5, sources.shape, states, states, (3, junctions))
    weights[..., 0, ::3] = -INF
    feeders = rng.integers(0, states, (3, junctions))
    return hj.Graph(rng.integers(0, 7, states), *ends, weights, sources, feeder_weights, feeders)


@pytest.mark.parametrize(
    "graph",
    [random_graph((), 20, 3, 0), random_graph((3,), 13, 2, 5), random_graph((), 300, 20, 1)],
    ids=["shared", "one for each example", "several tiles forward"],
)
def test_graphs_with_any_arcs(graph):
    (scores,), lengths = normal(6, (3, 4, 7)), np.array([4, 0, 2])
    agree(queries(lambda x: hj.StateGraph(x, graph, lengths)), scores, kernels=3)


def test_ties_in_a_graph_go_to_the_lowest_state():
    graph = random_graph((), 13, 2, 5)
    graph = jax.tree.map(lambda x: np.where(x == -INF, x, 0) if x.dtype.kind == "f" else x, graph)
    agree(lambda x: hj.argmax(hj.StateGraph(x, graph)), np.zeros((6, 7)), kernels=2)


def test_what_is_too_large_takes_the_plain_loop():
    transducer = trials.alignments(1, 2, 4096, 2)[1]
    large = *trials.chain(1, 2, 129), *trials.state_graph(1, 2, 4096), transducer
    with hj.backends.use("triton"):
        for trial in *large, *trials.lstm(1, 2, 257), *trials.lstm(53, 2, 200):
            assert not launches(jax.jit(trial.function).lower(*trial.arrays)), trial.name


@pytest.mark.parametrize(
    ("loss", "shape", "kernels"),
    [(hj.losses.ctc, (4, 20, 300), 2), (hj.losses.transducer, (4, 20, 8, 300), 3)],
)
def test_alignments_with_ragged_and_empty_examples(loss, shape, kernels):
    labels = np.random.default_rng(0).integers(1, 4, (4, 7))
    given = np.array([20, 3, 0, 9]), labels, np.array([7, 6, 0, 0])
    gradient = jax.grad(lambda x: loss(x, *given) @ jnp.arange(1.0, 5.0))
    agree(lambda x: (loss(x, *given), gradient(x)), 3 * normal(8, shape)[0], kernels=kernels)


@pytest.fixture
def float64():
    """For the whole process, since the interpreter runs in another thread."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def test_float64_is_kept(float64):
    every = (
        trials.chain(4, 5, 3, troubled=True)
        + trials.state_graph(4, 5, 6)
        + trials.alignments(4, 5, 2, 3)
    )
    for trial in every:
        arrays = jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, trial.arrays)
        kernels = 1 if trial.task == "graph_log_partition" else 2
        agree(trial.function, *arrays, kernels=kernels, tolerance=1e-12)


@pytest.mark.parametrize("hidden", [5, 130])
def test_the_lstm_resets_its_state_within_a_row(hidden):
    (trial,) = trials.lstm(2, 5, hidden)
    agree(trial.function, *trial.arrays, kernels=2)


def test_the_lstm_can_be_mapped_and_differentiated_twice():
    ((_, _, gradient, (params, x, segments)),) = trials.lstm(2, 4, 3)
    agree(jax.vmap(gradient, (None, 0, 0)), params, x, segments, kernels=0)
    agree(lambda p: jax.jvp(lambda p: gradient(p, x, segments), (p,), (p,)), params, kernels=0)

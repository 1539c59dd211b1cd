"""The CPU's one-kernel loops against the plain ones of accelerators and sharded arrays."""

import itertools
import re

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.structures import backends, kernels, shares
from hybrid_jax.structures.backends import cpu
from hybrid_jax.structures.state_graph import GraphBuilder
from tests.enumeration import close, normal


def sharded(x, *spec):
    return jax.device_put(x, NamedSharding(Mesh(jax.devices(), "d"), PartitionSpec(*spec)))


@jax.jit
def answers(unary, pairwise, mask=None):
    def total(unary, pairwise):
        return hj.log_partition(hj.Chain(unary, pairwise, mask=mask)).sum()

    value, gradients = jax.value_and_grad(total, (0, 1))(unary, pairwise)
    return value, *gradients, hj.argmax(hj.Chain(unary, pairwise, mask=mask))


def uses_kernels(*arguments):
    return "xla_cpu_small_call" in answers.lower(*arguments).as_text()


# Wide enough that XLA would hand a reduction to a library; each takes another layout or loop.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "tables", "masked", "spec"),
    [
        ((600, 40, 10), (), True, ("d",)),
        ((2, 6, 38), (2, 5), True, (None, "d")),
        ((4, 1026, 3), (4, 1), False, ("d",)),
        ((32, 5, 62), (), False, (None, None, "d")),
    ],
)
def test_kernels_agree_with_plain_loops_on_sharded_arrays(shape, tables, masked, spec):
    unary, pairwise, noise = normal(0, shape, (*tables, *shape[-1:] * 2), shape[:2])
    rest = pairwise, noise > -0.5 if masked else None
    assert uses_kernels(unary, *rest)
    assert not uses_kernels(sharded(unary, *spec), *rest)
    for a, b in zip(answers(unary, *rest), answers(sharded(unary, *spec), *rest), strict=True):
        close(a, b, 1e-3)


def test_a_sharding_that_only_jit_knows_of_gives_the_same_answers():
    unary, pairwise = normal(2, (4, 6, 3), (3, 3))
    over_time = sharded(unary, None, "d").sharding
    split = jax.jit(answers, in_shardings=(over_time, None))(unary, pairwise)
    jax.tree.map(close, split, answers(unary, pairwise))


@pytest.mark.parametrize("axes", [(0, None), (None, 0)])
def test_a_mapped_axis_gives_what_a_loop_gives(axes):
    stacks = normal(1, (3, 4, 6, 5), (3, 5, 5))
    stacks[0][1] *= 300  # which only the fallback can sum
    given = [x if axis == 0 else x[0] for x, axis in zip(stacks, axes, strict=True)]
    together = jax.vmap(answers, axes)(*given)
    for i in range(3):
        alone = answers(*(x[i] if axis == 0 else x for x, axis in zip(given, axes, strict=True)))
        for a, b in zip(together, alone, strict=True):
            close(a[i], b, 1e-3)


def test_second_derivatives_pass_through_a_scan_on_the_fallback_too():
    unaries, pairwise = normal(3, (2, 2, 4, 3), (3, 3))
    unaries[1, 0, :2], pairwise[:, 0] = [[-200, 0, 0], [300, 0, 0]], [0, -np.inf, -np.inf]

    def bend(combine):
        def total(table):
            return combine(lambda unary: hj.log_partition(hj.Chain(unary, table)).sum()).sum()

        return jax.jit(jax.grad(lambda table: (jax.grad(total)(table) ** 2).sum()))(pairwise)

    close(bend(lambda f: jax.lax.map(f, unaries)), bend(lambda f: jax.vmap(f)(unaries)), 1e-3)


def test_a_constant_mask_on_one_position_compiles():
    (unary, pairwise), mask = normal(4, (66, 1, 3), (3, 3)), np.arange(66)[:, None] % 3 > 0

    def total(unary):
        each = jax.vmap(lambda x, kept: hj.log_partition(hj.Chain(x, pairwise, mask=kept)))
        return each(unary, mask).sum()

    close(jax.jit(jax.grad(total))(unary), mask[..., None] * jax.nn.softmax(unary))


def test_a_kernel_may_ignore_an_operand():
    x = np.arange(3.0, dtype=np.float32)
    close(jax.jit(kernels.as_one(lambda a, b: a + 1))(x, -x), x + 1)


def agree(function, *arguments):
    """The CPU's answers are the reference's, with its zeros."""
    with backends.use("cpu"):
        ours = jax.jit(function)(*arguments)
    with backends.use("reference"):
        expected = jax.jit(function)(*arguments)
    for a, b in zip(*map(jax.tree.leaves, (ours, expected)), strict=True):
        close(a, b, 2e-4)
        assert not np.asarray(a)[b == 0].any()


def with_gradient(total):
    return lambda x: (total(x), jax.grad(lambda x: total(x).sum())(x))


@pytest.mark.parametrize("junctions", [False, True])
def test_a_graphs_gradient_agrees_on_dead_empty_and_offset_examples(junctions):
    graph = hj.losses.ctc_graph(np.array([[1, 1, 2, 3] * 5]), np.array([20]))
    if junctions:
        builder = GraphBuilder()
        states, hub = [builder.state(output) for output in (0, 4, 4, 8)], builder.junction()
        builder.arc(builder.START, states[0])
        builder.arc(states[3], builder.END)
        for before, state in itertools.pairwise(states):
            for weight, arc in enumerate([(before, state), (state, hub), (hub, before)]):
                builder.arc(*arc, -weight)
        graph = builder.build()
    (scores,), lengths = normal(6, (5, 40, 9)), np.array([40, 31, 2, 0, 40])
    scores[0, 7], scores[1], scores[4, 5] = scores[0, 7] - 1e6, 10 * scores[1], -np.inf
    agree(with_gradient(lambda x: hj.log_partition(hj.StateGraph(x, graph, lengths))), scores)


def test_ctc_over_many_symbols_is_ctc_over_those_in_use():
    (logits,), rest = normal(7, (2, 6, 3)), (np.array([6, 4]), np.array([[1, 1], [2, 0]]), [2, 1])
    logits[1, 4:] = np.nan
    wide = np.pad(logits, ((0, 0), (0, 0), (0, 9)), constant_values=-np.inf)
    both = jax.jit(with_gradient(lambda x: hj.losses.ctc(x, *rest)))
    (value, gradient), (wide_value, wide_gradient) = both(logits), both(wide)
    close(wide_value, value)
    close(wide_gradient, np.pad(gradient, ((0, 0), (0, 0), (0, 9))))


def test_groups_of_a_large_batch_take_the_fallback_each_by_itself(monkeypatch):
    monkeypatch.setattr(cpu, "_GROUP_ENTRIES", 1)
    unary, pairwise = normal(8, (53, 45, 41), (41, 41))
    unary[-1, :2, 0], pairwise[1:, 0] = [-200, 300], -np.inf
    lengths = np.arange(53) % 46

    def total(pairwise):
        return hj.log_partition(hj.Chain(unary, pairwise, lengths=lengths))

    agree(with_gradient(total), pairwise)
    # A direct call, which tries the fast path alone, must notice that one group has failed.
    chain = hj.Chain(unary, pairwise, lengths=lengths)
    np.testing.assert_array_equal(hj.sample(jax.random.key(0), chain, 1)[0] >= 0, chain.mask)


def test_samples_are_the_references_and_never_forbidden_at_the_ends_of_the_range():
    unary, pairwise, noise = normal(9, (3, 6, 4), (3, 5, 4, 4), (3, 9, 6))
    unary[:, :, [0, 3]] = -np.inf
    uniforms = (noise % 1).astype(np.float32)
    uniforms[:, 0], uniforms[:, 1] = 0, 1 - 2**-23
    trellis = hj.Chain(unary, pairwise, mask=noise[:, 0] > -0.5)._trellis()
    agree(lambda *x: backends.run("chain_sample", *x), trellis, uniforms)


def test_sums_with_shares_are_right_to_rounding():
    x = np.linspace(-100, 0, 10_001, dtype=np.float32)
    total, weights = shares.log_add([x, np.zeros_like(x)])
    np.testing.assert_allclose(total, np.logaddexp(x.astype(float), 0), 0, 3e-7)
    np.testing.assert_allclose(weights[0], np.exp(x.astype(float)), 5e-6, 2e-38)


def tasks():
    """Every recursion that the CPU runs as kernels, and how many loops it has."""
    frames, segments, pairwise = normal(5, (2, 6, 4), (2, 6, 2, 4), (4, 4))
    transcript = np.array([6, 5]), np.array([[1], [2]]), np.array([1, 1])

    def graph():
        return hj.StateGraph(frames, hj.losses.ctc_graph(*transcript[1:]))

    def gradient(function, x):
        return lambda: jax.grad(lambda x: function(x, *transcript).sum())(x)

    return {
        "ctc gradient": (gradient(hj.losses.ctc, frames), 1),
        "transducer gradient": (gradient(hj.losses.transducer, segments), 1),
        "chain samples": (lambda: hj.sample(jax.random.key(0), hj.Chain(frames, pairwise), 2), 2),
        "chain marginals": (lambda: hj.marginals(hj.Chain(frames, pairwise)), 2),
        "chain argmax": (lambda: hj.argmax(hj.Chain(frames, pairwise)), 1),
        "graph argmax": (lambda: hj.argmax(graph()), 2),
        "ctc": (lambda: hj.losses.ctc(frames, *transcript), 1),
        "transducer": (lambda: hj.losses.transducer(segments, *transcript), 1),
        "segments": (lambda: hj.log_partition(hj.SemiMarkov(segments, pairwise)), 1),
        "segments argmax": (lambda: hj.argmax(hj.SemiMarkov(segments, pairwise)), 2),
    }


def count_kernels(function, *arguments, platform="cpu"):
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,))
    return lowered.as_text().count("xla_cpu_small_call")


@pytest.mark.parametrize("name", tasks())
def test_the_installed_release_runs_each_recursion_as_kernels(name):
    """If a new JAX fails here, run this file with its version in `kernels.TESTED_RELEASES`."""
    function, loops = tasks()[name]
    assert count_kernels(function) >= loops
    assert count_kernels(function, platform="cuda") == 0
    with backends.use("reference"):
        assert count_kernels(function) == 0


def test_the_compiled_program_keeps_its_kernel():
    compiled = (
        jax.jit(lambda x: hj.argmax(hj.Chain(x, 0.0))).lower(np.zeros((64, 99, 30))).compile()
    )
    assert re.search(r" call\(.*xla_cpu_small_call", compiled.as_text())


def test_kernels_are_off_on_an_untested_release_and_by_the_environment(monkeypatch):
    def count(length):
        return count_kernels(lambda x: hj.Chain(x, 0.0).argmax(), np.zeros((length, 2)))

    with monkeypatch.context() as patch:
        patch.setattr(kernels.jaxlib, "__version__", "0.10.99")
        assert count(3) == 0
    monkeypatch.setenv("HYBRID_JAX_BACKEND", "reference")
    assert count(4) == 0
    monkeypatch.setenv("HYBRID_JAX_BACKEND", "refrence")
    with pytest.raises(UserError, match=r"HYBRID_JAX_BACKEND.*Did you mean 'reference'"):
        count(5)


def test_a_loop_that_would_call_a_library_is_no_kernel():
    x = np.eye(3, dtype=np.float32)
    assert count_kernels(kernels.as_one(lambda a: a + a), x) == 1
    assert count_kernels(kernels.as_one(lambda a: a @ a), x) == 0

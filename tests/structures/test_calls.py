"""Calls outside `jit`, which pad their arguments and put off compiling the chain's fallback."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.structures import padding
from tests.enumeration import close, normal

KEY, TAGS = jax.random.key(0), hj.TagSet.for_spans("XYZ", "iob2")
GRAPH = hj.speech_graphs.transcript(hj.speech_graphs.Topology(3), [[[1]]], silence=0).graph


def chain(batch, length):
    unary, tables = normal(length, (batch, length, 7), (batch, length - 1, 7, 7))
    return hj.Chain(unary, tables, TAGS.allowed_start, mask=unary[..., 0] > -1)


def segments(batch, length):
    return hj.SemiMarkov(*normal(length, (batch, length, 2, 5), (5, 5)))


def graph(batch, length):
    return hj.StateGraph(*normal(length, (batch, length, 6)), GRAPH, np.arange(batch) + 1)


def zeros(p):
    return np.zeros(p.shape[1:-1], np.int32)


def transcripts(batch, length, *places):
    """The first example's length is out of range, though not that of the padded frames."""
    (logits,), frames = normal(length, (batch, length, *places, 7)), length + 1 - np.arange(batch)
    return logits, frames, np.ones((batch, 2), int), np.arange(batch)


@pytest.mark.parametrize(
    ("make", "function"),
    [
        (chain, hj.marginals),
        (chain, lambda p: hj.top_k(p, 2)),
        (chain, lambda p: hj.sample(KEY, p, 2)),
        (chain, lambda p: hj.span_marginals(p, TAGS)),
        (segments, lambda p: hj.losses.nll(p, zeros(p))),
        (graph, hj.argmax),
        (transcripts, lambda x: hj.losses.ctc(*x)),
        (lambda *sizes: transcripts(*sizes, 3), lambda x: hj.losses.transducer(*x)),
        (transcripts, lambda x: hj.mbr.ctc_greedy(x[0][1], x[1][1])),
    ],
)
def test_padding_changes_nothing_and_nearby_sizes_compile_nothing(make, function, monkeypatch):
    monkeypatch.setattr(padding.Firsts, "is_first", lambda *_: False)
    given = make(3, 5)
    for ours, exact in zip(
        *map(jax.tree.leaves, (function(given), jax.jit(function)(given))), strict=True
    ):
        np.testing.assert_allclose(ours, exact, 1e-4, 1e-5, strict=True)
    other = make(3, 9)
    with jax.no_tracing():
        function(other)


def test_a_bare_gradient_is_padded_too(monkeypatch):
    monkeypatch.setattr(padding.Firsts, "is_first", lambda *_: False)
    gradient = jax.grad(lambda x: hj.log_partition(hj.Chain(x, 0.0)))
    (unary,) = normal(0, (5, 7))
    close(gradient(unary), jax.nn.softmax(unary))


def test_a_mistake_is_named_by_the_users_own_shapes(monkeypatch):
    monkeypatch.setattr(padding.Firsts, "is_first", lambda *_: False)
    with pytest.raises(ValueError, match=r"labels has shape \(3, 6\).*\(3, 5\)"):
        hj.score(chain(3, 5), np.zeros((3, 6), int))
    with pytest.raises(ValueError, match=r"allowed has shape \(3, 5, 2\).*\(3, 5, 7\)"):
        hj.losses.partial_nll(chain(3, 5), np.ones((3, 5, 2), bool))


def test_a_hopeful_call_leaves_the_fallback_to_later_ones():
    (unary,), pairwise = normal(1, (4, 2)), np.where(np.eye(2), 0, -np.inf)
    unary[:2, 0] = -200, 300
    p, labels = hj.Chain(unary, pairwise), np.ones(4, np.int32)
    expected = unary[:, 0].sum() - unary[:, 1].sum()
    close(hj.losses.nll(p, labels), expected)
    close(jax.jit(hj.losses.nll)(p, labels), expected)


def test_loading_the_package_inside_a_trace_does_not_outdate_it():
    script = """
import jax, hybrid_jax as hj
function = jax.jit(lambda x: (print("traced"), hj.score(hj.Chain(x, 0.0), [0]))[1])
for _ in range(2):
    function(jax.numpy.ones((1, 2)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "traced\n"


def test_sizes_are_few_and_large_ones_waste_little():
    def sizes(entries):
        return {n: padding.rounded({"positions": n}, entries)["positions"] for n in range(1, 3000)}

    assert len(set(sizes(10).values())) == 9
    assert all(n <= padded <= max(16, 1.25 * n) for n, padded in sizes(10**6).items())

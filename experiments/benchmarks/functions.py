"""The functions that have no peer, through each interface, beside their own structure's sums."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from graphs import grid, tree
from timing import milliseconds, race, spread

import hybrid_jax as hj
from hybrid_jax.runs.tables import markdown

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
TAGS = hj.TagSet.for_spans("abcdef", "iob2")

Build = Callable[[jax.Array], Any]  # from the scores, of one example or of a batch
Function = Callable[[Build, jax.Array, jax.Array], Any]  # of that, the scores, and some labels


def normal(*shape: int) -> jax.Array:
    """Random scores."""
    return jnp.asarray(RNG.normal(size=shape), jnp.float32)


def query(function: Callable[..., Any], *arguments: Any) -> Function:
    """A function of the structure alone."""
    return lambda build, scores, _: function(build(scores), *arguments)


def gradient(loss: Callable[..., Any]) -> Function:
    """A loss with its gradient."""
    return lambda build, scores, y: jax.value_and_grad(lambda x: loss(build(x), y).sum())(scores)


EVERYWHERE: dict[str, Function] = {
    "marginals": query(hj.marginals),
    "argmax": query(hj.argmax),
    "mbr.hamming": query(hj.mbr.hamming),
    "losses.nll": gradient(hj.losses.nll),
}
EXACT = EVERYWHERE | {
    "top_k, 10": query(hj.top_k, 10),
    "sample, 10": query(partial(hj.sample, KEY), 10),
}
CHAIN = EXACT | {
    "log_partition": query(hj.log_partition),
    "edge_marginals": query(hj.edge_marginals),
    "forward_backward": query(hj.forward_backward),
    "entropy": query(hj.entropy),
    "kl_divergence": lambda build, x, _: hj.kl_divergence(build(x), build(x / 2)),
    "mbr.additive": query(hj.mbr.additive, abs(normal(len(TAGS), len(TAGS)))),
    "mbr.spans, up to 16": query(partial(hj.mbr.spans, max_length=16), TAGS),
    "mbr.sampled, 16, F1": query(partial(hj.mbr.sampled, KEY), hj.mbr.sentence_f1(TAGS), 16),
    "mbr.reranked, 8, edits": query(hj.mbr.reranked, hj.mbr.edit_distance, 8),
    "losses.partial_nll": gradient(
        lambda p, y: hj.losses.partial_nll(p, jax.nn.one_hot(y, len(TAGS), dtype=bool))
    ),
    **{
        f"losses.{name}": gradient(getattr(hj.losses, name))
        for name in ("hinge", "softmax_margin", "risk", "marginal_nll", "soft_mbr")
    },
}

PREDICTIONS, SPOKEN = normal(40, 40), jnp.arange(1, 31)[None]  # of a transducer, after each label


def each(function: Callable[[jax.Array], Any]) -> Function:
    """A function of one example's logits."""
    return lambda _, x, __: jax.vmap(function)(x) if x.ndim == 3 else function(x)


def aligned(loss: Callable[..., Any]) -> Function:
    """A transcript's loss with its gradient."""

    def total(x: jax.Array) -> jax.Array:
        x = x.reshape(-1, *x.shape[-2:])
        frames, labels = (jnp.full(len(x), n) for n in (x.shape[1], SPOKEN.size))
        return loss(x, frames, SPOKEN.repeat(len(x), 0), labels).sum()

    return lambda _, scores, __: jax.value_and_grad(total)(scores)


@jax.jit
def transducer_beam(x: jax.Array) -> Any:
    """With a prediction network that remembers one label."""
    return hj.mbr.transducer_beam(jnp.add, lambda _, y: PREDICTIONS[y], PREDICTIONS[0], x, len(x))


TRANSCRIPTS = {
    "losses.ctc, 30 labels": aligned(hj.losses.ctc),
    "losses.transducer": aligned(
        lambda x, *rest: hj.losses.transducer(x[:, :, None] + PREDICTIONS[None, None, :31], *rest)
    ),
    "mbr.ctc_greedy": each(lambda x: hj.mbr.ctc_greedy(x, len(x))),
    "mbr.ctc_beam, 16": each(lambda x: hj.mbr.ctc_beam(x, len(x))),
    "mbr.transducer_beam, 8": each(transducer_beam),
}


def chain() -> Build:
    """Under IOB2's constraints."""
    pairwise = jnp.where(TAGS.allowed_pairs, normal(len(TAGS), len(TAGS)), -jnp.inf)
    return partial(hj.Chain, pairwise=pairwise, start=jnp.where(TAGS.allowed_start, 0, -jnp.inf))


def word_loop() -> Build:
    """A hundred words of five phones."""
    lexicon = RNG.integers(40, size=(100, 1, 5)).tolist()
    graph = hj.speech_graphs.word_loop(hj.speech_graphs.Topology(40, 2), lexicon).graph
    return partial(hj.StateGraph, graph=jax.device_put(graph))


def pairwise_graph(edges: Any, states: int) -> Build:
    """With a table for each edge."""
    factors = [hj.Factors(edges, normal(len(edges), states, states) / 2)]
    return lambda unary: hj.FactorGraph([states] * (edges.max() + 1), factors, unary=unary)


def cases() -> dict[str, tuple[Build, jax.Array, dict[str, Function]]]:
    """Each structure with a batch of scores, and the functions to time on it."""
    on_a_grid = pairwise_graph(grid(20), 4)
    segments = partial(hj.SemiMarkov, pairwise=normal(7, 7))
    return {
        "chain 24, 90, 13": (chain(), normal(24, 90, len(TAGS)), CHAIN),
        "semi-Markov 24, 90, 10, 7": (segments, normal(24, 90, 10, 7), EXACT),
        "word loop 8, 200, 100 words": (word_loop(), normal(8, 200, 80), EXACT),
        "tree 24, 150, 6": (pairwise_graph(tree(150), 6), normal(24, 150, 6), EXACT),
        "logits 8, 150, 40": (lambda x: hj.Chain(x, 0.0), normal(8, 150, 40), TRANSCRIPTS),
        "Loopy 4, 20 x 20, 4": (lambda x: hj.Loopy(on_a_grid(x)), normal(4, 400, 4), EVERYWHERE),
    }


def interfaces(function: Callable[..., Any], *arrays: jax.Array) -> tuple[dict[str, Any], float]:
    """The timings of a plain call, a jitted one and a mapped one; and the megabytes it works in."""
    jitted = jax.jit(function)
    calls = {"eager": function, "jit": jitted, "vmap": jax.jit(jax.vmap(function))}
    timings = race({name: partial(call, *arrays) for name, call in calls.items()}, 3)
    memory = jitted.lower(*arrays).compile().memory_analysis()
    return timings, (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6


def table() -> str:
    """Every query, decoder and loss. Building the structure is part of each call."""
    rows = []
    for title, (build, scores, functions) in cases().items():
        rows.append([title.upper(), *[""] * 7])
        labels, unit = jax.jit(lambda x, build=build: build(x).argmax())(scores), None
        for name, function in functions.items():
            timings, megabytes = interfaces(partial(function, build), scores, labels)
            unit, own = unit or timings["jit"], timings["jit"]
            times = (milliseconds(timing.steady) for timing in timings.values())
            cost = own.steady / unit.steady, spread(own, unit)
            rows.append([name, *times, timings["eager"].first, megabytes, *cost])
    header = ["function", "eager", "jit", "vmap", "first call, s", "MB", "/ first row", "range"]
    return markdown(header, rows)


TABLES = {"functions": table}

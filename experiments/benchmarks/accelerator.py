"""Measure this machine's GPU against the targets of docs/gpu.md.

    python experiments/benchmarks/accelerator.py [TABLE ...] [--tiny]

It needs the extras `cuda` and `benchmarks`, and CoNLL-2000 for the whole run. In the tables "ours"
is the Triton back end and "ours, auto" is the default. Peers run on the same device, and no result
is copied to the host while it is timed. Where Triton cannot run, "ours" is the default too.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import chain
import jax
import numpy as np
import torch
import whole_run
from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, parallel_hmm_filter
from timing import Contest, Timing, against_peers, milliseconds, race

import hybrid_jax as hj
from hybrid_jax.data import registry
from hybrid_jax.runs.tables import markdown
from hybrid_jax.structures.backends.choice import obstacle

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need memory too
GPU = jax.default_backend() == "gpu"
OBSTACLE = obstacle("triton", jax.default_backend())
BACKENDS = {"ours": "auto"} if OBSTACLE else {"ours": "triton", "ours, auto": "auto"}

CHAINS = [
    chain.Shape(32, 20, 5),
    chain.Shape(32, 50, 23, sharp=True),
    chain.Shape(64, 128, 17),
    chain.Shape(32, 50, 45),
    chain.Shape(1, 5000, 9),
    chain.Shape(4, 1000, 65, sharp=True),
    chain.Shape(128, 100, 100),
    chain.Shape(16, 300, 183),  # more labels than the kernels take
]
ALIGNMENTS = [(16, 300, 40, 62), (32, 500, 100, 30), (1, 2000, 300, 40), (16, 150, 30, 1000)]
LSTMS = [(26, 80, 128, 128), (32, 25, 164, 200), (8, 500, 120, 256)]
_MOST_MATRIX_ENTRIES = 2**28  # beyond which dynamax's parallel filter would fill the memory

Rivals = dict[str, Callable[[], Any]]


def ours(function: Callable[..., Any], *arrays: Any) -> Rivals:
    """The function, compiled at its first call for each back end."""

    hj.backends.use("auto")  # were its first call inside a trace, that would be compiled twice

    def on(backend: str, *arrays: Any) -> Any:
        with hj.backends.use(backend):
            return function(*arrays)

    return {name: partial(jax.jit(partial(on, x)), *arrays) for name, x in BACKENDS.items()}


def torch_gradient(value: Callable[[], torch.Tensor], *inputs: torch.Tensor) -> Any:
    """A value and its gradient, finished but left on the device."""
    total = value()
    gradient = torch.autograd.grad(total, inputs)
    if GPU:
        torch.cuda.synchronize()
    return total.detach(), gradient


def judged(timings: dict[str, Timing], truth: Any, tolerance: float = 1e-3) -> Contest:
    """The timings, and whose answers are near the truth."""

    def arrays(answer: Any) -> list[Any]:
        leaves = jax.tree.leaves(answer)
        return [np.asarray(x.cpu() if torch.is_tensor(x) else x) for x in leaves]

    def right(answer: Any) -> bool:
        pairs = zip(arrays(answer), arrays(truth), strict=True)
        return all(abs(a - b).max() <= tolerance * max(abs(b).max(), 1) for a, b in pairs)

    return timings, {name: right(timing.answer) for name, timing in timings.items()}


def chain_gradient(shape: chain.Shape) -> Contest:
    """The value and gradient of log Z, checked against pytorch-crf in float64."""
    arrays = chain.potentials(shape)

    def differentiated(log_z: Callable[..., Any]) -> Callable[..., Any]:
        return jax.value_and_grad(lambda *x: log_z(*x).sum(), (0, 1))

    def with_dynamax(function: Callable[..., Any]) -> Callable[[], Any]:
        both = differentiated(lambda *x: chain.with_dynamax(function, *x).marginal_loglik)
        return chain.compiled(both, arrays)

    def with_torch(dtype: torch.dtype) -> Callable[[], Any]:
        crf, unary = chain.torch_crf(arrays, dtype)
        mask = torch.ones(unary.shape[:2], dtype=torch.bool)

        def call() -> Any:
            total, (marginals, counts) = torch_gradient(
                lambda: crf._compute_normalizer(unary, mask).sum(), unary, crf.transitions
            )
            return total, marginals.transpose(0, 1), counts

        return call

    rivals = ours(differentiated(lambda *x: hj.log_partition(hj.Chain(*x))), *arrays)
    rivals |= {"dynamax": with_dynamax(hmm_filter), "pytorch-crf": with_torch(torch.float32)}
    if arrays[0].size * shape.labels <= _MOST_MATRIX_ENTRIES:
        rivals["dynamax, parallel"] = with_dynamax(parallel_hmm_filter)
    return judged(race(rivals), with_torch(torch.float64)())


def viterbi(shape: chain.Shape) -> Contest:
    """The best path, checked by its score. dynamax has no parallel Viterbi."""
    arrays = chain.potentials(shape)
    rivals = ours(lambda *x: hj.argmax(hj.Chain(*x)), *arrays)
    rivals["dynamax"] = chain.compiled(partial(chain.with_dynamax, hmm_posterior_mode), arrays)
    with torch.inference_mode():
        crf, unary = chain.torch_crf(arrays, torch.float32)
        timings = race(rivals | {"pytorch-crf": partial(crf.decode, unary)})
    score = partial(hj.score, hj.Chain(*arrays))
    scored = {name: x._replace(answer=score(np.asarray(x.answer))) for name, x in timings.items()}
    return judged(scored, np.max([x.answer for x in scored.values()], 0), 1e-6)


def ctc(shape: tuple[int, ...]) -> Contest:
    """The value and gradient from unnormalised logits, checked against PyTorch in float64."""
    (batch, frames, size, symbols), rng = shape, np.random.default_rng(0)
    logits = rng.standard_normal((batch, frames, symbols), np.float32)
    labels = rng.integers(1, symbols, (batch, size))
    lengths, sizes = (rng.integers(3 * n // 4, n + 1, batch) for n in (frames, size))

    def with_torch(dtype: torch.dtype) -> Callable[[], Any]:
        x = torch.tensor(logits, dtype=dtype, requires_grad=True)
        given = torch.tensor(labels), lengths.tolist(), sizes.tolist()
        loss = partial(torch.nn.functional.ctc_loss, reduction="sum")
        return partial(torch_gradient, lambda: loss(x.log_softmax(2).transpose(0, 1), *given), x)

    both = jax.value_and_grad(lambda *x: hj.losses.ctc(*x).sum())
    rivals = ours(both, *jax.device_put((logits, lengths, labels, sizes)))
    timings = race(rivals | {"PyTorch": with_torch(torch.float32)})
    return judged(timings, with_torch(torch.float64)())


def lstm(shape: tuple[int, ...]) -> Contest:
    """A bidirectional layer's value and gradient beside PyTorch's, which on a GPU is cuDNN's."""
    *_, features, hidden = shape
    theirs = torch.nn.LSTM(features, hidden, batch_first=True, bidirectional=True)
    weights = {name: x.detach().cpu().numpy() for name, x in theirs.named_parameters()}
    params = {}
    for way, suffix in ("forward", "l0"), ("backward", "l0_reverse"):
        bias = weights[f"bias_ih_{suffix}"] + weights[f"bias_hh_{suffix}"]
        params[f"{way}_0_input"] = {"kernel": weights[f"weight_ih_{suffix}"].T, "bias": bias}
        params[f"{way}_0_recurrent"] = weights[f"weight_hh_{suffix}"].T
    x, mask = np.random.default_rng(0).standard_normal(shape[:3], np.float32), np.ones(shape[:2])

    def loss(x: Any, params: Any, mask: Any) -> Any:
        return (hj.nn.LSTM(hidden).apply({"params": params}, x, mask) ** 2).sum()

    rivals = ours(jax.value_and_grad(loss, (0, 1)), *jax.device_put((x, params, mask)))
    tensor = torch.tensor(x, requires_grad=True)
    rivals["PyTorch"] = partial(
        torch_gradient, lambda: (theirs(tensor)[0] ** 2).sum(), tensor, *theirs.parameters()
    )
    # The two lay their weights out differently, so only the inputs' gradient is compared.
    timings = {k: t._replace(answer=(t.answer[0], t.answer[1][0])) for k, t in race(rivals).items()}
    return judged(timings, timings["PyTorch"].answer, 1e-2)  # either may multiply in TF32


class Table(NamedTuple):
    """Markdown, and our speed-up over the fastest peer if there are peers."""

    text: str
    speedup: float | None = None


def beside_peers(
    contest: Callable[[Any], Contest], axes: str, shapes: Sequence[Any], small: Any, tiny: bool
) -> Table:
    """A contest on every shape, with the geometric mean of the speed-ups."""
    results = {shape: contest(shape) for shape in ([small] if tiny else shapes)}
    ratios = [
        min(x.steady for name, x in timings.items() if name not in BACKENDS)
        / timings["ours"].steady
        for timings, _ in results.values()
    ]
    text = against_peers(results.__getitem__, list(results), axes)
    return Table(text, statistics.geometric_mean(ratios))


def chunking(tiny: bool) -> Table:
    """Whole processes that train and test. The speed-up is that of PyTorch's network and epochs."""
    with tempfile.TemporaryDirectory() as name:
        folder, epochs = Path(name), 1 if tiny else 15
        if tiny:
            train = test = folder / "tiny.txt"
            train.write_text("the B-NP\ncat I-NP\nsat B-VP\n\n" * 40)
            data = [f"data={{train: {train}, test: {test}}}", "train.epochs=1"]
        else:
            train, test, data = *(registry.fetch("conll2000", x) for x in ("train", "test")), []
        script, predictions = Path(__file__).with_name("torch_tagger.py"), folder / "predictions"
        peer = whole_run.execute(
            sys.executable, script, train, test, predictions, "--epochs", epochs
        )
        scores = whole_run.execute(*whole_run.OURS, "score", predictions, "--json").output
        rows = [["PyTorch with pytorch-crf", json.loads(scores)["f1"], peer.seconds, 1.0]]
        networks = {
            "PyTorch's network": [*whole_run.SAME_NETWORK, f"train.epochs={epochs}"],
            "chunking as shipped": [],
        }
        for (network, changes), (who, backend) in itertools.product(
            networks.items(), BACKENDS.items()
        ):
            out = folder / str(len(rows))
            command = *whole_run.OURS, "train", "chunking", *changes, *data, "--out", out
            seconds = whole_run.execute("env", f"HYBRID_JAX_BACKEND={backend}", *command).seconds
            f1 = json.loads((out / "metrics.json").read_text())["test"]["f1"]
            rows.append([f"{who}: {network}", f1, seconds, peer.seconds / seconds])
    return Table(markdown(["system", "test F1", "whole run, s", "speed-up"], rows), rows[1][3])


def scans(tiny: bool) -> Table:
    """A chain's marginals and best path, by the sequential loop and by associative scans."""
    sizes = ((1, 32), (64, 4096), (4, 16, 48)) if GPU else ((1,), (20_000,), (2, 8))
    rows, both = [], jax.jit(lambda p: (p.marginals(), p.argmax()))
    for shape in [(1, 9, 2)] if tiny else itertools.product(*sizes):
        arrays = chain.potentials(chain.Shape(*shape))
        chains = {name: hj.Chain(*arrays, algorithm=name) for name in ("sequential", "parallel")}
        loop, scan = race({name: partial(both, p) for name, p in chains.items()}).values()
        np.testing.assert_allclose(loop.answer[0], scan.answer[0], atol=1e-4)
        rows.append([shape, *(milliseconds(x.steady) for x in (loop, scan))])
    return Table(markdown(["B, T, K", "sequential", "parallel"], rows))


TABLES = {
    "gradient": partial(beside_peers, chain_gradient, "B, T, K", CHAINS, chain.Shape(2, 6, 3)),
    "viterbi": partial(beside_peers, viterbi, "B, T, K", CHAINS, chain.Shape(2, 6, 3)),
    "ctc": partial(beside_peers, ctc, "B, T, U, V", ALIGNMENTS, (2, 12, 3, 5)),
    "lstm": partial(beside_peers, lstm, "rows, T, features, hidden", LSTMS, (2, 5, 3, 4)),
    "chunking": chunking,
    "scans": scans,
}
TARGETS = {"gradient": 10, "viterbi": 10, "ctc": 2, "lstm": 1, "chunking": 3}


def main() -> None:
    """Print the tables, and then each speed-up beside its target."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--tiny", action="store_true", help="only try the script out")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no table {unknown.pop()}; choose from {', '.join(TABLES)}")
    if GPU and not torch.cuda.is_available():
        parser.error("JAX has a GPU and PyTorch has none; install PyTorch's CUDA build")
    if GPU:
        torch.set_default_device("cuda")
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}, torch {torch.__version__}")
    if OBSTACLE:
        print(f"The Triton back end is left out: {OBSTACLE}.")

    rows = []
    for name in options.tables or TABLES:
        text, speedup = TABLES[name](options.tiny)
        print("", name, text, sep="\n", flush=True)
        if speedup is not None:
            rows.append([name, speedup, TARGETS[name], "yes" if speedup >= TARGETS[name] else "no"])
    if rows:
        print(markdown(["table", "speed-up", "target on a GPU", "met"], rows))


if __name__ == "__main__":
    main()

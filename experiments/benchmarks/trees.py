"""Trees beside torch-struct, supar and ufal.chu_liu_edmonds, and `mbr.choose` beside RapidFuzz.

    pip install --no-deps torch-struct supar ufal.chu_liu_edmonds
    python experiments/benchmarks/trees.py [TABLE ...]

It rewrites its tables in docs/benchmarks.md. Every answer is checked against ours in float64, which
the tests check against enumeration. A peer's wrong answer is marked †, and its time still counts.
"""

import importlib
import importlib.util
import sys
import types
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch_struct
from rapidfuzz.distance import Levenshtein
from run import write
from timing import Contest, against_peers, race
from ufal.chu_liu_edmonds import chu_liu_edmonds

import hybrid_jax as hj

SHAPES = [(32, 10), (32, 25), (32, 50), (8, 150)]  # sentences, words
CHART_SHAPES = [(32, 10), (8, 50), (1, 150)]  # or the peers take minutes
CANDIDATES = [(256, words, loss) for loss in ("edit_distance", "word_error") for words in (10, 40)]
LABELS = 8  # of a span
ROOT_PENALTY = 1e4  # which makes ufal's search, for any number of roots, take one


def supar_trees() -> types.ModuleType:
    """Its structures alone, without the parsers and the many libraries that those import."""
    folder = importlib.util.find_spec("supar").submodule_search_locations[0]
    for name, path in ("supar", folder), ("supar.utils", f"{folder}/utils"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [path]
    return importlib.import_module("supar.structs.tree")


supar = supar_trees()


def contest(rivals: dict[str, Callable], readers: dict[str, Callable], check: Callable) -> Contest:
    """Times each rival alone, and then reads its answer into our layout for the check."""
    timings = race(rivals, rounds=3, patience=0.3)
    answers = {name: readers.get(name, np.asarray)(t.answer) for name, t in timings.items()}
    return timings, {name: check(np.asarray(answer)) for name, answer in answers.items()}


def checker(build: Callable[[Any], hj.Structure], scores: np.ndarray, query: str) -> Callable:
    """Whether marginals are right to 1e-3, or whether labellings have the highest score."""

    def check(answer: np.ndarray) -> bool:
        with jax.enable_x64():
            p = build(scores.astype(np.float64))
            if query == "marginals":
                expected = p.bracket_marginals() if scores.ndim == 4 else hj.marginals(p)
                return np.allclose(answer, expected, atol=1e-3)
            return np.allclose(hj.score(p, answer), hj.score(p, hj.argmax(p)), atol=1e-3)

    return check


def dependencies(projective: bool, query: str, shape: tuple[int, int]) -> Contest:
    """Single-rooted trees. Each library gets the scores in its own layout beforehand."""
    (batch, words), word = shape, np.arange(shape[1])
    arcs = np.random.default_rng(0).normal(size=(batch, words, words + 1)).astype(np.float32)
    square = np.pad(arcs, [(0, 0), (1, 0), (0, 0)])
    by_head = arcs[..., 1:].swapaxes(1, 2).copy()
    by_head[:, word, word] = arcs[..., 0]
    penalised = square.astype(np.float64)
    penalised[..., 0] -= ROOT_PENALTY

    def from_torch_struct(parts: torch.Tensor) -> np.ndarray:
        parts = parts.detach().numpy().swapaxes(1, 2)
        table = np.concatenate([parts[:, word, word, None], parts * (1 - np.eye(words))], 2)
        return table if query == "marginals" else table.argmax(2)

    build = partial(hj.DependencyTree, projective=projective)
    ours, on_device = jax.jit(lambda x: getattr(hj, query)(build(x))), jnp.asarray(arcs)
    theirs = torch_struct.DependencyCRF if projective else torch_struct.NonProjectiveDependencyCRF
    supars = supar.DependencyCRF if projective else supar.MatrixTree
    rivals = {
        "ours": lambda: ours(on_device),
        "supar": lambda: getattr(supars(torch.tensor(square, requires_grad=True)), query),
    }
    if projective or query == "marginals":
        rivals["torch-struct"] = lambda: getattr(
            theirs(torch.tensor(by_head, requires_grad=projective).clone(), multiroot=False), query
        )
    else:
        rivals["ufal"] = lambda: [chu_liu_edmonds(sentence) for sentence in penalised]
    readers = {
        "supar": lambda x: x.detach()[:, 1:],
        "torch-struct": from_torch_struct,
        "ufal": lambda found: [heads[1:] for heads, _ in found],
    }
    return contest(rivals, readers, checker(build, arcs, query))


def constituents(query: str, shape: tuple[int, int]) -> Contest:
    """supar's trees have no labels, so its time includes reducing them, as its parsers would."""
    batch, words = shape
    spans = np.random.default_rng(0).normal(size=(batch, words, words, LABELS)).astype(np.float32)
    by_fenceposts = np.pad(spans, [(0, 0), (0, 1), (1, 0), (0, 0)])

    def with_supar() -> torch.Tensor:
        scores = torch.tensor(by_fenceposts, requires_grad=True)
        if query == "marginals":
            total = supar.ConstituencyCRF(scores.logsumexp(-1)).log_partition
        else:
            total = supar.ConstituencyCRF(scores.amax(-1)).max
        return torch.autograd.grad(total.sum(), scores)[0][:, :-1, 1:]

    def read(parts: torch.Tensor) -> np.ndarray:
        parts = parts.detach().numpy()
        labels = np.where(parts.any(-1), parts.argmax(-1), LABELS).reshape(batch, -1)
        return parts if query == "marginals" else labels

    function = hj.SpanTree.bracket_marginals if query == "marginals" else hj.argmax
    ours, on_device = jax.jit(lambda x: function(hj.SpanTree(x))), jnp.asarray(spans)
    rivals = {
        "ours": lambda: ours(on_device),
        "supar": with_supar,
        "torch-struct": lambda: getattr(torch_struct.TreeCRF(torch.tensor(spans)), query),
    }
    readers = {"supar": read, "torch-struct": read}
    return contest(rivals, readers, checker(hj.SpanTree, spans, query))


def candidates(shape: tuple[int, int, str]) -> Contest:
    """Noisy copies of one sentence, all different, compared by characters or by words."""
    (count, words, loss), rng = shape, np.random.default_rng(0)
    vocabulary = ["".join(rng.choice(list("abcdefghijklmnop"), 4)) for _ in range(1000)]
    noisy = np.where(rng.random((count, words)) < 0.5, 0, rng.integers(1000, size=(count, words)))
    texts = [" ".join(vocabulary[i] for i in (row + np.arange(words)) % 1000) for row in noisy]

    def loop() -> list[float]:
        items = texts if loss == "edit_distance" else [text.split() for text in texts]
        return [sum(Levenshtein.distance(a, b) for b in items) / count for a in items]

    rivals = {"ours": lambda: hj.mbr.choose(texts, loss).risks, "a loop over RapidFuzz": loop}
    return contest(rivals, {}, partial(np.allclose, loop()))


TREES = {
    "non-projective": (partial(dependencies, False), SHAPES),
    "projective": (partial(dependencies, True), CHART_SHAPES),
    "spans": (constituents, CHART_SHAPES),
}
TABLES = {
    f"{kind}-{query}": (partial(trees, query), shapes, "sentences, words")
    for kind, (trees, shapes) in TREES.items()
    for query in ("marginals", "argmax")
}
TABLES["choose"] = candidates, CANDIDATES, "candidates, words, loss"

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or TABLES:
        write(name, against_peers(*TABLES[name]))

"""Brute-force references, and the cases on which every structure is checked against them.

A reference lists every labelling with the count of each potential that it selects. Scores, and all
their derivatives, then follow from one matrix product in float64.
"""

import functools
import itertools
from dataclasses import dataclass

import jax
import numpy as np
from scipy.special import logsumexp

import hybrid_jax as hj


@dataclass
class Reference:
    """One example. `features[i]` counts the flattened potentials in `labellings[i]`."""

    labellings: np.ndarray
    features: np.ndarray
    potentials: np.ndarray
    size: int

    def __post_init__(self):
        used = self.features > 0
        self.scores = np.where(used, self.potentials, 0.0)
        self.scores = (self.scores * self.features).sum(1)
        self.log_partition = logsumexp(self.scores)
        self.p = np.exp(self.scores - self.log_partition)
        self.kept = self.labellings[0] >= 0
        self.allowed = self.scores > -np.inf
        self.one_hot = (self.labellings[..., None] == np.arange(self.size)).astype(float)
        self.marginals = np.einsum("n,ntk->tk", self.p, self.one_hot)
        self.mean = self.p @ self.features

    def index(self, labels):
        (found,) = np.flatnonzero((self.labellings == np.asarray(labels)).all(1))
        return found

    def covariance(self, values):
        """The gradient of E[values], for values that do not depend on the potentials."""
        return (self.p * values) @ (self.features - self.mean)

    def losses(self, unary_loss, pairwise_loss=None):
        """[predicted, true] over all labellings."""
        y = self.labellings[:, self.kept]
        total = unary_loss[y[:, None], y[None]].sum(-1)
        if pairwise_loss is not None:
            a, b = y[:, :-1], y[:, 1:]
            total = total + pairwise_loss[a[:, None], b[:, None], a[None], b[None]].sum(-1)
        return total


@dataclass
class Case:
    build: object  # potentials -> structure
    potentials: tuple
    references: list

    @property
    def structure(self):
        return self.build(*self.potentials)

    def gradient(self, function):
        """The flattened gradient of the sum of function(structure)."""
        return flat(jax.jit(jax.grad(lambda x: function(self.build(*x)).sum()))(self.potentials))

    def some_labels(self):
        """An allowed labelling of each example that is not its best, with -100 under the mask."""
        labels = [
            r.labellings[np.argsort(-r.scores)[min(2, r.allowed.sum() - 1)]]
            for r in self.references
        ]
        return np.where(np.array(labels) < 0, -100, labels)


def flat(arrays):
    return np.concatenate([np.asarray(x, float).ravel() for x in arrays])


def _places(potentials):
    """For each array, the index of each entry in `flat(potentials)`."""
    ends = np.cumsum([x.size for x in potentials])
    return [
        np.arange(end - x.size, end).reshape(x.shape)
        for x, end in zip(potentials, ends, strict=True)
    ]


def _reference(paths, potentials, size):
    values = flat(potentials)
    features = [np.bincount(np.array(used, int), minlength=len(values)) for _, used in paths]
    return Reference(np.array([labels for labels, _ in paths]), np.array(features), values, size)


def chain_case(potentials, mask=None, algorithm="auto"):
    batch, length, size = potentials[0].shape
    unary, pairwise, start, end = _places(potentials)
    pairwise = np.broadcast_to(pairwise, (batch, length - 1, size, size))
    references = []
    for b in range(batch):
        kept = np.arange(length) if mask is None else np.flatnonzero(mask[b])
        paths = []
        for y in itertools.product(range(size), repeat=len(kept)):
            labels = np.full(length, -1)
            labels[kept] = y
            used = [unary[b, t, k] for t, k in zip(kept, y, strict=True)]
            used += [pairwise[b, t - 1, i, j] for t, i, j in zip(kept[1:], y, y[1:], strict=False)]
            paths.append((labels, used + ([start[y[0]], end[y[-1]]] if y else [])))
        references.append(_reference(paths, potentials, size))
    return Case(lambda *x: hj.Chain(*x, mask=mask, algorithm=algorithm), potentials, references)


def semi_markov_case(potentials, lengths):
    _, length, longest, types = potentials[0].shape
    segments, pairwise, start, end = _places(potentials)

    def cuts(b, t, previous):
        if t == lengths[b]:
            yield [-1] * (length - t), [] if previous is None else [end[previous]]
        for extra, k in itertools.product(range(min(longest, lengths[b] - t)), range(types)):
            entry = start[k] if previous is None else pairwise[previous, k]
            for labels, used in cuts(b, t + extra + 1, k):
                yield (
                    [2 * k, *[2 * k + 1] * extra, *labels],
                    [entry, segments[b, t, extra, k], *used],
                )

    references = [
        _reference(list(cuts(b, 0, None)), potentials, 2 * types) for b in range(len(lengths))
    ]
    return Case(lambda *x: hj.SemiMarkov(*x, lengths=np.array(lengths)), potentials, references)


def state_graph_case():
    """Four states that emit three outputs; states 0 and 1 reach 2 and 3 through a junction."""
    sources, feeders, lengths = (
        np.array([[0, 0, 4, 4], [3, 1, 2, 2]]),
        np.array([[0], [1]]),
        [5, 3, 1, 0],
    )
    outputs, potentials = np.array([0, 1, 2, 1]), normal(2, (4, 5, 3), 4, 4, (2, 4), (2, 1))
    potentials[0][1, 3:], potentials[0][0, 2, 0], potentials[1][3] = np.nan, -np.inf, -np.inf
    scores, start, end, weights, feeder_weights = _places(potentials)
    routes = {(s, t): [weights[d, t]] for (d, t), s in np.ndenumerate(sources) if s < 4}
    routes |= {(s, t): [feeder_weights[s, 0], weights[0, t]] for s in (0, 1) for t in (2, 3)}
    references = []
    for b, length in enumerate(lengths):
        paths = []
        for y in itertools.product(range(4), repeat=length):
            if all(pair in routes for pair in itertools.pairwise(y)):
                used = [scores[b, t, outputs[state]] for t, state in enumerate(y)]
                used += [index for pair in itertools.pairwise(y) for index in routes[pair]]
                paths.append(
                    ([*y, *[-1] * (5 - length)], used + ([start[y[0]], end[y[-1]]] if y else []))
                )
        references.append(_reference(paths, potentials, 4))

    def build(scores, start, end, weights, feeder_weights):
        graph = hj.Graph(outputs, start, end, weights, sources, feeder_weights, feeders)
        return hj.StateGraph(scores, graph, np.array(lengths))

    return Case(build, potentials, references)


def normal(seed, *shapes):
    rng = np.random.default_rng(seed)
    return tuple(rng.normal(size=shape).astype(np.float32) for shape in shapes)


MASK = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [1, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0] * 5], bool)


def _chain(table, mask, batch, *, comeback=False, algorithm="auto"):
    unary, pairwise, start, end = normal(0, (batch, 5, 3), table, 3, 3)
    pairwise[..., 0, 2] = start[2] = -np.inf  # IOB2 over O, B, I
    unary[1, 3, 1] = -np.inf
    if comeback:  # B I ties with the best from 100 nats behind, which the fast path cannot follow
        unary[0, 1, 1:] -= 100
        unary[0, 2, :2] -= 100
    if mask is not None:
        unary[~mask] = np.nan
    return chain_case((unary, pairwise, start, end), mask, algorithm)


def _semi_markov():
    segments, pairwise, start, end = normal(1, (4, 5, 3, 2), (2, 2), 2, 2)
    segments[:, :, 1:, 0] = segments[0, 1, 0, 1] = pairwise[1, 1] = -np.inf
    segments[1, 3:] = segments[1, 2, 1:] = np.nan
    return semi_markov_case((segments, pairwise, start, end), [5, 3, 1, 0])


def graph_case(num_states, scopes, potentials, wrap=lambda graph: graph):
    """`potentials` is the unary [batch, V, max K], and then a table for each group of `scopes`."""
    unary, *tables = _places(potentials)
    references = []
    for b in range(len(unary)):
        paths = []
        for y in itertools.product(*map(range, num_states)):
            used = [unary[b, v, k] for v, k in enumerate(y)]
            for group, table in zip(scopes, tables, strict=True):
                shape = len(unary), len(group), *(num_states[v] for v in group[0])
                table = np.broadcast_to(table, shape)
                used += [table[b, f, *(y[v] for v in scope)] for f, scope in enumerate(group)]
            paths.append((y, used))
        references.append(_reference(paths, potentials, max(num_states)))

    def build(unary, *tables):
        return wrap(hj.FactorGraph(num_states, list(map(hj.Factors, scopes, tables)), unary=unary))

    return Case(build, potentials, references)


def _cycles():
    """Mixed state counts, a shared table, a table for each example, and three variables in one."""
    scopes = [[0, 1], [1, 3], [3, 0]], [[2, 1], [4, 3]], [[4, 0, 2]]
    potentials = normal(3, (4, 5, 3), (3, 3), (4, 2, 2, 3), (1, 2, 3, 2))
    potentials[1][0, 2] = potentials[2][1, 0, 1, 1] = potentials[3][0, 1, 1, 0] = -np.inf
    return graph_case([3, 3, 2, 3, 2], scopes, potentials)


def _loopy_tree():
    scopes = [[1, 0], [3, 1]], [[2, 3, 4]], [[2]]
    potentials = normal(4, (4, 5, 3), (2, 3, 3), (4, 1, 2, 3, 2), (2,))
    potentials[1][0, 0, :2] = potentials[1][1, 2] = potentials[2][0, 0, 1, 1, 0] = -np.inf
    return graph_case([3, 3, 2, 3, 2], scopes, potentials, lambda graph: hj.Loopy(graph, 5, 0))


def is_tree(heads, projective, single_root):
    """By the definitions: every word descends from the root, and from any head that spans it."""

    def ancestors(word):
        for _ in heads:
            word = heads[word - 1] if word else 0
            yield word

    words = range(1, len(heads) + 1)
    if not all(0 in ancestors(word) for word in words) or (single_root and heads.count(0) > 1):
        return False
    arcs = zip(words, heads, strict=True)
    between = [
        (head, x) for word, head in arcs for x in range(min(word, head) + 1, max(word, head))
    ]
    return not projective or all(head in ancestors(word) for head, word in between)


@functools.cache
def _trees(length, projective, single_root):
    every = itertools.product(range(length + 1), repeat=length)
    return [heads for heads in every if is_tree(heads, projective, single_root)]


def dependency_case(arcs, lengths, projective, single_root):
    (places,), words, references = _places([arcs]), arcs.shape[1], []
    for b, length in enumerate(lengths):
        paths = [
            ([*heads, *[-1] * (words - length)], [places[b, m, h] for m, h in enumerate(heads)])
            for heads in _trees(length, projective, single_root)
        ]
        references.append(_reference(paths, [arcs], words + 1))
    options = np.array(lengths), projective, single_root
    return Case(lambda arcs: hj.DependencyTree(arcs, *options), (arcs,), references)


def _dependencies(*, projective, single_root):
    (arcs,) = normal(5, (4, 5, 6))
    arcs[0, 0, 2:4] = arcs[0, 2, 0] = arcs[0, 4, :2] = arcs[0, 3, 2] = arcs[1, 2, 1] = -np.inf
    arcs[1, 3:] = arcs[1, :, 4:] = arcs[0, 1, 2] = np.nan
    return dependency_case(arcs, [5, 3, 1, 0], projective, single_root)


def labelled_case(arcs, lengths, projective=False, single_root=True):
    (places,), (_, words, _, size), references = _places([arcs]), arcs.shape, []
    for b, length in enumerate(lengths):
        every = itertools.product(
            _trees(length, projective, single_root), itertools.product(range(size), repeat=length)
        )
        paths = []
        for heads, relations in every:
            taken = list(zip(heads, relations, strict=True))
            labels = [*(h * size + r for h, r in taken), *[-1] * (words - length)]
            paths.append((labels, [places[b, m, *arc] for m, arc in enumerate(taken)]))
        references.append(_reference(paths, [arcs], (words + 1) * size))
    options = np.array(lengths), projective, single_root
    return Case(lambda arcs: hj.LabelledTree(arcs, *options), (arcs,), references)


def _labelled():
    (arcs,) = normal(5, (4, 4, 5, 2))
    arcs[0, 0, 2:4] = arcs[0, 2, 0] = arcs[0, 3, :2, 1] = arcs[1, 2, 1, 0] = -np.inf
    arcs[1, 3:] = arcs[1, :, 4:] = arcs[0, 1, 2] = np.nan
    return labelled_case(arcs, [4, 3, 1, 0])


def span_tree_case(spans, lengths):
    (places,), (_, words, _, absent), references = _places([spans]), spans.shape, []

    def trees(first, last):
        for label in range(absent):
            if first == last:
                yield [(first, last, label)]
            for cut in range(first, last):
                for left, right in itertools.product(trees(first, cut), trees(cut + 1, last)):
                    yield [(first, last, label), *left, *right]

    for b, length in enumerate(lengths):
        paths = []
        for brackets in trees(0, length - 1) if length else [[]]:
            labels = np.full((words, words), -1)
            labels[np.triu_indices(length)] = absent
            for first, last, label in brackets:
                labels[first, last] = label
            paths.append((labels.ravel(), [places[b, *bracket] for bracket in brackets]))
        references.append(_reference(paths, [spans], absent + 1))
    return Case(lambda spans: hj.SpanTree(spans, np.array(lengths)), (spans,), references)


def _span_tree():
    (spans,) = normal(6, (4, 4, 4, 2))
    spans[0, 1, 2, 0] = spans[0, 0, 0, 1] = spans[0, 1, 3] = spans[1, 1, 1, 1] = -np.inf
    spans[1, :, 3] = spans[0, 2, 1] = np.nan
    return span_tree_case(spans, [4, 3, 1, 0])


_CASES = {
    "chain": lambda: _chain((3, 3), MASK, 5),
    "chain-fallback": lambda: _chain((3, 3), MASK, 5, comeback=True),
    "semi-markov": _semi_markov,
    "state-graph": state_graph_case,
    "factor-graph": _cycles,
    "batch-first": lambda: _chain((3, 3), None, 2),
    "table-per-example": lambda: _chain((5, 1, 3, 3), MASK, 5),
    "table-per-position": lambda: _chain((4, 3, 3), MASK, 5),
    "table-per-edge": lambda: _chain((5, 4, 3, 3), MASK, 5),
    "table-per-edge-fallback": lambda: _chain((5, 4, 3, 3), MASK, 5, comeback=True),
}
_FURTHER = {
    "loopy-tree": _loopy_tree,
    "parallel": lambda: _chain((3, 3), MASK, 5, comeback=True, algorithm="parallel"),
    "parallel-per-edge": lambda: _chain((5, 4, 3, 3), MASK, 5, algorithm="parallel"),
}
_TREES = {
    "non-projective": lambda: _dependencies(projective=False, single_root=True),
    "projective": lambda: _dependencies(projective=True, single_root=True),
    "labelled-tree": _labelled,
    "span-tree": _span_tree,
}
ALL_CASES, TREE_CASES = list(_CASES), list(_TREES)
MAIN_CASES = ALL_CASES[:5]


@functools.cache
def get_case(name):
    return (_CASES | _TREES | _FURTHER)[name]()


def close(actual, expected, tolerance=5e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)

"""The best non-projective trees: Chu-Liu-Edmonds, in Tarjan's (1977) form for dense graphs.

A path follows best heads until it reaches the root or an earlier path. Whenever it meets itself,
the cycle becomes one group, whose score for a head is the best that a member gains by changing to
it. For a single root, a group takes the root only if it has no other head (Gabow and Tarjan 1984).

Scores are laid out as in `matrix_tree`.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hybrid_jax.structures import kernels
from hybrid_jax.structures.trees import sentences
from hybrid_jax.structures.trees.sentences import at, like, put


class _Groups(NamedTuple):
    """The nodes, and after them the cycles in the order in which they were found."""

    # A group's own words score +inf, which marks them in every group that it becomes part of.
    scores: Float[Array, "groups nodes"]
    head: Int[Array, " groups"]  # the best one outside the group
    best: Float[Array, " groups"]  # the score of that head
    before: Int[Array, " groups"]  # the group that precedes this one on its path
    cycle: Int[Array, " groups"]  # the group that this one became part of, or 0
    path: Int[Array, " groups"]  # the word at which the path that reached this word began, or 0
    found: Int[Array, ""]  # how many groups there are


def _best_head(row: Array, single_root: bool) -> tuple[Array, Array]:
    outside = jnp.where(row == jnp.inf, -jnp.inf, row)
    if single_root:
        outside = jnp.where(jnp.arange(len(row)) == 0, -jnp.inf, outside)
    head = kernels.argmax(outside, 0)
    head = jnp.where(at(outside, head) == -jnp.inf, 0, head)
    return head, at(row, head)


def _contract(scores: Array, length: Array, single_root: bool) -> _Groups:
    nodes = len(scores)

    def advance(state: tuple[_Groups, Array, Array]) -> tuple[_Groups, Array, Array]:
        """Give the group at the end of the path its head, and move on to the next group."""
        groups, group, start = state
        head, best = _best_head(at(groups.scores, group), single_root)
        groups = groups._replace(
            head=put(groups.head, head, group), best=put(groups.best, best, group)
        )
        reached = at(groups.path, head)
        closes, is_new = reached == start, (reached == 0) & (head > 0)

        def absorb(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            row, cycle, member = state
            gains = at(groups.scores, member) - at(groups.best, member)
            cycle = put(cycle, groups.found, member)
            return kernels.larger(row, gains), cycle, at(groups.before, member)

        row, cycle, before = jax.lax.while_loop(
            lambda state: closes & (at(state[0], head) < jnp.inf),
            absorb,
            (jnp.full_like(scores[0], -jnp.inf), groups.cycle, group),
        )
        following = jnp.where(closes, groups.found, jnp.where(is_new, head, 0))
        groups = groups._replace(
            scores=put(groups.scores, row, groups.found),
            before=put(groups.before, before, following),
            cycle=cycle,
            path=put(groups.path, jnp.where(is_new, start, reached), head),
            found=groups.found + closes.astype(jnp.int32),
        )
        return groups, following, start

    def follow(start: Array, groups: _Groups) -> _Groups:
        reached = at(groups.path, start)
        groups = groups._replace(path=put(groups.path, jnp.where(reached, reached, start), start))
        state = groups, jnp.where(reached, 0, start), start
        return jax.lax.while_loop(lambda state: state[1] > 0, advance, state)[0]

    own = jnp.where(jnp.eye(nodes, dtype=bool), jnp.inf, scores)
    table = jnp.concatenate([own, jnp.zeros_like(own)])
    none, zeros = jnp.zeros(2 * nodes, jnp.int32), jnp.zeros(2 * nodes, scores.dtype)
    groups = _Groups(table, none, zeros, none, none, none, jnp.int32(nodes))
    return jax.lax.fori_loop(jnp.int32(1), length + 1, follow, like(length, groups))


def _expand(groups: _Groups) -> Int[Array, " nodes"]:
    """From the last cycle to the first, the member that gains most takes its cycle's head."""

    def settle(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (heads, broken), group = state, groups.found - 1 - step
        cycle = at(groups.cycle, group)
        head = at(heads, cycle)
        gain = at(groups.scores, group, head) - at(groups.best, group)
        takes = (cycle > 0) & ~at(broken, cycle) & (gain >= at(groups.scores, cycle, head))
        heads = put(heads, jnp.where(takes, head, at(groups.head, group)), group)
        return heads, put(broken, takes | at(broken, cycle), cycle)

    state = groups.head, groups.head < 0
    heads, _ = jax.lax.fori_loop(jnp.int32(0), groups.found - 1, settle, state)
    return heads[: groups.scores.shape[1]]


def best(
    scores: Float[Array, "batch nodes nodes"], lengths: Int[Array, " batch"], *, single_root: bool
) -> tuple[Int[Array, "batch nodes"], Float[Array, " batch"]]:
    """Each node's head in the best tree, and the tree's score: -inf if there is no tree."""
    heads = sentences.in_turn(lambda x, n: _expand(_contract(x, n, single_root)), scores, lengths)
    is_word = _is_word(scores.shape[1], lengths[:, None])
    arcs = jnp.take_along_axis(scores, heads[..., None], 2, mode="promise_in_bounds")[..., 0]
    totals = jnp.where(is_word, arcs, 0).sum(1)
    if single_root:
        totals = jnp.where((is_word & (heads == 0)).sum(1) > 1, -jnp.inf, totals)
    return heads, totals


def _is_word(nodes: int, lengths: Array) -> Bool[Array, "batch nodes"]:
    node = jnp.arange(nodes)[None]
    return (node > 0) & (node <= lengths)


def k_best(
    scores: Float[Array, "nodes nodes"], length: Int[Array, ""], k: int, *, single_root: bool
) -> Int[Array, "k nodes"]:
    """One sentence's k best trees, and -1 past the last (Lawler 1972).

    Each tree is the best of a set, which is given by the arcs that it allows. The rest of that set
    splits by the first word whose head differs, and the best tree of each part joins the queue.
    """
    search, node = partial(best, single_root=single_root), jnp.arange(len(scores))
    is_word = _is_word(len(scores), length)[0]

    def part(allowed: Array, tree: Array, word: Array) -> Bool[Array, "nodes nodes"]:
        same, dependent = node[None] == tree[:, None], node[:, None]
        return allowed & jnp.where(dependent < word, same, (dependent > word) | ~same)

    def pop(queue: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, ...], Array]:
        totals, trees, sets = queue
        parts = jax.vmap(part, (None, None, 0))(sets[0], trees[0], node)
        lengths = jnp.where(is_word, length, 0)
        new_trees, new_totals = search(jnp.where(parts, scores[None], -jnp.inf), lengths)
        new_totals = jnp.where(is_word & (totals[0] > -jnp.inf), new_totals, -jnp.inf)
        pairs = zip(queue, (new_totals, new_trees, parts), strict=True)
        merged = [jnp.concatenate([old[1:], new]) for old, new in pairs]
        order = jax.lax.top_k(merged[0], k)[1]
        return tuple(x[order] for x in merged), jnp.where(totals[0] > -jnp.inf, trees[0], -1)

    tree, total = search(scores[None], length[None])
    totals = jnp.where(jnp.arange(k) == 0, total, -jnp.inf)
    queue = totals, jnp.repeat(tree, k, 0), jnp.ones((k, *scores.shape), bool)
    return jax.lax.scan(pop, like(length, queue), length=k)[1]  # type: ignore[arg-type]

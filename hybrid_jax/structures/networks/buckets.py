"""Bucket elimination in NumPy (Dechter 1999), for many rows of evidence at once.

A real network's cliques have dozens of shapes, and each query prunes it differently. XLA would
compile for seconds or minutes what takes milliseconds to run, so this does without it. The orders
are those of `FactorGraph`, which stays the way to differentiate a network or run it on a device.

Every table here has a last axis for the rows, of size 1 where they all agree.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.structures.factor_graph.ordering import TooWide, orders
from hybrid_jax.structures.networks.model import (
    MISSING,
    Factor,
    Floats,
    Model,
    Scope,
    States,
    log,
    observed,
)

_WORTH_ANOTHER_ORDER = 2**10  # entries for each variable; fewer take less time to sum than to plan
_WORTH_ANOTHER_PLAN = 2**22  # entries for one row, past which rows are planned for by pattern
_BLOCK = 2**21  # entries held for one block of rows
_TABLES_HELD = 8  # all the tables of one row may hold so many times `max_table` entries


class Arithmetic(NamedTuple):
    """How to work with probabilities that are held in one form."""

    from_logs: Callable[[Floats], Floats]
    to_logs: Callable[[Floats], Floats]
    times: Callable[[Floats, Floats], Floats]
    total: Callable[[Floats], Floats]  # over the first axis
    share: Callable[[Floats, Floats, Floats], Floats]  # part / whole * weight, as a plain number


def _finite(logs: Floats) -> Floats:
    return np.where(logs == -np.inf, 0, logs)


def _logsumexp(logs: Floats) -> Floats:
    peak = _finite(logs.max(0))
    return log(np.exp(logs - peak).sum(0)) + peak


def _plain_share(part: Floats, whole: Floats, weight: Floats) -> Floats:
    return part * (weight / np.where(whole > 0, whole, 1))


def _log_share(part: Floats, whole: Floats, weight: Floats) -> Floats:
    return np.exp(part - _finite(whole)) * weight


_PLAIN = Arithmetic(np.exp, log, np.multiply, np.add.reduce, _plain_share)
_LOGS = Arithmetic(np.asarray, np.asarray, np.add, _logsumexp, _log_share)


class Plan(NamedTuple):
    """Which tables take part, and the order in which their variables go."""

    factors: list[Factor]
    fixed: frozenset[int]  # observed in every row, so that the tables are cut and not summed
    cliques: dict[int, Scope]  # each other variable, then those it meets, in the order they go
    entries: int

    def free(self, scope: Scope) -> Scope:
        """The variables of a scope that are not fixed."""
        return tuple(v for v in scope if v not in self.fixed)


@functools.lru_cache(maxsize=256)
def _cheapest(
    sizes: tuple[int, ...], scopes: tuple[Scope, ...], limit: int, last: frozenset[int]
) -> tuple[int, list[Scope]]:
    """The entries in all the tables of the best order found, and its cliques."""
    found = []
    for order in orders(sizes, scopes, limit, last):
        found.append((sum(math.prod(sizes[v] for v in clique) for clique in order), order))
        if found[-1][0] <= _WORTH_ANOTHER_ORDER * len(sizes):
            break
    entries, order = min(found)
    if entries > _TABLES_HELD * limit:
        raise TooWide(entries, f"more than {_TABLES_HELD} times max_table at once, in tables")
    when = {clique[0]: time for time, clique in enumerate(order)}
    return entries, [tuple(sorted(clique, key=when.__getitem__)) for clique in order]


def _plan(model: Model, evidence: States, wanted: Sequence[Scope], last: Collection[int]) -> Plan:
    kept = model.bearing_on([*observed(evidence), *(v for scope in wanted for v in scope)])
    factors = [model.factors[v] for v in kept] if model.directed else list(model.factors)
    always = (evidence != MISSING).all(0).tolist()
    fixed = frozenset(v for v in kept if always[v] or model.sizes[v] == 1)
    free = [v for v in kept if v not in fixed]
    number = {v: place for place, v in enumerate(free)}
    scopes = [*(factor.scope for factor in factors), *wanted]
    links = (tuple(number[v] for v in scope if v in number) for scope in scopes)
    entries, cliques = _cheapest(
        tuple(model.sizes[v] for v in free),
        tuple(link for link in links if len(link) > 1),
        model.max_table,
        frozenset(number[v] for v in last if v in number),
    )
    order = {free[clique[0]]: tuple(free[v] for v in clique) for clique in cliques}
    return Plan(factors, fixed, order, entries)


def blocks(
    model: Model, evidence: States, wanted: Sequence[Scope], last: Collection[int] = ()
) -> Iterator[tuple[NDArray[np.intp], Plan]]:
    """The rows, in blocks that fit in memory, each with a plan that covers the `wanted` scopes.

    One plan serves all rows if it is cheap. Otherwise rows that observe the same variables get a
    plan of their own, since whatever is observed narrows the tables.
    """
    if not len(evidence):
        return
    missing = evidence == MISSING
    alike = (missing == missing[0]).all()
    try:
        shared = _plan(model, evidence, wanted, last)
    except TooWide:
        if alike:
            raise
        shared = None
    if shared and not alike and shared.entries > _WORTH_ANOTHER_PLAN:
        shared = None
    groups = [np.arange(len(evidence))]
    if shared is None:
        patterns = np.unique(missing, axis=0, return_inverse=True)[1].ravel()
        groups = np.split(patterns.argsort(), np.bincount(patterns).cumsum()[:-1])
    for rows in groups:
        plan = shared or _plan(model, evidence[rows], wanted, last)
        step = max(_BLOCK // (plan.entries + len(model.sizes)), 1)
        for start in range(0, len(rows), step):
            yield rows[start : start + step], plan


def _aligned(factor: Factor, clique: Scope) -> Floats:
    """The table with its axes in the clique's order, and of size 1 for what it lacks."""
    axes = [factor.scope.index(v) for v in clique if v in factor.scope]
    shape = [factor.table.shape[factor.scope.index(v)] if v in factor.scope else 1 for v in clique]
    return np.ascontiguousarray(factor.table.transpose(*axes, -1)).reshape(*shape, -1)


def _summed_to(factor: Factor, scope: Scope) -> Floats:
    """The table summed over all other variables, with its axes in the order of `scope`."""
    table, left = factor.table, list(factor.scope)
    for variable in factor.scope:  # one axis at a time from the front, which adds whole slabs
        if variable not in scope:
            table = table.sum(left.index(variable))
            left.remove(variable)
    return table.transpose(*map(left.index, scope), -1)


class Posterior:
    """One block of rows with every variable eliminated, which leaves each given the later ones.

    Args:
        model: the network.
        plan: from `blocks`.
        evidence: the block's rows.
        maximised: variables that are maximised and not summed; the plan must have them last.
        scores: further logs for single variables, each [states, rows].
    """

    log_total: Floats  # for each row, the log of the sum of all that agrees with it

    def __init__(
        self,
        model: Model,
        plan: Plan,
        evidence: States,
        maximised: Collection[int] = (),
        scores: Sequence[Factor] = (),
    ) -> None:
        self.plan, self._sizes, self._evidence = plan, model.sizes, evidence
        self.states = np.maximum(evidence, 0)  # right for every fixed variable
        self._when = {v: time for time, v in enumerate(plan.cliques)}
        if not maximised:
            # Plain numbers are several times faster than logs, and as right unless one overflows
            # or underflows, which the processor reports.
            try:
                with np.errstate(under="raise", over="raise"):
                    self._eliminate(_PLAIN, maximised, scores)
                return
            except FloatingPointError:
                pass
        self._eliminate(_LOGS, maximised, scores)

    def _tables(self, arithmetic: Arithmetic) -> Iterator[Factor]:
        """The plan's tables cut at the fixed states, and one for each other variable's evidence."""
        for scope, logs in self.plan.factors:
            table, free = arithmetic.from_logs(logs), self.plan.free(scope)
            fixed = [v for v in scope if v not in free]
            table = table.transpose([scope.index(v) for v in (*free, *fixed)])
            yield Factor(free, table[..., *self.states.T[fixed]] if fixed else table[..., None])
        one, zero = arithmetic.from_logs(np.array([0, -np.inf]))
        seen = set(observed(self._evidence))
        for variable in self.plan.cliques:
            column = self._evidence[:, variable] if variable in seen else np.array([MISSING])
            agrees = (np.arange(self._sizes[variable])[:, None] == column) | (column == MISSING)
            yield Factor((variable,), np.where(agrees, one, zero))

    def _first(self, scope: Scope) -> int:
        return min(scope, key=self._when.__getitem__)

    def _eliminate(
        self, arithmetic: Arithmetic, maximised: Collection[int], scores: Sequence[Factor]
    ) -> None:
        buckets: dict[int, list[Factor]] = {v: [] for v in self.plan.cliques}
        self._share, self._steps = arithmetic.share, {}
        self.log_total = np.zeros(len(self._evidence))

        def place(factor: Factor) -> None:
            if factor.scope:
                buckets[self._first(factor.scope)].append(factor)
            else:
                self.log_total += arithmetic.to_logs(factor.table)

        for factor in self._tables(arithmetic):
            place(factor)
        for scope, logs in scores:
            if self.plan.free(scope):
                place(Factor(scope, arithmetic.from_logs(logs)))
        for variable, clique in self.plan.cliques.items():
            tables = sorted((_aligned(x, clique) for x in buckets.pop(variable)), key=np.size)
            joint = functools.reduce(arithmetic.times, tables)
            if joint.shape[:-1] != (shape := tuple(self._sizes[v] for v in clique)):
                joint = np.broadcast_to(joint, (*shape, joint.shape[-1]))
            message = joint.max(0) if variable in maximised else arithmetic.total(joint)
            self._steps[variable] = joint, message
            place(Factor(clique[1:], message))

    def conditional(self, variable: int) -> Factor:
        """The variable given the rest of its clique; if it is maximised, 1 at its best states."""
        return Factor(self.plan.cliques[variable], self._share(*self._steps[variable], np.ones(1)))

    def marginals(self, scopes: Sequence[Scope]) -> list[Floats]:
        """The joint distribution of each scope's free variables, as [*states, rows]."""
        scopes, needed = [self.plan.free(scope) for scope in scopes], set()
        for scope in scopes:
            while scope and (variable := self._first(scope)) not in needed:
                needed.add(variable)
                scope = self.plan.cliques[variable][1:]
        known: dict[int, dict[Scope, Floats]] = {}  # each clique's belief, and the sums made of it

        def marginal(scope: Scope) -> Floats:
            if not scope:
                return np.ones(1)
            tables = known[self._first(scope)]
            source = min((x for x in tables if set(x) >= set(scope)), key=lambda x: tables[x].size)
            return tables.setdefault(scope, _summed_to(Factor(source, tables[source]), scope))

        for variable in sorted(needed, key=self._when.__getitem__, reverse=True):
            clique = self.plan.cliques[variable]
            known[variable] = {clique: self._share(*self._steps[variable], marginal(clique[1:]))}
        rows = len(self._evidence)
        return [np.broadcast_to(x, (*x.shape[:-1], rows)) for x in map(marginal, scopes)]

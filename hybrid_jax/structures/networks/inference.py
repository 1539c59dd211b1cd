"""The questions that a network answers, by number. Impossible rows raise `Impossible`."""

import graphlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.structures.factor_graph.ordering import TooWide
from hybrid_jax.structures.networks.buckets import Plan, Posterior, blocks
from hybrid_jax.structures.networks.model import (
    MISSING,
    Factor,
    Floats,
    Model,
    Scope,
    States,
    observed,
)

Rows = NDArray[np.intp]


class Impossible(Exception):
    """Holds the number of a row of evidence whose probability is 0."""


def _possible(rows: Rows, posterior: Posterior) -> Posterior:
    for row in rows[posterior.log_total == -np.inf]:
        raise Impossible(int(row))
    return posterior


def _posteriors(
    model: Model, evidence: States, wanted: Sequence[Scope]
) -> Iterator[tuple[Rows, Posterior]]:
    for rows, plan in blocks(model, evidence, wanted):
        yield rows, _possible(rows, Posterior(model, plan, evidence[rows]))


def log_totals(model: Model, evidence: States) -> Floats:
    """For each row, the log of the summed weight of the assignments that agree with it."""
    totals = np.zeros(len(evidence))
    for rows, plan in blocks(model, evidence, []):
        totals[rows] = Posterior(model, plan, evidence[rows]).log_total
    return totals


def _fixed_first(plan: Plan, scope: Scope) -> tuple[list[int], list[int]]:
    """The fixed variables of a scope, and the order of its axes that puts them first."""
    fixed = [v for v in scope if v in plan.fixed]
    return fixed, [scope.index(v) for v in (*fixed, *plan.free(scope))]


def marginals(model: Model, evidence: States, scopes: Sequence[Scope]) -> list[Floats]:
    """The joint distribution of each scope, as [*states, rows]."""
    results = [np.zeros((*(model.sizes[v] for v in scope), len(evidence))) for scope in scopes]
    try:
        for rows, posterior in _posteriors(model, evidence, scopes):
            for scope, result, table in zip(
                scopes, results, posterior.marginals(scopes), strict=True
            ):
                fixed, axes = _fixed_first(posterior.plan, scope)
                cells = (rows, *posterior.states.T[fixed])
                result.transpose(-1, *axes)[cells] = np.moveaxis(table, -1, 0)
    except TooWide:
        if len(scopes) < 2 or not model.directed:
            raise
        # Fewer variables have fewer ancestors, and so may be narrow enough.
        halves = scopes[: len(scopes) // 2], scopes[len(scopes) // 2 :]
        return [table for half in halves for table in marginals(model, evidence, half)]
    return results


def expected_counts(
    model: Model, evidence: States, weights: Floats, scopes: Sequence[Scope]
) -> tuple[list[Floats], float]:
    """Each scope's distribution summed over the weighted rows, and their log-likelihood."""
    results, likelihood = [np.zeros([model.sizes[v] for v in scope]) for scope in scopes], 0.0
    for rows, posterior in _posteriors(model, evidence, scopes):
        likelihood += float(posterior.log_total @ weights[rows])
        for scope, result, table in zip(scopes, results, posterior.marginals(scopes), strict=True):
            fixed, axes = _fixed_first(posterior.plan, scope)
            if fixed:
                counts = np.moveaxis(table * weights[rows], -1, 0)
                np.add.at(result.transpose(axes), tuple(posterior.states.T[fixed]), counts)
            else:
                result += table @ weights[rows]
    return results, likelihood


def _assign(
    states: States, rows: Rows, steps: Iterable[Factor], choose: Callable[[Floats], NDArray]
) -> States:
    """Choose each step's first variable given its others. `rows` says whose tables each reads."""
    for (variable, *given), table in steps:
        row = rows if table.shape[-1] > 1 else np.zeros_like(rows)
        states[:, variable] = choose(table[:, *states.T[given], row])
    return states


def most_probable(
    model: Model, evidence: States, variables: Sequence[int], scores: Sequence[Factor] = ()
) -> States:
    """The likeliest states of these variables together, with all others summed out.

    `scores` are added to the logs of single variables' states, as [states, rows].
    """
    best, chosen = np.zeros((len(evidence), len(variables)), np.int32), set(variables)
    for rows, plan in blocks(model, evidence, [(v,) for v in variables], chosen):
        own = [Factor(scope, table[:, rows]) for scope, table in scores]
        posterior = _possible(rows, Posterior(model, plan, evidence[rows], chosen, own))
        steps = (posterior.conditional(v) for v in reversed(plan.cliques) if v in chosen)
        states = _assign(posterior.states, np.arange(len(rows)), steps, lambda x: x.argmax(0))
        best[rows] = states[:, variables]
    return best


def least_risk(
    model: Model,
    evidence: States,
    variables: Sequence[int],
    losses: Sequence[Floats],
    constrained: bool,
) -> States:
    """The states of least expected loss, where each variable has a [predicted, true] table."""
    beliefs = marginals(model, evidence, [(v,) for v in variables])
    gains = [-loss @ belief for loss, belief in zip(losses, beliefs, strict=True)]
    best = np.stack([gain.argmax(0) for gain in gains], 1).astype(np.int32)
    if not constrained:
        return best
    together = evidence.copy()
    together[:, variables] = best
    contradicts = ((evidence != MISSING) & (evidence != together)).any(1)
    clash = contradicts | (log_totals(model, together) == -np.inf)
    if clash.any():
        support = [Factor(x.scope, np.where(x.table > -np.inf, 0, x.table)) for x in model.factors]
        involved = model.bearing_on([*variables, *observed(evidence)])
        scores = [Factor((v,), gain[:, clash]) for v, gain in zip(variables, gains, strict=True)]
        found = most_probable(model._replace(factors=support), evidence[clash], involved, scores)
        best[clash] = found[:, np.searchsorted(involved, variables)]
    return best


def sample(model: Model, evidence: States, n: int, generator: np.random.Generator) -> States:
    """Exact samples, n for each row of evidence in turn."""

    def draw(weights: Floats) -> NDArray:
        cumulative = weights.cumsum(0)
        return (cumulative[:-1] <= generator.random(weights.shape[1]) * cumulative[-1]).sum(0)

    # What has no observed descendant is not eliminated. It is drawn from its own table, last.
    families = {x.scope[-1]: x.scope[:-1] for x in model.factors} if model.directed else {}
    own = {
        v: Factor((v, *families[v]), np.moveaxis(np.exp(model.factors[v].table), -1, 0)[..., None])
        for v in graphlib.TopologicalSorter(families).static_order()
    }
    samples = np.zeros((len(evidence), n, len(model.sizes)), np.int32)
    for rows, posterior in _posteriors(model, evidence, []):
        plan, each = posterior.plan, np.arange(len(rows)).repeat(n)
        states = _assign(
            posterior.states[each], each, map(posterior.conditional, reversed(plan.cliques)), draw
        )
        rest = (x for v, x in own.items() if v not in plan.cliques and v not in plan.fixed)
        samples[rows] = _assign(states, each, rest, draw).reshape(len(rows), n, -1)
    return samples.reshape(-1, len(model.sizes))

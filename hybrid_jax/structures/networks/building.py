"""Checking the tables, arrows and losses that a user gives by name."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hybrid_jax.errors import UserError, choices
from hybrid_jax.structures.networks.model import (
    Factor,
    Floats,
    Model,
    cycle,
    log,
    normalised,
    unnormalised_row,
)
from hybrid_jax.structures.networks.names import Name, Vocabulary, states_in

if TYPE_CHECKING:
    import pandas as pd


def build(
    names: Vocabulary, tables: Mapping[Name, ArrayLike], directed: bool, logs: bool, max_table: int
) -> Model:
    """The model that the arguments of `Network` describe."""
    sizes, factors = tuple(len(states.names) for states in names.states), []
    for key, values in tables.items():
        scope = tuple(names.numbers(key))
        try:
            table = np.array(values, float)
        except (TypeError, ValueError):
            raise UserError(f"The table of {key!r} is not a regular array of numbers.") from None
        if table.shape != (shape := tuple(sizes[v] for v in scope)):
            raise UserError(
                f"The table of {key!r} has the shape {table.shape}, and must have {shape}: "
                "an axis for each of those variables, in that order."
            )
        if not ((table < np.inf) & (logs | (table >= 0))).all():
            raise UserError(f"The table of {key!r} holds a weight that is negative, inf or NaN.")
        factors.append(Factor(scope, table if logs else log(table)))
    return Model(sizes, _conditionals(names, factors) if directed else factors, directed, max_table)


def _conditionals(names: Vocabulary, factors: list[Factor]) -> list[Factor]:
    """Each variable's table in turn, if together they make a Bayesian network."""
    variables, own = names.variables.names, {}
    for scope, logs in factors:
        *parents, child = scope
        if child in own:
            raise UserError(f"{variables[child]!r} has two tables. A key is (*parents, variable).")
        if (row := unnormalised_row(table := np.exp(logs))) is not None:
            given = [names.states[v].names[state] for v, state in zip(parents, row, strict=True)]
            raise UserError(
                f"The probabilities of {variables[child]!r}{f' given {given}' if given else ''} "
                f"sum to {table[row].sum():.6g}, not 1. The variable's own axis comes last."
            )
        own[child] = Factor(scope, normalised(logs))
    for variable, name in enumerate(variables):
        if variable not in own:
            raise UserError(f"{name!r} has no table. A key is (*parents, variable).")
    if path := cycle({v: factor.scope[:-1] for v, factor in own.items()}):
        raise UserError(f"The arrows form a cycle: {' -> '.join(str(variables[v]) for v in path)}.")
    return [own[variable] for variable in range(len(variables))]


def blank_tables(
    edges: Iterable[tuple[Name, Name]],
    data: pd.DataFrame,
    given: Mapping[Name, Sequence[Name]],
    max_table: int,
) -> tuple[dict[Name, Sequence[Name]], dict[tuple[Name, ...], Floats]]:
    """The states and the uniform tables of a network that has these arrows and is to fit `data`."""
    if not hasattr(data, "columns"):
        raise UserError(f"data must be a pandas DataFrame, not a {type(data).__name__}.")
    parents: dict[Name, list[Name]] = {}
    for edge in edges:
        if isinstance(edge, str) or len(edge) != 2 or edge[0] == edge[1]:
            raise UserError(f"An edge is a (parent, child) pair of two variables, not {edge!r}.")
        parent, child = edge
        parents.setdefault(parent, [])
        if parent not in parents.setdefault(child, []):
            parents[child].append(parent)
    parents |= {name: [] for name in given if name not in parents}
    for name in parents:
        if name not in given and name not in data:
            raise UserError(
                f"The data has no column {name!r}. {choices(str(name), map(str, data.columns))} "
                "If the variable is hidden, list its states in states=."
            )
    states = {name: given[name] if name in given else states_in(data[name]) for name in parents}
    sizes = dict(zip(states, (len(x.names) for x in Vocabulary(states).states), strict=True))
    tables = {}
    for name, own in parents.items():
        shape = [sizes[v] for v in (*own, name)]
        if math.prod(shape) > max_table:
            raise UserError(
                f"The table of {name!r} would have the shape {tuple(shape)}, and max_table is "
                f"{max_table:,} entries. Give it fewer parents, or them fewer states."
            )
        tables[*own, name] = np.full(shape, 1 / shape[-1])
    return states, tables


def loss_tables(
    names: Vocabulary,
    variables: Sequence[int],
    losses: Mapping[Name, Mapping[tuple[Name, Name], float]],
) -> list[Floats]:
    """A [predicted, true] table for each variable, which counts errors unless told otherwise."""
    tables = {v: 1 - np.eye(len(names.states[v].names)) for v in variables}
    for name, costs in losses.items():
        if (variable := names.variables.number(name, "In losses, ")) not in tables:
            raise UserError(f"losses names {name!r}, which is not among the variables to decide.")
        if not isinstance(costs, Mapping) or not all(
            isinstance(pair, tuple) and len(pair) == 2 and math.isfinite(cost)
            for pair, cost in costs.items()
        ):
            raise UserError(f"losses[{name!r}] must map (predicted, true) pairs to finite costs.")
        for pair, cost in costs.items():
            predicted, true = (names.states[variable].number(x, "In losses, ") for x in pair)
            tables[variable][predicted, true] = cost
    return list(tables.values())

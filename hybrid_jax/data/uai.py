"""Factor graphs in the text format of the UAI inference competitions."""

import itertools
import math
import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data.files import read_text, write_atomically
from hybrid_jax.data.source import Source
from hybrid_jax.errors import UserError
from hybrid_jax.structures.factor_graph import FactorGraph, Factors
from hybrid_jax.structures.factor_graph.structure import Factored
from hybrid_jax.structures.networks import Network
from hybrid_jax.structures.networks.model import Factor, cycle, normalised, unnormalised_row

_PYAGRUM_SCOPE = re.compile(r"^\d+(?: \d+)+   # ", re.MULTILINE)
_AS_MARKOV = "If the tables are meant as plain weights, change BAYES to MARKOV"


class _Fields:
    """A file's fields, which are separated by any white space. # begins a comment."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._text = re.sub("#.*", lambda comment: " " * len(comment[0]), source.text)
        self.fields, self.place = self._text.split(), 0

    def error(self, problem: str, field: int | None = None) -> UserError:
        """A message about a field; by default the last that was taken."""
        before = max(self.place - 1, 0) if field is None else field
        found = next(itertools.islice(re.finditer(r"\S+", self._text), before, None), None)
        return self.source.error(found.start() if found else 0, problem)

    def take(self, what: str) -> str:
        if self.place == len(self.fields):
            raise self.error(f"the file ends before {what}")
        self.place += 1
        return self.fields[self.place - 1]

    def count(self, what: str, allowed: range = range(2**31)) -> int:
        if not ((text := self.take(what)).isdecimal() and int(text[:20]) in allowed):
            span = (
                f"{allowed[0]}" if len(allowed) == 1 else f"in {allowed.start}..{allowed.stop - 1}"
            )
            raise self.error(f"{what} is {text[:20]!r}, and must be {span}")
        return int(text)

    def log(self, what: str) -> float:
        text = self.take(what)
        try:
            if 1e-300 < (value := float(text)) < math.inf:
                return math.log(value)
            digits, _, exponent = text.lower().partition("e")  # 0, or past a float's range
            if 0 <= (value := float(digits)) < math.inf:
                return math.log(value) + int(exponent or 0) * math.log(10) if value else -math.inf
        except (ValueError, ArithmeticError):
            pass
        raise self.error(f"{what} is {text[:20]!r}, and must be a number of 0 or more")

    def finish(self) -> None:
        if self.place < len(self.fields):
            raise self.error(f"{self.take('')[:20]!r} follows what should be the end")


def _source(path: str | os.PathLike[str]) -> Source:
    return Source(Path(path), read_text(Path(path)))


def _parse(source: Source) -> tuple[bool, list[int], list[Factor]]:
    """Whether the network is Bayesian, each variable's number of states, and the tables of logs."""
    file = _Fields(source)
    if (kind := file.take("its kind")).upper() not in ("MARKOV", "BAYES"):
        raise file.error(f"{kind[:20]!r} is neither MARKOV nor BAYES")
    directed = kind.upper() == "BAYES"
    variables = range(file.count("the number of variables", range(1, 2**31)))
    states = [file.count(f"the state count of variable {v}", range(1, 2**31)) for v in variables]
    scopes, places = [], []
    for factor in range(file.count("the number of factors")):
        places.append(file.place)
        arity = file.count(f"the arity of factor {factor}", range(directed, len(states) + 1))
        what = f"a variable of factor {factor}"
        scopes.append(tuple(file.count(what, variables) for _ in range(arity)))
        if len(set(scopes[-1])) < arity:
            raise file.error(f"factor {factor} names a variable twice")
    if directed:
        _check_arrows(file, len(states), scopes, places)
    _refuse_pyagrums_order(file, directed, scopes, places)
    factors = []
    for factor, scope in enumerate(scopes):
        shape, what = [states[v] for v in scope], f"an entry of factor {factor}"
        size = math.prod(shape)
        file.count(f"the table size of factor {factor}", range(size, size + 1))
        table = np.reshape([file.log(what) for _ in range(size)], shape)
        if directed:
            table = _conditional(file, factor, table)
        if not scope:  # a constant, which any variable can carry
            scope, table = (0,), np.full(states[0], table)
        factors.append(Factor(scope, table))
    file.finish()
    return directed, states, factors


def _check_arrows(
    file: _Fields, variables: int, scopes: list[tuple[int, ...]], places: list[int]
) -> None:
    """In a Bayesian network each variable ends the scope of one factor, and no arrows loop."""
    own: dict[int, int] = {}
    for factor, scope in enumerate(scopes):
        if (first := own.setdefault(scope[-1], factor)) != factor:
            problem = f"factors {first} and {factor} are both the table of variable {scope[-1]}"
            raise file.error(f"{problem}, which ends their scopes. {_AS_MARKOV}", places[factor])
    for variable in range(variables):
        if variable not in own:
            problem = f"variable {variable} has no table: no factor's scope ends with it"
            raise file.error(f"{problem}. {_AS_MARKOV}", 2 + variable)
    if path := cycle({scope[-1]: scope[:-1] for scope in scopes}):
        problem = f"the arrows form a cycle: {' -> '.join(map(str, path))}"
        raise file.error(f"{problem}. {_AS_MARKOV}", places[own[path[0]]])


def _refuse_pyagrums_order(
    file: _Fields, directed: bool, scopes: list[tuple[int, ...]], places: list[int]
) -> None:
    """pyAgrum lets a scope's first variable, or first parent, change fastest and not slowest.

    The numbers look right all the same, so only its comments give such a file away.
    """
    text = file.source.text
    marked = len(_PYAGRUM_SCOPE.findall(text)) == len(scopes) if directed else "# nbr Nodes" in text
    for scope, place in zip(scopes, places, strict=True):
        if marked and len(scope[:-1] if directed else scope) > 1:
            raise file.error(
                "the file has the comments that pyAgrum writes, and pyAgrum orders this factor's "
                "table against the standard. Save a Bayesian network from it as BIF. If the file "
                "does follow the standard, delete its comments",
                place,
            )


def _conditional(file: _Fields, factor: int, logs: NDArray[np.float64]) -> NDArray[np.float64]:
    """The table that was just read, whose rows must sum to 1."""
    with np.errstate(over="ignore"):
        rows = np.exp(logs).reshape(-1, logs.shape[-1])
    if (row := unnormalised_row(rows)) is not None:
        raise file.error(
            f"a row of factor {factor} sums to {rows[row].sum():.6g}, not 1. In a BAYES file the "
            "last variable of a scope changes fastest. pgmpy writes another order, so save the "
            f"network from it as BIF. {_AS_MARKOV}",
            file.place - rows.size + row[0] * rows.shape[1],
        )
    return normalised(logs)


def network(source: Source, max_table: int) -> Network:
    """The file's network, with integers for names."""
    directed, sizes, factors = _parse(source)
    if max(sizes) > max_table:
        problem = f"a variable has {max(sizes):,} states, and max_table is {max_table:,}"
        raise _Fields(source).error(problem, 2 + sizes.index(max(sizes)))
    tables: dict[tuple[int, ...], NDArray[np.float64]] = {}
    for scope, logs in factors:
        tables[scope] = tables.get(scope, 0) + logs
    states = {variable: range(size) for variable, size in enumerate(sizes)}
    return Network(states, tables, directed=directed, logs=True, max_table=max_table)


def read_uai(
    path: str | os.PathLike[str], evidence: str | os.PathLike[str] | None = None
) -> FactorGraph:
    """Read a MARKOV or BAYES network in the UAI format, as a JAX structure.

    Args:
        path: The file, which may be gzipped. In a BAYES file every row must sum to 1.
        evidence: A file of observed states, in the same format's evidence form.

    Returns:
        The graph, with a group of factors for each shape of table.

    >>> _ = Path("coin.uai").write_text("MARKOV 1 2 1 1 0 2 0.25 0.75")
    >>> read_uai("coin.uai").shape
    (1, 2)
    """
    _, states, factors = _parse(_source(path))
    groups = [Factors(*map(list, zip(*factors, strict=True)))] if factors else []
    observed = None if evidence is None else _evidence(_Fields(_source(evidence)), states)
    return FactorGraph(states, groups, evidence=observed)


def _evidence(file: _Fields, states: list[int]) -> NDArray[np.int32]:
    observed = np.full(len(states), -1, np.int32)
    if len(file.fields) % 2 == 0:  # the older form begins with a count of samples
        file.count("the number of samples", range(1, 2))
    for _ in range(file.count("the number of observed variables")):
        variable = file.count("an observed variable", range(len(states)))
        state = file.count(f"the state of variable {variable}", range(states[variable]))
        if observed[variable] not in (-1, state):
            raise file.error(f"variable {variable} is observed in two different states")
        observed[variable] = state
    file.finish()
    return observed


def write_uai(path: str | os.PathLike[str], graph: Factored) -> None:
    """Save one graph as a MARKOV network in the UAI format.

    Args:
        path: The file to write.
        graph: A graph with no batch axes. Its unary scores and its evidence become factors.

    >>> write_uai("pair.uai", hj.FactorGraph([2, 2], hj.Factors([[0, 1]], np.eye(2))))
    """
    if batch := graph.shape[:-2]:
        raise ValueError(f"graph has the batch shape {batch}, but a UAI file holds one graph.")
    factors = [
        (scope.tolist(), table)
        for group, shape in zip(graph.factors, graph.factor_shapes(), strict=True)
        for scope, table in zip(
            group.scopes, np.broadcast_to(np.asarray(group.log_potentials), shape), strict=True
        )
    ]
    rows = [row[:size] for row, size in zip(np.asarray(graph.unary), graph.num_states, strict=True)]
    factors += [([variable], row) for variable, row in enumerate(rows) if row.any()]
    lines = ["MARKOV", len(graph.num_states), " ".join(map(str, graph.num_states)), len(factors)]
    lines += [" ".join(map(str, [len(scope), *scope])) for scope, _ in factors]
    for scope, table in factors:
        if not (table < np.inf).all():
            raise ValueError(f"The factor over {scope} holds NaN or +inf.")
        lines += ["", table.size, " ".join(map(_exponential, table.ravel().tolist()))]
    write_atomically(Path(path), "".join(f"{line}\n" for line in lines))


def _exponential(x: float) -> str:
    """exp(x) in decimal, also where no float can hold it."""
    if abs(x) < 700 or x == -math.inf:
        return repr(math.exp(x))
    exponent, fraction = divmod(x / math.log(10), 1)
    return f"{10**fraction!r}e{int(exponent)}"

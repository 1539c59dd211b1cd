"""`Network`: a distribution over named variables, asked and answered by name."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import ArrayLike

from hybrid_jax.errors import UserError
from hybrid_jax.structures import checks
from hybrid_jax.structures.factor_graph import FactorGraph, Factors
from hybrid_jax.structures.factor_graph.ordering import MAX_TABLE, TooWide
from hybrid_jax.structures.networks import fitting, inference
from hybrid_jax.structures.networks.building import blank_tables, build, loss_tables
from hybrid_jax.structures.networks.model import MISSING, Floats, States, observed
from hybrid_jax.structures.networks.names import Encoded, Evidence, Name, Row, Vocabulary, frame

if TYPE_CHECKING:
    import pandas as pd

_MOST_COMBINATIONS = 2**20  # in a joint distribution, where each is named by a tuple
_MOST_TO_NARROW = 40  # observations; narrowing down a clash takes one query for each


class Network:
    """A Bayesian or Markov network over named variables. Every answer is exact, in float64.

    Wherever a method takes `evidence`, that is one dict from variables to states, or many rows: a
    DataFrame or a list of dicts. A cell that is None, NaN or empty is not observed. One row is
    answered in plain Python values, and many by pandas, with a row for each.

    Args:
        states: the names of each variable's states.
        tables: for each variable, an array under the key (*parents, variable), with an axis for
            each of those, so that it sums to 1 along the last. A Markov network may have tables of
            any weights over any variables.
        directed: whether this is a Bayesian network.
        logs: whether the tables hold logs.
        max_table: a query that needs a table with more entries is refused.

    >>> states = {"rain": ["no", "yes"], "lawn": ["dry", "wet"]}
    >>> garden = hj.Network(states, {"rain": [0.8, 0.2], ("rain", "lawn"): [[0.9, 0.1], [0, 1]]})
    >>> round(garden.query(["rain"], evidence={"lawn": "wet"})["rain"]["yes"], 3)
    0.714
    >>> garden.most_probable(evidence={"lawn": "wet"})
    {'rain': 'yes', 'lawn': 'wet'}
    >>> round(garden.probability({"lawn": "wet"}), 3)
    0.28
    """

    def __init__(
        self,
        states: Mapping[Name, Sequence[Name]],
        tables: Mapping[Name | tuple[Name, ...], ArrayLike],
        *,
        directed: bool = True,
        logs: bool = False,
        max_table: int = MAX_TABLE,
    ) -> None:
        checks.at_least_one("max_table", max_table)
        if not isinstance(states, Mapping) or not isinstance(tables, Mapping):
            raise UserError(
                "states and tables must both be dicts. To start from a list of edges, use "
                "Network.from_data(edges, data)."
            )
        self._names = Vocabulary(states)
        self._model = build(self._names, tables, directed, logs, int(max_table))

    @classmethod
    def from_data(
        cls,
        edges: Iterable[tuple[Name, Name]],
        data: pd.DataFrame,
        *,
        states: Mapping[Name, Sequence[Name]] | None = None,
        max_table: int = MAX_TABLE,
        **options: Any,
    ) -> Self:
        """A Bayesian network with these arrows, fitted to a table.

        Args:
            edges: (parent, child) pairs. Columns that neither these nor `states` name are not used.
            data: a column for each variable. Its distinct cells, or its categories, are the states.
            states: the states of any variable, which a hidden one, with no column, must be given.
            max_table: as for the constructor.
            **options: those of `fit`.

        Returns:
            The fitted network.

        >>> import pandas as pd
        >>> days = pd.DataFrame({"rain": ["no", "no", "yes"], "lawn": ["dry", "wet", "wet"]})
        >>> hj.Network.from_data([("rain", "lawn")], days).table("lawn").values.tolist()
        [[0.5, 0.5], [0.0, 1.0]]
        """
        states, tables = blank_tables(edges, data, states or {}, max_table)
        columns = [name for name in states if name in data]
        return cls(states, tables, max_table=max_table).fit(data[columns], **options)

    @property
    def variables(self) -> tuple[Name, ...]:
        """The variables' names, in the order in which `graph` numbers them."""
        return self._names.variables.names

    @property
    def states(self) -> dict[Name, tuple[Name, ...]]:
        """Each variable's states."""
        return dict(zip(self.variables, (x.names for x in self._names.states), strict=True))

    @property
    def directed(self) -> bool:
        """Whether this is a Bayesian network, and not a Markov network."""
        return self._model.directed

    @property
    def parents(self) -> dict[Name, tuple[Name, ...]]:
        """Each variable's parents, in a Bayesian network."""
        self._need_arrows("parents")
        return {scope[-1]: scope[:-1] for scope in self.tables}

    @property
    def tables(self) -> dict[tuple[Name, ...], Floats]:
        """Copies of the tables, as the constructor takes them."""
        return {self._spell(scope): np.exp(table) for scope, table in self._model.factors}

    def table(self, variable: Name) -> pd.DataFrame:
        """A variable's probabilities, with a row for each combination of its parents' states."""
        import pandas as pd

        self._need_arrows("table for one variable")
        scope, logs = self._model.factors[self._names.variables.number(variable)]
        *given, own = (self._names.states[v].names for v in scope)
        *parents, name = self._spell(scope)
        index = pd.MultiIndex.from_product(given, names=parents) if parents else None
        if index is not None and len(parents) == 1:
            index = index.get_level_values(0)
        return pd.DataFrame(np.exp(logs).reshape(-1, len(own)), index, pd.Index(own, name=name))

    def query(
        self, variables: Sequence[Name] | None = None, evidence: Evidence = None
    ) -> dict[Name, dict[Name, float]] | pd.DataFrame:
        """The distribution of each variable by itself, given the evidence.

        Args:
            variables: those to ask about; by default all.
            evidence: one row or many.

        Returns:
            Probabilities, which `result[variable][state]` selects for one row and for many.
        """
        numbers, rows = self._names.numbers(variables), self._names.encode(evidence)
        with self._explained(rows):
            tables = inference.marginals(self._model, rows.states, [(v,) for v in numbers])
        states = {self.variables[v]: self._names.states[v].names for v in numbers}
        if rows.labels is None:
            return {
                name: dict(zip(own, table[:, 0].tolist(), strict=True))
                for (name, own), table in zip(states.items(), tables, strict=True)
            }
        columns = [(name, state) for name, own in states.items() for state in own]
        return frame(columns, ["variable", "state"], np.concatenate(tables), rows.labels)

    def joint(
        self, variables: Sequence[Name], evidence: Evidence = None
    ) -> dict[tuple[Name, ...], float] | pd.DataFrame:
        """The distribution of several variables together, given the evidence.

        Args:
            variables: those to ask about.
            evidence: one row or many.

        Returns:
            Probabilities, which `result[first state, second state, ...]` selects.
        """
        numbers, rows = self._names.numbers(variables), self._names.encode(evidence)
        if (size := math.prod(self._model.sizes[v] for v in numbers)) > _MOST_COMBINATIONS:
            raise UserError(
                f"These {len(numbers)} variables have more than {_MOST_COMBINATIONS:,} "
                "combinations of states. Ask about fewer, or use query or most_probable."
            )
        with self._explained(rows):
            (table,) = inference.marginals(self._model, rows.states, [tuple(numbers)])
        cells = list(itertools.product(*(self._names.states[v].names for v in numbers)))
        table = table.reshape(size, len(rows.states))
        if rows.labels is None:
            return dict(zip(cells, table[:, 0].tolist(), strict=True))
        return frame(cells, self._spell(numbers), table, rows.labels)

    def log_probability(self, evidence: Evidence) -> float | pd.Series:
        """The log of the probability of each row of evidence, and -inf for an impossible one."""
        rows = self._names.encode(evidence)
        with self._explained(rows):
            totals = inference.log_totals(self._model, rows.states)
            if not self.directed:
                nothing = self._names.encode(None).states
                if (whole := inference.log_totals(self._model, nothing)[0]) == -np.inf:
                    raise UserError("The network's tables rule out every assignment.")
                totals -= whole
        totals = np.minimum(totals, 0)  # which only rounding can exceed
        if rows.labels is None:
            return float(totals[0])
        import pandas as pd

        return pd.Series(totals, rows.labels)

    def probability(self, evidence: Evidence) -> float | pd.Series:
        """The probability of each row of evidence, which is 0 for an impossible one."""
        logs = self.log_probability(evidence)
        return math.exp(logs) if isinstance(logs, float) else np.exp(logs)

    def most_probable(
        self, variables: Sequence[Name] | None = None, evidence: Evidence = None
    ) -> dict[Name, Name] | pd.DataFrame:
        """The states that are likeliest together, given the evidence.

        Args:
            variables: by default all, which gives the most probable explanation. If only some are
                named, the others are summed out (marginal MAP).
            evidence: one row or many.

        Returns:
            Each variable's state. An observed variable keeps its own.
        """
        numbers, rows = self._names.numbers(variables), self._names.encode(evidence)
        with self._explained(rows):
            states = inference.most_probable(self._model, rows.states, numbers)
        return self._names.decode(numbers, states, rows.labels)

    def mbr(
        self,
        variables: Sequence[Name] | None = None,
        evidence: Evidence = None,
        *,
        losses: Mapping[Name, Mapping[tuple[Name, Name], float]] | None = None,
        constrained: bool = True,
    ) -> dict[Name, Name] | pd.DataFrame:
        """The states of least expected loss (minimum Bayes risk), given the evidence.

        Args:
            variables: those to decide; by default all. The loss is a sum over them.
            evidence: one row or many.
            losses: for any variable, the cost of each (predicted, true) pair of its states. A pair
                that is not listed costs 1 if it is wrong and 0 if it is right.
            constrained: if False, states that cannot occur together may be chosen too.

        Returns:
            Each variable's state.

        >>> screen = hj.Network({"disease": ["no", "yes"]}, {"disease": [0.8, 0.2]})
        >>> screen.mbr(losses={"disease": {("no", "yes"): 10}})  # to miss it costs 10
        {'disease': 'yes'}
        """
        numbers, rows = self._names.numbers(variables), self._names.encode(evidence)
        tables = loss_tables(self._names, numbers, losses or {})
        with self._explained(rows):
            states = inference.least_risk(self._model, rows.states, numbers, tables, constrained)
        return self._names.decode(numbers, states, rows.labels)

    def sample(self, key: PRNGKeyArray | int, n: int, evidence: Evidence = None) -> pd.DataFrame:
        """Independent exact samples given the evidence, with none rejected or weighted.

        Args:
            key: a JAX key, or an integer seed.
            n: how many to draw for each row of evidence.
            evidence: one row or many.

        Returns:
            A categorical column for each variable. For many rows, the index is (row, sample).
        """
        import pandas as pd

        checks.at_least_one("n", n)
        seed = key if isinstance(key, int | np.integer) else np.asarray(jax.random.key_data(key))
        rows = self._names.encode(evidence)
        with self._explained(rows):
            states = inference.sample(self._model, rows.states, n, np.random.default_rng(seed))
        index = pd.RangeIndex(n)
        if rows.labels is not None:
            index = pd.MultiIndex.from_product([rows.labels.to_flat_index(), index])
        return self._names.decode(self._names.numbers(None), states, index)

    def fit(
        self,
        data: pd.DataFrame | Sequence[Row],
        *,
        pseudocount: float = 0.0,
        iterations: int = 1000,
        tolerance: float = 1e-6,
    ) -> Self:
        """A copy of a Bayesian network with the tables that make the data likeliest.

        Complete rows are counted. If cells are missing, or a variable has no column, EM starts
        near the present tables and climbs to a local maximum, the same one every time.

        Args:
            data: rows, as for `evidence`.
            pseudocount: added to the count of every cell of every table. Without it, what the data
                never shows is impossible. Parents' states that it never shows get a uniform row.
            iterations: the most steps that EM takes.
            tolerance: EM stops once a step gains less log-likelihood than this for each row.

        Returns:
            The fitted network. This one is not changed.
        """
        self._need_arrows("fit; hj.estimators.ipf fits the tables of an undirected graph")
        checks.at_least_one("iterations", iterations)
        if not 0 <= pseudocount < math.inf:
            raise UserError(f"pseudocount must be finite and at least 0, not {pseudocount}.")
        rows, fitted = self._names.encode(data), copy.copy(self)
        if not observed(rows.states):
            raise UserError("The data is empty, or all its cells are missing.")
        with self._explained(rows):
            fitted._model = fitting.fit(
                self._model, rows.states, pseudocount, iterations, tolerance
            )
        return fitted

    def graph(self, evidence: Evidence = None) -> FactorGraph:
        """The network as a JAX structure, for `Loopy`, the losses and the decoders.

        Variables and states are numbered in the order of `states`. Many rows make a batch.
        """
        rows, (sizes, factors, _, max_table) = self._names.encode(evidence), self._model
        groups = [Factors(*map(list, zip(*factors, strict=True)))] if factors else []
        states = rows.states[0] if rows.labels is None else rows.states
        return FactorGraph(sizes, groups, evidence=states, max_table=max_table)

    def _spell(self, variables: Iterable[int]) -> tuple[Name, ...]:
        return tuple(self.variables[v] for v in variables)

    def _need_arrows(self, what: str) -> None:
        if not self.directed:
            raise UserError(f"A Markov network has no {what}.")

    @contextlib.contextmanager
    def _explained(self, rows: Encoded) -> Iterator[None]:
        """Say by name what inference could not do."""
        try:
            yield
        except TooWide as error:
            raise UserError(
                f"An exact answer {error}, and max_table is {self._model.max_table:,}. Ask about "
                "fewer variables, make the network with a larger max_table=, or approximate with "
                "hj.Loopy(network.graph(evidence))."
            ) from None
        except inference.Impossible as error:
            (row,) = error.args
            clash = self._clash(rows.states[[row]])
            problem = f"the network gives {clash or 'every assignment'} the probability 0."
            if rows.labels is None:
                raise UserError(f"The evidence is impossible: {problem}") from None
            raise UserError(
                f"Row {rows.labels[row]} of the evidence is impossible: {problem} "
                "log_probability(evidence) is -inf for every such row."
            ) from None

    def _clash(self, row: States) -> str:
        """The observations of an impossible row, without those that are not to blame."""
        if len(seen := observed(row)) > _MOST_TO_NARROW:
            return f"these {len(seen)} observations together"
        for variable in seen:
            fewer = row.copy()
            fewer[0, variable] = MISSING
            with contextlib.suppress(TooWide):
                if inference.log_totals(self._model, fewer)[0] == -np.inf:
                    row = fewer
        left = self._names.decode(observed(row), row[:, observed(row)], None)
        return " with ".join(f"{variable}={state}" for variable, state in left.items())

    def __repr__(self) -> str:
        kind, factors = "Bayesian" if self.directed else "Markov", self._model.factors
        entries = sum(table.size for _, table in factors)
        return f"Network({kind}, {len(self.variables)} variables, {entries:,} table entries)"

"""From the names of variables and states to their numbers, and back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from hybrid_jax.errors import UserError, choices
from hybrid_jax.structures.networks.model import MISSING, Floats, States

if TYPE_CHECKING:
    import pandas as pd

Name: TypeAlias = Any  # of a variable or a state: usually text, but anything hashable will do
Row: TypeAlias = Mapping[Name, Name]
Evidence: TypeAlias = "Row | Sequence[Row] | pd.DataFrame | None"

# The likely names of states among the words that `pandas.read_csv` turns into NaN.
_READ_AS_MISSING = frozenset(["None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan"])


def _value(name: Name) -> Hashable:
    """What is left of a name after a trip through a CSV file: `TRUE` is True, and `1` is 1.0."""
    text = str(name).strip()
    try:
        return float(text)
    except ValueError:
        return text.lower() if text.lower() in ("true", "false") else text


def is_missing(cell: object) -> bool:
    """Whether a cell says nothing: it is None, NaN or empty."""
    if cell is None or isinstance(cell, str):
        return not cell
    import pandas as pd

    return pd.isna(cell) is True


class Names:
    """Distinct names in an order. `owner` completes "... is not a ", as in "state of 'BP'"."""

    def __init__(self, names: Iterable[Name], owner: str) -> None:
        if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
            raise UserError(f"Give a list that names each {owner}, not {names!r}.")
        self.names, self._owner = tuple(names), owner
        self._numbers = {name: number for number, name in enumerate(self.names)}
        if not self.names:
            raise UserError(f"There must be at least one {owner}.")
        if len(self._numbers) < len(self.names):
            raise UserError(f"{Counter(self.names).most_common(1)[0][0]!r} is a {owner} twice.")
        values = [_value(name) for name in self.names]
        counts = Counter(values)
        self._by_value = {x: number for number, x in enumerate(values) if counts[x] == 1}

    def number(self, name: Name, where: str = "") -> int:
        """The place of a name. `where` begins the message if it is unknown."""
        if isinstance(name, Hashable) and name in self._numbers:
            return self._numbers[name]
        if (value := _value(name)) in self._by_value:
            return self._by_value[value]
        name = name.item() if isinstance(name, np.generic) else name
        hint = choices(str(name), map(str, self.names))
        raise UserError(f"{where}{name!r} is not a {self._owner}. {hint}")

    def state(self, cell: Any, where: str = "") -> int:
        """The same for a cell of evidence, which may be missing."""
        if isinstance(cell, Hashable) and cell in self._numbers:
            return self._numbers[cell]
        return MISSING if is_missing(cell) else self.number(cell, where)


class Encoded(NamedTuple):
    """Evidence by number. `labels` names its rows, and is None if one row was given by itself."""

    states: States
    labels: pd.Index | None


class Vocabulary:
    """A network's variables, and the states of each."""

    def __init__(self, states: Mapping[Name, Iterable[Name]]) -> None:
        self.variables = Names(states, "variable of the network")
        self.states = [Names(names, f"state of {v!r}") for v, names in states.items()]

    def numbers(self, variables: Name | Iterable[Name] | None) -> list[int]:
        """The numbers of one variable or several; or, for None, of all."""
        if variables is None:
            return list(range(len(self.states)))
        if isinstance(variables, Mapping) or hasattr(variables, "columns"):
            raise UserError("The first argument names variables. Give evidence as evidence=...")
        several = isinstance(variables, Iterable) and not isinstance(variables, str)
        names = list(variables) if several else [variables]
        if any(isinstance(name, Mapping) for name in names):
            raise UserError("The first argument names variables. Give evidence as evidence=...")
        if not names:
            raise UserError("Name at least one variable.")
        return self._distinct(names)

    def _distinct(self, names: Sequence[Name], where: str = "") -> list[int]:
        numbers = [self.variables.number(name, where) for name in names]
        if len(set(numbers)) < len(numbers):
            twice = self.variables.names[Counter(numbers).most_common(1)[0][0]]
            raise UserError(f"{where}{twice!r} is named twice.")
        return numbers

    def encode(self, evidence: Evidence) -> Encoded:
        """One row as a dict, or many as a list of dicts or a DataFrame."""
        if evidence is None or isinstance(evidence, Mapping):
            return Encoded(np.array([self._row(evidence or {})], np.int32), None)
        import pandas as pd

        if isinstance(evidence, pd.Series):
            return self.encode(evidence.to_dict())
        if isinstance(evidence, pd.DataFrame):
            return Encoded(self._table(evidence), evidence.index)
        if not isinstance(evidence, list | tuple) or not all(
            isinstance(row, Mapping) for row in evidence
        ):
            raise UserError(
                "Give evidence as a dict from variables to states, a list of such dicts, or a "
                "DataFrame with a column for each observed variable."
            )
        rows = [self._row(row, f"Row {number}: ") for number, row in enumerate(evidence)]
        states = np.array(rows, np.int32).reshape(len(rows), len(self.states))
        return Encoded(states, pd.RangeIndex(len(rows)))

    def _row(self, row: Row, where: str = "") -> list[int]:
        states = [MISSING] * len(self.states)
        for variable, cell in zip(self._distinct(list(row), where), row.values(), strict=True):
            states[variable] = self.states[variable].state(cell, where)
        return states

    def _table(self, table: pd.DataFrame) -> States:
        states = np.full((len(table), len(self.states)), MISSING, np.int32, order="F")
        variables = self._distinct(list(table.columns), "Among the columns, ")
        for variable, (name, column) in zip(variables, table.items(), strict=True):
            names, (codes, cells) = self.states[variable], column.array.factorize()
            numbers = []
            for code, cell in enumerate(cells):
                try:
                    numbers.append(names.state(cell))
                except UserError as error:
                    row = table.index[(codes == code).argmax()]
                    raise UserError(f"Row {row}, column {name!r}: {error}") from None
            states[:, variable] = np.array([*numbers, MISSING])[codes]  # NaN has the code -1
            for word in _READ_AS_MISSING.intersection(names.names):
                if column.dtype != "category" and word not in list(cells) and (codes < 0).any():
                    raise UserError(
                        f"Row {table.index[codes.argmin()]}, column {name!r}: NaN may be a missing "
                        f"cell or the state {word!r}, which pandas reads as NaN. Read the file "
                        "with keep_default_na=False, or mark what is missing with .fillna('')."
                    )
        return states

    def decode(
        self, variables: Sequence[int], states: States, index: pd.Index | None
    ) -> dict[Name, Name] | pd.DataFrame:
        """States [rows, variables] by name: a dict for one row, or else categorical columns."""
        columns = [
            (self.variables.names[v], self.states[v].names, column)
            for v, column in zip(variables, states.T, strict=True)
        ]
        if index is None:
            return {name: names[column[0]] for name, names, column in columns}
        import pandas as pd

        cells = {name: pd.Categorical.from_codes(x, list(names)) for name, names, x in columns}
        return pd.DataFrame(cells, index)


def frame(
    columns: Sequence[tuple[Name, ...]], levels: Sequence[Name], values: Floats, index: pd.Index
) -> pd.DataFrame:
    """Probabilities [columns, rows] as a table whose columns are named on several levels."""
    import pandas as pd

    return pd.DataFrame(values.T, index, pd.MultiIndex.from_tuples(columns, names=levels))


def states_in(column: pd.Series) -> list[Name]:
    """The states that a column shows: its categories, or else its distinct cells, sorted."""
    if column.dtype == "category":
        return [cell for cell in column.cat.categories.tolist() if not is_missing(cell)]
    cells = [cell for cell in column.drop_duplicates().tolist() if not is_missing(cell)]
    for cell in cells:
        if isinstance(cell, float) and not cell.is_integer():
            raise UserError(
                f"Column {column.name!r} holds {cell}, which looks like a measurement and not a "
                "state. Bin it with pandas.cut, or list its states in states=."
            )
    cells = [int(cell) if isinstance(cell, float) else cell for cell in cells]
    return sorted(cells, key=lambda cell: (isinstance(cell, str), cell))

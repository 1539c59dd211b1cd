"""Tables from pandas as arrays of numbers, by the names and categories that a model remembers."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from numpy.typing import NDArray

from hybrid_jax.errors import UserError, choices

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Category = str | float


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Columns:
    """The columns of the table that a model was fitted to.

    Args:
        names: in the order of the emissions' columns.
        categories: for each column, what its symbols 0, 1, ... stand for; None if it is numbers.
    """

    names: tuple[str, ...]
    categories: tuple[tuple[Category, ...] | None, ...]

    @classmethod
    def of(cls, tables: Sequence["DataFrame"], categorical: Sequence[bool]) -> Self:
        """The first table's names, and the categories that the marked columns have in any table."""
        names = tuple(map(str, tables[0].columns))
        categories = (
            _categories([_column(table, name, names) for table in tables]) if marked else None
            for name, marked in zip(names, categorical, strict=True)
        )
        return cls(names, tuple(categories))

    def numbers(self, table: "DataFrame") -> NDArray[np.float64]:
        """[rows, columns], with symbols for categories and NaN for gaps. Others are left out."""
        result = np.empty((len(table), len(self.names)))
        for index, (name, known) in enumerate(zip(self.names, self.categories, strict=True)):
            column = _column(table, name, self.names)
            result[:, index] = _numbers(column) if known is None else _symbols(column, name, known)
        return result

    def check_plain_numbers(self) -> None:
        """Refuse an array if its numbers could be either a column's categories or their symbols."""
        for name, known in zip(self.names, self.categories, strict=True):
            if any(not isinstance(x, str) and x != symbol for symbol, x in enumerate(known or ())):
                raise UserError(
                    f"The categories of column {name!r} are numbers, so an array could hold them "
                    "or their indices. Give a DataFrame, as in the fit."
                )


def as_table(sequence: object) -> "DataFrame | None":
    """A DataFrame, a Series or an array of words as a DataFrame; None for anything else."""
    if isinstance(sequence, np.ndarray) and sequence.dtype.kind in "UT" and 0 < sequence.ndim < 3:
        import pandas

        return pandas.DataFrame(sequence).rename(columns={0: None} if sequence.ndim == 1 else {})
    library = sys.modules.get("pandas")  # slow to import, and without it there is no table
    if library and isinstance(sequence, library.Series | library.Categorical):
        series = library.Series(sequence)
        return series.to_frame(series.name)
    return sequence if library and isinstance(sequence, library.DataFrame) else None


def by_position(table: "DataFrame") -> NDArray[np.float64]:
    """[rows, columns] for a model that knows no names."""
    return np.column_stack([_numbers(column) for _, column in table.items()])


def _column(table: "DataFrame", name: str, names: Sequence[str]) -> "Series":
    found = list(map(str, table.columns))
    if len(found) == len(names) == 1 and str(None) in (name, *found):  # a Series with no name
        return table.iloc[:, 0]
    if found.count(name) > 1:
        raise UserError(f"The table has {found.count(name)} columns named {name!r}.")
    if name not in found:
        raise UserError(f"The table has no column {name!r}. {choices(name, found)}")
    return table.iloc[:, found.index(name)]


def _numbers(column: "Series") -> NDArray[np.float64]:
    if column.dtype.kind in "mMc":
        raise UserError(
            f"Column {column.name!r} holds {column.dtype}. Leave it out, or make it real numbers."
        )
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise UserError(f"Column {column.name!r} must hold numbers: {error}.") from None


def _category(value: object) -> Category:
    """As JSON can hold it. Numbers stay numbers, so that 1 is still found when gaps make it 1.0."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if isinstance(value, int | float) else str(value)


def _categories(columns: Sequence["Series"]) -> tuple[Category, ...]:
    import pandas

    declared = [x.cat.categories for x in columns if x.dtype == "category"]
    values = pandas.concat([x.dropna().drop_duplicates() for x in columns]).astype("category")
    found = (value for group in (*declared, values.cat.categories) for value in group)
    return tuple(dict.fromkeys(map(_category, found)))


def _symbols(column: "Series", name: str, known: Sequence[Category]) -> NDArray[np.float64]:
    codes, values = column.factorize()
    symbols = {category: symbol for symbol, category in enumerate(known)}
    for code, value in enumerate(map(_category, values)):
        if value not in symbols:
            raise UserError(
                f"Row {np.argmax(codes == code)} of column {name!r} holds {value!r}, which is not "
                f"among the model's categories. {choices(str(value), map(str, known))}"
            )
    return np.array([*(symbols[_category(value)] for value in values), np.nan])[codes]  # gap: -1

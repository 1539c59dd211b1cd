"""Tables with named columns, from CSV, TSV, Parquet or a DataFrame, read a part at a time."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hybrid_jax.data.files import unreadable
from hybrid_jax.data.records import SETTINGS, Records, records, rows_in_a_part
from hybrid_jax.errors import UserError, choices, extra

_PARQUET_SUFFIXES = (".parquet", ".pq")
_TRUTHS = {"true": 1.0, "false": 0.0}
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_LARGEST = 1e30  # leaves room below float32's limit


class Dialect(NamedTuple):
    """How a table's cells are written."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str = "."
    missing: Collection[str] = ()

    def number(self, cell: Any) -> float | None:
        """The cell's value: NaN for a gap, and None if it is not a number."""
        text = word(cell)
        if not text or text in self.missing:
            return np.nan
        try:
            swapped = self.decimal == "," and isinstance(cell, str)
            return float(text.translate(_SWAPPED_MARKS) if swapped else text)
        except ValueError:
            return _TRUTHS.get(text.lower())


def word(cell: object) -> str:
    """A cell as a label or a category. Gaps make pandas write 1 as 1.0, so those two are one."""
    text = str(cell).strip()
    return text[:-2] if text.endswith(".0") and re.fullmatch(r"-?\d+\.0", text) else text


def _remedy(cell: str, dialect: Dialect) -> str:
    """What to do about a cell that is not a number."""
    other = dialect.decimal.translate(_SWAPPED_MARKS)
    if dialect._replace(decimal=other).number(cell) is not None:
        return f"If {other!r} is the table's decimal mark, set data.decimal to it {SETTINGS}."
    return (
        f"Mend it, or if it marks a gap, list it in data.missing {SETTINGS}. To train on a column "
        "of words, name it in data.categorical_columns, or else in data.ignore_columns."
    )


@dataclass(frozen=True)
class Part:
    """Some rows of a table. The index of `cells` is each row's number, for messages."""

    cells: pd.DataFrame
    table: "Table"

    def column(self, name: str, key: str) -> pd.Series:
        """The column that a config key names."""
        names = list(self.cells.columns)
        if names.count(name) == 1:
            return self.cells[name]
        if name in names:
            raise UserError(f"{self.table.source} has {names.count(name)} columns named {name!r}.")
        raise UserError(
            f"{self.table.source} has no column {name!r} ({key}). {choices(name, names)}"
        )

    def place(self, row: int, name: str) -> str:
        """Where a cell is."""
        return f"{self.table.source}, {self.table.unit} {self.cells.index[row]}, column {name!r}"

    def numbers(self, name: str, key: str) -> NDArray[np.float64]:
        """A column's values, with NaN for its gaps."""
        column, dialect = self.column(name, key), self.table.dialect
        if column.dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)
        else:
            values = self._parsed(column, name)
        if (wrong := abs(values) > _LARGEST).any():
            row = int(wrong.argmax())
            raise UserError(
                f"{self.place(row, name)}: {values[row]:g} is too large for a reading. If it "
                "stands for a gap, list it in data.missing."
            )
        sentinels = [x for x in map(Dialect().number, dialect.missing) if x and not np.isnan(x)]
        return np.where(np.isin(values, sentinels), np.nan, values) if sentinels else values

    def _parsed(self, column: pd.Series, name: str) -> NDArray[np.float64]:
        dialect = self.table.dialect
        gaps = column.isin(["", *dialect.missing]).to_numpy()
        if dialect.decimal == ".":
            try:
                return np.where(gaps, np.nan, column.to_numpy(object)).astype(float)
            except (TypeError, ValueError):
                pass  # each distinct cell is looked at below
        codes, distinct = pd.factorize(column)
        values = list(map(dialect.number, distinct))
        if None in values:
            row = int((codes == values.index(None)).argmax())
            cell = str(column.iloc[row])
            raise UserError(
                f"{self.place(row, name)}: {cell[:40]!r} is not a number. {_remedy(cell, dialect)}"
            )
        return np.array([*values, np.nan])[codes]

    def words(
        self, name: str, key: str, known: dict[str, int], gaps: Collection[str | None] = ()
    ) -> NDArray[np.int32]:
        """Each cell's number in `known`, which grows as needed; -1 if it is blank or in `gaps`."""
        codes, distinct = pd.factorize(self.column(name, key))
        numbers = [
            known.setdefault(x, len(known)) if x and x not in gaps else -1
            for x in map(word, distinct)
        ]
        return np.array([*numbers, -1], np.int32)[codes]


@dataclass(frozen=True, eq=False)
class Table:
    """A file or a DataFrame, which `source` names in messages."""

    content: Path | pd.DataFrame
    source: str
    dialect: Dialect = Dialect()  # noqa: RUF009

    @property
    def is_text(self) -> bool:
        """Whether it is a CSV or TSV file."""
        path = self.content
        return isinstance(path, Path) and path.suffix.lower() not in _PARQUET_SUFFIXES

    @property
    def unit(self) -> str:
        """Lines count from 1, as in an editor, and rows from 0, as in pandas."""
        return "line" if self.is_text else "row"

    def parts(self) -> Iterator[Part]:
        """All the rows, in order."""
        if self.is_text:
            yield from self._text_parts()
            return
        first = 0
        for frame in self.frames():
            rows = pd.RangeIndex(first, first := first + len(frame))
            names = [str(name).strip() for name in frame.columns]
            yield Part(frame.set_axis(rows).set_axis(names, axis=1), self)

    def frame(self) -> pd.DataFrame:
        """The whole table. A text file's cells stay text."""
        if isinstance(self.content, pd.DataFrame):
            return self.content
        frames = (part.cells for part in self.parts()) if self.is_text else self.frames()
        return pd.concat(frames, ignore_index=True)

    def frames(self, *, arrow_types: bool = False) -> Iterator[pd.DataFrame]:
        """A Parquet file in parts, or the DataFrame. With Arrow's types, integers can have gaps."""
        if isinstance(self.content, pd.DataFrame):
            yield self.content
            return
        arrow, parquet = extra("pyarrow", "parquet"), extra("pyarrow.parquet", "parquet")
        types = pd.ArrowDtype if arrow_types else None
        try:
            with parquet.ParquetFile(self.content, pre_buffer=False) as file:
                for batch in file.iter_batches(rows_in_a_part(file.metadata.num_columns)):
                    yield batch.to_pandas(ignore_metadata=True, types_mapper=types)
        except (OSError, arrow.ArrowException) as error:
            raise unreadable(Path(self.source), error) from None

    def records(self) -> Iterator[Records]:
        """A text file's header, and then the rest in parts."""
        encoding, delimiter, *_ = self.dialect
        return records(self.content, self.source, encoding, delimiter)

    def _text_parts(self) -> Iterator[Part]:
        stream = self.records()
        header = next(stream)
        names, first = self._names(header), True
        for found in stream:
            rows, lines = found.rows, found.lines
            if first and _begin_with_names(rows, len(names)):
                names = ["", *names]
            first = False
            if set(map(len, rows)) != {len(names)}:
                kept = are_rows(found, len(names))
                rows, lines = [x or [""] for x in compress(rows, kept)], list(compress(lines, kept))
                self._check_widths(rows, lines, names, header.lines[0])
            cells = np.fromiter(chain.from_iterable(rows), object).reshape(-1, len(names))
            yield Part(pd.DataFrame(cells, np.array(lines, int), names, object, copy=False), self)

    def _names(self, header: Records) -> list[str]:
        names = [name.strip() for name in header.rows[0]]
        named = [name for name in names if name]
        numbered = named == list(map(str, range(len(named))))  # as pandas names an array's columns
        if not numbered and None not in map(self.dialect.number, named):
            raise UserError(
                f"{self.source}, line {header.lines[0]}, column 1: the first line holds only "
                "numbers. Add a line above it that names the columns."
            )
        return names

    def _check_widths(
        self, rows: list[list[str]], lines: list[int], names: list[str], header: int
    ) -> None:
        for row, line in zip(rows, lines, strict=True):
            if len(row) != len(names):
                column = repr(names[len(row)]) if len(row) < len(names) else len(names) + 1
                raise UserError(
                    f"{self.source}, line {line}, column {column}: the row has {len(row)} cells, "
                    f"but line {header}, which is taken to name the columns, has {len(names)}."
                )


def are_rows(found: Records, columns: int) -> list[bool]:
    """Which records are rows. A blank line is none, unless it is a gap in the only column."""
    return [columns == 1 or len(row) > 1 or row not in ([], [""]) for row in found.rows]


def _begin_with_names(rows: list[list[str]], columns: int) -> bool:
    """Whether each row begins with a name of its own that the header leaves out, as R writes."""
    longer = [row for row in rows if len(row) == columns + 1]
    distinct = len({row[0] for row in longer}) == len(longer)
    return 2 * len(longer) > sum(map(bool, rows)) and distinct and any(row[-1] for row in longer)

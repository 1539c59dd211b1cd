"""The `data` section of the series task: from tables to sequences, and from those to splits."""

import array
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from hybrid_jax.data.tables import Dialect, Part, Table
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.series.rows import Rows, Stretch, cut, has_label
from hybrid_jax.tasks.splits import Sources, Split, Splits
from hybrid_jax.training.sections import Encoding

logger = logging.getLogger(__name__)

MOST_WORDS = 256  # distinct labels, or categories in a column
_FEWEST_SEQUENCES = 5  # from which whole sequences are held out, and not stretches of time
_IN_MEMORY = 2**26  # bytes of features; more wait on disk until their number is known


class Sequences(NamedTuple):
    """A table's sequences. `order` lists their rows end to end, unless that is the table's own."""

    examples: list[Example]
    order: NDArray[np.intp] | None

    def in_table_order(self, each: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Something for each row of each sequence, as one array in the order of the table."""
        joined = np.concatenate(each) if each[1:] else each[0]
        if self.order is None:
            return joined
        result = np.empty_like(joined)
        result[self.order] = joined
        return result


class SeriesData(Sources):
    """Where the tables are, and what their columns mean."""

    dev_fraction: float = Field(
        0.2,
        gt=0,
        lt=1,
        description="The share of data.train that is split off for development: the end of each "
        "sequence if there are under five or one has most of the rows, and else whole ones.",
    )
    label_column: str | None = Field(
        None, description="The column of labels. With none, an HMM finds hidden states."
    )
    sequence_column: str | tuple[str, ...] | None = Field(
        None,
        description="Rows with the same value in this column, or in these, are one sequence. With "
        "none, each table is one.",
    )
    feature_columns: tuple[str, ...] | None = Field(
        None,
        min_length=1,
        description="The columns that the model reads. By default, those that hold numbers and do "
        "not look like times or identifiers; the log names each one that is left out.",
    )
    ignore_columns: tuple[str, ...] = Field(
        (), description="Columns that the model should not read, although they hold numbers."
    )
    categorical_columns: tuple[str, ...] = Field(
        (), description="Features whose cells are categories, and not amounts."
    )
    unknown_label: str | None = Field(
        None, description="A label that marks a row as unlabelled, as an empty cell does."
    )
    missing: tuple[str, ...] = Field(
        ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "None", "?"),
        description="Cells that mark a gap in a column of numbers, as an empty cell does.",
    )
    delimiter: str | None = Field(
        None,
        min_length=1,
        max_length=1,
        description="The character between cells. By default it is the tab, semicolon or comma, "
        "whichever the header has most of.",
    )
    decimal: Literal[".", ","] = Field(".", description="The decimal mark in the table's numbers.")
    encoding: Encoding = Field("utf-8", description="The encoding of CSV and TSV files.")

    @property
    def sequence_columns(self) -> tuple[str, ...]:
        """`sequence_column`, however many it names."""
        given = self.sequence_column
        return (given,) if isinstance(given, str) else given or ()

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that the model reads, once `feature_columns` is known."""
        names = dict.fromkeys([*(self.feature_columns or ()), *self.categorical_columns])
        return tuple(name for name in names if name not in self.ignore_columns)

    def named_columns(self) -> dict[str, tuple[str, ...]]:
        """The columns that each key names."""
        return {
            "data.label_column": () if self.label_column is None else (self.label_column,),
            "data.sequence_column": self.sequence_columns,
            "data.ignore_columns": self.ignore_columns,
            "data.categorical_columns": self.categorical_columns,
        }

    # Reading

    def table(self, given: Any, name: str) -> Table:
        """A path or a DataFrame as a table. `name` stands for a DataFrame in messages."""
        dialect = Dialect(self.encoding, self.delimiter, self.decimal, self.missing)
        if isinstance(given, str | os.PathLike):
            return Table(Path(given).expanduser(), os.fspath(given), dialect)
        if not isinstance(given, pd.DataFrame):
            raise UserError(f"{name} is a {type(given).__name__}. Give a DataFrame or a path.")
        return Table(given, name, dialect)

    def read(self, table: Table, *, labelled: bool) -> Sequences:
        """A table's sequences, in order of their first rows, and with labels if `labelled`."""
        names, lines = self.features, array.array("q")
        if self.label_column in names or not names:
            raise UserError("data.feature_columns: name at least one, and not the label column.")
        label = self.label_column if labelled else None
        categories: dict[str, dict[str, int]] = {name: {} for name in self.categorical_columns}
        marks: dict[str, dict[str, int]] = {name: {} for name in self.sequence_columns}
        words: dict[str, int] = {}
        labels, sequences = [], []
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as spool:
            for part in table.parts():
                spool.write(np.column_stack([_feature(part, x, categories) for x in names]).data)
                lines.frombytes(part.cells.index.to_numpy(np.int64).tobytes())
                sequences.append([_mark(part, name, known) for name, known in marks.items()])
                if label is not None:
                    gaps = (self.unknown_label,)
                    labels.append(_few_words(part, label, "data.label_column", words, gaps))
            if not lines:
                raise UserError(f"{table.source} has no rows.")
            values = np.empty((len(lines), len(names)))
            spool.seek(0)
            spool.readinto(values.data)

        order, bounds = _grouped(sequences, len(lines))
        codes = np.concatenate(labels) if labels else np.zeros(0, np.int32)
        numbers: Sequence[int] = lines
        if order is not None:
            values, codes = values[order], codes[order] if labels else codes
            numbers = array.array("q", np.asarray(lines)[order].tobytes())
        elif lines[-1] - lines[0] + 1 == len(lines):
            numbers = range(lines[0], lines[-1] + 1)
        own = tuple(tuple(categories[x]) if x in categories else None for x in names)
        spelled = np.array([*self._labels(list(words), table), None], object)[codes].tolist()
        whole = Stretch(Rows(values, names, own, table.unit), spelled, table.source, numbers)
        return Sequences([cut(whole, *rows) for rows in pairwise(bounds)], order)

    def _labels(self, words: list[str], table: Table) -> list[str | None]:
        """Among numbers a word such as NA is a gap, but among words it may well be a label."""
        if None not in map(table.dialect.number, words):
            return [None if x in self.missing else x for x in words]
        for doubtful in set(words) & set(self.missing):
            message = "%s: %r is taken as a label. If it marks a gap, give data.unknown_label."
            logger.warning(message, table.source, doubtful)
        return list(words)

    # Splitting

    def splits(self, read: Callable[[Split], list[Example]]) -> Splits:
        """All the data. A few long sequences are split by time, and many are held out whole."""
        train, dev, test = read("train"), read("dev"), read("test")
        if self.label_column is not None:
            train = self._labelled(train)
        sizes = [len(x.inputs) for x in train]
        fewest = max(_FEWEST_SEQUENCES, 0 if self.fold is None else self.folds)
        if len(sizes) >= fewest and 2 * max(sizes) <= sum(sizes):
            if self.fold is not None:
                train, test = self._fold(train, self.fold)
            if not dev and self.label_column is not None:
                train, dev = self._development(train)
        else:
            if self.fold is not None:
                self._check_fold(self.fold)
                first, last = self.fold / self.folds, (self.fold + 1) / self.folds
                train, test = _by_time(train, first, last, "data.folds")
            if not dev and self.label_column is not None:
                train, dev = _by_time(train, 1 - self.dev_fraction, 1, "data.dev_fraction")
        return Splits(train, dev, test)

    def _labelled(self, examples: list[Example]) -> list[Example]:
        if not (kept := list(filter(has_label, examples))):
            raise UserError(f"{examples[0].source}, column {self.label_column!r} has no labels.")
        return kept


def _feature(part: Part, name: str, categories: dict[str, dict[str, int]]) -> NDArray[np.float64]:
    if name not in categories:
        return part.numbers(name, "a feature")
    codes = _few_words(part, name, "data.categorical_columns", categories[name])
    return np.where(codes < 0, np.nan, codes)


def _few_words(
    part: Part, name: str, key: str, known: dict[str, int], gaps: Sequence[str | None] = ()
) -> NDArray[np.int32]:
    codes = part.words(name, key, known, gaps)
    if len(known) > MOST_WORDS:
        raise UserError(
            f"{part.place(int((codes == MOST_WORDS).argmax()), name)}: the column has over "
            f"{MOST_WORDS} distinct values, which is the limit. Check {key}."
        )
    return codes


def _mark(part: Part, name: str, known: dict[str, int]) -> NDArray[np.int32]:
    codes = part.words(name, "data.sequence_column", known)
    if (codes < 0).any():
        place = part.place(int(codes.argmin()), name)
        raise UserError(f"{place}: the cell is empty, so the row belongs to no sequence.")
    return codes


def _grouped(
    marks: list[list[NDArray[np.int32]]], rows: int
) -> tuple[NDArray[np.intp] | None, list[int]]:
    """The order that brings each sequence's rows together, if one is needed, and their bounds."""
    if not marks[0]:
        return None, [0, rows]
    numbers, *others = map(np.concatenate, zip(*marks, strict=True))
    for other in others:
        numbers = pd.factorize(numbers.astype(np.int64) * rows + other)[0]
    together = (numbers[1:] >= numbers[:-1]).all()
    order = None if together else np.argsort(numbers, kind="stable")
    return order, [0, *np.bincount(numbers).cumsum().tolist()]


def _by_time(
    examples: list[Example], first: float, last: float, key: str
) -> tuple[list[Example], list[Example]]:
    """What lies outside and inside two shares of each sequence's labelled rows."""
    outside, inside = [], []
    for example in examples:
        before, held, after = _three_stretches(example, first, last)
        outside += [x for x in (before, after) if len(x.inputs)]
        inside += [held] if len(held.inputs) else []
    if not (outside and inside):
        raise UserError(f"{key}: {examples[0].source} has too few labelled rows to be split.")
    return outside, inside


def _three_stretches(example: Example, first: float, last: float) -> Iterator[Example]:
    rows = len(example.inputs)
    labels = np.array(example.labels, object)
    known = np.flatnonzero(pd.notna(labels)) if len(labels) else np.arange(rows)
    places = (round(share * len(known)) for share in (first, last))
    bounds = [0 if i == 0 else rows if i == len(known) else int(known[i]) for i in places]
    return (cut(example, *pair) for pair in pairwise([0, *bounds, rows]))

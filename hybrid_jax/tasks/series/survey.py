"""Which columns are features, where the config does not list them. Every choice is logged."""

import logging
import re
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from hybrid_jax.data.tables import Part, Table, word
from hybrid_jax.errors import UserError

if TYPE_CHECKING:
    from hybrid_jax.tasks.series.data import SeriesData

logger = logging.getLogger(__name__)

_SAMPLE, _FEWEST_ROWS = 2**19, 100  # cells in all the tables, and rows in each
_FEWEST_TO_JUDGE = 12  # values; fewer may rise, or come in blocks, by chance
_ROW_NAMES = re.compile(r"|unnamed: \d+|__index_level_\d+__|index|time|timestamp|date", re.I)
_IDENTIFIERS = re.compile(
    r"(.*[\W_])?id|(?-i:.*[a-z]I[dD])|subject|participant|patient|user|seq|sequence|session|"
    r"recording|trial",
    re.I,
)
_TIME_STAMP = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d")
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_TIMES, _IDENTIFIER = "holds times", "looks like an identifier"


def surveyed(data: "SeriesData", tables: Sequence[Table]) -> "SeriesData":
    """The section with its feature columns listed: the numbers and categories in the tables."""
    sample = _sample(tables)
    for key, names in data.named_columns().items():
        for name in names:
            sample.column(name, key)
    marks = [sample.cells[name].map(word) for name in data.sequence_columns]
    sequences = [sample.cells.index.get_level_values(0), *marks]
    taken = {data.label_column, *data.sequence_columns, *data.ignore_columns}
    features, categorical = [], list(data.categorical_columns)
    for name, column in sample.cells.items():
        if name in taken:
            continue
        reason = None if name in categorical else _objection(name, column, sequences, tables[0])
        if reason == _IDENTIFIER and not data.sequence_columns:
            raise UserError(
                f"{tables[0].source}, column {name!r} {reason}. Give data.sequence_column={name} "
                f"if it marks the sequences, data.ignore_columns=[{name}] to leave it out, or list "
                "the columns to use in data.feature_columns."
            )
        if reason:
            _check_order(name, column, sequences)
            logger.warning("The column %r is left out, since it %s.", name, reason)
            continue
        features.append(name)
        if column.dtype == "category" and name not in categorical:
            categorical.append(name)
    if not features:
        raise UserError(
            f"{tables[0].source} has no column of readings. Name some in data.feature_columns or "
            "data.categorical_columns, or check data.delimiter."
        )
    chosen = {"feature_columns": tuple(features), "categorical_columns": tuple(categorical)}
    return data.model_copy(update=chosen)


def _sample(tables: Sequence[Table]) -> Part:
    """Evenly spaced rows, with the first table's columns. The index gives each row's table."""
    samples = []
    for table in tables:
        kept, step, rows = [], 1, 0
        for part in table.parts():
            kept.append(part.cells.iloc[::step].copy())
            most = max(_SAMPLE // len(tables) // max(part.cells.shape[1], 1), _FEWEST_ROWS)
            while (rows := sum(map(len, kept))) > most:
                kept, step = [pd.concat(kept).iloc[::2]], 2 * step
        if not rows:
            raise UserError(f"{table.source} has no rows.")
        samples.append(pd.concat(kept))
    alike = [x for x in samples if x.columns.equals(samples[0].columns)]
    return Part(pd.concat(alike, keys=range(len(alike))), tables[0])


def _objection(name: str, column: pd.Series, sequences: list, table: Table) -> str | None:
    """Why a column is not taken for a feature, if it is not."""
    if _ROW_NAMES.fullmatch(name):
        return "names or dates the rows"
    if column.dtype.kind in "mM":
        return _TIMES
    codes, distinct = pd.factorize(column)
    numbers = list(map(table.dialect.number, distinct))
    values = pd.Series(np.array([*numbers, np.nan], float)[codes], column.index)
    is_text = np.array([x is None for x in numbers] + [False])[codes]
    filled = is_text | values.notna().to_numpy()
    if not filled.any():
        return "is empty"
    texts = [word(x) for x, number in zip(distinct, numbers, strict=True) if number is None]
    if texts and all(map(_DECIMAL_COMMA.fullmatch, texts)) and 4 * is_text.sum() > filled.sum():
        raise UserError(
            f"{table.source}, {table.unit} {column.index[is_text.argmax()][1]}, column {name!r}: "
            f"{texts[0]!r} is not a number. If that is a decimal comma, give data.decimal=,"
        )
    # A few words among numbers are mistakes, which reading the column will point to.
    mostly_text = 2 * is_text.sum() > filled.sum()
    if mostly_text and _TIME_STAMP.match(texts[0]):
        return _TIMES
    if mostly_text or (values.dropna() % 1 == 0).all():
        enough = 2 if mostly_text else 3  # a switch that is thrown once is no identifier
        in_blocks = enough <= _blocks(codes[filled]) == len(set(codes[filled])) <= filled.sum() / 3
        repeats = len(set(codes[filled])) < filled.sum()
        if _IDENTIFIERS.fullmatch(name) or (in_blocks and filled.sum() >= _FEWEST_TO_JUDGE):
            return _IDENTIFIER if repeats else "names the rows"
    if column.dtype == "category":
        return None
    if mostly_text:
        return "holds text; name it in data.categorical_columns to use it"
    steps = values.groupby(sequences, sort=False).diff().dropna()
    rises = len(steps) >= _FEWEST_TO_JUDGE and steps.min() >= 0 and steps.median() > 0
    return "rises from row to row, as a time or a counter does" if rises else None


def _check_order(name: str, column: pd.Series, sequences: list) -> None:
    """Warn if a column of time stamps shows the rows to be out of order, however it is read."""
    steps = [times.groupby(sequences, sort=False).diff() for times in _as_times(column)]
    if steps and all((x < pd.Timedelta(0)).any() for x in steps):
        logger.warning(
            "The times in %r go back somewhere, but the rows are taken in the order given. Sort "
            "the table, or give data.sequence_column if it holds several recordings.",
            name,
        )


def _as_times(column: pd.Series) -> list[pd.Series]:
    """The readings that fit the most cells: 01/02/2024 may have its day or its month first."""
    if column.dtype.kind == "M":
        return [column]
    texts = column.astype(str)
    stamps = texts[texts.str.match(_TIME_STAMP.pattern)]
    if stamps.empty:
        return []
    with warnings.catch_warnings(action="ignore"):  # that a stamp has only one reading
        forms = {guess_datetime_format(stamps.iloc[0], dayfirst=x) for x in (False, True)}
    if re.match(_ISO_DATE, stamps.iloc[0]):
        forms = {"ISO8601"}
    each = [pd.to_datetime(texts, format=x, errors="coerce", utc=True) for x in forms if x]
    return [times for times in each if times.count() == max(x.count() for x in each)]


def _blocks(codes: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(codes)))

"""The user's table with predictions added: as the lines of a file, or as a DataFrame."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hybrid_jax.data.records import quoted
from hybrid_jax.data.tables import Table, are_rows

logger = logging.getLogger(__name__)

_TRUTHS = {"True": True, "False": False}


class Predictions(NamedTuple):
    """Each row's label, as an index into `names`, and perhaps every label's probability."""

    names: Sequence[str]
    rows: NDArray[np.integer]
    marginals: NDArray[np.float32] | None

    def headings(self, taken: Iterable[Any]) -> list[str]:
        """The names of the added columns, with a number if the table has any of them already."""
        names, taken = ["predicted"], {str(name).strip() for name in taken}
        if self.marginals is not None:
            names += ["probability", *(f"probability_{name}" for name in self.names)]
        suffixes = itertools.chain([""], (f"_{n}" for n in itertools.count(2)))
        suffix = next(x for x in suffixes if taken.isdisjoint(name + x for name in names))
        if suffix:
            logger.warning("The table has columns of that name, so this is predicted%s.", suffix)
        return [name + suffix for name in names]

    def probabilities(self, rows: slice) -> list[NDArray[np.float32]]:
        """The columns that follow `predicted`, for some rows."""
        if self.marginals is None:
            return []
        each = self.marginals[rows].clip(0, 1)
        return [each[np.arange(len(each)), self.rows[rows]], *each.T]


def typed(names: Sequence[str]) -> NDArray[Any]:
    """Labels for Python: integers or booleans if they all are, to equal the user's own column."""
    if all(name in _TRUTHS for name in names):
        return np.array([_TRUTHS[name] for name in names])
    if all(x.removeprefix("-").isdecimal() and str(int(x)) == x for x in names):
        return np.array(list(map(int, names)))
    return np.array(names, object)


def as_frame(table: Table, predictions: Predictions) -> pd.DataFrame:
    """A copy of the table, with the added columns."""
    frame = table.frame()
    columns = [typed(predictions.names)[predictions.rows], *predictions.probabilities(slice(None))]
    return frame.assign(**dict(zip(predictions.headings(frame.columns), columns, strict=True)))


def as_lines(table: Table, predictions: Predictions) -> Iterator[str]:
    """The header, and then many lines at a time. Each lacks only its last line feed."""
    return _of_text(table, predictions) if table.is_text else _of_parquet(table, predictions)


def _added(predictions: Predictions, rows: slice, delimiter: str, decimal: str) -> Iterator[str]:
    """What follows the last cell of each of these rows."""
    labels = np.array([delimiter + quoted(x, delimiter) for x in predictions.names], object)
    columns = [labels[predictions.rows[rows]].tolist()]
    for column in predictions.probabilities(rows):
        texts = [f"{x:.5g}" for x in column.tolist()]
        if decimal != ".":
            texts = [quoted(x.replace(".", decimal), delimiter) for x in texts]
        columns.append(texts)
    return map(delimiter.join, zip(*columns, strict=True))


def _extended(record: str, added: str, line_end: str) -> str:
    return record.rstrip("\r\n") + added + line_end


def _of_text(table: Table, predictions: Predictions) -> Iterator[str]:
    """Each record's own text is kept, so no cell is quoted, rounded or spelled anew."""
    stream, done = table.records(), 0
    (names,), _, (text,), delimiter = next(stream)
    end = "\r" * text.endswith("\r\n")
    headings = (delimiter + quoted(x, delimiter) for x in predictions.headings(names))
    yield _extended(text, "".join(headings), end)
    columns = len(names)
    for found in stream:
        columns = max(columns, len(found.rows[0]))  # R gives its row names no heading
        kept = are_rows(found, columns)
        rows = slice(done, done := done + sum(kept))
        added = _added(predictions, rows, delimiter, table.dialect.decimal)
        pairs = zip(found.texts, kept, strict=True)
        yield "\n".join([_extended(x, next(added) if row else "", end) for x, row in pairs])


def _of_parquet(table: Table, predictions: Predictions) -> Iterator[str]:
    """As CSV, since the output is text."""
    done, headings = 0, list[str]()
    for frame in table.frames(arrow_types=True):
        if not headings:
            headings = predictions.headings(frame.columns)
            yield ",".join(quoted(name, ",") for name in (*frame.columns, *headings))
        rows = slice(done, done := done + len(frame))
        labels = np.array(predictions.names, object)[predictions.rows[rows]]
        added = dict(zip(headings, [labels, *predictions.probabilities(rows)], strict=True))
        text = frame.assign(**added).to_csv(header=False, index=False, lineterminator="\n")
        if text:
            yield text.removesuffix("\n")

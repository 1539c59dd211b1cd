"""CSV and TSV files, split into records that keep their own text and line numbers.

pandas fills a short row with gaps and says nothing, and cannot give a row's text back. So the `csv`
module does the splitting, and pandas takes over from the cells.
"""

import csv
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from hybrid_jax.data.files import open_bytes, unreadable
from hybrid_jax.errors import UserError

SETTINGS = "(after training, in the run's config.yaml)"  # where a message's keys can be changed

_CELLS, _FEWEST_ROWS = 2**16, 1024  # in a part: few enough to stay in the processor's cache
_DELIMITERS = "\t;,"  # among equally frequent ones the first, which a name is least likely to hold
_QUOTED = r'"(?:[^"]|"")*"'
_UNDECODED = re.compile("[\udc80-\udcff\0]")


class Records(NamedTuple):
    """Some records of a file. A blank line is a record with no cells."""

    rows: list[list[str]]
    lines: list[int]  # on which each begins
    texts: list[str]  # each as it is in the file, with its line end
    delimiter: str


def records(path: Path, source: str, encoding: str, delimiter: str | None) -> Iterator[Records]:
    """The header by itself, and then the rest in parts. `source` names the file in messages."""
    try:
        with open_bytes(path) as file:
            text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
            try:
                yield from _split(text, source, delimiter)
            finally:
                text.detach()  # or else it would close standard input
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise unreadable(Path(source), error) from None


def _split(file: IO[str], source: str, delimiter: str | None) -> Iterator[Records]:
    lines = ((n, x.removeprefix("\ufeff")) for n, x in enumerate(file))
    skipped, header = next(((n, x) for n, x in lines if x.strip()), (0, ""))
    if not header:
        raise UserError(f"{source} is empty.")
    delimiter = delimiter or _delimiter(header)
    parsed, kept = itertools.tee(itertools.chain([header], file))
    reader = csv.reader(parsed, delimiter=delimiter, skipinitialspace=True, strict=True)
    size = 1
    while True:
        rows, ends, problem = [], [reader.line_num], None
        try:
            for row in itertools.islice(reader, size):
                rows.append(row)
                ends.append(reader.line_num)
        except csv.Error as error:
            problem = error
        texts = list(itertools.islice(kept, reader.line_num - ends[0]))
        _check_decoded(texts, source, skipped + ends[0], delimiter)
        if problem:
            column = _sound_cells(texts[ends[-1] - ends[0]], delimiter) + 1
            raise UserError(
                f"{source}, line {skipped + ends[-1] + 1}, column {column}: {problem}. Check that "
                "the cell's quotation marks are closed, and that any inside it are doubled."
            )
        if not rows:
            return
        if len(texts) > len(rows):  # a quoted cell has a line break
            bounds = itertools.pairwise(end - ends[0] for end in ends)
            texts = ["".join(texts[first:last]) for first, last in bounds]
        size = size if ends[0] else rows_in_a_part(len(rows[0]))
        yield Records(rows, [skipped + end + 1 for end in ends[:-1]], texts, delimiter)


def rows_in_a_part(columns: int) -> int:
    """How many rows of a table are read at once."""
    return max(_CELLS // max(columns, 1), _FEWEST_ROWS)


def _delimiter(header: str) -> str:
    bare = re.sub(_QUOTED, "", header)
    return max(_DELIMITERS, key=bare.count) if set(_DELIMITERS) & set(bare) else ","


def _sound_cells(line: str, delimiter: str) -> int:
    """How many whole cells a line begins with."""
    mark = re.escape(delimiter)
    cell, count, end = re.compile(f' *+(?:{_QUOTED}|[^"{mark}][^{mark}]*|){mark}'), 0, 0
    while found := cell.match(line, end):
        count, end = count + 1, found.end()
    return count


def _check_decoded(lines: list[str], source: str, before: int, delimiter: str) -> None:
    whole = "".join(lines)
    if whole.isascii() and "\0" not in whole:
        return
    for number, line in enumerate(lines, before + 1):
        if found := _UNDECODED.search(line):
            column = _sound_cells(line[: found.start()], delimiter) + 1
            raise UserError(
                f"{source}, line {number}, column {column}: not text in the expected encoding. "
                f"Save the table as CSV in UTF-8, or set data.encoding {SETTINGS}."
            )


def quoted(cell: str, delimiter: str) -> str:
    """A cell as it must be written in a record."""
    needs_quotes = any(character in cell for character in f'{delimiter}"\r\n')
    return '"' + cell.replace('"', '""') + '"' if needs_quotes else cell

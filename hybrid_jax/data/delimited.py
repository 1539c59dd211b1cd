"""Tables with a token in each row: CSV, and any column file that has a header."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hybrid_jax.data import headers
from hybrid_jax.data.blocks import COMMENT, DOCUMENT, MAX_TOKENS, Block, Column, Format
from hybrid_jax.errors import UserError

_DELIMITERS = ",;"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Table(NamedTuple):
    """How a file's rows are split, and what its header calls the columns, if it has one."""

    delimiter: str  # empty for tabs or spaces
    names: list[str]


def _cells(line: str, delimiter: str) -> list[str]:
    """A row's cells, without their quotes and without any empty ones at the end."""
    if delimiter and '"' in line:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    elif delimiter or "\t" in line.rstrip(" \t"):
        cells = line.split(delimiter or "\t")
    else:
        cells = list(filter(None, line.rstrip("\t").split(" ")))
    cells = [cell.strip(" ") for cell in cells]
    if not delimiter and '"' in line:  # between tabs a quotation mark is often a word, unquoted
        cells = [x[1:-1].replace('""', '"') if _QUOTED.fullmatch(x) else x for x in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def recognise(
    line: str, format: Format | None, named_csv: bool, names: Collection[str] | None
) -> Table | None:
    """The table that begins with this line, if one does. With no `names` it has no header."""
    delimiters = [] if "\t" in line or format == "columns" else sorted(_DELIMITERS, key=line.count)
    for delimiter in (*(x for x in delimiters if x in line), ""):
        try:
            cells = _cells(line, delimiter)
        except csv.Error:
            continue
        if names is not None and headers.is_header(cells, names):
            return Table(delimiter, cells)
    if format == "csv" or (named_csv and delimiters and delimiters[-1] in line.split(" ")[0]):
        return Table(max(_DELIMITERS, key=line.count), [])
    return None


def blocks(
    path: Path, lines: Iterable[str], table: Table, sentence_column: Column | None
) -> Iterator[Block]:
    """A sentence ends at an empty row, or where the sentence column has a new value."""
    delimiter, names = table

    def begin(number: int) -> Block:
        return Block(path, "csv" if delimiter else "columns", number, keys=names, comma=delimiter)

    block, width, sentence = begin(1), len(names), ""
    above = True  # before the first row, where any line that begins "# " is a comment
    marker = headers.find(names, headers.SENTENCES) if sentence_column is None else None
    for number, line in enumerate(lines, 1):
        if line.startswith("# ") and (above or COMMENT.match(line)):
            block.lines.append(line)
            continue
        try:
            row = _cells(line, delimiter) if line.strip() else []
        except csv.Error as error:
            raise UserError(f"{path}, line {number}: not a row of CSV: {error}.") from None
        if not row or row[0] == DOCUMENT:
            block.lines.append(line)
            if block.header is None or block.rows:  # a header stays with the first sentence
                yield block
                block = begin(number + 1)
            continue
        width, above = width or len(row), False
        if len(row) < width <= line.count(delimiter or "\t") + 1:  # its last cells are empty
            row += [""] * (width - len(row))
        if len(row) != width:
            raise UserError(
                f"{path}, line {number}: {len(row)} columns where the first row has {width}: "
                f"{line[:80]!r}"
            )
        if marker is None and sentence_column is not None:
            first = Block(path, block.format, number, [line], [row], [0], names)
            marker = first.index(sentence_column)
        is_header = row == names  # files that were joined repeat it
        mark = "" if marker is None or is_header else row[marker]
        if block.rows and (is_header or mark not in ("", sentence)):
            yield block
            block = begin(number)
        sentence = mark or sentence
        if is_header:
            block.header = len(block.lines)
        else:
            block.rows.append(row)
            block.offsets.append(len(block.lines))
        block.lines.append(line)
        if len(block.rows) > MAX_TOKENS:
            block.check_length()
    if block.lines:
        yield block

"""A sentence as it stands in a file of any format."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hybrid_jax.data.headers import PREDICTED, folded
from hybrid_jax.errors import UserError, choices

Format = Literal["columns", "csv", "conllu", "text", "jsonl", "spans", "brackets"]
Column = int | str

MAX_TOKENS = 20_000
MAX_CHARACTERS = 10_000
CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
NOT_GIVEN = "_"  # in CoNLL-U
COMMENT = re.compile(r"# ([^\t=]+ =( |$)|new(par|doc)\b|id \S+\s+domain=)")
DOCUMENT = "-DOCSTART-"
_MULTIWORD = re.compile(r"(\d{1,9})-(\d{1,9})\t")


def _entries(cell: str) -> dict[str, str]:
    """The Key=Value entries of a FEATS or MISC field, each under its key."""
    return {} if cell == NOT_GIVEN else {x.partition("=")[0]: x for x in cell.split("|")}


def _quoted(value: str, comma: str) -> str:
    return '"' + value.replace('"', '""') + '"' if comma in value or '"' in value else value


@dataclass
class Block:
    """A sentence, with the lines around it, so that a file can be written back whole."""

    path: Path
    format: Format
    first_line: int
    lines: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)  # the fields of each token
    offsets: list[int] = field(default_factory=list)  # where each token is in `lines`
    keys: Sequence[str] = ()  # the names of the fields, where the format or a header gives them
    comma: str = ""  # what separates the fields of CSV
    header: int | None = None  # where a header is in `lines`
    item: int | None = None  # its number, if the file is one JSON array

    def place(self, token: int = 0) -> str:
        """The file and line of a token, for messages."""
        if self.item is not None:
            return f"{self.path}, sequence {self.item}"
        return f"{self.path}, line {self.first_line + (self.offsets[token] if self.rows else 0)}"

    def multiword_tokens(self) -> Iterator[tuple[slice, list[str]]]:
        """For each line of CoNLL-U such as `3-4 du`, where its words are, and its own fields."""
        for line in self.lines:
            found = _MULTIWORD.match(line)
            if found and 0 < int(found[1]) <= int(found[2]) <= len(self.rows):
                yield slice(int(found[1]) - 1, int(found[2])), line.rstrip(" \t").split("\t")

    def check_length(self) -> None:
        """Refuse a sentence that is past the limit."""
        if len(self.rows) > MAX_TOKENS:
            raise UserError(
                f"{self.place()}: a sentence of over {MAX_TOKENS:,} tokens. "
                "Sentences are separated by blank lines, or in a table by data.sentence_column."
            )

    def check_fields(self) -> None:
        """Refuse a word or a label that is past the limit."""
        for token, row in enumerate(self.rows):
            if max(map(len, row)) > MAX_CHARACTERS:
                raise UserError(
                    f"{self.place(token)}: a field of over {MAX_CHARACTERS:,} characters."
                )

    def entry(self, column: Column) -> tuple[str, str] | None:
        """("misc", "NER") for the column misc.NER of CoNLL-U, and None for a whole field."""
        if isinstance(column, int) or self.format != "conllu":
            return None
        name, _, key = column.partition(".")
        return (name.lower(), key) if key and name.lower() in ("feats", "misc") else None

    def index(self, column: Column) -> int:
        """The place in a row of a column given by number (from 0, or -1 for the last) or name."""
        width = len(self.rows[0])
        if isinstance(column, int):
            if not -width <= column < width:
                raise UserError(
                    f"{self.place()}: no column {column} (from 0) in a line of {width}."
                )
            return column % width
        if column in self.keys:
            return self.keys.index(column)
        names = list(map(folded, self.keys))
        if folded(column) in names:
            return names.index(folded(column))
        if not names:
            raise UserError(
                f"{self.place()}: no header names a column {column!r}, so give it as a number."
            )
        raise UserError(f"{self.path} has no column {column!r}. {choices(column, self.keys)}")

    def locate(self, column: Column) -> Column:
        """A column's `index`; or its name, if it is one entry of a field."""
        return column if self.entry(column) else self.index(column)

    def column(self, column: Column) -> list[str]:
        """One field of every token, or one entry of that field, with _ where a token lacks it."""
        if entry := self.entry(column):
            found = (_entries(cell).get(entry[1], "") for cell in self.column(entry[0]))
            return [text.partition("=")[2] or NOT_GIVEN for text in found]
        index = self.index(column)
        values = [row[index] for row in self.rows]
        if "" in values:
            raise UserError(f"{self.place(values.index(''))}: column {index} (from 0) is empty.")
        return values

    def with_columns(
        self, columns: Sequence[Sequence[str]], names: Sequence[str] = ()
    ) -> list[str]:
        """The lines, with fields appended to each token, and their `names` to any header."""
        if self.format == "text":
            return ["\t".join(row) for row in zip(self.column(0), *columns, strict=True)] + [""]
        lines = list(self.lines)
        added: Iterable[Any] = zip(self.offsets, self.rows, *columns, strict=True)
        if self.header is not None:
            further = (f"{PREDICTED}_{number + 1}" for number in range(1, len(columns)))
            added = [*added, (self.header, self.keys, *(names or [PREDICTED, *further]))]
        spaced = any(" " in value for column in columns for value in set(column))
        comma, table = self.comma, bool(self.comma or self.keys)
        for offset, row, *values in added:
            line = lines[offset]
            line = _fitted(line.rstrip(" "), row, comma or "\t") if table else line.rstrip(" \t")
            if comma:
                lines[offset] = comma.join([line, *(_quoted(x, comma) for x in values)])
            elif "\t" in line or len(row) == 1:
                lines[offset] = "\t".join([line, *values])
            else:
                lines[offset] = "\t".join([*row, *values]) if spaced else " ".join([line, *values])
        return lines

    def with_fields(
        self, columns: Mapping[Column, Sequence[str]], misc: Sequence[str] = ()
    ) -> list[str]:
        """The lines of CoNLL-U, with some fields or entries replaced and any `misc` added."""
        lines, rows = list(self.lines), list(map(list.copy, self.rows))
        for column, values in columns.items():
            entry = self.entry(column)
            index = self.index(entry[0] if entry else column)
            for row, value in zip(rows, values, strict=True):
                row[index] = _with_entry(row[index], *entry, value) if entry else value
        notes = self.index("misc") if any(misc) else -1
        for offset, row, note in itertools.zip_longest(self.offsets, rows, misc):
            if note:
                row[notes] = note if row[notes] == NOT_GIVEN else f"{row[notes]}|{note}"
            lines[offset] = "\t".join(row)
        return lines


def _fitted(line: str, row: Sequence[str], separator: str) -> str:
    """A table's line with exactly as many empty cells at its end as its row has."""
    empty = next(count for count, cell in enumerate(reversed(row)) if cell)
    while line.endswith((separator, f'{separator}""')):
        line = line.removesuffix('""')[:-1]
    return line + separator * empty


def _with_entry(cell: str, name: str, key: str, value: str) -> str:
    """A FEATS or MISC field with one entry set, or removed by _. FEATS stays in its fixed order."""
    entries = _entries(cell) | {key: f"{key}={value}"}
    if value == NOT_GIVEN:
        del entries[key]
    keys = sorted(entries, key=str.lower) if name == "feats" else entries
    return "|".join(entries[key] for key in keys) or NOT_GIVEN

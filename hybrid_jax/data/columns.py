"""Which format a text file has, and the readers of CoNLL columns, CoNLL-U and plain text."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from hybrid_jax.data import delimited, jsonl
from hybrid_jax.data.blocks import (
    COMMENT,
    CONLLU_FIELDS,
    DOCUMENT,
    MAX_CHARACTERS,
    MAX_TOKENS,
    Block,
    Column,
    Format,
)
from hybrid_jax.data.files import MAX_LINE, read_lines
from hybrid_jax.errors import UserError
from hybrid_jax.spellings import is_tag

_BRACKETS_COMMENT = re.compile(rf"{COMMENT.pattern}|#(begin|end) document")
_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:.*\}\s*')
_PAIR = re.compile(r'\s*\[\s*".*"\s*,\s*\{.*\}\s*\]\s*')  # of a text and its annotations
_LONGEST_ARRAY = 2**32
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # multiword tokens and empty nodes
_FIRST_OF_CONLLU = re.compile(r"(1|1-\d+|0\.1)(\t[^\t]*){5}\t *(\d+|_) *(\t[^\t]*){3}")
_CONLLU_PLUS = re.compile(r"#\s*global\.columns\s*=(.*)")


class RaggedError(UserError):
    """A line has another number of columns than the rest of its file."""


def _split(line: str, width: int) -> list[str]:
    """Fields are separated by tabs where the line has any between them, else by spaces."""
    line = line.strip(" \t")
    if "\t" not in line:
        return list(filter(None, line.split(" "))) if "  " in line else line.split(" ")
    cells = [value.strip(" ") for value in line.split("\t")] if " " in line else line.split("\t")
    # An empty cell keeps its place, unless it is one too many: a second tab, for alignment.
    return [cell for cell in cells if cell] if 0 < width < len(cells) else cells


def read_blocks(
    path: Path,
    format: Format | None = None,
    encoding: str = "utf-8",
    keys: Sequence[Column] = ("tokens", "labels"),
    *,
    names: Collection[str] | None = (),
    sentence_column: Column | None = None,
) -> Iterator[Block]:
    """The file as a stream of blocks. A block with no tokens holds only comments or blank lines.

    `keys` names the lists to read, if the file is JSON Lines. `names` are further names by which
    to know a header, and None says that there is no header.
    """
    suffixes = [suffix.lower() for suffix in path.suffixes]
    # A JSON array is often written as one line.
    rest = read_lines(path, encoding, _LONGEST_ARRAY if ".json" in suffixes else MAX_LINE)
    opening = _opening(rest)
    lines = itertools.chain(opening, rest)
    format = format or _recognise(suffixes, opening)
    if format == "jsonl" and opening and keys and jsonl.holds_a_text(opening[-1], keys[0]):
        format = "spans"
    table = None
    if format in (None, "columns", "csv"):
        first = next((x for x in opening if x.strip() and not x.startswith("# ")), "")
        table = delimited.recognise(first, format, ".csv" in suffixes, names)
        if table is None and sentence_column is not None and _split(first, 0)[1:]:
            table = delimited.Table("", [])

    if table:
        blocks = delimited.blocks(path, lines, table, sentence_column)
    elif format == "jsonl":
        blocks = jsonl.blocks(path, lines, keys)
    elif format == "spans":
        blocks = jsonl.texts(path, lines)
    elif format == "text":
        blocks = _text_blocks(path, lines)
    else:
        blocks = _token_blocks(path, format or "columns", lines, opening)
    for block in blocks:
        if max(map(len, block.lines), default=0) > MAX_CHARACTERS:
            block.check_fields()
        yield block


def _is_certainly_a_token(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip(" \t").startswith(("#", DOCUMENT))


def _opening(lines: Iterator[str]) -> list[str]:
    """The lines up to the first that cannot be a comment."""
    seen = []
    for line in lines:
        seen.append(line)
        if _is_certainly_a_token(line):
            break
    return seen


def _plus_columns(opening: list[str]) -> list[str]:
    """The names of the fields, if the file is CoNLL-U Plus."""
    found = next(filter(None, map(_CONLLU_PLUS.match, opening)), None)
    return found[1].lower().split() if found else []


def _recognise(suffixes: list[str], opening: list[str]) -> Format | None:
    """JSON Lines and CoNLL-U, by the file's name or else by its first lines."""
    first = opening[-1] if opening else ""
    if ".conllu" in suffixes or _plus_columns(opening):
        return "conllu"
    if ".json" in suffixes and jsonl.ARRAY.match(first):
        return "spans"
    if ".jsonl" in suffixes or _OBJECT.fullmatch(first) or _PAIR.fullmatch(first):
        return "jsonl"
    return "conllu" if _FIRST_OF_CONLLU.fullmatch(first.rstrip(" \t")) else None


def _text_blocks(path: Path, lines: Iterable[str]) -> Iterator[Block]:
    for number, line in enumerate(lines, 1):
        rows = [[word] for word in line.split()]
        block = Block(path, "text", number, [line], rows, [0] * len(rows))
        block.check_length()
        yield block


def _is_remark(line: str, width: int, tabs: bool) -> bool:
    """Whether a line above a sentence is # and some text, which does not fit the file's columns."""
    cells = _split(line, width)
    fits = len(cells) == width and ("\t" in line or not tabs)
    return line[1:2] in (" ", "\t") and len(cells) > 1 and not fits and not is_tag(cells[-1])


def _token_blocks(
    path: Path, format: Format, lines: Iterable[str], opening: list[str]
) -> Iterator[Block]:
    conllu, brackets = format == "conllu", format == "brackets"
    keys: Sequence[str] = (_plus_columns(opening) or CONLLU_FIELDS) if conllu else ()
    width, model = len(keys), "CoNLL-U"
    if format == "columns" and opening and _is_certainly_a_token(opening[-1]):
        width, model = len(_split(opening[-1], 0)), f"line {len(opening)}"
    tabs = bool(opening) and "\t" in opening[-1].strip()
    numbers = keys.index("id") if "id" in keys else None
    comment = _BRACKETS_COMMENT if brackets else COMMENT
    block = Block(path, format, 1, keys=keys)
    for number, line in enumerate(lines, 1):
        block.lines.append(line)
        if line[:1] == "#" and (
            numbers == 0  # CoNLL-U, in which no token begins with #
            or comment.match(line)
            or (width and not block.rows and _is_remark(line, width, tabs))
        ):
            continue
        row = line.rstrip(" \t").split("\t") if conllu else _split(line, width)
        # Among words alone, a no-break space is a word. Elsewhere it is a blank line.
        if not line.strip(" \t" if width == 1 else None) or row[0] == DOCUMENT:
            yield block
            block = Block(path, format, number + 1, keys=keys)
            if brackets:  # a column for each predicate, so sentences differ in width
                width = 0
            continue
        if not width:
            width, model = len(row), f"line {number}"
        if len(row) != width:
            raise RaggedError(
                f"{path}, line {number}: {len(row)} columns where {model} has {width}: "
                f"{line[:80]!r}"
            )
        if numbers is not None and not row[numbers].isdigit():
            if _NOT_A_WORD.fullmatch(row[numbers]):
                continue
            raise UserError(
                f"{path}, line {number}: {row[numbers][:80]!r} is not a CoNLL-U word number."
            )
        block.rows.append(row)
        block.offsets.append(len(block.lines) - 1)
        if len(block.rows) > MAX_TOKENS:
            block.check_length()
    if block.lines:
        yield block

"""Files with a token on each line: CoNLL columns and CoNLL-U. Also plain text."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hybrid_jax.data import jsonl
from hybrid_jax.data.blocks import CONLLU_FIELDS, MAX_CHARACTERS, MAX_TOKENS, Block, Format
from hybrid_jax.data.files import read_lines
from hybrid_jax.errors import UserError

_COMMENT = re.compile(r"# [^\t=]+ =( |$)")
_BRACKETS_COMMENT = re.compile(rf"{_COMMENT.pattern}|#(begin|end) document")
_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:.*\}\s*')
_DOCUMENT = "-DOCSTART-"
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # multiword tokens and empty nodes


def _split(line: str, width: int) -> list[str]:
    """Fields are separated by tabs where the line has any between them, else by spaces."""
    line = line.strip(" \t")
    if "\t" not in line:
        return list(filter(None, line.split(" ")))
    cells = [value.strip(" ") for value in line.split("\t")]
    # An empty cell keeps its place, unless it is one too many: a second tab, for alignment.
    return [cell for cell in cells if cell] if 0 < width < len(cells) else cells


def read_blocks(
    path: Path,
    format: Format | None = None,
    encoding: str = "utf-8",
    keys: Sequence[int | str] = ("tokens", "labels"),
) -> Iterator[Block]:
    """The file as a stream of blocks. A block with no tokens holds only comments or blank lines.

    `keys` names the lists to read, if the file is JSON Lines.
    """
    lines: Iterable[str] = read_lines(path, encoding)
    if format is None:
        format, lines = _recognise(path, iter(lines))
    reader = _text_blocks if format == "text" else _token_blocks
    for block in (
        jsonl.blocks(path, lines, keys) if format == "jsonl" else reader(path, format, lines)
    ):
        for token, row in enumerate(block.rows):
            long_line = len(block.lines[block.offsets[token]]) > MAX_CHARACTERS
            if long_line and max(map(len, row)) > MAX_CHARACTERS:
                raise UserError(
                    f"{block.place(token)}: a field of over {MAX_CHARACTERS:,} characters."
                )
        yield block


def _recognise(path: Path, lines: Iterator[str]) -> tuple[Format, Iterable[str]]:
    """By the name; else by a first JSON object, or a first token of ten fields numbered 1."""
    for format in "conllu", "jsonl":
        if f".{format}" in [suffix.lower() for suffix in path.suffixes]:
            return format, lines
    seen = []
    for line in lines:
        seen.append(line)
        if line.strip() and not line.startswith("#"):
            break
    if seen and _OBJECT.fullmatch(seen[-1]):
        return "jsonl", itertools.chain(seen, lines)
    fields = seen[-1].split("\t") if seen else []
    conllu = len(fields) == len(CONLLU_FIELDS) and re.fullmatch(r"1|1-\d+|0\.1", fields[0])
    return "conllu" if conllu else "columns", itertools.chain(seen, lines)


def _text_blocks(path: Path, format: Format, lines: Iterable[str]) -> Iterator[Block]:
    for number, line in enumerate(lines, 1):
        rows = [[word] for word in line.split()]
        block = Block(path, format, number, [line], rows, [0] * len(rows))
        block.check_length()
        yield block


def _token_blocks(path: Path, format: Format, lines: Iterable[str]) -> Iterator[Block]:
    conllu = format == "conllu"
    width, model = (len(CONLLU_FIELDS), "CoNLL-U") if conllu else (0, "")
    comment = _BRACKETS_COMMENT if format == "brackets" else _COMMENT
    block = Block(path, format, 1)
    for number, line in enumerate(lines, 1):
        block.lines.append(line)
        if line.startswith("#") and (conllu or comment.match(line)):
            continue
        row = line.rstrip(" \t").split("\t") if conllu else _split(line, width)
        # Among words alone, a no-break space is a word. Elsewhere it is a blank line.
        if not line.strip(" \t" if width == 1 else None) or row[0] == _DOCUMENT:
            yield block
            block = Block(path, format, number + 1)
            if format == "brackets":  # a column for each predicate, so sentences differ in width
                width = 0
            continue
        if not width:
            width, model = len(row), f"line {number}"
        if len(row) != width:
            raise UserError(
                f"{path}, line {number}: {len(row)} columns where {model} has {width}: "
                f"{line[:80]!r}"
            )
        if conllu and not row[0].isdigit():
            if _NOT_A_WORD.fullmatch(row[0]):
                continue
            raise UserError(f"{path}, line {number}: {row[0][:80]!r} is not a CoNLL-U word number.")
        block.rows.append(row)
        block.offsets.append(len(block.lines) - 1)
        if len(block.rows) > MAX_TOKENS:
            block.check_length()
    if block.lines:
        yield block


def read_scored(path: Path) -> tuple[list[list[str]], list[list[str]]]:
    """The gold and predicted tags in conlleval's input: the last two columns."""
    blocks = [block for block in read_blocks(path, "columns") if block.rows]
    if not blocks:
        raise UserError(f"{path} holds no tokens.")
    # A column that is appended to a tab-separated file by hand often follows a space.
    if all(row[-1].count(" ") == 1 for block in blocks for row in block.rows):
        for block in blocks:
            block.rows = [row[-1].split(" ") for row in block.rows]
    if len(blocks[0].rows[0]) < 2:
        raise UserError(f"{blocks[0].place()}: the last two columns must be gold and predicted.")
    return [block.column(-2) for block in blocks], [block.column(-1) for block in blocks]

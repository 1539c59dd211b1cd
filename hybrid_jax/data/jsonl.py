"""JSON Lines: an object with a list for each field of a sentence's tokens, or with a text."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hybrid_jax.data.blocks import Block
from hybrid_jax.data.raw.annotations import as_object, is_a_text
from hybrid_jax.errors import UserError, choices

ARRAY = re.compile(r"\s*\[\s*([\[\]{]|$)")  # how a list of records begins, unlike spaCy's pair


def blocks(path: Path, lines: Iterable[str], keys: Sequence[int | str]) -> Iterator[Block]:
    """A block for each line, whose fields are the lists under `keys`."""
    for number, line in enumerate(lines, 1):
        block = Block(path, "jsonl", number, [line], keys=list(map(str, keys)))
        record = _parsed(line, block.place()) if line.strip() else None
        try:
            block.rows = _rows(record, keys) if line.strip() else []
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
        block.offsets = [0] * len(block.rows)
        block.check_length()
        yield block


def _parsed(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{place}: not JSON: {error}.") from None


def holds_a_text(line: str, key: int | str) -> bool:
    """Whether a line is a record with a text, and with no list of words under `key`."""
    try:
        record = as_object(json.loads(line))
    except (ValueError, RecursionError):
        return False
    return is_a_text(record, key)


def texts(path: Path, lines: Iterator[str]) -> Iterator[Block]:
    """A block of one line for each record, in JSON Lines or in a file that is one JSON array."""
    started = False
    for number, line in enumerate(lines, 1):
        if not started and ARRAY.match(line):
            whole = "\n" * (number - 1) + "\n".join([line, *lines])
            for item, record in enumerate(_parsed(whole, str(path))):
                yield Block(path, "spans", number, [json.dumps(record)], item=item)
        elif line.strip():
            block, started = Block(path, "spans", number, [line]), True
            _parsed(line, block.place())
            yield block


def _rows(record: object, keys: Sequence[int | str]) -> list[list[str]]:
    if not isinstance(record, dict):
        raise ValueError("not an object with a list of tokens.")
    for key in keys:
        if key not in record:
            raise ValueError(
                f"no key {key!r}. {choices(str(key), record)} "
                "Name the keys in data.word_column and data.label_column."
            )
        values = record[key]
        if not (isinstance(values, list) and all(isinstance(x, str | int) for x in values)):
            raise ValueError(f"{key} is not a list of strings or integers.")
        if len(values) != len(record[keys[0]]):
            raise ValueError(f"{len(values)} {key} for {len(record[keys[0]])} {keys[0]}.")
        "".join(map(str, values)).encode()  # half a surrogate pair is no text, and says so
    rows = zip(*(map(str, record[key]) for key in keys), strict=True)
    return [[value.strip(" ") or value for value in row] for row in rows]

"""Word vectors in GloVe's format, and in word2vec's as text or binary."""

import re
import zlib
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data.blocks import MAX_CHARACTERS
from hybrid_jax.data.files import open_bytes, read_lines, unreadable
from hybrid_jax.errors import UserError

_HEADER = re.compile(rb"(\d{1,12}) (\d{1,6}) *\r?\n")
_NEVER_IN_TEXT = re.compile(rb"[\0-\x08]")
_FASTTEXT_MODEL = b"\xba\x16\x4f\x2f"
_OPENING_BYTES = 4096


class Vectors(NamedTuple):
    """A row of the table for each word."""

    words: list[str]
    table: NDArray[np.float32]


def read_vectors(path: Path, limit: int | None = None, encoding: str = "utf-8") -> Vectors:
    """Read word vectors in the text format of GloVe, word2vec or fastText, or in binary word2vec.

    Args:
        path: The file, which may be gzipped.
        limit: Read only the first so many words.
        encoding: The encoding of the words.

    Returns:
        The words and their vectors. A word may hold spaces, and a repeat keeps its first row.

    >>> _ = Path("vectors.txt").write_text("cat 1 0\\ndog 0 1\\n")
    >>> words, vectors = read_vectors(Path("vectors.txt"))
    >>> list(words), vectors.shape
    (['cat', 'dog'], (2, 2))
    """
    if path.is_file():  # a pipe cannot be read twice, and is taken for text
        try:
            with open_bytes(path) as file:
                opening = file.read(_OPENING_BYTES)
                if (header := _HEADER.match(opening)) and _NEVER_IN_TEXT.search(opening):
                    file.seek(header.end())
                    count, width = map(int, header.groups())
                    return _read_binary(path, file, min(count, limit or count), width, encoding)
        except (OSError, EOFError, zlib.error) as error:
            raise unreadable(path, error) from None
        if opening.startswith(_FASTTEXT_MODEL):
            raise UserError(f"{path} is a whole fastText model. Give its .vec file of vectors.")
    return _read_text(path, limit, encoding)


def _read_binary(path: Path, file: IO[bytes], count: int, width: int, encoding: str) -> Vectors:
    """Each entry is a word, a space, and its vector as little-endian float32."""
    rows: dict[str, bytes] = {}
    for number in range(1, count + 1):
        word = bytearray()
        while (byte := file.read(1)) not in (b" ", b"") and len(word) <= MAX_CHARACTERS:
            word += byte
        row = file.read(4 * width)
        if byte != b" " or len(row) < 4 * width:
            raise UserError(f"{path}: binary word2vec that is cut or damaged at word {number:,}.")
        # The original tool cuts long words at a byte, which may lie inside a character.
        rows.setdefault(word.lstrip(b"\n").decode(encoding, "replace"), row)
    table = np.frombuffer(b"".join(rows.values()), "<f4")
    if not table.size:
        raise UserError(f"{path} holds no vectors.")
    if not np.isfinite(table).all():
        raise UserError(f"{path}: a number is not finite.")
    return Vectors(list(rows), table.reshape(-1, width))


def _read_text(path: Path, limit: int | None, encoding: str) -> Vectors:
    rows: dict[str, NDArray[np.float32]] = {}
    promised, width, model, count = None, 0, "", 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        fields = [field for field in line.replace("\t", " ").split(" ") if field]
        if not width:
            if len(fields) == 2 and all(map(str.isdecimal, fields)):  # word2vec's header
                promised, width, model = int(fields[0]), int(fields[1]), "the header says"
                continue
            width, model = _numbers(fields), f"line {number} has"
        if len(rows) == limit:
            break
        # A surplus field is part of the word, unless it is a number too.
        surplus = fields[: len(fields) - width]
        try:
            if not width or len(fields) <= width or _numbers(surplus):
                raise ValueError
            row = np.array(fields[-width:], np.float32)
        except ValueError:
            expected = f"{model} {width}" if width else "a word and its vector should be"
            raise UserError(
                f"{path}, line {number}: {_numbers(fields)} numbers where {expected}."
            ) from None
        if not np.isfinite(row).all():
            raise UserError(f"{path}, line {number}: a number is not finite.")
        rows.setdefault(" ".join(surplus), row)
        count += 1
    if not rows:
        raise UserError(f"{path} holds no vectors.")
    if promised not in (None, count) and len(rows) != limit:
        raise UserError(f"{path} holds {count:,} vectors where its header says {promised:,}.")
    return Vectors(list(rows), np.stack(list(rows.values())))


def _numbers(fields: list[str]) -> int:
    """How many fields at the end are numbers. The first is always a word."""
    for count, field in enumerate(reversed(fields[1:])):
        try:
            float(field)
        except ValueError:
            return count
    return len(fields) - 1

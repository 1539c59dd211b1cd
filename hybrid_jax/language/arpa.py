"""ARPA files, the text format that KenLM, SRILM and every recogniser use for n-gram models."""

import gzip
import math
import os
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hybrid_jax.data.files import read_lines, write_atomically
from hybrid_jax.errors import UserError
from hybrid_jax.language.ngrams import END, START, UNKNOWN, NGramModel, Table, words_of

_COUNT = re.compile(r"ngram (\d{1,18}) ?= ?(\d{1,18})")
_NO_UNKNOWN = -100.0  # KenLM's log-probability for an unknown word, in a model without <unk>
_LARGEST = float(np.finfo(np.float32).max)


def read_arpa(path: str | os.PathLike[str], encoding: str = "utf-8") -> NGramModel:
    """Read a language model from an ARPA file. A malformed one is refused with its line.

    Args:
        path: The file, which is gzipped if its name ends in .gz.
        encoding: That of its words.

    Returns:
        The model, which takes 24 bytes for each n-gram.

    >>> write_arpa("model.arpa", hj.kneser_ney(["yes", "no"], order=2))
    >>> read_arpa("model.arpa").order
    2
    """
    if Path(path).suffix.lower() in (".bin", ".binary", ".klm", ".dmp"):
        raise UserError(f"{path} is named as a binary model. Give the ARPA file it was made from.")
    return _Reader(Path(path), encoding).model()


def write_arpa(path: str | os.PathLike[str], model: NGramModel) -> None:
    """Write a language model as an ARPA file, from which `read_arpa` gets exactly the same scores.

    Args:
        path: The file, which is gzipped if its name ends in .gz.
        model: The model.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_arpa(f"{folder}/model.arpa.gz", hj.kneser_ney(["yes", "no"], order=2))
    ...     read_arpa(f"{folder}/model.arpa.gz")
    NGramModel(order=2, counts=[5, 4])
    """
    content = bytearray()
    for line in _lines(model):
        content += f"{line}\n".encode()
    zipped = Path(path).suffix.lower() == ".gz"
    write_atomically(Path(path), gzip.compress(content, 6, mtime=0) if zipped else bytes(content))


def _lines(model: NGramModel) -> Iterator[str]:
    yield "\\data\\"
    yield from (f"ngram {length}={count}" for length, count in enumerate(model.counts, 1))
    for length, table in enumerate(model.tables(), 1):
        yield f"\n\\{length}-grams:"
        for gram, log_prob, backoff in zip(*table, strict=True):
            line = f"{log_prob!s}\t{' '.join([model.words[word] for word in gram.tolist()])}"
            yield f"{line}\t{backoff!s}" if length < model.order else line
    yield "\n\\end\\"


class _Reader:
    """Stands on one line of the file at a time: its `number`, and its `fields`."""

    def __init__(self, path: Path, encoding: str) -> None:
        self._path, self._lines = path, enumerate(read_lines(path, encoding), 1)
        self._words: dict[str, int] = {}
        self.number, self.fields = 1, list[str]()

    def _next(self) -> bool:
        """Move to the next line that is not blank, if there is one."""
        for number, line in self._lines:
            self.number = number
            self.fields = line.split() if line.isascii() else words_of(line)
            if self.fields:
                return True
        self.fields = []
        return False

    def _error(self, message: str, number: int | None = None) -> UserError:
        return UserError(f"{self._path}, line {number or self.number}: {message}.")

    def _expect(self, wanted: str) -> None:
        if self.fields != [wanted]:
            found = repr(" ".join(self.fields)[:60]) if self.fields else "the end of the file"
            raise self._error(f"expected {wanted}, and found {found}")

    def model(self) -> NGramModel:
        while self._next() and self.fields != ["\\data\\"]:
            pass  # any text may come first
        self._expect("\\data\\")
        counts: list[int] = []
        while self._next() and (found := _COUNT.fullmatch(" ".join(self.fields))):
            if int(found[1]) != len(counts) + 1:
                raise self._error(f"expected the count of {len(counts) + 1}-grams")
            counts.append(int(found[2]))
        if not counts:
            raise self._error("expected a count, such as 'ngram 1=100'")
        tables = [self._table(n, count, n == len(counts)) for n, count in enumerate(counts, 1)]
        self._expect("\\end\\")
        if self._next():
            raise self._error("there is more after \\end\\")
        words = list(self._words)
        if UNKNOWN not in self._words and UNKNOWN.upper() not in self._words:
            added = Table(np.array([[len(words)]]), np.array([_NO_UNKNOWN]), np.zeros(1))
            tables[0] = Table._make(map(np.concatenate, zip(tables[0], added, strict=True)))
            words.append(UNKNOWN)
        return NGramModel.from_tables(words, tables)

    def _table(self, length: int, count: int, longest: bool) -> Table:
        """The section that begins on this line."""
        self._expect(f"\\{length}-grams:")
        heading, words = self.number, self._words
        grams, log_probs, backoffs, lines = array("i"), array("f"), array("f"), array("q")
        while self._next() and (fields := self.fields)[0][0] != "\\":
            if not length < len(fields) <= length + 2:
                raise self._error(
                    f"a {length}-gram is a log-probability, {length} word{'s' * (length > 1)}, "
                    f"and perhaps a back-off weight; this line has {len(fields)} fields"
                )
            if length == 1:
                words.setdefault(fields[1], len(words))
            try:
                log_prob = float(fields[0])
                backoff = float(fields[-1]) if len(fields) > length + 1 else 0.0
                grams.extend([words[word] for word in fields[1 : length + 1]])
            except ValueError as error:
                raise self._error(f"{str(error).partition(': ')[2]} is not a number") from None
            except KeyError as error:
                raise self._error(f"the word {error} is not among the 1-grams") from None
            if not log_prob <= 0:
                raise self._error(f"a log-probability must be 0 or less, and this is {log_prob}")
            if backoff > _LARGEST or math.isnan(backoff) or (backoff and longest):
                raise self._error(f"a {length}-gram cannot have the back-off weight {backoff} here")
            log_probs.append(log_prob)
            backoffs.append(backoff)
            lines.append(self.number)
        if len(lines) != count:
            raise self._error(
                f"{len(lines):,} {length}-grams end here, but the header has {count:,}"
            )
        table = Table(
            np.asarray(grams).reshape(-1, length), *map(np.asarray, (log_probs, backoffs))
        )
        order = np.lexsort(table.grams.T)
        repeats = order[1:][(np.diff(table.grams[order], axis=0) == 0).all(1)]
        if repeats.size:
            raise self._error(f"this {length}-gram is listed twice", lines[repeats.min()])
        for marker in sorted({START, END} - words.keys()):
            raise self._error(f"the 1-grams lack {marker}", heading)
        return table

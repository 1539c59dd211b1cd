"""Pronouncing dictionaries, as CMUdict, Kaldi and the Montreal Forced Aligner write them."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from hybrid_jax.data.spelling import folded
from hybrid_jax.errors import UserError
from hybrid_jax.spellings import composed

logger = logging.getLogger(__name__)

SILENCE = "SIL"
Lexicon = dict[str, list[tuple[str, ...]]]

_COMMENT = re.compile(r"^\s*(;;;|#+(\s|$)).*|\s#.*")  # but #HASH-MARK is a word of CMUdict
_INTEGER = re.compile(r"[0-9]+")
_FRACTION = re.compile(r"[-+]?([0-9]*[.,][0-9]+|[0-9]+\.|[0-9][0-9.]*[eE][-+]?[0-9]+)|-[0-9]+")
_WITH_SILENCES = 4  # numbers: the probability, then three about the silence around the word


class Entry(tuple[str, ...]):
    """A pronunciation's phones, with the probability that the lexicon gives it."""

    probability: float

    def __new__(cls, phones: Iterable[str], probability: float = 1.0) -> Self:
        entry = super().__new__(cls, phones)
        entry.probability = probability
        return entry


class _Line(NamedTuple):
    place: str
    word: str
    fields: list[str]


def probability(phones: Sequence[str]) -> float:
    """That of an entry of a `Lexicon`, which is 1 if none was given."""
    return phones.probability if isinstance(phones, Entry) else 1.0


def parse_lexicon(lines: Iterable[str], source: Path, numbers: int | None = None) -> Lexicon:
    """Each word's pronunciations, with the most probable first.

    A line has a word, then `numbers` numbers of which the first is a probability, then phones.
    Unless `numbers` is given, the whole file must show what it is. An alternative pronunciation
    repeats the word, or writes it as WORD(2).
    """
    entries = _entries(lines, source)
    counts = _count_numbers(entries) if numbers is None else [numbers] * len(entries)
    lexicon: Lexicon = {}
    spellings: dict[str, str] = {}  # entries that differ in case or in Unicode form are one word
    for line, count in zip(entries, counts, strict=True):
        word = re.sub(r"(?<=.)\(\d+\)$", "", line.word)
        lexicon.setdefault(spellings.setdefault(folded(word), word), []).append(_entry(line, count))
    return {word: sorted(x, key=probability, reverse=True) for word, x in lexicon.items()}


def _entries(lines: Iterable[str], source: Path) -> list[_Line]:
    texts = {n: x for n, line in enumerate(lines, 1) if (x := _COMMENT.sub("", line).strip())}
    tabbed = all("\t" in text for text in texts.values())
    entries: list[_Line] = []
    phrases: list[_Line] = []
    for number, text in texts.items():
        word, *fields = text.split()
        line = _Line(f"{source}, line {number}", word, fields)
        if not fields:
            raise UserError(f"{line.place}: {word!r} has no phones.")
        # Where a tab ends every word, a space before it is inside a phrase, such as "New York".
        is_phrase = tabbed and not all(map(_is_number, text.partition("\t")[0].split()[1:]))
        (phrases if is_phrase else entries).append(line)
    if phrases:
        logger.warning(
            "%s: entries of several words are left out (%d).", phrases[0].place, len(phrases)
        )
    if not entries:
        raise UserError(f"{source} has no words.")
    return entries


def _is_number(field: str) -> bool:
    return bool(_INTEGER.fullmatch(field) or _FRACTION.fullmatch(field))


def _holds_probabilities(column: Sequence[str]) -> bool:
    """No phone is written as a fraction, and no phone opens every word."""
    return any(map(_FRACTION.fullmatch, column)) or set(column) == {"1"}


def _count_numbers(lines: list[_Line]) -> list[int]:
    """How many numbers stand before each line's phones, which may themselves be digits."""
    numbered = [line for line in lines if _is_number(line.fields[0])]
    if not numbered:
        return [0] * len(lines)
    if not _holds_probabilities([line.fields[0] for line in lines]):
        # Whole numbers are phones, as tones may be, unless they could be a column of counts or
        # probabilities of 1 that other lines leave out.
        only_ones = all(line.fields[0] == "1" for line in numbered)
        elsewhere = any(_INTEGER.fullmatch(x) for line in lines for x in line.fields[1:])
        if only_ones or (len(numbered) == len(lines) and not elsewhere):
            raise _unclear(numbered[0])
        return [0] * len(lines)

    def has_silences(line: _Line) -> bool:
        opening = line.fields[:_WITH_SILENCES]
        return len(opening) == _WITH_SILENCES and all(map(_is_number, opening))

    seconds = [line.fields[1] for line in numbered if has_silences(line)]
    silences = _holds_probabilities(seconds)
    # The aligner's dictionaries may mix lines with four numbers, one and none.
    counts = [
        _WITH_SILENCES if silences and has_silences(line) else int(_is_number(line.fields[0]))
        for line in lines
    ]
    if len(set(counts)) > 1:
        phones = (x for line, n in zip(lines, counts, strict=True) for x in line.fields[n:])
        doubtful = [line for line in numbered if _INTEGER.fullmatch(line.fields[0])]
        if doubtful and any(map(_INTEGER.fullmatch, phones)):
            raise _unclear(doubtful[0])
    return counts


def _unclear(line: _Line) -> UserError:
    return UserError(
        f"{line.place}: it is unclear whether {line.fields[0]} is a phone. If it is, set "
        "data.lexicon_numbers=0. If not, give every line a probability."
    )


def _entry(line: _Line, count: int) -> Entry:
    numbers, phones = line.fields[:count], line.fields[count:]
    remedy = "data.lexicon_numbers says how many numbers stand before the phones."
    if not phones:
        raise UserError(f"{line.place}: {line.word!r} has no phones. {remedy}")
    if stray := next(filter(_FRACTION.fullmatch, phones), None):
        raise UserError(f"{line.place}: the number {stray} stands among the phones. {remedy}")
    try:
        chance, *_ = [*map(float, numbers), 1.0]
        if not 0 < chance <= 1:
            raise ValueError
    except ValueError:
        raise UserError(
            f"{line.place}: {' '.join(numbers)} must open with a probability, above 0 and at "
            f"most 1, such as 0.5. {remedy}"
        ) from None
    return Entry((SILENCE if x.upper() == SILENCE else composed(x) for x in phones), chance)

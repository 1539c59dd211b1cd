"""Estimating an n-gram model from text."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.errors import UserError
from hybrid_jax.language.ngrams import END, START, UNKNOWN, NGramModel, Sentence, Table, words_of

_START, _END = 1, 2  # their numbers; <unk> is 0
_NEVER = -99.0  # the log-probability that ARPA files give to <s>
_PLAIN_DISCOUNTS = np.array([0, 0.5, 1, 1.5])  # those of KenLM's --discount_fallback


class _Level(NamedTuple):
    """The n-grams of one length. Prefixes and suffixes are places in the level below."""

    grams: NDArray[np.int32]
    counts: NDArray[np.intp]
    prefixes: NDArray[np.intp]
    suffixes: NDArray[np.intp]


def kneser_ney(
    sentences: Iterable[Sentence], order: int = 3, *, vocabulary: Iterable[str] = ()
) -> NGramModel:
    """Estimate a language model by interpolated, modified Kneser-Ney (Chen and Goodman 1998).

    Where a text is too small or too repetitive to estimate the three discounts of some length of
    n-gram, they are 0.5, 1 and 1.5. So any text gives a model in which every word, known or not,
    can follow every other, and whose probabilities sum to 1.

    Args:
        sentences: Strings, or lists of words. Each may begin with <s> and end with </s>.
        order: The length of the longest n-grams.
        vocabulary: Further words that the model should know, though the text may lack them.

    Returns:
        The model.

    >>> kneser_ney(["the cat sat", "the cat ran"], order=2)
    NGramModel(order=2, counts=[7, 6])
    """
    if order < 1:
        raise UserError(f"order is {order}, and must be at least 1.")
    words, text = _numbered(sentences, vocabulary)
    levels, tables = _count(text, len(words), order), list[Table]()
    lower = np.array([1 / (len(words) - 1)])  # below the unigrams, all but <s> are equally likely
    for length, (grams, counts, prefixes, suffixes) in enumerate(levels, 1):
        if length < order:
            # A shorter n-gram counts the different words that it follows. None comes before <s>.
            followed = np.bincount(levels[length].suffixes, minlength=len(counts))
            counts = np.where(grams[:, 0] == _START, counts, followed)
        counts = np.where(grams[:, -1] == _START, 0, counts)
        discounts = _discounts(counts)[np.minimum(counts, 3)]
        totals, freed = (np.bincount(prefixes, x, len(lower)) for x in (counts, discounts))
        backoffs = np.divide(freed, totals, out=np.ones(len(lower)), where=totals > 0)
        lower = (counts - discounts) / totals[prefixes] + backoffs[prefixes] * lower[suffixes]
        if tables:
            tables[-1] = tables[-1]._replace(backoffs=np.log10(backoffs))
        tables.append(Table(grams, np.log10(lower), np.zeros(len(grams))))
    tables[0].log_probs[_START] = _NEVER
    return NGramModel.from_tables(words, tables)


def _numbered(
    sentences: Iterable[Sentence], vocabulary: Iterable[str]
) -> tuple[list[str], NDArray[np.int32]]:
    """The vocabulary, and the whole text as numbers, with the markers around each sentence."""
    if isinstance(sentences, str) or isinstance(vocabulary, str):
        raise UserError("Give a list of sentences, and a list of words; not one string.")
    numbers, text = {UNKNOWN: 0, START: _START, END: _END}, array("i")
    for place, sentence in enumerate(sentences, 1):
        words = words_of(sentence)
        words = words[words[:1] == [START] : -1 if words[-1:] == [END] else None]
        if START in words or END in words:
            raise UserError(f"Sentence {place} has {START} or {END} among its words.")
        text.extend([_START, *(numbers.setdefault(word, len(numbers)) for word in words), _END])
    if not text:
        raise UserError("A language model needs at least one sentence.")
    words = list(dict.fromkeys([*numbers, *vocabulary]))
    for word in words:
        if not isinstance(word, str) or words_of(word) != [word]:
            raise UserError(f"{word!r} is not a word: it must be a string with no white space.")
    return words, np.array(text, np.int32)


def _count(text: NDArray[np.int32], size: int, order: int) -> list[_Level]:
    """The distinct n-grams of each length, none of which reaches across two sentences."""
    empty, every_word = np.zeros(size, np.intp), np.arange(size, dtype=np.int32)[:, None]
    levels = [_Level(every_word, np.bincount(text, minlength=size), empty, empty)]
    ending = text.astype(np.int64)  # which n-gram of the last level ends at each place, or -1
    for _ in range(order - 1):
        places = 1 + np.flatnonzero((ending[:-1] >= 0) & (text[1:] != _START))
        keys, firsts, which, counts = np.unique(
            ending[places - 1] * size + text[places], True, True, True
        )
        grams = np.column_stack([levels[-1].grams[keys // size], text[places[firsts]]])
        levels.append(_Level(grams, counts, keys // size, ending[places[firsts]]))
        ending = np.full(len(text), -1, np.int64)
        ending[places] = which
    return levels


def _discounts(counts: NDArray[np.intp]) -> NDArray[np.float64]:
    """What is taken from a count of 0, 1, 2, and 3 or more (Chen and Goodman's equation 26)."""
    seen, times = np.bincount(np.minimum(counts, 5), minlength=6)[1:5], np.arange(1, 4)
    if not seen.all():
        return _PLAIN_DISCOUNTS
    discounts = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
    return np.append(0, discounts) if (discounts > 0).all() else _PLAIN_DISCOUNTS

"""From a text to its sentences and their tokens, each with its place in the text."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from hybrid_jax.data.raw.boundaries import boundaries, passages, pieces, unwrapped
from hybrid_jax.data.raw.conventions import (
    ADDRESS,
    SPACE,
    Conventions,
    folded,
    is_punctuation,
    joints_in,
)

LONGEST_SENTENCE = 512  # tokens; a longer run with no end in it is cut into parts

# A chunk lies between white space, which takes in control characters and spaces of no width.
_CHUNK = re.compile(r"[^\s\0-\x1f\x7f\u200b\ufeff]+")
# Soft hyphens, word joiners and marks of direction are part of a word, but not of its spelling.
# Nor is half of a surrogate pair, which is no character.
_UNSEEN = re.compile("[\ud800-\udfff\u00ad\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069]")
_INITIAL_OR_TITLE = re.compile(r"[A-Z][b-df-hj-np-tv-xz]{0,3}")  # J, Dr and Mrs have no vowel
_SEPARATORS = frozenset(",;:()[]{}\u3001\uff0c\uff1b\u060c")  # between the names in a list
_MOST_PARTS = 8  # of a word that the corpus keeps whole
_REMEMBERED_CHUNKS, _LONGEST_REMEMBERED = 2**15, 32


class Word(NamedTuple):
    """A token as the model reads it, and the characters that it stands for."""

    text: str
    start: int
    end: int


class Sentence(NamedTuple):
    """A stretch of a text, which begins at `start`. The tokens' offsets count from there."""

    text: str
    start: int
    line: int  # from 1
    tokens: list[str]
    starts: list[int]
    ends: list[int]


def _any_of(words: Sequence[str]) -> str:
    """A pattern for the longest of some words. With no words, it never matches."""
    longest_first = sorted(words, key=len, reverse=True)
    return "|".join(map(re.escape, longest_first)).replace("'", "['\u2019]") or "(?!)"


def _line_breaks(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def _short_enough(tokens: list[str]) -> Iterator[slice]:
    """Parts of a sentence, each of which ends at a full stop, another mark or a space if it can."""

    def preference(end: int) -> tuple[bool, ...]:
        last = tokens[end - 1]
        return last == ".", is_punctuation(last), last == SPACE

    start = 0
    while len(tokens) - start > LONGEST_SENTENCE:
        ends = range(start + LONGEST_SENTENCE, start + LONGEST_SENTENCE // 2, -1)
        yield slice(start, start := max(ends, key=preference))
    if tokens:
        yield slice(start, len(tokens))


class Splitter:
    """Splits by Unicode's rules, and then as a corpus's conventions say.

    >>> splitter = Splitter(Conventions(joints={}, suffixes=["n't"], case="lower"))
    >>> [x.tokens for x in splitter.sentences(["Dr. Lee didn't. Ann did."])]
    [['dr', '.', 'lee', 'did', "n't", '.'], ['ann', 'did', '.']]
    """

    def __init__(self, conventions: Conventions) -> None:
        self.conventions = conventions
        self._whole, self._abbreviations = set(conventions.whole), set(conventions.abbreviations)
        self._stand_ins = str.maketrans(dict(conventions.stand_ins))
        prefix, suffix = _any_of(conventions.prefixes), _any_of(conventions.suffixes)
        self._clitic = re.compile(rf"(?<!\w)(?:{prefix})(?=\w)|(?<=[\w.])(?:{suffix})(?!\w)", re.I)
        self._remembered = lru_cache(_REMEMBERED_CHUNKS)(self._words)

    def sentences(self, stream: Iterable[str]) -> Iterator[Sentence]:
        """The sentences of one text, which may come in any number of parts."""
        offset, line = 0, 1
        for passage in passages(stream):
            counted = 0
            for start, end in self._extents(passage):
                for first, last, tokens, starts, ends in self._parts(passage, start, end):
                    line += _line_breaks(passage[counted:first])
                    counted = first
                    yield Sentence(passage[first:last], offset + first, line, tokens, starts, ends)
            offset, line = offset + len(passage), line + _line_breaks(passage[counted:])

    def apart(self, sentence: Sentence) -> list[int]:
        """The tokens before which a separator, such as a comma, is hidden from the model."""
        if self.conventions.marks is None:
            return []
        gaps = enumerate(zip(sentence.ends, sentence.starts[1:], strict=False), 1)
        return [i for i, (a, b) in gaps if not _SEPARATORS.isdisjoint(sentence.text[a:b])]

    # Sentences

    def _extents(self, passage: str) -> Iterator[tuple[int, int]]:
        """Unicode's sentences, but for those that end with an abbreviation or inside a word."""
        # Where text has no punctuation, lines are all that is left to show where sentences end.
        flowing = unwrapped(passage) if self.conventions.marks is None else passage
        start = end = 0
        for piece in pieces(flowing, "Sentence"):
            end += len(piece)
            if end == len(passage) or self._ends_a_sentence(piece, passage[end]):
                yield start, end
                start = end

    def _ends_a_sentence(self, piece: str, following: str) -> bool:
        if not piece[-1].isspace():  # as after the ? of an address, or a Chinese full stop
            return not (piece[-1].isascii() and following.isascii())
        if not (text := piece.rstrip(" \t\u00a0")).endswith("."):
            return True
        word = text.rsplit(maxsplit=1)[-1][:-1].lstrip("([\"'\u201c\u2018")
        return not (_INITIAL_OR_TITLE.fullmatch(word) or folded(word) in self._abbreviations)

    def _parts(
        self, passage: str, start: int, end: int
    ) -> Iterator[tuple[int, int, list[str], list[int], list[int]]]:
        """A sentence's extent with no space around it, and its tokens; if it is long, in parts."""
        tokens, starts, ends = list[str](), list[int](), list[int]()
        spaces, chunks = self.conventions.spaces, list(_CHUNK.finditer(passage, start, end))
        for chunk in chunks:
            text, at = chunk[0], chunk.start()
            if spaces and tokens and tokens[-1] != SPACE:
                tokens.append(SPACE)
                starts.append(ends[-1])
                ends.append(at)
            split = self._remembered if len(text) <= _LONGEST_REMEMBERED else self._words
            for token, first, last in split(text):
                tokens.append(token)
                starts.append(at + first)
                ends.append(at + last)
        for own in _short_enough(tokens):
            first = starts[own.start] if own.start else chunks[0].start()
            last = ends[own.stop - 1] if own.stop < len(tokens) else chunks[-1].end()
            offsets = [x - first for x in starts[own]], [x - first for x in ends[own]]
            yield first, last, tokens[own], *offsets

    # Words

    def _words(self, chunk: str) -> tuple[Word, ...]:
        """The tokens of some text with no space in it."""
        rules = self.conventions
        cuts = boundaries(chunk, "Character") if rules.characters else self._cuts(chunk)
        words: list[Word] = []
        for start, end in itertools.pairwise(cuts):
            if rules.contractions and (parts := rules.contractions.get(folded(chunk[start:end]))):
                words += _expanded(Word(chunk[start:end], start, end), parts)
            else:
                words.append(Word(chunk[start:end], start, end))
        spelled = (word._replace(text=self._spelled(word, chunk)) for word in words)
        return tuple(word for word in spelled if word.text)

    def _cuts(self, chunk: str) -> list[int]:
        """The offsets of the boundaries of words. Each rule overrides those before it."""
        if chunk.isascii() and chunk.isalnum():
            return [0, len(chunk)]
        rules, cuts = self.conventions, set(boundaries(chunk, "Word"))
        for kind, places in joints_in(chunk):
            if kind in rules.joints:
                (cuts.difference_update if rules.joints[kind] else cuts.update)(places)
        addresses = ADDRESS.finditer(chunk) if rules.addresses else ()
        for found in itertools.chain(self._clitic.finditer(chunk), addresses):
            cuts.difference_update(range(*found.span()))
            cuts.update(found.span())
        # No rule may part a letter from its accent.
        ordered = sorted(cuts if chunk.isascii() else cuts & set(boundaries(chunk, "Character")))
        kept, i = [0], 0
        while i + 1 < len(ordered):  # from the left, the longest word that the corpus keeps whole
            further = range(min(i + _MOST_PARTS, len(ordered) - 1), i + 1, -1)
            known = (j for j in further if folded(chunk[kept[-1] : ordered[j]]) in self._whole)
            i = next(known, i + 1) if self._whole else i + 1
            kept.append(ordered[i])
        return kept

    def _spelled(self, word: Word, chunk: str) -> str:
        """A word as the corpus would write it, which may be not at all."""
        rules, text = self.conventions, _UNSEEN.sub("", word.text)
        if rules.case:
            text = text.lower() if rules.case == "lower" else text.upper()
        if text == '"' and text in rules.stand_ins and chunk[word.end : word.end + 1].isalnum():
            text = "\u201c"  # the corpus tells an opening quotation mark from a closing one
        text = text.translate(self._stand_ins)
        hidden = rules.marks is not None and text not in rules.marks and is_punctuation(text)
        return "" if hidden else text


def _expanded(contraction: Word, parts: Sequence[str]) -> list[Word]:
    """A contraction's words. Each has its own letters if it spells them out, and else all."""
    text, start, end = contraction
    if folded(text) == "".join(parts) and len(text) == sum(map(len, parts)):
        cuts = itertools.accumulate(map(len, parts), initial=0)
        return [Word(text[a:b], start + a, start + b) for a, b in itertools.pairwise(cuts)]
    first = parts[0].capitalize() if text[0].isupper() else parts[0]
    return [Word(part, start, end) for part in (first, *parts[1:])]

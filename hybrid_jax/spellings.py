"""The ways in which people write one span tag: B-PER, B_PER, b-per, PER-B and "B-PER"."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

OUTSIDE = "O"

_LETTERS = frozenset("BIESLUMbieslum")
_SEPARATORS = frozenset("-_")
_QUOTES = frozenset("\"'")
_OUTSIDES = frozenset(f"{quote}{letter}{quote}" for quote in ("", *_QUOTES) for letter in "Oo")
_REMEMBERED = 16_384  # more tags than any model has


class Spelling(NamedTuple):
    """How a file writes its tags. The defaults give the standard B-PER and O."""

    separator: str = "-"
    letter_last: bool = False
    lower_case: bool = False
    quote: str = ""
    outside: str = OUTSIDE

    def tag(self, letter: str, kind: str) -> str:
        """The tag with that letter and type of span. The type may be empty."""
        letter = letter.lower() if self.lower_case else letter
        parts = (kind, letter) if self.letter_last else (letter, kind)
        return f"{self.quote}{self.separator.join(parts) if kind else letter}{self.quote}"

    def write(self, tag: str) -> str:
        """A tag of any spelling in this one. A label that is no tag stays as it is."""
        if parts := split_tag(tag):
            return self.tag(*parts)
        return self.outside if is_outside(tag) else tag


STANDARD = Spelling()


def composed(text: str) -> str:
    """Text in Unicode's form NFC, in which two ways of encoding one accent become the same."""
    return unicodedata.normalize("NFC", text)


def is_outside(tag: str | None) -> bool:
    """Whether a tag is O, in any spelling."""
    return tag in _OUTSIDES


def is_tag(label: str | None) -> bool:
    """Whether a label is O or the tag of a span, in any spelling."""
    return label in _OUTSIDES or split_tag(label) is not None


def _parse(tag: str) -> tuple[str, str, Spelling] | None:
    quote = tag[0] if len(tag) > 2 and tag[0] == tag[-1] and tag[0] in _QUOTES else ""
    bare = tag[1:-1] if quote else tag
    if bare in _LETTERS:
        return bare.upper(), "", Spelling(lower_case=bare.islower(), quote=quote)
    if len(bare) > 2:
        for last, letter, separator, kind in (
            (False, bare[0], bare[1], bare[2:]),
            (True, bare[-1], bare[-2], bare[:-2]),
        ):
            if letter in _LETTERS and separator in _SEPARATORS:
                return letter.upper(), kind, Spelling(separator, last, letter.islower(), quote)
    return None


@lru_cache(maxsize=_REMEMBERED)
def split_tag(tag: str | None) -> tuple[str, str] | None:
    """A tag's letter and its type of span, or None for a label that marks no span.

    >>> split_tag("B-NP"), split_tag("np_b"), split_tag("B"), split_tag("O")
    (('B', 'NP'), ('B', 'np'), ('B', ''), None)
    """
    parsed = _parse(tag) if tag else None
    return parsed[:2] if parsed else None


def spelling_of(labels: Iterable[str]) -> Spelling:
    """The spelling that most of some distinct labels have."""
    labels = sorted(labels)
    parsed = [found for label in labels if label and (found := _parse(label))]
    styles = [style for _, kind, style in parsed if kind] or [style for *_, style in parsed]
    style = max(dict.fromkeys(styles), key=styles.count, default=STANDARD)
    return style._replace(outside=next(filter(is_outside, labels), OUTSIDE))


def marks_spans(labels: Iterable[str]) -> bool:
    """Whether a set of labels looks like span tags.

    At least half of those other than O must be tags with a type, or all must be bare letters.
    Bare letters, and unusual spellings with no O, also need a B and an I or an E among them.

    >>> marks_spans(["O", "PER-B"]), marks_spans(["S", "M", "L"]), marks_spans(["arm_L", "arm_R"])
    (True, False, False)
    """
    labels = set(labels)
    inside = labels - _OUTSIDES
    parts = [parts for parts in map(split_tag, inside) if parts]
    letters = {letter for letter, _ in parts}
    goes_on = "B" in letters and not letters.isdisjoint("IE")
    if typed := sum(bool(kind) for _, kind in parts):
        plausible = goes_on or inside != labels or spelling_of(inside) == STANDARD
        return plausible and 2 * typed >= len(inside)
    return goes_on and len(parts) == len(inside)

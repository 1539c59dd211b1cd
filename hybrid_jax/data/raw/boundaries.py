"""Unicode's boundaries of characters, words and sentences (UAX #29), as ICU finds them.

ICU counts UTF-16 units, so offsets are taken from the lengths of its pieces, and index the string.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Literal

PASSAGE = 65_536  # characters of a stream that are split at once

_SURROGATE = re.compile("[\ud800-\udfff]")
_BLANK_LINE = re.compile(r"(\n[^\S\n]*\n)")
_WRAPPING_WIDTHS = range(40, 121)
_FULL = 0.8  # of the width, which a wrapped line would pass if it took the next line's first word
_MOSTLY = 0.75  # of a wrapped paragraph's lines are full


def pieces(text: str, unit: Literal["Character", "Word", "Sentence"]) -> Iterable[str]:
    """The whole text, cut at each boundary. Half a surrogate pair comes back as U+FFFD.

    >>> list(pieces("Ann's 3.5 km.", "Word"))
    ["Ann's", ' ', '3.5', ' ', 'km', '.']
    """
    from icu4py import breakers

    return getattr(breakers, f"{unit}Breaker")(_SURROGATE.sub("\ufffd", text), "")


def boundaries(text: str, unit: Literal["Character", "Word", "Sentence"]) -> list[int]:
    """The offset of each boundary, from 0 to the length of the text."""
    return list(itertools.accumulate(map(len, pieces(text, unit)), initial=0))


def passages(stream: Iterable[str]) -> Iterator[str]:
    """A text in parts of bounded length, which are the same however the stream delivers it."""
    held = ""
    for more in stream:
        held, start = held + more, 0
        while len(held) - start > PASSAGE:
            end = start + _best_cut(held[start : start + PASSAGE])
            yield held[start:end]
            start = end
        held = held[start:]
    yield held


def _best_cut(text: str) -> int:
    """After the last paragraph or, failing that, the last line, sentence, word or character."""
    paragraph = max((found.end() for found in _BLANK_LINE.finditer(text)), default=0)
    return (
        paragraph
        or text.rfind("\n") + 1
        or boundaries(text, "Sentence")[-2]
        or text.rfind(" ") + 1
        or boundaries(text, "Character")[-2]
        or len(text)
    )


def unwrapped(text: str) -> str:
    """The text with spaces for the line breaks that only keep a paragraph within some width.

    To Unicode every line break ends a sentence, which is right for lists, titles and messages.
    """
    return "".join(map(_unwrapped_paragraph, _BLANK_LINE.split(text)))


def _unwrapped_paragraph(paragraph: str) -> str:
    lines = paragraph.splitlines(keepends=True)
    bare = [line.rstrip() for line in lines]
    if (width := max(map(len, bare), default=0)) not in _WRAPPING_WIDTHS:
        return paragraph
    full = [
        bool(below) and len(line) + 1 + len(below.split(maxsplit=1)[0]) > _FULL * width
        for line, below in itertools.pairwise(bare)
    ]
    if sum(full) < _MOSTLY * len(full):
        return paragraph
    return "".join(
        text.ljust(len(line)) if goes_on else line
        for line, text, goes_on in zip(lines, bare, [*full, False], strict=True)
    )

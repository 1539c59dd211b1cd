"""What every reader of speech gives: a recording, and what is said in it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hybrid_jax.data import audio
from hybrid_jax.data.files import read_bytes
from hybrid_jax.data.textgrids import parse_textgrid, words_and_phones
from hybrid_jax.data.timed import Timed


class Utterance(NamedTuple):
    """A recording, with its words or else its timed phones. `place` names it in messages.

    `marked` reads any times that were marked by hand, by tier. They are only ever scored against.
    """

    name: str
    place: str
    content: Callable[[], bytes]
    speaker: str = ""
    words: tuple[str, ...] | None = None
    phones: tuple[Timed, ...] | None = None
    marked: Callable[[], dict[str, list[Timed]]] | None = None
    file: Path | None = None  # where the content is the whole of one

    def source(self) -> audio.Source:
        """The audio's file if it has one, so that a long one need not be held in memory."""
        return self.file if self.file and os.path.isfile(self.file) else self.content()


def of_file(file: Path, name: str, place: str, opening: str = "") -> Utterance:
    """The recording in a file, with any TextGrid beside it. `opening` begins an error's message."""

    def marked() -> dict[str, list[Timed]]:
        grid = file.with_suffix(".TextGrid")
        return (
            words_and_phones(parse_textgrid(read_bytes(grid), str(grid))) if grid.is_file() else {}
        )

    return Utterance(name, place, partial(read_bytes, file, opening), marked=marked, file=file)


def listed(
    folder: Path, path: str, line: str, span: tuple[float, float | None] | None = None
) -> Utterance:
    """The recording that a line of some list names, or the part of it between two times."""
    path = path.replace("\\", "/")
    file = folder / os.path.expanduser(path)
    place = f"{line} ({file.name})"
    name = os.path.splitext(path)[0]
    if span is None:
        return of_file(file, name, place, f"{line}: ")
    return Utterance(name, place, partial(audio.excerpt, file, place, *span))

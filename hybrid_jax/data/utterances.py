"""What every reader of speech gives: a recording, and what is said in it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hybrid_jax.data import audio
from hybrid_jax.data.files import read_bytes
from hybrid_jax.data.timed import Timed


class Utterance(NamedTuple):
    """A recording, with its words or else its timed phones. `place` names it in messages."""

    name: str
    place: str
    content: Callable[[], bytes]
    speaker: str = ""
    words: tuple[str, ...] | None = None
    phones: tuple[Timed, ...] | None = None


def listed(
    folder: Path, path: str, line: str, span: tuple[float, float | None] | None = None
) -> Utterance:
    """The recording that a line of some list names, or the part of it between two times."""
    path = path.replace("\\", "/")
    file = folder / os.path.expanduser(path)
    place = f"{line} ({file.name})"
    if span is None:
        content = partial(read_bytes, file, f"{line}: ")
    else:
        content = partial(audio.excerpt, file, place, *span)
    return Utterance(os.path.splitext(path)[0], place, content)

"""Kaldi's data folders: wav.scp, and any of text, utt2spk and segments."""

import math
from pathlib import Path
from typing import NamedTuple

from hybrid_jax.data.files import read_lines
from hybrid_jax.data.utterances import Utterance, listed
from hybrid_jax.errors import UserError

INDEX = "wav.scp"
_TO_THE_END = -1  # as the end of a segment


class _Row(NamedTuple):
    place: str
    value: str


def read_kaldi(folder: Path, encoding: str = "utf-8") -> list[Utterance]:
    """The folder's utterances, named by their ids. No command in wav.scp is ever run."""
    recordings = _table(folder / INDEX, encoding)
    for place, path in recordings.values():
        if not path or path.endswith("|"):
            raise UserError(
                f"{place}: give the path of an audio file after the id. Commands are never run, "
                "and FLAC, MP3 and SPHERE files are read as they are."
            )
    root = _root(folder, next(iter(recordings.values())))
    if (folder / "segments").exists():
        segments = _table(folder / "segments", encoding)
        utterances = {name: _segment(row, recordings, root) for name, row in segments.items()}
    else:
        utterances = {name: listed(root, path, place) for name, (place, path) in recordings.items()}

    def column(file: str) -> dict[str, _Row]:
        rows = _table(folder / file, encoding) if (folder / file).exists() else {}
        for name, row in rows.items():
            if name not in utterances:
                raise UserError(f"{row.place}: no recording or segment has the id {name!r}.")
        return rows

    texts, speakers = column("text"), column("utt2spk")
    for name, utterance in utterances.items():
        if speakers and (name not in speakers or len(speakers[name].value.split()) != 1):
            place = speakers.get(name, utterance).place
            raise UserError(f"{place}: utt2spk must give {name!r} one speaker.")
    return [
        utterance._replace(
            name=name,
            speaker=speakers[name].value if speakers else "",
            words=tuple(texts[name].value.split()) if name in texts else None,
        )
        for name, utterance in utterances.items()
    ]


def _table(path: Path, encoding: str) -> dict[str, _Row]:
    """The rest of each line, by the id that opens it."""
    rows: dict[str, _Row] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            name, *rest = line.strip().split(maxsplit=1)
            if name in rows:
                raise UserError(f"{path}, line {number}: the id {name!r} is there twice.")
            rows[name] = _Row(f"{path}, line {number}", "".join(rest))
    if not rows:
        raise UserError(f"{path} is empty.")
    return rows


def _root(folder: Path, first: _Row) -> Path:
    """Where relative paths start. For Kaldi that is the recipe's folder, somewhere above."""
    folder, path = folder.absolute(), first.value.replace("\\", "/")
    roots = [folder, *folder.parents, Path.cwd()]
    found = {(root / path).resolve(): root for root in roots if (root / path).is_file()}
    if len(found) > 1:
        one, other, *_ = found
        raise UserError(f"{first.place}: {path} could be {one} or {other}. Write whole paths.")
    return next(iter(found.values()), folder)


def _segment(row: _Row, recordings: dict[str, _Row], root: Path) -> Utterance:
    try:
        recording, *times = row.value.split()
        start, end = map(float, times)
        if not (0 <= start < math.inf and (start < end < math.inf or end == _TO_THE_END)):
            raise ValueError
    except ValueError:
        raise UserError(
            f"{row.place}: a segment is an id, a recording's id, a start and a later end, in "
            "seconds."
        ) from None
    if recording not in recordings:
        raise UserError(f"{row.place}: {INDEX} has no recording {recording!r}.")
    span = start, None if end == _TO_THE_END else end
    return listed(root, recordings[recording].value, row.place, span)

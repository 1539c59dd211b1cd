"""Lists of recordings: tables, such as Common Voice's, and NeMo's JSON Lines."""

import csv
import json
import logging
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hybrid_jax.data import audio
from hybrid_jax.data.files import read_lines
from hybrid_jax.data.spelling import spoken_words
from hybrid_jax.data.utterances import Utterance, listed
from hybrid_jax.errors import UserError

logger = logging.getLogger(__name__)

# What a header may call each column. Without a header they stand in this order.
_HEADINGS = {
    "path": ("path", "audio", "audio_filepath", "file", "file_name", "filename", "wav_filename"),
    "transcript": ("transcript", "transcription", "sentence", "text"),
    "speaker": ("speaker", "speaker_id", "client_id"),
}
_SEPARATORS = "\t,;"
_CONTENT = re.compile(rf'[^\s"{_SEPARATORS}]')  # which a spreadsheet's empty row lacks
_TIMES = ("start", "end", "offset", "start_time", "end_time")
_COMMON_VOICE = {"client_id", "path", "sentence"}


def read_manifest(path: Path, encoding: str = "utf-8") -> list[Utterance]:
    """The recordings that a file lists. Their paths are relative to it.

    A .json or .jsonl is NeMo's. Any other file has lines of path, transcript and speaker,
    separated by tabs, commas or semicolons. The last two are optional, and so is a header,
    which may put them in any order.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    numbered = enumerate(read_lines(path, encoding), 1)
    lines = [(f"{path}, line {number}", line) for number, line in numbered if _CONTENT.search(line)]
    if not lines:
        utterances = []
    elif suffix in (".json", ".jsonl"):
        utterances = [_nemo(path.parent, place, line) for place, line in lines]
    else:
        dialect = _dialect(lines[0][1], "," if suffix == ".csv" else "\t")
        rows = [(place, _fields(place, line, *dialect)) for place, line in lines]
        utterances = list(_table(path.parent, rows))
    if not utterances:
        raise UserError(f"{path} lists no recordings.")
    return utterances


def _dialect(first_line: str, usual: str) -> tuple[str, bool]:
    """The separator that sets apart the first line's path or its heading, and whether to unquote.

    Between tabs a quote is part of the text, unless the path has quotes too.
    """
    for separator in (usual, *_SEPARATORS):
        for field in map(str.strip, first_line.lower().split(separator)):
            if _is_audio(bare := field.strip('"')) or bare in _HEADINGS["path"]:
                return separator, separator != "\t" or bare != field
    return usual, usual != "\t"


def _fields(place: str, line: str, separator: str, quoted: bool) -> list[str]:
    """A quote never spans lines, so a stray one swallows nothing."""
    try:
        reader = csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)
        return [field.strip() for field in (next(reader) if quoted else line.split(separator))]
    except csv.Error as error:
        raise UserError(f"{place}: bad quoting ({error}).") from None


def _is_audio(field: str) -> bool:
    return field.lower().endswith(audio.SUFFIXES)


def _table(folder: Path, rows: list[tuple[str, list[str]]]) -> Iterator[Utterance]:
    top, first = rows[0]
    names = [field.lower() for field in first]
    has_header = not any(map(_is_audio, names)) and not set(names).isdisjoint(_HEADINGS["path"])
    if not has_header:
        names = list(_HEADINGS)[: len(first)]
    while not names[-1]:
        names.pop()
    columns = _columns(top, names)
    # Common Voice keeps its recordings in clips/, and its sentences as they were written.
    is_prose = set(names) >= _COMMON_VOICE
    if is_prose and (folder / "clips").is_dir():
        folder /= "clips"
    if not is_prose and (others := [x for i, x in enumerate(names) if i not in columns.values()]):
        logger.warning("%s: only %s are read, not %s.", top, tuple(_HEADINGS), others)

    if not (has_header or _is_audio(first[0]) or os.path.isfile(folder / first[0])):
        raise UserError(
            f"{top}: {first[0]!r} is not the path of an audio file. A manifest has a path, a "
            "transcript and a speaker on each line, split at tabs, commas or semicolons. Only a "
            "header with those three names, in any order, may come before them."
        )

    for place, row in rows[has_header:]:
        if len(row) < len(names) or any(row[len(names) :]):  # spreadsheets add empty cells
            raise UserError(
                f"{place}: {len(row)} fields where {len(names)} are expected ({', '.join(names)})."
            )
        fields = {role: row[column] for role, column in columns.items()}
        utterance = listed(folder, fields["path"], place)._replace(
            speaker=fields.get("speaker", "")
        )
        if (text := fields.get("transcript")) is not None:
            utterance = utterance._replace(
                words=spoken_words(text) if is_prose else tuple(text.split())
            )
        yield utterance


def _columns(place: str, names: list[str]) -> dict[str, int]:
    """Which column holds what. A column with our own name for it comes before any other."""
    if timed := [name for name in names if name in _TIMES]:
        raise UserError(
            f"{place}: a table lists whole recordings, so {timed[0]!r} would be ignored. Remove "
            "that column, or list parts of recordings in a NeMo manifest or a Kaldi data folder."
        )
    columns = {}
    for role, headings in _HEADINGS.items():
        accepted = [role] if role in names else headings
        found = [i for i, name in enumerate(names) if name in accepted]
        if found[1:]:
            raise UserError(
                f"{place}: columns {found[0] + 1} and {found[1] + 1} could both be the {role}. "
                f"Give the name {role!r} to one alone."
            )
        if found:
            columns[role] = found[0]
    return columns


def _nemo(folder: Path, place: str, line: str) -> Utterance:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError(f"{place}: each line of a NeMo manifest must be one JSON object.")
    path, text = record.get("audio_filepath"), record.get("text")
    if not (path and isinstance(path, str) and isinstance(text, str | None)):
        raise UserError(f"{place}: audio_filepath must be a string, and so must any text.")
    start = _seconds(record, "offset", place)
    if start is None:  # the duration then only describes the file, and is often rounded
        utterance = listed(folder, path, place)
    else:
        duration = _seconds(record, "duration", place)
        utterance = listed(folder, path, place, (start, start + duration if duration else None))
        if start:
            utterance = utterance._replace(name=f"{utterance.name}-{start:.3f}")
    speakers = (record[key] for key in _HEADINGS["speaker"] if record.get(key) is not None)
    words = None if text is None else spoken_words(text)
    return utterance._replace(speaker=str(next(speakers, "")), words=words)


def _seconds(record: dict[str, Any], key: str, place: str) -> float | None:
    value = record.get(key)
    if value is not None and not (type(value) in (int, float) and 0 <= value < math.inf):
        raise UserError(f"{place}: {key} must be a number of seconds, not {value!r}.")
    return value

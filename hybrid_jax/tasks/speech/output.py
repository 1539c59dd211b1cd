"""What `predict` writes for speech: CTM, JSON Lines and TextGrids."""

import itertools
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from hybrid_jax.data import audio, timed
from hybrid_jax.data.files import make_folder, write_atomically
from hybrid_jax.data.speech import Utterance, transcript_beside
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Record, json_line, rounded
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.speech.decoders import Tiers
from hybrid_jax.tasks.speech.recordings import Recording
from hybrid_jax.training import hosts
from hybrid_jax.training.overlap import in_background

if TYPE_CHECKING:
    from hybrid_jax.tasks.speech.task import Recogniser

logger = logging.getLogger(__name__)

SHOWN = 20  # unknown words that a message lists
_CHUNK_BYTES = 2**25  # of audio files that are loaded together, unless one alone is larger
_UNITS = ("phones", "words")

Result = tuple[Recording, Tiers, Record]


def record(recording: Recording, tiers: Tiers) -> Record:
    """A recording's tiers as JSON."""
    return {"name": recording.utterance.name} | {
        unit: [{"start": round(a, 3), "end": round(b, 3), "label": x} for a, b, x in intervals]
        for unit, intervals in tiers.items()
    }


def joined(pieces: Sequence[tuple[float, Record]]) -> Record:
    """A long recording's record, from the start and the record of each of its pieces."""
    whole = dict(pieces[0][1])
    for unit in filter(whole.__contains__, _UNITS):
        whole[unit] = [
            item | {edge: round(item[edge] + start, 3) for edge in ("start", "end")}
            for start, piece in pieces
            for item in piece[unit]
        ]
    if "entropy" in whole:
        whole["entropy"] = rounded(sum(piece["entropy"] for _, piece in pieces), float("inf"))
    return whole


def unknown_words(counts: Mapping[str, int]) -> str:
    """A report of the words that became the filler, with the commonest first."""
    shown = ", ".join(f"{word} ({count})" for word, count in Counter(counts).most_common(SHOWN))
    return f"Words with no pronunciation, aligned as spn ({len(counts):,}): {shown}"


def lines(
    task: "Recogniser", runner: Runner, paths: Sequence[Path], options: PredictOptions
) -> Iterator[str]:
    """The lines for some audio files, manifests or whole corpora.

    A recording that cannot be used is logged, and the others are still written. That is an error in
    the end, unless the run has data.skip_unusable.
    """
    unit = "phones" if options.phones else task.units[-1]
    if options.probabilities and (options.align or not (options.jsonl or unit == "words")):
        raise UserError("--probabilities does not go with --align, and for phones needs --jsonl.")
    if options.top_k and (options.align or not options.jsonl):
        raise UserError("--top-k: for speech it needs --jsonl, and not --align.")
    examples = _read(task, paths, transcripts=options.align)
    utterances = [example.inputs for example in examples]
    _check_distinct(utterances, str if options.jsonl else timed.ctm_name)
    grids = _textgrid_paths(options.textgrid, utterances) if options.textgrid else {}

    faults: list[UserError] = []
    unknown: Counter[str] = Counter()

    def fault(error: UserError) -> None:
        faults.append(error)
        if examples[1:]:
            logger.warning("Left out: %s", error)

    load = partial(task.loaded, cached=False, fault=fault)
    for chunk in in_background(load, _chunks(examples, task.chunk)):
        if options.align:
            results = _aligned(task, runner, chunk, fault)
        else:
            results = _recognised(task, runner, chunk, options)
        for recording, tiers, as_json in results:
            name = recording.utterance.name
            unknown.update(as_json.get("unknown_words", ()))
            if grids:
                hosts.on_leader(partial(_write_textgrid, grids[name], recording, tiers))
            if options.jsonl:
                yield json_line(as_json)
                continue
            for row, item in zip(timed.ctm_lines(name, tiers[unit]), as_json[unit], strict=True):
                yield f"{row} {item['probability']:.4f}" if options.probabilities else row
    if unknown:
        logger.warning("%s", unknown_words(unknown))
    if faults:
        count = f"Recordings left out: {len(faults):,} of {len(examples):,}."
        if len(faults) == len(examples) or not task.config.data.skip_unusable:
            raise UserError(f"{count} The first: {faults[0]}") if examples[1:] else faults[0]
        logger.warning("%s", count)


def _recognised(
    task: "Recogniser", runner: Runner, examples: Sequence[Example], options: PredictOptions
) -> Iterator[Result]:
    for x, answer in task.answers(runner, examples, options):
        yield x.inputs, task.prediction(x, answer), task.record(x, answer, options)


def _aligned(
    task: "Recogniser",
    runner: Runner,
    examples: Sequence[Example],
    fault: Callable[[UserError], None],
) -> Iterator[Result]:
    aligner = task.aligner
    for example, scores in task.scores(runner, examples):
        recording = example.inputs
        try:
            tiers = aligner(scores, recording)
        except UserError as error:
            fault(error)
            continue
        unknown = task.inventory.unknown(recording.utterance)
        yield (
            recording,
            tiers,
            record(recording, tiers) | ({"unknown_words": unknown} if unknown else {}),
        )


def _read(task: "Recogniser", paths: Sequence[Path], *, transcripts: bool) -> list[Example]:
    """The recordings in some paths. Where their names clash, each begins with its path."""
    groups = [task.config.read(path, whole=True) for path in paths]
    names = [name for group in groups for name in {x.inputs.name for x in group}]
    clash = len(set(names)) < len(names)
    above = (
        os.path.commonpath([os.path.dirname(os.path.abspath(x)) for x in paths]) if clash else ""
    )
    examples = []
    for path, group in zip(paths, groups, strict=True):
        alone = path.suffix.lower() in audio.SUFFIXES and not path.is_dir()
        for example in group:
            changes: dict[str, Any] = {}
            if clash:
                own = Path(os.path.relpath(path, above))
                changes["name"] = (
                    (own.parent if alone else own)
                    .joinpath(example.inputs.name.lstrip("/"))
                    .as_posix()
                )
            if alone and transcripts:
                changes["words"] = transcript_beside(path, task.config.data.encoding)
            examples.append(example._replace(inputs=example.inputs._replace(**changes)))
    return examples


def _check_distinct(utterances: Sequence[Utterance], written: Callable[[str], object]) -> None:
    places: dict[object, str] = {}
    for name, place, *_ in utterances:
        if (other := places.setdefault(written(name), place)) != place:
            raise UserError(f"{other} and {place} would both be named {name} in the output.")


def _chunks(examples: Sequence[Example], most: int) -> Iterator[list[Example]]:
    """Few enough recordings at a time that memory does not grow with their number."""
    chunk: list[Example] = []
    total = 0
    for example in examples:
        file = example.inputs.file
        size = os.path.getsize(file) if file and os.path.isfile(file) else 0
        if chunk and (len(chunk) == most or total + size > _CHUNK_BYTES):
            yield chunk
            chunk, total = [], 0
        chunk.append(example)
        total += size
    yield chunk


def _textgrid_paths(folder: Path, utterances: Sequence[Utterance]) -> dict[str, Path]:
    """Each name's file, in subfolders that mirror those of the recordings. None leaves `folder`."""
    parts = {x.name: PurePosixPath(x.name).parts for x in utterances}
    shared = 0
    if any(x[:1] in (("/",), ("..",)) or ":" in "".join(x[:1]) for x in parts.values()):
        levels = zip(*(x[:-1] for x in parts.values()), strict=False)
        shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))

    def path_of(name: str) -> Path:
        kept = [
            re.sub(r"[:\\]", "_", x) for x in parts[name][shared:] if x.strip("/") and x != ".."
        ]
        return folder / f"{'/'.join(kept)}.TextGrid"

    _check_distinct(utterances, path_of)
    paths = {name: path_of(name) for name in parts}

    def check_free() -> None:
        if taken := next(filter(os.path.exists, paths.values()), None):  # perhaps mended by hand
            raise UserError(f"{taken} exists already. Give --textgrid another folder.")

    hosts.on_leader(check_free)
    return paths


def _write_textgrid(path: Path, recording: Recording, tiers: Tiers) -> None:
    make_folder(path.parent)
    write_atomically(path, timed.textgrid(dict(tiers.items()), recording.seconds))

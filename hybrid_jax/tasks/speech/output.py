"""What `predict` writes for speech: CTM, JSON Lines and TextGrids."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hybrid_jax.data import timed
from hybrid_jax.data.files import make_folder, write_atomically
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Record, json_line
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.speech.decoders import Tiers
from hybrid_jax.tasks.speech.features import Recording
from hybrid_jax.training import hosts

if TYPE_CHECKING:
    from hybrid_jax.tasks.speech.task import Recogniser


def record(recording: Recording, tiers: Tiers) -> Record:
    """A recording's tiers as JSON."""
    return {"name": recording.utterance.name} | {
        unit: [{"start": round(a, 3), "end": round(b, 3), "label": x} for a, b, x in intervals]
        for unit, intervals in tiers.items()
    }


def lines(
    task: "Recogniser", runner: Runner, paths: Sequence[Path], options: PredictOptions
) -> Iterator[str]:
    """The lines for some audio files, manifests or whole corpora."""
    unit = "phones" if options.phones else task.search.units[-1]
    if options.probabilities and (options.align or not (options.jsonl or unit == "words")):
        raise UserError("--probabilities does not go with --align, and for phones needs --jsonl.")
    if options.top_k and (options.align or not options.jsonl):
        raise UserError("--top-k: for speech it needs --jsonl, and not --align.")
    examples = [example for path in paths for example in task.config.read(path, whole=True)]
    places: dict[str, str] = {}
    for name, place, *_ in (example.inputs for example in examples):
        if (other := places.setdefault(timed.ctm_name(name), place)) != place:
            raise UserError(f"{other} and {place} would both be named {name} in the output.")

    results: Iterator[tuple[Recording, Tiers, Record]]
    if options.align:
        results = ((x.inputs, y, record(x.inputs, y)) for x, y in task.align(runner, examples))
    else:
        answers = task.answers(runner, examples, options)
        results = (
            (x.inputs, task.prediction(x, y), task.record(x, y, options)) for x, y in answers
        )
    for recording, tiers, as_json in results:
        if options.textgrid:
            hosts.on_leader(partial(_write_textgrid, options.textgrid, recording, tiers))
        if options.jsonl:
            yield json_line(as_json)
            continue
        rows = timed.ctm_lines(recording.utterance.name, tiers[unit])
        for row, item in zip(rows, as_json[unit], strict=True):
            yield f"{row} {item['probability']:.4f}" if options.probabilities else row


def _write_textgrid(folder: Path, recording: Recording, tiers: Tiers) -> None:
    path = folder / f"{timed.ctm_name(recording.utterance.name)}.TextGrid"
    if path.exists():  # it may have been corrected by hand
        raise UserError(f"{path} exists already. Give --textgrid another folder.")
    make_folder(folder)
    write_atomically(path, timed.textgrid(dict(tiers.items()), recording.seconds))

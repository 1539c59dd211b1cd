"""The speech task as users meet it: its config, and the model that `hybrid_jax.load` returns."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from hybrid_jax.data import timed
from hybrid_jax.data.files import make_folder, write_atomically
from hybrid_jax.data.speech import Utterance, read_corpus
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.protocol import PredictOptions, Report, Vocabularies
from hybrid_jax.tasks.speech.decoders import Decoding, Unit
from hybrid_jax.tasks.speech.engine import Corpus, Engine, Settings
from hybrid_jax.tasks.speech.evaluation import Gold, checked_dev
from hybrid_jax.tasks.speech.experiment import SpeechExperiment
from hybrid_jax.tasks.speech.features import Recording
from hybrid_jax.tasks.speech.inventory import Inventory
from hybrid_jax.training import devices, hosts
from hybrid_jax.training.overlap import in_background
from hybrid_jax.training.task import Params

_CHUNK = 512  # recordings that `predict` takes at once
Tiers = dict[Unit, list[timed.Timed]]


class SpeechConfig(Settings):
    """Recognising speech."""

    task: Literal["speech"] = "speech"

    def prepare(self, vocabularies: Vocabularies | None = None) -> SpeechExperiment:
        return SpeechExperiment(self, vocabularies)

    def restore(self, vocabularies: Vocabularies, params: Params) -> "Recogniser":
        engine = Engine(self, Inventory(**vocabularies))
        engine.params = devices.replicate(params)
        return Recogniser(self, engine)


class Recogniser:
    """A trained model of the speech task."""

    def __init__(self, config: SpeechConfig, engine: Engine) -> None:
        self.config, self._engine, self._decoding = config, engine, Decoding(engine)
        self._places: dict[str, str] = {}  # the recording that each name in the output stands for

    def __repr__(self) -> str:
        system = self.config.system
        return f"Recogniser(system={system.kind!r}, decoders={list(system.decoders)})"

    def predict(self, paths: Iterable[Path | str], *, decoder: str | None = None) -> list[Tiers]:
        """The timed `phones` and, if the model has them, `words` of each audio file."""
        paths = [paths] if isinstance(paths, Path | str) else paths
        utterances = [x for path in paths for x in self.config.data.read(Path(path))]
        return [tiers for _, tiers in self._label(utterances, self._engine.decoder(decoder))]

    def align(self, path: Path | str, transcript: str) -> Tiers:
        """The times of a transcript's words and phones in an audio file."""
        utterance = read_corpus(Path(path)).train[0]._replace(words=tuple(transcript.split()))
        return next(self._label([utterance], None))[1]

    def evaluate(self, path: Path | str | None = None) -> Report:
        """Every decoder's errors on a file; by default on the test or else development data."""
        if path is not None:
            return Gold(self._decoding, self.config.data.read(Path(path)), str(path)).report()
        splits = self.config.data.splits()
        if splits.test:
            return Gold(self._decoding, splits.test, "test").report()
        return Gold(self._decoding, checked_dev(self._engine, splits.dev), "dev").report()

    def predict_file(self, path: Path, options: PredictOptions) -> Iterator[str]:
        """CTM or JSON Lines for an audio file, a manifest or a whole corpus."""
        options.only("jsonl", "phones", "align", "textgrid")
        decoder = None if options.align else self._engine.decoder(options.decoder)
        unit = "phones" if options.phones else self._decoding.units[-1]
        for recording, tiers in self._label(self.config.data.read(path, whole=True), decoder):
            name, place = recording.utterance[:2]
            if (other := self._places.setdefault(timed.ctm_name(name), place)) != place:
                raise UserError(f"{other} and {place} would both be named {name} in the output.")
            if options.textgrid:
                hosts.on_leader(partial(self._write_textgrid, options.textgrid, recording, tiers))
            if options.jsonl:
                rounded = {
                    k: [{"start": round(a, 3), "end": round(b, 3), "label": x} for a, b, x in v]
                    for k, v in tiers.items()
                }
                yield json.dumps({"name": name, **rounded}, ensure_ascii=False)
            else:
                yield from timed.ctm_lines(name, tiers[unit])

    def _label(
        self, utterances: Sequence[Utterance], decoder: str | None
    ) -> Iterator[tuple[Recording, Tiers]]:
        """Recognise, or with no decoder align, a chunk at a time."""
        decoding, features = self._decoding, self.config.features

        def listen(first: int) -> Corpus:
            chunk = features.recordings(
                utterances[first : first + _CHUNK],
                cached=False,
                even_pauses=decoding.inventory.even_pauses,
            )
            return self._engine.corpus([get() for get in chunk])

        for corpus in in_background(listen, range(0, len(utterances), _CHUNK)):
            if decoder is None:
                results = decoding.align(corpus)
            else:
                found = (decoding.recognise(corpus, decoder, unit) for unit in decoding.units)
                results = [
                    dict(zip(decoding.units, x, strict=True)) for x in zip(*found, strict=True)
                ]
            yield from zip(corpus.recordings, results, strict=True)

    def _write_textgrid(self, folder: Path, recording: Recording, tiers: Tiers) -> None:
        path = folder / f"{timed.ctm_name(recording.utterance.name)}.TextGrid"
        if path.exists():  # it may have been corrected by hand
            raise UserError(f"{path} exists already. Give --textgrid another folder.")
        make_folder(folder)
        duration = recording.frames * self.config.features.step
        write_atomically(path, timed.textgrid(dict(tiers.items()), duration))

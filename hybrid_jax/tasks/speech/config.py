"""The config of the speech task."""

import io
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt, ValidationInfo, field_validator

from hybrid_jax.data.speech import Corpus, Utterance
from hybrid_jax.errors import UserError
from hybrid_jax.language.ngrams import NGramModel
from hybrid_jax.pretrained.speech import SpeechEncoder
from hybrid_jax.tasks.config import TaskConfig, Trained, Vocabularies
from hybrid_jax.tasks.encoders import Encoder, RecurrentEncoder
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.speech.data import SpeechData
from hybrid_jax.tasks.speech.features import Augment, Features
from hybrid_jax.tasks.speech.inventory import Inventory
from hybrid_jax.tasks.speech.language import LanguageModel
from hybrid_jax.tasks.speech.recordings import utterance_of
from hybrid_jax.tasks.speech.systems import AnySystem, SequenceTrained
from hybrid_jax.tasks.speech.task import Recogniser
from hybrid_jax.tasks.splits import InMemory, Split, Splits
from hybrid_jax.training.config import TrainConfig
from hybrid_jax.training.problem import Params

_WATCHED = 16  # training recordings that stand in for development data, if there is none


class SpeechTraining(TrainConfig):
    """How to optimise."""

    batch_seconds: PositiveInt = Field(26, description="The seconds of audio in a training step.")

    def most_parts(self) -> int:
        return self.batch_seconds // 6


class SpeechConfig(TaskConfig):
    """Recognising speech."""

    task: Literal["speech"] = "speech"
    train: SpeechTraining = SpeechTraining()
    data: SpeechData = SpeechData()
    features: Features = Features()
    augment: Augment = Augment()
    encoder: Encoder = RecurrentEncoder()
    system: AnySystem = SequenceTrained()
    language_model: LanguageModel | None = Field(
        None,
        description="An n-gram model of words. Without one, words are weighed by their counts.",
    )
    decoder: str | None = Field(
        None,
        description="The decoder that is scored in metrics.json and used by `predict`. By default "
        "it is ngram with a language model, and otherwise the system's first: viterbi or greedy.",
    )

    inputs_section: ClassVar[str | None] = "features"

    @field_validator("language_model")
    @classmethod
    def _for_words(cls, model: LanguageModel | None, info: ValidationInfo) -> LanguageModel | None:
        """A transducer recognises no words, and may extend a config that estimates a model."""
        transducer = getattr(info.data.get("system"), "kind", None) == "transducer"
        return None if transducer and model and not (model.path or model.text) else model

    def read(self, path: Path, *, whole: bool = False) -> list[Example]:
        """A file's utterances. Of a corpus with its own test set, only that unless `whole`."""
        corpus = self.data.corpus(path)
        return self.data.examples(
            corpus.train + corpus.test if whole else corpus.test or corpus.train
        )

    @cached_property
    def _corpora(self) -> list[Corpus]:
        """Those in data.train, which may bring their own test set and lexicon."""
        source = self.data.given_for("train")
        return [] if isinstance(source, InMemory) else list(map(self.data.corpus, source))

    def split(self, name: Split) -> list[Example]:
        if name == "dev" or (name == "test" and self.data.given_for(name)) or not self._corpora:
            return super().split(name)
        return self.data.examples(x for corpus in self._corpora for x in getattr(corpus, name))

    def example(self, inputs: Any, labels: Any, source: str, number: int) -> Example:
        """An input is an audio file, or a pair of samples and their rate."""
        if isinstance(inputs, str | os.PathLike):
            utterance = self.data.corpus(Path(inputs)).train[0]
        else:
            place = Example((), (), source, sequence=number).place()
            content = _as_wav(inputs, place)
            utterance = Utterance(str(number), place, lambda: content)
        if labels is not None:
            words = labels.split() if isinstance(labels, str) else labels
            utterance = utterance._replace(words=tuple(words))
        return self.data.examples([utterance])[0]

    def inputs(self, inputs: Iterable[Any]) -> list[Example]:
        """A path may also be that of a manifest or a corpus."""
        examples = []
        for number, x in enumerate([inputs] if isinstance(inputs, str | os.PathLike) else inputs):
            listed = isinstance(x, str | os.PathLike)
            examples += (
                self.read(Path(x)) if listed else [self.example(x, None, "the input", number)]
            )
        return examples

    def content(self, example: Example) -> bytes:
        utterance = utterance_of(example)
        return utterance.content() + repr((utterance.words, utterance.phones)).encode()

    def prepare(self, splits: Splits, source: Trained | None) -> tuple[Recogniser, Splits]:
        train = self.data.aligned([x.inputs for x in splits.train])
        lexicon = self.data.given_lexicon() or next(
            (corpus.lexicon for corpus in self._corpora if corpus.lexicon), None
        )
        inventory = Inventory.of(train + [x.inputs for x in splits.dev], lexicon)
        if self.data.unknown_words == "filler":
            inventory = inventory.with_filler()
        if source:
            inventory = inventory.continuing(Inventory(**source.vocabularies))
        encoder = self._encoder(source.vocabularies.get("encoder", {}) if source else {})
        inventory.encoder = encoder.record() if encoder else {}
        listener = Recogniser(self, inventory, encoder)
        recordings = listener.usable(train)
        if not source:
            inventory.count(recordings, moments=not self.features.fine_tuned)
        elif not inventory.bigram:  # the phones or the words are new
            inventory.count_units(recordings)
        if self.system.uses_times and recordings[0].utterance.phones:
            inventory.count_frames(recordings, listener.step, self.system.topology(inventory))
        task = self._task(inventory, listener.encoder)
        if self.language_model:
            transcripts = [x.utterance.words or () for x in recordings]
            task.use(self.language_model.build(transcripts, inventory.words, self.data.encoding))
            task.search.words.check()
        examples = self.data.usable(recordings, task.trainable)
        watched = [
            examples[i] for i in np.random.RandomState(0).permutation(len(examples))[:_WATCHED]
        ]
        return task, splits._replace(train=examples, dev=splits.dev or watched)

    def _encoder(self, earlier: dict[str, Any]) -> SpeechEncoder | None:
        """The one in features.pretrained, at the commit in any `earlier` run's record of it."""
        if self.features.fine_tuned and not self.system.has_network:
            raise UserError(f"features.pretrained.fine_tune: {self.system.kind} trains no network.")
        pretrained = self.features.pretrained
        return pretrained.load(earlier.get("commit")) if pretrained else None

    def restore(self, vocabularies: Vocabularies, frozen: Params = None) -> Recogniser:
        inventory = Inventory(**vocabularies)
        encoder = None
        if self.features.pretrained:
            weights = {} if self.features.fine_tuned else frozen["encoder"]
            encoder = SpeechEncoder.recorded(inventory.encoder, weights)
        task = self._task(inventory, encoder)
        if self.language_model and frozen is not None:
            task.use(NGramModel.from_arrays(frozen["language_model"]))
        return task

    def _task(self, inventory: Inventory, encoder: SpeechEncoder | None) -> Recogniser:
        if not encoder and (trained := np.shape(inventory.mean)) != self.features.shape:
            raise UserError(
                f"features: a frame has the shape {self.features.shape}, but the run whose "
                f"weights are used had {trained}."
            )
        return Recogniser(self, inventory, encoder)


def _as_wav(audio: Any, place: str) -> bytes:
    import soundfile  # loads a C library

    try:
        samples, rate = audio
        soundfile.write(buffer := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    except (TypeError, ValueError, IndexError, soundfile.LibsndfileError) as error:
        raise UserError(f"{place} is neither a path nor (samples, rate): {error}") from None
    return buffer.getvalue()

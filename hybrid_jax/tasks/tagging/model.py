"""The labelling task as users meet it: its config, and the model that `hybrid_jax.load` returns."""

import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example, training_file
from hybrid_jax.tasks.protocol import PredictOptions, Report, Vocabularies
from hybrid_jax.tasks.splits import Split, Splits
from hybrid_jax.tasks.tagging.annotation import Record, annotate
from hybrid_jax.tasks.tagging.engine import Engine
from hybrid_jax.tasks.tagging.evaluation import Gold
from hybrid_jax.tasks.tagging.experiment import LabellingExperiment
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.tasks.tagging.labels import LabelledData, Labels, find_scheme
from hybrid_jax.tasks.tagging.objectives import Generative
from hybrid_jax.tasks.tagging.settings import Settings
from hybrid_jax.training.task import FROZEN, Params

Annotator = Callable[[Sequence[Example]], list[Record]]


class LabellingConfig(Settings):
    """A subclass says how its files are read and written, and how its inputs are embedded."""

    data: LabelledData

    @abc.abstractmethod
    def read(self, path: Path) -> list[Example]:
        """The labelled examples in a file."""

    @abc.abstractmethod
    def fit_inputs(self, examples: list[Example], labels: Labels) -> Inputs:
        """The inputs' vocabularies, from training examples."""

    @abc.abstractmethod
    def stored_inputs(self, stored: dict[str, Any], frozen: Params) -> Inputs:
        """The same as they were stored. With no `frozen` weights, these are read afresh."""

    @abc.abstractmethod
    def predict_file(
        self, path: Path, options: PredictOptions, annotator: Annotator
    ) -> Iterator[str]:
        """The lines of output for a file."""

    def check(self) -> None:
        """Refuse sections that do not go together."""
        if isinstance(self.objective, Generative):
            raise UserError("objective.kind: generative needs text and embedding.kind=sparse.")

    def split(self, name: Split) -> list[Example]:
        """The examples given for a split, if any."""
        path = self.data.path(name)
        return self.read(path) if path else []

    def splits(self) -> Splits:
        """All the data, with development data split from the training data if none is given."""
        return self.data.splits_of(self.split)

    def engine_and_splits(self, vocabularies: Vocabularies | None) -> tuple[Engine, Splits]:
        """The data, and an untrained model with the given vocabularies or else new ones."""
        self.check()
        splits = self.splits()
        if vocabularies:
            return self.stored_engine(vocabularies), splits
        given = training_file(splits)
        labels = self.head.labels(given, find_scheme(given, self.data.scheme))
        return Engine(self, self.fit_inputs(splits.train, labels), labels), splits

    def stored_engine(self, vocabularies: Vocabularies, frozen: Params = None) -> Engine:
        """A model with a finished run's vocabularies, and no weights yet."""
        labels = Labels.from_json(vocabularies["labels"])
        engine = Engine(self, self.stored_inputs(vocabularies["inputs"], frozen), labels)
        engine.threshold = vocabularies["span_threshold"]
        return engine

    def prepare(self, vocabularies: Vocabularies | None = None) -> LabellingExperiment:
        return LabellingExperiment(*self.engine_and_splits(vocabularies))

    def restore(self, vocabularies: Vocabularies, params: Params) -> "Labeller":
        engine = self.stored_engine(vocabularies, params.get(FROZEN, {}))
        engine.use(params)
        return Labeller(self, engine)


class Labeller:
    """A trained model of the text or the array task."""

    def __init__(self, config: LabellingConfig, engine: Engine) -> None:
        self.config, self._engine = config, engine

    def __repr__(self) -> str:
        return f"Labeller(task={self.config.task!r}, decoders={list(self._engine.decoders)})"

    def predict(self, sequences: Iterable[Any], *, decoder: str | None = None) -> list[list[str]]:
        """The labels of each sequence, which is a list of words or an array of feature vectors."""
        return [record["labels"] for record in self.annotate(sequences, decoder=decoder)]

    def annotate(
        self,
        sequences: Iterable[Any],
        *,
        decoder: str | None = None,
        probabilities: bool = False,
        top_k: int | None = None,
        fixed: Iterable[Sequence[str | None]] | None = None,
    ) -> list[Record]:
        """The records of `predict --jsonl`. In `fixed`, None leaves a label to the model."""
        examples = [
            self._engine.inputs.example(x, f"sequence {i}") for i, x in enumerate(sequences)
        ]
        if fixed is not None:
            examples = [x._replace(labels=list(y)) for x, y in zip(examples, fixed, strict=True)]
            for example in examples:
                if len(example.labels) != len(example.inputs):
                    raise UserError(f"{example.place()}: fixed needs one entry for each item.")
        options = PredictOptions(decoder, None, probabilities, top_k, fixed is not None)
        return annotate(self._engine, examples, options)

    def evaluate(self, path: Path | str | None = None) -> Report:
        """Every decoder's scores on a file; by default on the test or else development data."""
        if path is not None:
            return Gold(self._engine, self.config.read(Path(path)), str(path)).report()
        if test := self.config.split("test"):
            return Gold(self._engine, test, "test").report()
        return Gold(self._engine, self.config.splits().dev, "dev").report()

    def predict_file(self, path: Path, options: PredictOptions) -> Iterator[str]:
        """The lines that `hybrid-jax predict` writes."""
        options.only("format", "probabilities", "top_k", "fixed", "jsonl")
        self._engine.decoder(options.decoder)
        return self.config.predict_file(path, options, lambda x: annotate(self._engine, x, options))

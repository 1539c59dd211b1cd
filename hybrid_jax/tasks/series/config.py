"""The config of the series task."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from hybrid_jax.data.tables import Table, word
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.config import TaskConfig, Trained, Vocabularies
from hybrid_jax.tasks.encoders import CNNEncoder, Encoder
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.series.data import SeriesData
from hybrid_jax.tasks.series.heads import DurationHead, Head
from hybrid_jax.tasks.series.inputs import Features, Readings
from hybrid_jax.tasks.series.rows import has_label, pieces
from hybrid_jax.tasks.series.states import HiddenStates, StateFinder
from hybrid_jax.tasks.series.survey import surveyed
from hybrid_jax.tasks.series.task import SeriesTask
from hybrid_jax.tasks.splits import Files, InMemory, Splits
from hybrid_jax.tasks.tagging import objectives
from hybrid_jax.tasks.tagging.decoders import Additive, Viterbi
from hybrid_jax.tasks.tagging.heads import CRFHead
from hybrid_jax.training.config import SequenceTraining
from hybrid_jax.training.problem import Params

logger = logging.getLogger(__name__)

Objective = Annotated[
    objectives.Likelihood
    | objectives.Marginal
    | objectives.CostAware
    | objectives.SoftMBR
    | objectives.CustomLoss,
    Field(discriminator="kind"),
]
Decoder = Annotated[Viterbi | Additive, Field(discriminator="kind")]

_RUNS_IN_A_PIECE = 4  # of the longest whose duration is learnt, since those at its ends are cut


class SeriesConfig(TaskConfig):
    """Labelling the rows of a table, or finding its hidden states."""

    task: Literal["series"] = "series"
    train: SequenceTraining = SequenceTraining()
    data: SeriesData = SeriesData()
    piece_rows: int = Field(
        128,
        ge=2,
        description="Sequences are cut into pieces of this many rows for training, or of four "
        "times head.max_length if that is more. They are always decoded whole.",
    )
    embedding: Features = Features()
    encoder: Encoder = CNNEncoder()
    head: Head = CRFHead()
    objective: Objective = objectives.Likelihood()
    decoders: dict[str, Decoder] = Field(
        {}, description="Further decoders, each under a name that `decoder` and --decoder can take."
    )
    hmm: HiddenStates = HiddenStates()

    inputs_section: ClassVar[str | None] = "embedding"

    @model_validator(mode="before")
    @classmethod
    def _one_epoch_for_an_hmm(cls, document: Any) -> Any:
        """`StateFinder` says why."""
        data, train = document.get("data", {}), document.get("train", {})
        if isinstance(data, dict) and isinstance(train, dict) and data.get("label_column") is None:
            return document | {"train": train | {"epochs": 1}}
        return document

    # Reading

    def tables(self, given: Any, name: str) -> list[Table]:
        """A path, a DataFrame or a list of those. `name` stands for DataFrames in messages."""
        if isinstance(given, InMemory):
            if given.items is None:
                raise UserError(f"{name} was given in memory, and the run folder does not hold it.")
            given = given.items
        alone = isinstance(given, str | pd.DataFrame | Mapping) or not isinstance(given, Iterable)
        listed = [given] if alone else list(given)
        names = (f"{name}[{number}]" if listed[1:] else name for number in range(len(listed)))
        return list(map(self.data.table, listed, names))

    def _sequences(self, given: Any, name: str, *, labelled: bool) -> list[Example]:
        each = (self.data.read(table, labelled=labelled) for table in self.tables(given, name))
        return [example for sequences in each for example in sequences.examples]

    def read(self, path: Path) -> list[Example]:
        return self._sequences(path, "", labelled=True)

    def examples(self, source: Files | InMemory, name: str) -> list[Example]:
        return self._sequences(source, name, labelled=True)

    def inputs(self, inputs: Iterable[Any]) -> list[Example]:
        return self._sequences(inputs, "the input", labelled=False)

    def example(self, inputs: Any, labels: Any, source: str, number: int) -> Example:
        example, *others = self._sequences(inputs, f"{source}[{number}]", labelled=False)
        if others or len(labels) != len(example.inputs):
            raise UserError(f"{example.source}: give one sequence, and a label for each row.")
        return example._replace(labels=[None if pd.isna(x) else word(x) for x in labels])

    def splits(self) -> Splits:
        if self.data.feature_columns is not None:
            return super().splits()
        data = surveyed(self.data, self.tables(self.data.given_for("train"), "data.train"))
        return self.model_copy(update={"data": data}).splits()

    def content(self, example: Example) -> bytes:
        rows = example.inputs
        return rows.values.tobytes() + repr((rows.names, rows.categories, example.labels)).encode()

    # The task

    def prepare(self, splits: Splits, source: Trained | None) -> tuple[SeriesTask, Splits]:
        if self.data.label_column is None:
            if source:
                raise UserError("train.init_from: an HMM is always fitted afresh.")
            if isinstance(self.head, DurationHead):
                raise UserError("head.kind: a segment model needs data.label_column.")
            fitted = self.hmm.thinned(splits.train)
            task = self.restore(self.hmm.fit(self.seed, fitted))
            return task, Splits(pieces(fitted, self.piece_rows), splits.dev or fitted, splits.test)
        if self.hmm != HiddenStates():
            raise UserError("hmm: these keys apply only where there is no data.label_column.")
        vocabularies = self._learnt(splits, source)
        size = max(self.piece_rows, _RUNS_IN_A_PIECE * vocabularies.get("max_length", 0))
        train = list(filter(has_label, pieces(splits.train, size)))
        return self.restore(vocabularies), splits._replace(train=train)

    def _learnt(self, splits: Splits, source: Trained | None) -> Vocabularies:
        given = splits.given_for_training()
        labels = sorted({label for x in given for label in x.labels if label is not None})
        trained = {label for x in splits.train for label in x.labels} - {None}
        if len(trained) < 2:
            raise UserError(
                f"{given[0].source}, column {self.data.label_column!r}: the rows for training all "
                "have one label. Check data.label_column, or give data.dev to train on them all."
            )
        for label in sorted(set(labels) - trained):
            logger.warning(
                "The label %r is only in the rows held out for development, so it cannot be "
                "learnt. Give data.dev, or a smaller data.dev_fraction.",
                label,
            )
        readings = Readings.fit(self.embedding, splits.train)
        vocabularies: Vocabularies = {"labels": labels, "inputs": readings.stored}
        if isinstance(self.head, DurationHead):
            vocabularies["max_length"] = self.head.longest(splits.train)
        if source:
            earlier = Readings(self.embedding, source.vocabularies["inputs"])
            if "hmm" in source.vocabularies or earlier.kind() != readings.kind():
                raise UserError(
                    "train.init_from: that run is an HMM, or has other feature columns."
                )
            kept = (vocabularies.keys() & source.vocabularies.keys()) - {"labels"}
            vocabularies |= {key: source.vocabularies[key] for key in kept}
        return vocabularies

    def restore(self, vocabularies: Vocabularies, frozen: Params = None) -> SeriesTask:
        """The task's own config lists the columns that training chose."""
        names, categories = (vocabularies["inputs"][key] for key in ("columns", "categories"))
        categorical = tuple(x for x, own in zip(names, categories, strict=True) if own is not None)
        chosen = {"feature_columns": tuple(names), "categorical_columns": categorical}
        config = self.model_copy(update={"data": self.data.model_copy(update=chosen)})
        return (StateFinder if "hmm" in vocabularies else SeriesTask)(config, vocabularies)

    def shared(self) -> Self:
        """An HMM is fitted with the data, so runs with other seeds share nothing."""
        return self if self.data.label_column is None else super().shared()

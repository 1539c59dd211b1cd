"""The config keys that all taggers share."""

import abc
from collections.abc import Callable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from hybrid_jax.errors import UserError
from hybrid_jax.tasks.config import TaskConfig, Trained, Vocabularies
from hybrid_jax.tasks.encoders import Encoder, RecurrentEncoder
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Record
from hybrid_jax.tasks.splits import Splits
from hybrid_jax.tasks.tagging.columns import Columns, by_column
from hybrid_jax.tasks.tagging.decoders import Decoder
from hybrid_jax.tasks.tagging.heads import CRFHead, Head
from hybrid_jax.tasks.tagging.inputs.protocol import Inputs
from hybrid_jax.tasks.tagging.inputs.sparse import SparseInputs
from hybrid_jax.tasks.tagging.labels import LabelledData, Labels, find_scheme
from hybrid_jax.tasks.tagging.objectives import Generative, Likelihood, Objective
from hybrid_jax.tasks.tagging.pool import Pool, PooledTagger
from hybrid_jax.tasks.tagging.task import Tagger
from hybrid_jax.training.config import SequenceTraining
from hybrid_jax.training.problem import Params

Annotator = Callable[[Sequence[Example], PredictOptions], list[Record]]


class TaggingConfig(TaskConfig):
    """A subclass says how its files are read and written, and how its inputs are embedded."""

    train: SequenceTraining = SequenceTraining()
    data: LabelledData
    encoder: Encoder = RecurrentEncoder()
    head: Head = CRFHead()
    objective: Objective = Likelihood()
    decoder: str = Field(
        "viterbi",
        description="The decoder that chooses the best epoch, is scored in metrics.json, and is "
        "used by `predict` unless another is named.",
    )
    decoders: dict[str, Decoder] = Field(
        {}, description="Further decoders, each under a name that `decoder` and --decoder can take."
    )

    inputs_section: ClassVar[str | None] = "embedding"
    unscored: ClassVar[tuple[str, ...]] = ()  # types of span that the metrics leave out
    tagger: ClassVar[type[Tagger]] = Tagger
    pooled_tagger: ClassVar[type[PooledTagger]] = PooledTagger

    @abc.abstractmethod
    def items(self, inputs: Any, place: str) -> Any:
        """A sequence as a caller in Python gives it, checked, as an example's `inputs`."""

    @abc.abstractmethod
    def fit_inputs(self, examples: list[Example], labels: Labels) -> Inputs:
        """The inputs' vocabularies, from training examples."""

    @abc.abstractmethod
    def stored_inputs(self, stored: dict[str, Any], frozen: Params) -> Inputs:
        """The same as they were stored. With no `frozen` weights, these are read afresh."""

    @abc.abstractmethod
    def write(
        self, paths: Sequence[Path], options: PredictOptions, annotate: Annotator
    ) -> Iterator[str]:
        """The lines of output for some files."""

    @property
    def pool(self) -> Pool | None:
        """The log-linear model beside the network, if there is one."""
        return None

    def words(self, example: Example) -> list[str] | None:
        """The text of each item, if it has one."""
        return None

    def reading(self, example: Example) -> list[str]:
        """Any sentences for the log about how an example's file was read."""
        return []

    def check(self) -> None:
        """Refuse sections that do not go together."""
        if isinstance(self.objective, Generative):
            raise UserError("objective.kind: generative needs text and embedding.kind=sparse.")

    def example(self, inputs: Any, labels: Any, source: str, number: int) -> Example:
        example = Example((), (), source, sequence=number)
        example = example._replace(inputs=self.items(inputs, example.place()))
        if labels is None:
            return example
        # Two columns come as `predict` gives them, in a list each.
        columns = list(labels) if self.head.columns > 1 else [labels]
        if len(columns) != self.head.columns:
            raise UserError(
                f"{example.place()}: give a list of labels for each of the two columns."
            )
        for column in columns:
            is_list = isinstance(column, Sized) and not isinstance(column, str)
            if not is_list or len(column) != len(example.inputs):
                given = f"a list of {len(column)}" if is_list else f"{column!r:.60}"
                raise UserError(
                    f"{example.place()}: give a list with a label for each of its "
                    f"{len(example.inputs)} items, not {given}."
                )
        named = [self.data.given(column, example.place) for column in columns]
        return example._replace(labels=list(zip(*named, strict=True)) if named[1:] else named[0])

    def examples(self, source: Any, name: str) -> list[Example]:
        examples = super().examples(source, name)
        if empty := next((x for x in examples if not len(x.inputs)), None):
            raise UserError(f"{empty.place()} is empty.")
        return examples

    def prepare(self, splits: Splits, source: Trained | None) -> tuple[Tagger, Splits]:
        self.check()
        given = by_column(splits.given_for_training(), self.head.columns)
        columns = Columns(self.head.labels(x, find_scheme(x, self.data.scheme)) for x in given)
        if source is None:
            inputs = self.fit_inputs(splits.train, columns[0])
        else:
            earlier = Columns.from_json(source.vocabularies["labels"])
            if len(earlier) == len(columns):
                columns = Columns(map(Labels.continuing, columns, earlier))
            inputs = self.stored_inputs(source.vocabularies["inputs"], None)
        sparse = self.pool.fit(splits.train, columns, source) if self.pool else None
        return self._tagger(inputs, columns, sparse), splits

    def _tagger(self, inputs: Inputs, columns: Columns, sparse: SparseInputs | None) -> Tagger:
        if sparse is None:
            return self.tagger(self, inputs, columns)
        return self.pooled_tagger(self, inputs, columns, sparse)

    def restore(self, vocabularies: Vocabularies, frozen: Params = None) -> Tagger:
        inputs = self.stored_inputs(vocabularies["inputs"], frozen)
        columns = Columns.from_json(vocabularies["labels"])
        if self.pool and "sparse" not in vocabularies:
            raise UserError("sparse: the stored run was trained without a log-linear model.")
        sparse = self.pool.restored(vocabularies["sparse"]) if self.pool else None
        tagger = self._tagger(inputs, columns, sparse)
        tagger.vocabularies |= vocabularies
        return tagger

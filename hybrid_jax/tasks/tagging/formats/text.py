"""The text task: its config, and the reading of its files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from hybrid_jax.data.blocks import Block
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import PredictOptions
from hybrid_jax.tasks.tagging.formats import output
from hybrid_jax.tasks.tagging.formats.reading import TextData, answered
from hybrid_jax.tasks.tagging.heads import CRFHead
from hybrid_jax.tasks.tagging.inputs.sparse import Sparse, SparseInputs
from hybrid_jax.tasks.tagging.inputs.tokens import TextInputs
from hybrid_jax.tasks.tagging.inputs.words import Embedding, Vocabulary
from hybrid_jax.tasks.tagging.labels import Labels
from hybrid_jax.tasks.tagging.model import Annotator, LabellingConfig
from hybrid_jax.training.task import Params

_OPEN_LABELS = ("?", "_")  # what `predict --fixed` leaves to the model, by default


class TextConfig(LabellingConfig):
    """Tagging words."""

    task: Literal["text"] = "text"
    data: TextData = TextData()
    embedding: Annotated[Embedding | Sparse, Field(discriminator="kind")] = Embedding()

    @model_validator(mode="before")
    @classmethod
    def _lean_on_features(cls, document: Any) -> Any:
        """Where feature columns can stand in for a word, it pays to hide the word more often."""
        data, embedding = document.get("data"), document.get("embedding", {"kind": "dense"})
        if not (isinstance(data, dict) and data.get("feature_columns")):
            return document
        if not isinstance(embedding, dict) or embedding.get("kind") != "dense":
            return document
        return document | {"embedding": {"feature_size": 48, "word_dropout": 0.25} | embedding}

    @property
    def feature_count(self) -> int:
        """How many features a token has beside its word."""
        return len(self.data.feature_columns)

    def check(self) -> None:
        if not isinstance(self.embedding, Sparse):
            return super().check()
        if self.encoder.kind != "none" or self.head.kind == "segment":
            raise UserError(
                "embedding.kind: sparse features score the labels themselves, so they need "
                "encoder.kind=none and a crf or softmax head. Start from the config `loglinear`."
            )
        plain = isinstance(self.head, CRFHead) and self.head.transitions == "table"
        if self.objective.kind == "generative" and not (plain and self.embedding.all_pairs):
            raise UserError(
                "objective.kind: generative needs embedding.all_pairs=true and a crf head with "
                "one table. Start from the config `hmm`."
            )
        return None

    def fit_inputs(self, examples: list[Example], labels: Labels) -> TextInputs:
        if isinstance(self.embedding, Sparse):
            return SparseInputs.fit(self.embedding, examples, labels)
        return Vocabulary.fit(self.embedding, examples)

    def stored_inputs(self, stored: dict[str, Any], frozen: Params) -> TextInputs:
        inputs: TextInputs
        if isinstance(self.embedding, Sparse):
            inputs = SparseInputs(self.embedding, stored)
        else:
            inputs = Vocabulary(self.embedding, stored, frozen)
        if inputs.columns != self.feature_count:
            raise UserError(f"data.feature_columns: the stored run has {inputs.columns} features.")
        return inputs

    def read(self, path: Path) -> list[Example]:
        data = self.data
        blocks = data.blocks(path, [data.label_column or "labels"])
        return data.examples(path, blocks, lambda block: data.labels(block, (data.unknown_label,)))

    def predict_file(
        self, path: Path, options: PredictOptions, annotator: Annotator
    ) -> Iterator[str]:
        data = self.data
        unknown = (data.unknown_label,) if data.unknown_label else _OPEN_LABELS
        blocks = data.blocks(path, [data.label_column or "labels"] * options.fixed, options.format)

        def examples(block: Block) -> list[Example]:
            return [data.example(block, data.labels(block, unknown) if options.fixed else ())]

        for block, answers in answered(blocks, examples, annotator):
            if answers:
                conllu = block.format == "conllu"
                label = data.label_index(block, data.label_column) if conllu else -1
                yield from output.lines(block, *answers[0], label, options)
            elif not options.jsonl:
                yield from block.lines

"""The text task: its config, and the reading of its files."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from hybrid_jax.data.blocks import Block, Column
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.tagging.config import Annotator, TaggingConfig
from hybrid_jax.tasks.tagging.formats import output
from hybrid_jax.tasks.tagging.formats.reading import TextData, answered
from hybrid_jax.tasks.tagging.heads import CoupledHead, CRFHead, Head
from hybrid_jax.tasks.tagging.inputs.sparse import Sparse, SparseInputs
from hybrid_jax.tasks.tagging.inputs.tokens import TextInputs, Token, given_tokens
from hybrid_jax.tasks.tagging.inputs.words import Embedding, Vocabulary
from hybrid_jax.tasks.tagging.labels import Labels
from hybrid_jax.training.problem import Params

_OPEN_LABELS = ("?", "_")  # what `predict --fixed` leaves to the model, by default


class TextConfig(TaggingConfig):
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
        if self.data.label_columns and not isinstance(self.head, CoupledHead):
            raise UserError("data.label_columns: two columns need head.kind=coupled.")
        if self.data.label_column is not None and isinstance(self.head, CoupledHead):
            raise UserError("data.label_column: a coupled head takes two, in data.label_columns.")
        if not isinstance(self.embedding, Sparse):
            return super().check()
        if self.encoder.kind != "none" or self.head.kind not in ("crf", "softmax"):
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

    def items(self, inputs: Any, place: str) -> list[Token]:
        return given_tokens(inputs, self.feature_count, place)

    def words(self, example: Example) -> list[str]:
        return [token[0] for token in example.inputs]

    def reading(self, example: Example) -> list[str]:
        from_file = example.lines and Path(example.source).is_file()
        return [self.data.describe(Path(example.source), self._label_columns)] if from_file else []

    @property
    def _label_columns(self) -> Sequence[Column | None]:
        if isinstance(self.head, CoupledHead):
            return self.data.label_columns or (-2, -1)
        return [self.data.label_column]

    def _fields(self, block: Block) -> list[Column]:
        """Where the labels are."""
        columns = self._label_columns
        if columns[1:] and block.format == "conllu" and any(isinstance(x, int) for x in columns):
            raise UserError(f"{block.path} is CoNLL-U, so data.label_columns must name its fields.")
        return [self.data.label_index(block, column) for column in columns]

    def _labels(self, block: Block, unknown: tuple[str | None, ...]) -> list[Any]:
        """Each token's label or, with two columns, its pair of them."""
        columns = [self.data.labels(block, field, unknown) for field in self._fields(block)]
        return list(zip(*columns, strict=True)) if columns[1:] else columns[0]

    def _blocks(self, path: Path, *, labelled: bool, format: str | None = None) -> Iterator[Block]:
        keys = ["labels" if column is None else column for column in self._label_columns]
        return self.data.blocks(path, keys if labelled else (), format)

    def read(self, path: Path) -> list[Example]:
        blocks, unknown = self._blocks(path, labelled=True), (self.data.unknown_label,)
        return self.data.examples(path, blocks, lambda block: self._labels(block, unknown))

    def write(
        self, paths: Sequence[Path], options: PredictOptions, annotate: Annotator
    ) -> Iterator[str]:
        line = ""
        for path in paths:
            if line.strip() and not line.startswith("{"):
                yield ""  # or the last sentence of one file would run into the first of the next
            for line in self._written(path, options, annotate):
                yield line

    def _written(self, path: Path, options: PredictOptions, annotate: Annotator) -> Iterator[str]:
        """One file with its predictions."""
        unknown = (self.data.unknown_label,) if self.data.unknown_label else _OPEN_LABELS
        blocks = self._blocks(path, labelled=options.fixed, format=options.format)
        first = list(itertools.islice(blocks, 1))
        asked = options.as_json if first and first[0].format == "jsonl" else options

        def examples(block: Block) -> list[Example]:
            if block.rows:
                return [
                    self.data.example(block, self._labels(block, unknown) if options.fixed else ())
                ]
            # Where a line is a sentence, an empty one gets its record too.
            is_sentence = block.format == "text" or (
                block.format == "jsonl" and block.lines[0].strip()
            )
            return [Example([])] if is_sentence and asked.jsonl else []

        chunks = answered(itertools.chain(first, blocks), examples, lambda x: annotate(x, asked))
        for block, answers in chunks:
            if answers:
                fields = (
                    self._fields(block) if block.format == "conllu" else [-1] * self.head.columns
                )
                yield from output.lines(block, *answers[0], fields, options)
            elif not options.jsonl:
                yield from block.lines


class CoupledConfig(TextConfig):
    """Tagging two columns of text jointly: the text task with a coupled head."""

    task: Literal["coupled"] = "coupled"  # type: ignore[assignment]
    head: Head = CoupledHead()

"""The text task: its config, and the reading of its files."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from hybrid_jax.data.blocks import Block, Column
from hybrid_jax.data.raw import annotations, conventions
from hybrid_jax.errors import UserError, choices
from hybrid_jax.tasks.config import Trained
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.splits import Files, InMemory, Splits
from hybrid_jax.tasks.tagging.columns import Columns
from hybrid_jax.tasks.tagging.config import Annotator, TaggingConfig
from hybrid_jax.tasks.tagging.formats import doubts, output
from hybrid_jax.tasks.tagging.formats.annotated import AnnotatedReader
from hybrid_jax.tasks.tagging.formats.characters import WORD, Written, as_written, spelled_out
from hybrid_jax.tasks.tagging.formats.raw import CONVENTIONS, TextTagger
from hybrid_jax.tasks.tagging.formats.reading import TextData, answered
from hybrid_jax.tasks.tagging.heads import CoupledHead, CRFHead, Head
from hybrid_jax.tasks.tagging.inputs.sparse import Sparse, SparseInputs
from hybrid_jax.tasks.tagging.inputs.tokens import TextInputs, Token, given_tokens
from hybrid_jax.tasks.tagging.inputs.words import Embedding, Vocabulary
from hybrid_jax.tasks.tagging.labels import Labels
from hybrid_jax.tasks.tagging.pool import Pool, PooledTagger
from hybrid_jax.tasks.tagging.task import Tagger
from hybrid_jax.training.problem import Params

_OPEN_LABELS = ("?", "_")  # what `predict --fixed` leaves to the model, by default

TextWriter = Callable[[Iterable[Block]], Iterator[str]]  # for records that hold raw text


class PooledTextTagger(PooledTagger, TextTagger):
    """A tagger of words with a log-linear model beside its network."""


class TextConfig(TaggingConfig):
    """Tagging words."""

    task: Literal["text"] = "text"
    data: TextData = TextData()
    embedding: Annotated[Embedding | Sparse, Field(discriminator="kind")] = Embedding()
    sparse: Pool | None = Field(
        None,
        description="A log-linear model whose scores are pooled with the network's. With null, "
        "the network is used alone.",
    )

    tagger: ClassVar[type[Tagger]] = TextTagger
    pooled_tagger: ClassVar[type[PooledTagger]] = PooledTextTagger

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

    @property
    def pool(self) -> Pool | None:
        return None if isinstance(self.embedding, Sparse) else self.sparse

    def check(self) -> None:
        if self.data.format == "text" and not self.data.segment:
            raise UserError("data.format: plain text has no labels, so it needs data.segment=true.")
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

    def prepare(self, splits: Splits, source: Trained | None) -> tuple[Tagger, Splits]:
        tagger, splits = super().prepare(splits, source)
        if not self.feature_count:
            tagger.vocabularies[CONVENTIONS] = asdict(self._conventions(splits.train))
        return tagger, splits

    def _conventions(self, examples: list[Example]) -> conventions.Conventions:
        """How the training data is split into words, for raw text to be split likewise."""
        source, contractions = self.data.given_for("train"), []
        given_as_words = isinstance(source, InMemory) and not self._holds_texts(source)
        for path in () if isinstance(source, InMemory) else filter(Path.is_file, source):
            format, blocks = self._peeked(self._training_blocks(path))
            given_as_words |= format != "spans"
            for block in blocks if format == "conllu" else ():
                for own, row in block.multiword_tokens():
                    form = block.index("form")
                    contractions.append((row[form], [word[form] for word in block.rows[own]]))
        return conventions.learn(list(map(self.words, examples)), contractions, cuts=given_as_words)

    def fit_inputs(self, examples: list[Example], labels: Labels) -> TextInputs:
        if isinstance(self.embedding, Sparse):
            return SparseInputs.fit(self.embedding, examples, Columns([labels]))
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
        path, columns = Path(example.source), () if self.data.segment else self._label_columns
        return [self.data.describe(path, columns)] if example.lines and path.is_file() else []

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

    def _training_blocks(self, path: Path) -> Iterator[Block]:
        return self._blocks(path, labelled=not self.data.segment)

    @staticmethod
    def _peeked(blocks: Iterator[Block]) -> tuple[str | None, Iterator[Block]]:
        """The format of some blocks, and all of them."""
        first = list(itertools.islice(blocks, 1))
        return first[0].format if first else None, itertools.chain(first, blocks)

    def _need_words_alone(self, cause: str) -> None:
        """Refuse the settings that make sense only for files of tokens."""
        if self.feature_count or self.head.columns > 1 or self.data.scheme == "none":
            raise UserError(
                f"{cause} does not go with data.feature_columns, with a coupled head, or with "
                "data.scheme=none."
            )

    def read(self, path: Path) -> list[Example]:
        data, (format, blocks) = self.data, self._peeked(self._training_blocks(path))
        if format == "spans":
            self._need_words_alone(f"{path} holds spans of characters, which")
            origins = ((Example((), (), str(path), [x.first_line], x.item), x) for x in blocks)
            records = ((origin, json.loads(block.lines[0])) for origin, block in origins)
            return AnnotatedReader(data).examples(records, str(path))
        written = []

        def labels(block: Block) -> list[Any]:
            if data.by_character:
                written.append(as_written(block, block.column(data.input_columns(block)[0])))
            if data.segment:
                return [WORD] * len(block.rows)
            return self._labels(block, (data.unknown_label,))

        return self._in_units(data.examples(path, blocks, labels), written)

    def examples(self, source: Files | InMemory, name: str) -> list[Example]:
        if not isinstance(source, InMemory):
            return super().examples(source, name)
        if self._holds_texts(source):
            self._need_words_alone(f"{name} holds spans of characters, which")
            origins = (Example((), (), name, sequence=number) for number in range(source.count))
            records = zip(origins, source.items or (), strict=True)
            return AnnotatedReader(self.data).examples(records, name)
        if source.items:
            pairs = [self._pair(x, f"{name}, sequence {i}") for i, x in enumerate(source.items)]
            source = InMemory(source.count, pairs)
        examples = super().examples(source, name)
        words = [word for x in examples for word in self.words(x)]
        labels = [label for x in examples for label in x.labels if label]
        if self.data.word_column is None and doubts.are_tags(words, labels):
            raise UserError(f"{name}: the words are span tags. Give each pair as (words, labels).")
        if self.data.segment:
            examples = [x._replace(labels=[WORD] * len(x.inputs)) for x in examples]
        return self._in_units(examples, (list(map(Written, self.words(x))) for x in examples))

    def _holds_texts(self, source: InMemory) -> bool:
        """Whether data in memory is texts with their spans, rather than tokens with labels."""
        match record := source.items and annotations.as_object(source.items[0]):
            case {"spans": [str() | None, *_]}:  # labels, for a sentence that is not a list
                return False
            case dict():
                return annotations.is_a_text(record, self.data.word_key)
        return False

    def _pair(self, item: Any, place: str) -> Any:
        """A record like those of JSON Lines, as a pair of tokens and labels."""
        if not isinstance(item, Mapping):
            return item
        inputs = [self.data.word_key, *self.data.feature_columns]
        labels = ["labels" if key is None else key for key in self._label_columns]
        if missing := [key for key in (*inputs, *labels) if key not in item]:
            raise UserError(
                f"{place}: no key {missing[0]!r}. {choices(str(missing[0]), map(str, item))} "
                "Name the keys in data.word_column and data.label_column."
            )
        tokens, columns = [item[key] for key in inputs], [item[key] for key in labels]
        if tokens[1:] and len(set(map(len, tokens))) > 1:
            raise UserError(f"{place}: the lists {inputs} differ in length.")
        return (
            list(zip(*tokens, strict=True)) if tokens[1:] else tokens[0],
            columns if columns[1:] else columns[0],
        )

    def _in_units(self, examples: list[Example], written: Iterable[list[Written]]) -> list[Example]:
        """Examples of words, in the model's own units."""
        if not self.data.by_character:
            return examples
        self._need_words_alone("data.segment" if self.data.segment else "data.unit=character")
        return spelled_out(examples, list(written), self.data.made_scheme)

    def write(
        self,
        paths: Sequence[Path],
        options: PredictOptions,
        annotate: Annotator,
        with_spans: TextWriter | None = None,
    ) -> Iterator[str]:
        line = ""
        for path in paths:
            if line.strip() and not line.startswith("{"):
                yield ""  # or the last sentence of one file would run into the first of the next
            for line in self._written(path, options, annotate, with_spans):
                yield line

    def _written(
        self,
        path: Path,
        options: PredictOptions,
        annotate: Annotator,
        with_spans: TextWriter | None,
    ) -> Iterator[str]:
        """One file with its predictions."""
        unknown = (self.data.unknown_label,) if self.data.unknown_label else _OPEN_LABELS
        blocks = self._blocks(path, labelled=options.fixed, format=options.format)
        format, blocks = self._peeked(blocks)
        if format == "spans" and with_spans:
            yield from with_spans(blocks)
            return
        asked = options.as_json if format == "jsonl" else options

        def examples(block: Block) -> list[Example]:
            if block.rows:
                labels = self._labels(block, unknown) if options.fixed else ()
                example = self.data.example(block, labels)
                if self.data.by_character and not conventions.are_characters(self.words(example)):
                    raise UserError(
                        f"{block.place()}: the model labels characters, and this has longer "
                        "tokens. Give the text itself, with --format raw."
                    )
                return [example]
            # Where a line is a sentence, an empty one gets its record too.
            is_sentence = block.format == "text" or (
                block.format == "jsonl" and block.lines[0].strip()
            )
            return [Example([])] if is_sentence and asked.jsonl else []

        chunks = answered(blocks, examples, lambda x: annotate(x, asked))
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

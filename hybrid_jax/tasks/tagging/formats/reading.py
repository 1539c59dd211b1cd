"""The keys that say how to read text files, and the sentences that they give."""

import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from hybrid_jax.data.blocks import Block
from hybrid_jax.data.columns import read_blocks
from hybrid_jax.errors import UserError, choices
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.splits import Sources
from hybrid_jax.tasks.tagging.labels import LabelledData
from hybrid_jax.training.overlap import in_background
from hybrid_jax.training.sections import Encoding

_CHUNK_TOKENS = 50_000
_FORMATS = ("columns", "conllu", "jsonl", "text")

Column = Annotated[int | str, Field(union_mode="left_to_right")]


def _from_the_left(column: int | str) -> int | str:
    if isinstance(column, int) and column < 0:
        raise ValueError("count an input's column from the left, since `predict` gets no label")
    return column


InputColumn = Annotated[Column, AfterValidator(_from_the_left)]


class TextFiles(Sources):
    """Where the text is, and how to read its words."""

    format: Literal["columns", "conllu", "jsonl"] | None = Field(
        None, description="By default CoNLL-U and JSON Lines are recognised by name or first line."
    )
    encoding: Encoding = Field("utf-8", description="Of the files.")
    word_column: InputColumn | None = Field(
        None, description="By default the first, FORM or tokens."
    )
    feature_columns: tuple[InputColumn, ...] = Field(
        (), description="Further inputs, such as [1] or [xpos]."
    )

    def blocks(
        self, path: Path, labels: Sequence[int | str] = (), format: Any = None
    ) -> Iterator[Block]:
        """The file, in `format` if that is given. `labels` are JSON Lines' further keys."""
        if format not in (None, *_FORMATS):
            raise UserError(f"--format: unknown format {format!r}. {choices(format, _FORMATS)}")
        word = self.word_column if isinstance(self.word_column, str) else "tokens"
        keys = word, *self.feature_columns, *labels
        return read_blocks(path, format or self.format, self.encoding, keys)

    def input_columns(self, block: Block) -> list[int]:
        """Where the word and the features are."""
        if block.format == "text":
            if self.feature_columns:
                raise UserError(f"{block.path}: plain text lacks the model's data.feature_columns.")
            return [0]
        if block.format == "jsonl":
            return list(range(1 + len(self.feature_columns)))
        word = self.word_column
        if word is None or len(block.rows[0]) == 1:  # words alone are always readable
            word = "form" if block.format == "conllu" else 0
        return [block.index(column) for column in (word, *self.feature_columns)]

    def label_index(self, block: Block, column: int | str | None) -> int:
        """Where a label is; by default last, or UPOS, or `labels`."""
        defaults: dict[str, int | str] = {"conllu": "upos", "jsonl": "labels"}
        index = block.index(defaults.get(block.format, -1) if column is None else column)
        if index in self.input_columns(block):
            raise UserError(
                f"{block.place()}: the label would be column {index}, which is an input. "
                "A line needs a word and a label, separated by spaces or a tab."
            )
        return index

    def example(
        self, block: Block, labels: Any = (), seen: dict[Any, Any] | None = None
    ) -> Example:
        """A block's sentence. Equal tokens are shared through `seen`, to save memory."""
        tokens = list(zip(*map(block.column, self.input_columns(block)), strict=True))
        if seen is not None:
            tokens = list(map(seen.setdefault, tokens, tokens))
            labels = list(map(seen.setdefault, labels, labels))
        lines = array("q", map(block.first_line.__add__, block.offsets))
        return Example(tokens, labels, str(block.path), lines)

    def examples(
        self, path: Path, blocks: Iterable[Block], labels: Callable[[Block], Any]
    ) -> list[Example]:
        """All of a file's sentences, with their labels."""
        seen: dict[Any, Any] = {}
        examples = [self.example(block, labels(block), seen) for block in blocks if block.rows]
        if not examples:
            raise UserError(f"{path} holds no sentences.")
        if self.word_column is None and _numbered(examples):
            raise UserError(
                f"{examples[0].place()}: the first column numbers the tokens. "
                "Name the words' column in data.word_column (counting from 0)."
            )
        return examples


class TextData(TextFiles, LabelledData):
    """Where the data is, and how to read it. Columns count from 0; a label's may be -1."""

    label_column: Column | None = Field(None, description="By default the last, UPOS or labels.")

    def labels(self, block: Block, unknown: tuple[str | None, ...]) -> list[str | None]:
        """A block's labels, with None for those that are `unknown`."""
        column = block.column(self.label_index(block, self.label_column))
        return [None if label in unknown else label for label in column]


def _numbered(examples: list[Example]) -> bool:
    """Whether every sentence's words are 1, 2, 3, ... or 0, 1, 2, ..."""
    return any(len(x.inputs) > 2 for x in examples) and any(
        all(token[0] == str(i) for x in examples for i, token in enumerate(x.inputs, first))
        for first in (0, 1)
    )


def answered(
    blocks: Iterable[Block],
    examples: Callable[[Block], list[Example]],
    annotate: Callable[[list[Example]], list[Any]],
) -> Iterator[tuple[Block, list[tuple[Example, Any]]]]:
    """Each block with its examples and their answers. A few chunks are held at a time: the next is
    read, and the last written, while the devices work on one.
    """

    def chunks() -> Iterator[list[tuple[Block, list[Example]]]]:
        chunk, size = [], 0
        for block in blocks:
            chunk.append((block, group := examples(block) if block.rows else []))
            size += len(block.rows) * max(len(group), 1) + 1
            if size >= _CHUNK_TOKENS:
                yield chunk
                chunk, size = [], 0
        yield chunk

    def finish(chunk: list[tuple[Block, list[Example]]]) -> list[Any]:
        flat = [example for _, group in chunk for example in group]
        answers = iter(annotate(flat) if flat else ())
        return [(block, [(x, next(answers)) for x in group]) for block, group in chunk]

    return itertools.chain.from_iterable(in_background(finish, chunks()))

"""The keys that say how to read text files, and the sentences that they give."""

import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field

from hybrid_jax.data import headers
from hybrid_jax.data.blocks import CONLLU_FIELDS, NOT_GIVEN, Block
from hybrid_jax.data.columns import RaggedError, read_blocks
from hybrid_jax.data.npz import UNLABELLED
from hybrid_jax.errors import UserError, choices
from hybrid_jax.schemes import Scheme
from hybrid_jax.spellings import is_outside, marks_spans, spelling_of
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.splits import Sources
from hybrid_jax.tasks.tagging.formats import doubts
from hybrid_jax.tasks.tagging.labels import LabelledData
from hybrid_jax.training.overlap import in_background
from hybrid_jax.training.sections import Encoding

_CHUNK_TOKENS = 50_000
_SAMPLE_TOKENS = 5_000  # from the start of a file, in which to check what its columns hold
_FORMATS = {
    "columns": "columns",
    "csv": "CSV",
    "conllu": "CoNLL-U",
    "jsonl": "JSON Lines",
    "text": "plain text",
    "spans": "JSON records of text with spans",
    "raw": "raw text",
}
_AS_TEXT = "If each line is a sentence, give --format text, and for any other text --format raw."

T = TypeVar("T")

Column = Annotated[int | str, Field(union_mode="left_to_right")]


def _from_the_left(column: int | str) -> int | str:
    if isinstance(column, int) and column < 0:
        raise ValueError("count an input's column from the left, since `predict` gets no label")
    return column


InputColumn = Annotated[Column, AfterValidator(_from_the_left)]


class TextFiles(Sources):
    """Where the text is, and how to read its words."""

    format: Literal["columns", "csv", "conllu", "jsonl", "spans", "text"] | None = Field(
        None,
        description="The format of the files, by default recognised by the name or the first line. "
        "spans is JSON with spans of characters, and text has a sentence on each line.",
    )
    encoding: Encoding = Field("utf-8", description="The text encoding of the data files.")
    header: Literal["auto", "none"] = Field(
        "auto",
        description="Whether a file may begin with the names of its columns. auto recognises such "
        "a header, and none reads the first line as a token, whatever it looks like.",
    )
    word_column: InputColumn | None = Field(
        None,
        description="The column of words, by name or by number from 0. By default it is the "
        "first, FORM in CoNLL-U, tokens in JSON, or the one that a header calls word.",
    )
    feature_columns: tuple[InputColumn, ...] = Field(
        (),
        description="Further columns that the model reads beside the words, by name or by number "
        "from 0, such as [1] or [xpos].",
    )
    sentence_column: InputColumn | None = Field(
        None, description="In a table, the column whose every new value begins a sentence."
    )

    @property
    def _as_text(self) -> str:
        """How to say that a file is not columns."""
        return _AS_TEXT

    @property
    def word_key(self) -> str:
        """The key of the words in a record."""
        return self.word_column if isinstance(self.word_column, str) else "tokens"

    def _named_columns(self) -> list[Column | None]:
        """The columns in the config. A first line that holds the name of one is a header."""
        return [self.word_column, self.sentence_column, *self.feature_columns]

    def blocks(
        self, path: Path, labels: Sequence[int | str] = (), format: Any = None
    ) -> Iterator[Block]:
        """The file, in `format` if that is given. `labels` are the label columns to be read."""
        if format not in (None, *_FORMATS):
            raise UserError(f"--format: unknown format {format!r}. {choices(format, _FORMATS)}")
        if format == "raw":
            raise UserError("--format raw does not apply to this run's task, which needs words.")
        names = [name for name in self._named_columns() if isinstance(name, str)]
        blocks = read_blocks(
            path,
            format or self.format,
            self.encoding,
            (self.word_key, *self.feature_columns, *labels),
            names=names if self.header == "auto" else None,
            sentence_column=self.sentence_column,
        )
        return blocks if format else self._checked(blocks, labelled=bool(labels))

    def _checked(self, blocks: Iterator[Block], *, labelled: bool) -> Iterator[Block]:
        """The blocks, once the first of them have left no doubt about which column is what."""
        sample, size = [], 0
        try:
            for block in blocks:
                sample.append(block)
                size += len(block.rows) + 1
                if size >= _SAMPLE_TOKENS or block.format == "spans":
                    break
        except RaggedError as error:
            raise error if labelled else UserError(f"{error}. {self._as_text}") from None
        sentences = [block for block in sample if block.rows]
        if sentences and (doubt := self._doubt(sentences, labelled=labelled)):
            raise UserError(f"{sentences[0].place()}: {doubt}")
        yield from sample
        yield from blocks

    def _doubt(self, blocks: list[Block], *, labelled: bool) -> str | None:
        """What is wrong with the columns that would be read, and how to settle it."""
        first = blocks[0]
        if first.format in ("jsonl", "text"):
            return None
        inputs, bare = self.input_columns(first), not first.keys
        may_be_text = bare and not labelled and first.format == "columns"
        if may_be_text and doubts.are_sentences_on_lines(blocks, 1 + max(map(int, inputs))):
            return (
                f"this would be read as one token. {self._as_text} If not, give --format columns."
            )
        if self.word_column is not None:
            return None
        words = [word for block in blocks for word in block.column(inputs[0])]
        doubt = doubts.about_words(blocks) if bare else None
        if bare and labelled:
            doubt = doubt or doubts.about_order(blocks)
        if doubts.hold_phrases(words):
            doubt = "the words' column holds whole phrases, where each line should hold one token"
        elif first.format == "conllu" and len(words) > 2 and set(words) == {NOT_GIVEN}:
            doubt = "FORM is not given for any word"
        if doubt and labelled:
            return f"{doubt}. Name the words' column in data.word_column (counting from 0)."
        return doubt and (
            f"{doubt}. Give the words alone or in the first column, or give --format "
            f"{first.format} to read the file as it is."
        )

    def input_columns(self, block: Block) -> list[int | str]:
        """Where the word and the features are."""
        if block.format == "text":
            if self.feature_columns:
                raise UserError(f"{block.path}: plain text lacks the model's data.feature_columns.")
            return [0]
        if block.format == "jsonl":
            return list(range(1 + len(self.feature_columns)))
        word = self.word_column
        if word is None or len(block.rows[0]) == 1:  # words alone are always readable
            word = "form" if block.format == "conllu" else headers.find(block.keys, headers.WORDS)
        if word is None and block.keys and len(block.rows[0]) > 1:
            raise UserError(
                f"{block.path}: name the words' column in data.word_column. "
                f"{choices('', block.keys)}"
            )
        return [block.locate(column) for column in (word or 0, *self.feature_columns)]

    def label_index(self, block: Block, column: int | str | None) -> int | str:
        """Where a label is: a column's number, or the name of one entry of FEATS or MISC."""
        index = block.locate(_default_label(block) if column is None else column)
        if index in self.input_columns(block):
            raise UserError(
                f"{block.place()}: the label would be column {index}, which is an input. A line "
                "needs a word and a label, separated by spaces or a tab, or by a comma with "
                "data.format=csv. Name the label's column in data.label_column."
            )
        return index

    def labels_in(
        self, block: Block, column: int | str | None, unknown: tuple[str | None, ...]
    ) -> list[str | None]:
        """A column of labels, with None for those that are `unknown` or that are not given."""
        index = self.label_index(block, column)
        hidden = set(unknown)
        if block.format == "jsonl":
            hidden.add(UNLABELLED)
        elif block.format == "conllu":
            entry = block.entry(index)
            if (entry[0] if entry else block.keys[int(index)]) == "feats":
                # Here _ says that the word has no such feature, unless it alone is `unknown`.
                hidden = hidden - {NOT_GIVEN} or hidden
            elif not entry:
                hidden.add(NOT_GIVEN)
        return [None if label in hidden else label for label in block.column(index)]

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
        sentences = (block for block in blocks if block.rows)
        if (first := next(sentences, None)) is None:
            raise UserError(f"{path} holds no sentences.")
        examples = [self.example(x, labels(x), seen) for x in itertools.chain([first], sentences)]
        if self.header == "auto" and not first.keys and doubts.begin_with_a_header(examples):
            raise UserError(
                f"{first.place()}: {examples[0].labels[0]!r} is the label of no other token. If "
                "this line is a header, name its columns in data.word_column and "
                "data.label_column. If it is a token, set data.header=none."
            )
        return examples


def _default_label(block: Block) -> int | str:
    """The last column, unless the format or a header says otherwise."""
    if block.format == "jsonl":
        return "labels"
    label: int | str | None
    if block.format == "conllu":
        own = [key for key in block.keys if key not in CONLLU_FIELDS]
        label = "upos" if "upos" in block.keys else own[0] if len(own) == 1 else None
    elif block.keys:
        label = headers.label_column(block.keys)
    else:
        label = -1
    if label is None:
        raise UserError(
            f"{block.path}: name the labels' column in data.label_column. {choices('', block.keys)}"
        )
    return label


def _column_name(block: Block, column: int | str) -> str:
    if isinstance(column, str):
        return column
    if block.format == "conllu":
        return block.keys[column].upper()
    return repr(block.keys[column]) if block.keys else f"column {column}"


class TextData(TextFiles, LabelledData):
    """Where the data is, and how to read it. Columns count from 0; a label's may be -1."""

    label_column: Column | None = Field(
        None,
        description="The column of labels, by name or by number from 0. By default it is the "
        "last, UPOS in CoNLL-U, labels in JSON, or the one that a header calls label or tag. In "
        "CoNLL-U it may be one entry of a field, such as misc.NER or feats.Case.",
    )
    label_columns: tuple[Column, Column] | None = Field(
        None,
        description="The two columns that a coupled head tags; by default the last two. In "
        "CoNLL-U, name them, as in [upos, xpos].",
    )
    unit: Literal["word", "character"] = Field(
        "word",
        description="What the model labels. With character, each word or span in the files becomes "
        "a span of characters, and raw text is not split into words.",
    )
    segment: bool = Field(
        False,
        description="Learn to split text into the files' words, whatever their labels. The model "
        "labels characters, and each word is a span of the type WORD.",
    )
    offsets: Literal["characters", "utf16"] | None = Field(
        None,
        description="What the offsets of spans in JSON count: characters, as Python does, or the "
        "UTF-16 units of JavaScript and doccano, in which an emoji is two. By default they count "
        "characters, and a text whose spans fit only the other way is refused.",
    )

    @property
    def by_character(self) -> bool:
        """Whether the model's items are characters."""
        return self.segment or self.unit == "character"

    @property
    def _as_text(self) -> str:
        return _AS_TEXT + " To train on a sentence a line, set data.format=text." * self.segment

    @property
    def made_scheme(self) -> Scheme:
        """The scheme of the tags that are made from spans of characters."""
        return "iob2" if self.scheme == "auto" or self.scheme == "none" else self.scheme

    def _named_columns(self) -> list[Column | None]:
        return [*super()._named_columns(), self.label_column, *(self.label_columns or ())]

    def _doubt(self, blocks: list[Block], *, labelled: bool) -> str | None:
        if doubt := super()._doubt(blocks, labelled=labelled):
            return doubt
        named = self.label_column is not None or self.label_columns or blocks[0].keys
        by_default = labelled and not named
        if by_default and (doubt := doubts.about_labels(blocks, self.input_columns(blocks[0]))):
            return f"{doubt}. Name the labels' column in data.label_column (counting from 0)."
        return None

    def labels(
        self, block: Block, column: Column | None, unknown: tuple[str | None, ...]
    ) -> list[str | None]:
        """A block's labels by name, with None for those that are `unknown` or not given."""
        labels = self.labels_in(block, column, unknown)
        return self.named(labels, block.place) if self.label_names else labels

    def examples(
        self, path: Path, blocks: Iterable[Block], labels: Callable[[Block], Any]
    ) -> list[Example]:
        examples = super().examples(path, blocks, labels)
        if not str(self.label_column).lower().startswith("misc."):
            return examples
        # Among span tags a word with no entry is outside, unless the file writes that as O.
        names = {label for x in examples for label in x.labels if label} - {NOT_GIVEN}
        if not names:
            raise UserError(
                f"{path}: no word has the entry {self.label_column} (data.label_column)."
            )
        if self.scheme == "none" or not marks_spans(names):
            return examples
        absent = None if any(map(is_outside, names)) else spelling_of(names).outside
        return [
            x._replace(labels=[absent if label == NOT_GIVEN else label for label in x.labels])
            for x in examples
        ]

    def describe(self, path: Path, labels: Sequence[Column | None]) -> str:
        """One sentence that says which format a file is read as, and which column is what."""
        blocks = self.blocks(path, [column or "labels" for column in labels])
        if (block := next((x for x in blocks if x.rows or x.format == "spans"), None)) is None:
            raise UserError(f"{path} holds no sentences.")
        if block.format == "spans" or not labels:
            return f"{path} is read as {_FORMATS[block.format]}."
        word, *features = (_column_name(block, x) for x in self.input_columns(block))
        label = " with ".join(_column_name(block, self.label_index(block, x)) for x in labels)
        form = _FORMATS[block.format]
        if block.format in ("columns", "csv"):
            form += " with a header" if block.keys else " (counted from 0)"
        parts = [f"the word is {word}", f"the label is {label}"]
        if features:
            parts.insert(1, f"the features are {' and '.join(features)}")
        return f"{path} is read as {form}: {', '.join(parts[:-1])}, and {parts[-1]}."


def answered(
    blocks: Iterable[T],
    examples: Callable[[T], list[Example]],
    annotate: Callable[[list[Example]], list[Any]],
) -> Iterator[tuple[T, list[tuple[Example, Any]]]]:
    """Each block with its examples and their answers. A few chunks are held at a time: the next is
    read, and the last written, while the devices work on one.
    """

    def chunks() -> Iterator[list[tuple[T, list[Example]]]]:
        chunk, size = [], 0
        for block in blocks:
            chunk.append((block, group := examples(block)))
            size += sum(len(example.inputs) for example in group) + 1
            if size >= _CHUNK_TOKENS:
                yield chunk
                chunk, size = [], 0
        yield chunk

    def finish(chunk: list[tuple[T, list[Example]]]) -> list[Any]:
        flat = [example for _, group in chunk for example in group]
        answers = iter(annotate(flat) if flat else ())
        return [(block, [(x, next(answers)) for x in group]) for block, group in chunk]

    return itertools.chain.from_iterable(in_background(finish, chunks()))

"""Semantic roles: a bracket column for each predicate, and each tagged as a sequence of its own."""

import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt

from hybrid_jax import schemes
from hybrid_jax.data.blocks import Block
from hybrid_jax.data.columns import read_blocks
from hybrid_jax.errors import UserError
from hybrid_jax.schemes import Span
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.tagging.config import Annotator
from hybrid_jax.tasks.tagging.formats import output
from hybrid_jax.tasks.tagging.formats.reading import InputColumn, TextData, answered
from hybrid_jax.tasks.tagging.formats.text import TextConfig, TextWriter

_CELL = re.compile(r"(?:\(([^()*]+))?\*(\))?")


class RoleData(TextData):
    """Bracket columns, as in CoNLL-2005 and PropBank. Columns count from 0."""

    word_column: InputColumn | None = Field(3, description="The column of words, counting from 0.")
    first_role_column: NonNegativeInt = Field(
        8, description="The column with the first predicate's roles, counting from 0."
    )
    other_columns: NonNegativeInt = Field(
        0, description="The number of columns that follow those of the roles. CoNLL-2012 has 1."
    )

    def describe(self, path: Path, labels: Any) -> str:
        return (
            f"{path} is read as bracket columns (counted from 0): the word is column "
            f"{self.word_column or 0}, and the roles begin at column {self.first_role_column}."
        )


def _spans(block: Block, column: int) -> list[Span]:
    spans, opened = [], None
    for token, cell in enumerate(block.column(column)):
        found = _CELL.fullmatch(cell)
        if not found or (found[1] and opened) or (found[2] and not (found[1] or opened)):
            raise UserError(
                f"{block.place(token)}: {cell[:80]!r} in column {column} does not belong to flat "
                "brackets like (ARG0* * *). Check data.first_role_column."
            )
        opened = (token, found[1]) if found[1] else opened
        if found[2] and opened:
            spans.append(Span(opened[0], token + 1, opened[1]))
            opened = None
    if opened:
        raise UserError(f"{block.place(opened[0])}: ({opened[1]}* in column {column} never closes.")
    return spans


def _offset(position: int, verb: Span) -> str:
    return sys.intern(str(position - min(max(position, verb.start), verb.end - 1)))


def _brackets(labels: Sequence[str]) -> list[str]:
    cells = ["*"] * len(labels)
    for start, end, kind in schemes.spans_of(labels):
        cells[start] = f"({kind}*"
        cells[end - 1] += ")"
    return cells


class RolesConfig(TextConfig):
    """Tagging the arguments of given predicates. A word's last feature is its offset from one."""

    task: Literal["roles"] = "roles"  # type: ignore[assignment]
    data: RoleData = RoleData()

    unscored: ClassVar[tuple[str, ...]] = ("V", "C-V")

    @property
    def feature_count(self) -> int:
        return len(self.data.feature_columns) + 1

    def _brackets(self, path: Path) -> Iterator[Block]:
        return read_blocks(path, "brackets", self.data.encoding)

    def _examples(self, block: Block) -> list[Example]:
        """One for each predicate. They are one group, so that no split parts them."""
        if not block.rows:
            return []
        sentence, end = self.data.example(block), len(block.rows[0]) - self.data.other_columns
        examples = []
        if end < self.data.first_role_column:
            raise UserError(f"{block.place()}: the line ends before data.first_role_column.")
        for column in range(self.data.first_role_column, end):
            spans = _spans(block, column)
            if not (verb := next((span for span in spans if span.type == "V"), None)):
                raise UserError(f"{block.place()}: column {column} marks no predicate with (V*).")
            tokens = [(*token, _offset(i, verb)) for i, token in enumerate(sentence.inputs)]
            labels = schemes.spell(spans, len(tokens), "iob2")
            examples.append(sentence._replace(inputs=tokens, labels=labels, group=block.place()))
        return examples

    def check(self) -> None:
        for key in "format", "label_column", "unknown_label":
            if getattr(self.data, key) is not None:
                raise UserError(f"data.{key}: it does not apply to bracket columns.")
        if self.data.by_character:
            raise UserError("data.unit and data.segment do not apply to bracket columns.")
        if self.head.columns > 1:
            raise UserError("head.kind: roles are one column of labels, and coupled is for two.")
        super().check()

    def read(self, path: Path) -> list[Example]:
        if examples := [x for block in self._brackets(path) for x in self._examples(block)]:
            return examples
        raise UserError(f"{path} holds no predicates. Check data.first_role_column.")

    def _written(
        self,
        path: Path,
        options: PredictOptions,
        annotate: Annotator,
        with_spans: TextWriter | None,
    ) -> Iterator[str]:
        options.only(*(("probabilities", "top_k") if options.jsonl else ()))
        for block, answers in answered(
            self._brackets(path), self._examples, lambda x: annotate(x, options)
        ):
            if options.jsonl:
                yield from itertools.starmap(output.with_tokens, answers)
            else:
                yield from block.with_columns([_brackets(x["labels"]) for _, x in answers])

"""Predictions as CoNLL-U. All that a file of CoNLL-U holds is kept, except HEAD and DEPREL."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hybrid_jax.data.blocks import CONLLU_FIELDS, NOT_GIVEN, Block, Column
from hybrid_jax.errors import UserError
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Record
from hybrid_jax.tasks.tagging.formats.output import in_misc, with_tokens
from hybrid_jax.tasks.tagging.formats.reading import answered

if TYPE_CHECKING:
    from hybrid_jax.tasks.parsing.config import ParserConfig


def written(
    config: "ParserConfig",
    paths: Sequence[Path],
    options: PredictOptions,
    annotate: Callable[[list[Example]], list[Record]],
) -> Iterator[str]:
    """The lines of output for some files, in any of the formats that a tagger reads."""

    def examples(block: Block) -> list[Example]:
        if block.format == "spans":
            raise UserError(f"{block.path} holds raw text, and the parser needs words.")
        if block.rows:
            return [config.sentence(block, labelled=options.fixed)]
        return [Example([])] if options.jsonl and block.format == "text" else []

    blocks = (x for path in paths for x in config.data.blocks(path, format=options.format))
    numbers = itertools.count(1)
    for block, answers in answered(blocks, examples, annotate):
        if options.jsonl:
            yield from (with_tokens(*answer) for answer in answers)
        elif answers:
            ((example, record),), number = answers, next(numbers)
            yield from _filled(
                block if block.format == "conllu" else _bare(example, number), record
            )
        elif block.format == "conllu":  # comments that a blank line parts from their sentence
            yield from filter(str.strip, block.lines)


def _bare(example: Example, number: int) -> Block:
    """A sentence of CoNLL-U with nothing but the example's words."""
    words = [" ".join(token[0].split()) or NOT_GIVEN for token in example.inputs]
    comments = [f"# sent_id = {number}", f"# text = {' '.join(words)}"]
    blank = [NOT_GIVEN] * (len(CONLLU_FIELDS) - 2)
    rows = [[str(i), word, *blank] for i, word in enumerate(words, 1)]
    lines = comments + ["\t".join(row) for row in rows]
    offsets = list(range(len(comments), len(lines)))
    return Block(Path(example.source), "conllu", 1, lines, rows, offsets, CONLLU_FIELDS)


def _filled(block: Block, record: Record) -> list[str]:
    """The sentence with its tree, with what else was asked for in MISC, and with one blank line."""
    heads, relations = zip(*record["labels"], strict=True)
    notes = (
        {"Probability": list(map(str, record["probabilities"]))}
        if "probabilities" in record
        else {}
    )
    for rank, best in enumerate(record.get("top_k", ()), 1):
        notes[f"Rank{rank}"] = [f"{head}:{relation}" for head, relation in best["labels"]]
    fields: dict[Column, Sequence[str]] = {"head": list(map(str, heads)), "deprel": relations}
    lines = list(filter(str.strip, block.with_fields(fields, in_misc(notes, len(heads)))))
    if "top_k" in record:
        chances = " ".join(str(best["probability"]) for best in record["top_k"])
        first = next(i for i, line in enumerate(lines) if not line.startswith("#"))
        lines.insert(first, f"# top_k_probabilities = {chances}")
    return [*lines, ""]

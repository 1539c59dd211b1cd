"""Sentences of words made into sentences of characters, in which each word or name is a span."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from hybrid_jax import schemes
from hybrid_jax.data.blocks import MAX_TOKENS, Block
from hybrid_jax.data.raw.boundaries import pieces
from hybrid_jax.data.raw.conventions import SPACE
from hybrid_jax.errors import UserError
from hybrid_jax.schemes import Scheme, Span
from hybrid_jax.spellings import is_outside, is_tag, marks_spans
from hybrid_jax.tasks.examples import Example

WORD = "WORD"  # the type of every span in segmentation

_TEXT = re.compile(r"#\s*text\s*=(.*)")


class Written(NamedTuple):
    """A word as its text has it. That is empty for all but the first word of du (de le)."""

    form: str
    space_after: bool = False


def as_written(block: Block, words: Sequence[str]) -> list[Written]:
    """A sentence's words. Only CoNLL-U says where spaces are, by its `# text` or SpaceAfter=No."""
    if block.format != "conllu":
        return list(map(Written, words))
    forms, touching = list(words), [False] * len(words)
    if "misc" in block.keys:
        touching = [value == "No" for value in block.column("misc.SpaceAfter")]
    for own, row in block.multiword_tokens():
        form = row[block.index("form")]
        if "".join(forms[own]) != form:
            forms[own] = [form, *[""] * (len(forms[own]) - 1)]
        touching[own] = [*[True] * (len(forms[own]) - 1), "SpaceAfter=No" in row[-1].split("|")]
    text = next((found[1] for found in map(_TEXT.match, block.lines) if found), "")
    if "".join(text.split()) == "".join("".join(forms).split()):
        spaces = set(itertools.accumulate(map(len, text.split())))
        ends = itertools.accumulate(len("".join(form.split())) for form in forms)
        touching = [end not in spaces for end in ends]
    return [Written(form, not touches) for form, touches in zip(forms, touching, strict=True)]


def spelled_out(
    examples: Sequence[Example], written: Sequence[Sequence[Written]], scheme: Scheme
) -> list[Example]:
    """Examples of characters. A word with a plain label becomes a span of that type."""
    labels = {label for example in examples for label in example.labels if label}
    tagged = all(map(is_tag, labels)) and (marks_spans(labels) or all(map(is_outside, labels)))
    # A file in which no two words ever touch does not say where its spaces are.
    spaces = any(not word.space_after for words in written for word in words[:-1])
    return [
        _characters(example, words, scheme, tagged=tagged, spaces=spaces)
        for example, words in zip(examples, written, strict=True)
    ]


def _characters(
    example: Example, words: Sequence[Written], scheme: Scheme, *, tagged: bool, spaces: bool
) -> Example:
    items: list[str] = []
    owners, starts, ends = list[int](), [], []
    for number, (form, _) in enumerate(words):
        if number and form and spaces and words[number - 1].space_after:
            items.append(SPACE)
        starts.append(len(items))
        items += (SPACE if x.isspace() else x for x in pieces(form, "Character"))
        ends.append(len(items))
        owners += [number] * (len(items) - len(owners))
    if len(items) > MAX_TOKENS:
        raise UserError(f"{example.place()}: a sentence of over {MAX_TOKENS:,} characters.")
    of_words = [Span(i, i + 1, label) for i, label in enumerate(example.labels) if label]
    spans = [
        Span(starts[first], ends[end - 1], kind)
        for first, end, kind in (schemes.spans_of(example.labels) if tagged else of_words)
        if starts[first] < ends[end - 1]
    ]
    tags = zip(schemes.spell(spans, len(items), scheme), owners, strict=True)
    return example._replace(
        inputs=[(item,) for item in items],
        labels=[None if example.labels[owner] is None else tag for tag, owner in tags],
        lines=example.lines and [example.lines[owner] for owner in owners],
    )

"""Signs that a column file's words or labels are not where they are by default.

None of these ever changes how a file is read. Each only gives a reason to refuse it until the user
has said which column is what.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence

from hybrid_jax.data.blocks import Block, Column
from hybrid_jax.spellings import is_outside, is_tag, marks_spans
from hybrid_jax.tasks.examples import Example

_NUMBER = re.compile(r"(\d{1,18})([-._:]\d+)*")
_PLACEHOLDERS = ("-", "_", "?")
_FEW, _MANY = 6, 100  # tokens or values; fewer than these could look odd by chance


def _column(blocks: Sequence[Block], index: int) -> list[str]:
    return [row[index] for block in blocks for row in block.rows]


def _counts_up(block: Block) -> bool:
    found = [_NUMBER.fullmatch(row[0]) for row in block.rows]
    numbers = [int(match[1]) for match in found if match]
    return len(numbers) == len(found) and all(a <= b for a, b in itertools.pairwise(numbers))


def are_tags(words: Sequence[str], labels: Sequence[str | None]) -> bool:
    """Whether the span tags stand where the words should, and not where the labels should."""
    tagged = marks_spans(words) and 2 * sum(map(is_tag, words)) > len(words)
    return tagged and not all(map(is_tag, labels))


def about_words(blocks: Sequence[Block]) -> str | None:
    """Why the first column of these sentences is not their words, if it is not."""
    words, width = _column(blocks, 0), len(blocks[0].rows[0])
    if width == 1:
        return None
    if len(words) > 2 and all(map(_counts_up, blocks)):
        return "the first column numbers the tokens"
    if are_tags(words, _column(blocks, -1)):
        return "the first column holds span tags"
    constant = all(len({row[0] for row in block.rows}) == 1 for block in blocks)
    if constant and width > 2 and len(words) >= max(2 * len(blocks), _FEW):
        return "the first column is the same all through each sentence"
    if width > 2 and len(set(words)) == len(words) >= _MANY:
        return "no value of the first column ever recurs"
    return None


def about_order(blocks: Sequence[Block]) -> str | None:
    """Why these labelled sentences seem to have the label first and the word last, if they do."""
    words, labels = set(_column(blocks, 0)), set(_column(blocks, -1))
    if len(labels) >= max(2 * len(words), _FEW) and not marks_spans(labels):
        return f"the first column has {len(words)} distinct values, and the last {len(labels):,}"
    return None


def about_labels(blocks: Sequence[Block], inputs: Collection[Column]) -> str | None:
    """Why the last column of these sentences may not be their labels, given which are inputs."""
    labels = set(_column(blocks, -1))
    if marks_spans(labels) or any(map(is_outside, labels)):
        return None
    for index in range(len(blocks[0].rows[0]) - 1):
        if index not in inputs and marks_spans(_column(blocks, index)):
            return f"column {index} holds span tags, and the last column does not"
    return None


def hold_phrases(words: Sequence[str]) -> bool:
    """Whether most of these "words" are three or more, as in a table with a sentence a row."""
    return 2 * sum(word.count(" ") > 1 for word in words) > len(words) > 1


def are_sentences_on_lines(blocks: Sequence[Block], needed: int) -> bool:
    """Whether a file to be labelled is plain text, whose lines happen to have equally many words.

    The model reads the first `needed` columns.
    """
    first = blocks[0]
    spare = len(first.rows[0]) - needed
    if spare < 1 or "\t" in first.lines[first.offsets[0]]:
        return False
    if any(is_tag(x) or x.isupper() or x in _PLACEHOLDERS for x in _column(blocks, -1)):
        return False
    return all(len(block.rows) == 1 for block in blocks) or (len(blocks) == 1 and spare > 1)


def begin_with_a_header(examples: Sequence[Example]) -> bool:
    """Whether a file's first label is unlike all its others, as the name of a column would be."""
    first = examples[0].labels[0] if examples[0].labels else None
    if not isinstance(first, str) or is_tag(first):
        return False
    counts = Counter(label for example in examples for label in example.labels)
    if counts.pop(first) > 1 or counts.total() < _MANY:
        return False
    others_in_capitals = all(label == label.upper() for label in counts if label)
    return min(counts.values()) > 1 or (others_in_capitals and first != first.upper())

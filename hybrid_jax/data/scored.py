"""The gold and predicted labels in a file that is to be scored."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from hybrid_jax import schemes
from hybrid_jax.data import headers
from hybrid_jax.data.blocks import Block, Column
from hybrid_jax.data.columns import read_blocks
from hybrid_jax.errors import UserError
from hybrid_jax.spellings import STANDARD, composed, is_tag, marks_spans, split_tag

Sentences = list[list[str]]

_PROBABILITY = re.compile(r"[01]\.\d+|\d(\.\d+)?e-\d+")
_OPEN = {"?", "_"}  # what `predict --fixed` fills in
_NAME_THEM = "Name the two columns with --gold and --predicted (from 0, or from -1 for the last)."


def read_scored(
    path: Path, gold: Column | None = None, predicted: Column | None = None
) -> tuple[Sentences, Sentences]:
    """The gold and the predicted labels, by default from the last two columns.

    Columns that the caller does not name are refused if they are clearly something else.
    """
    named = gold is not None and predicted is not None
    blocks = list(read_blocks(path, keys=[gold or "labels"]))
    ranked = any(line.startswith("# top_k_probabilities =") for x in blocks for line in x.lines)
    if not (blocks := [block for block in blocks if block.rows]):
        raise UserError(f"{path} holds no tokens.")
    first = blocks[0]
    if first.format == "jsonl":
        return [x.column(0) for x in blocks], [_predicted(x, predicted) for x in blocks]
    if first.format == "conllu" and not named:
        raise UserError(
            f"{first.place()}: this is CoNLL-U, in which `predict` writes over the gold labels. "
            f"Use `evaluate` on the gold file. If this one does hold both: {_NAME_THEM}"
        )
    # A column that is appended to a tab-separated file by hand often follows a space.
    if not first.keys and all(row[-1].count(" ") == 1 for x in blocks for row in x.rows):
        for block in blocks:
            block.rows = [[*row[:-1], *row[-1].split(" ")] for row in block.rows]
    if len(first.rows[0]) < 2:
        raise UserError(f"{first.place()}: the last two columns must be gold and predicted.")
    columns: tuple[Column, Column] = -2, -1
    if written := headers.find(first.keys, [headers.PREDICTED]):
        label = headers.label_column(first.keys[:written])
        columns, ranked = (written - 1 if label is None else label, written), False
    columns = columns[0] if gold is None else gold, columns[1] if predicted is None else predicted
    truth, guesses = ([block.column(column) for block in blocks] for column in columns)
    doubt = "`predict --top-k` wrote further columns" if ranked else _doubt(truth, guesses)
    if doubt and not named:
        raise UserError(
            f"{first.place()}: columns {columns[0]} and {columns[1]} are not gold and predicted "
            f"labels: {doubt}. {_NAME_THEM}"
        )
    return truth, guesses


def _predicted(block: Block, key: Column | None) -> list[str]:
    """The labels that `predict` added to a line of JSON, or those under another key."""
    found = json.loads(block.lines[0]).get(key or headers.PREDICTED)
    labels = found.get("labels") if isinstance(found, dict) else found
    if not isinstance(labels, list) or len(labels) != len(block.rows):
        raise UserError(
            f"{block.place()}: no predicted label for each gold one. `predict --jsonl` keeps no "
            "gold labels, so leave that option out; or name the keys with --gold and --predicted."
        )
    return list(map(str, labels))


def _doubt(truth: Sentences, guesses: Sentences) -> str | None:
    """Why two columns cannot be gold labels and predictions of them, if they cannot."""
    gold, predicted = ([composed(x) for row in rows for x in row] for rows in (truth, guesses))
    gold_set, predicted_set = set(gold), set(predicted)
    for values in gold_set, predicted_set:
        if values != {"_"} and all(map(_PROBABILITY.fullmatch, values - {"_"})):
            return "one holds probabilities"
    if "(V*)" in predicted_set:
        return "they hold the brackets of semantic roles, which `evaluate` scores"
    if left_open := (gold_set & _OPEN) - predicted_set:
        return f"the first holds {min(left_open)!r}, which stands for a label that is not known"
    if all(map(is_tag, gold_set | predicted_set)):
        return None
    if all(map(is_tag, predicted_set)) and 2 * sum(map(is_tag, gold)) <= len(gold):
        return "only the second holds span tags"
    if 2 * sum(label in gold_set for label in predicted) < len(predicted):
        return "most of the second's values are never in the first"
    return None


def comparable(gold: Sentences, predicted: Sentences) -> tuple[Sentences, Sentences, bool]:
    """Both sets of labels in one spelling, and whether they mark spans."""
    names = {label for row in (*gold, *predicted) for label in row}
    spans = marks_spans(names)
    if spans and not any(parts[1] for parts in map(split_tag, names) if parts):
        spans = not schemes.too_broken(gold, schemes.recognise(gold))  # B and E may be plain
    table = {name: composed(STANDARD.write(name) if spans else name) for name in names}

    def respelled(rows: Sequence[Sequence[str]]) -> Sentences:
        return [[table[label] for label in row] for row in rows]

    return respelled(gold), respelled(predicted), spans

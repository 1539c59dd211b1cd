"""A sentence's predictions, written in the form that the sentence came in."""

import json
from collections.abc import Sequence

from hybrid_jax.data.blocks import NOT_GIVEN, Block, Column
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Record, json_line

# What would break an entry of MISC is written as in a URL.
_IN_MISC = {ord(character): f"%{ord(character):02X}" for character in "%|= "}


def with_tokens(example: Example, record: Record) -> str:
    """The record after the sentence's words, as a line of JSON."""
    return json_line({"tokens": [token[0] for token in example.inputs], **record})


def in_misc(extras: dict[str, list[str]], tokens: int) -> list[str]:
    """Each token's further fields, as entries for the MISC of CoNLL-U."""
    return [
        "|".join(f"{k}={x[i].translate(_IN_MISC)}" for k, x in extras.items() if x[i] != NOT_GIVEN)
        for i in range(tokens)
    ]


def lines(
    block: Block,
    example: Example,
    record: Record,
    fields: Sequence[Column],
    options: PredictOptions,
) -> list[str]:
    """The block's lines with the record in them.

    `fields` has an entry for each column of labels, which in CoNLL-U is the field to fill.
    """
    if options.jsonl:
        return [with_tokens(example, record)]
    if block.format == "jsonl":
        return [json_line(json.loads(block.lines[0]) | {"predicted": record})]
    columns = [_column(record, c) for c in range(len(fields))] if fields[1:] else [record]
    labels: dict[str, list[str]] = {}
    extras: dict[str, list[str]] = {}
    for suffix, column in zip(("", "_2"), columns, strict=False):
        labels[f"predicted{suffix}"] = column["labels"]
        extras |= {name + suffix: x for name, x in _extras(column, options.top_k or 0).items()}
    if block.format == "conllu":
        misc = in_misc(extras, len(block.rows))
        result = block.with_fields(dict(zip(fields, labels.values(), strict=True)), misc)
    else:
        added = labels | extras
        if "top_k" in record and block.comma:  # CSV has no comments
            added["top_k_probabilities"] = [_chances(record)] * len(block.rows)
        result = block.with_columns(list(added.values()), list(added))
    if "top_k" in record and not block.comma:
        first = block.offsets[0]
        place = next(i for i, line in enumerate(result) if i == first or not line.startswith("#"))
        result.insert(place, f"# top_k_probabilities = {_chances(record)}")
    return result


def _chances(record: Record) -> str:
    return " ".join(str(best["probability"]) for best in record["top_k"])


def _column(record: Record, c: int) -> Record:
    """What a record of two columns says about one."""
    column = {key: record[key][c] for key in ("labels", "probabilities", "spans") if key in record}
    return column | {"top_k": [{"labels": best["labels"][c]} for best in record.get("top_k", ())]}


def _extras(record: Record, k: int) -> dict[str, list[str]]:
    """Further fields for each token, by their names in CoNLL-U's MISC."""
    extras, blank = {}, [NOT_GIVEN] * len(record["labels"])
    if "probabilities" in record:
        extras["Probability"] = list(map(str, record["probabilities"]))
    if "spans" in record:
        column = extras["SpanProbability"] = list(blank)
        for span in record["spans"]:
            for token in range(span["start"], span["end"]):
                column[token] = str(span["probability"])
    for rank in range(k):
        found = rank < len(record["top_k"])
        extras[f"Rank{rank + 1}"] = record["top_k"][rank]["labels"] if found else blank
    return extras

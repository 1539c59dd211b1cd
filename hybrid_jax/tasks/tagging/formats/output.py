"""A sentence's predictions, written in the form that the sentence came in."""

import json

from hybrid_jax.data.blocks import Block, Column
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import PredictOptions
from hybrid_jax.tasks.tagging.annotation import Record


def json_line(example: Example, record: Record) -> str:
    """The record after the sentence's words."""
    return json.dumps({"tokens": [x[0] for x in example.inputs], **record}, ensure_ascii=False)


def lines(
    block: Block, example: Example, record: Record, label_column: Column, options: PredictOptions
) -> list[str]:
    """The block's lines with the record in them. `label_column` is the field to fill in CoNLL-U."""
    if options.jsonl:
        return [json_line(example, record)]
    if block.format == "jsonl":
        return [json.dumps(json.loads(block.lines[0]) | {"predicted": record}, ensure_ascii=False)]
    extras = _extras(record, options.top_k or 0)
    if block.format == "conllu":
        misc = [
            "|".join(f"{name}={column[i]}" for name, column in extras.items() if column[i] != "_")
            for i in range(len(block.rows))
        ]
        result = block.with_fields({label_column: record["labels"]}, misc)
    else:
        result = block.with_columns([record["labels"], *extras.values()], ["predicted", *extras])
    if "top_k" in record:
        values = " ".join(str(best["probability"]) for best in record["top_k"])
        place = next(
            i for i, line in enumerate(result) if i == block.offsets[0] or not line.startswith("#")
        )
        result.insert(place, f"# top_k_probabilities = {values}")
    return result


def _extras(record: Record, k: int) -> dict[str, list[str]]:
    """Further fields for each token, by their names in CoNLL-U's MISC; _ is for none."""
    extras, blank = {}, ["_"] * len(record["labels"])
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

"""What is lost by tagging raw text instead of gold tokens, and how fast raw text is tagged.

    python experiments/raw_text.py accuracy RUN en_ewt-ud-test.iob2
    python experiments/raw_text.py rate RUN en_ewt-ud-test.iob2

The file is one of Universal NER's, in which each sentence has its `# text`.
"""

import argparse
import resource
import tempfile
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import hybrid_jax as hj
from hybrid_jax.data.columns import read_blocks
from hybrid_jax.runs import process
from hybrid_jax.schemes import spans_of
from hybrid_jax.tasks.options import PredictOptions

Names = set[tuple[int, int, str]]  # the offsets count only characters that are not white space


class Sentence(NamedTuple):
    text: str
    words: list[str]
    tags: list[str]
    opens_a_document: bool


def read(path: Path) -> Iterator[Sentence]:
    for block in read_blocks(path, "columns"):
        if block.rows:
            text = next(x for x in block.lines if x.startswith("# text = ")).partition("= ")[2]
            opens = any(x.startswith("# newdoc") for x in block.lines)
            yield Sentence(text, block.column(1), block.column(2), opens)


def visible(text: str) -> int:
    return len("".join(text.split()))


def names_in_tags(sentences: list[Sentence], tags: list[list[str]]) -> Names:
    names, before = set(), 0
    for sentence, row in zip(sentences, tags, strict=True):
        for start, end, kind in spans_of(row):
            first, last = (before + visible("".join(sentence.words[:i])) for i in (start, end))
            names.add((first, last, kind))
        before += visible(sentence.text)
    return names


def names_in_texts(model: hj.Model, texts: list[str]) -> Names:
    names, before = set(), 0
    for text, spans in zip(texts, model.tag(texts), strict=True):
        for span in spans:
            first = before + visible(text[: span["start"]])
            names.add((first, first + visible(span["text"]), span["type"]))
        before += visible(text)
    return names


def documents(sentences: list[Sentence]) -> list[list[str]]:
    found: list[list[str]] = []
    for sentence in sentences:
        if sentence.opens_a_document or not found:
            found.append([])
        found[-1].append(sentence.text)
    return found


def accuracy(model: hj.Model, sentences: list[Sentence]) -> None:
    gold = names_in_tags(sentences, [x.tags for x in sentences])
    running = list(map(" ".join, documents(sentences)))
    wrapped = [
        textwrap.fill(x, 72, break_long_words=False, break_on_hyphens=False) for x in running
    ]
    found = {
        "gold tokens": names_in_tags(sentences, model.predict([x.words for x in sentences])),
        "each sentence's text": names_in_texts(model, [x.text for x in sentences]),
        "documents, a sentence a line": names_in_texts(
            model, list(map("\n".join, documents(sentences)))
        ),
        "documents, each on one line": names_in_texts(model, running),
        "documents, wrapped at 72": names_in_texts(model, wrapped),
    }
    for name, names in found.items():
        print(f"{name:30} F1 {200 * len(names & gold) / (len(names) + len(gold)):.2f}")


def rate(model: hj.Model, sentences: list[Sentence]) -> None:
    """Times all that `predict` does after loading, and prints the peak of memory as files grow."""
    contents = {
        "columns": "".join("\n".join(x.words) + "\n\n" for x in sentences),
        "raw": "".join(" ".join(x) + "\n\n" for x in documents(sentences)),
    }
    words = sum(len(x.words) for x in sentences)
    rounds = (
        [(4, "columns")] * 3 + [(4, "raw")] * 3 + [(16, "raw"), (48, "raw")]
    )  # the first of each compiles
    with tempfile.TemporaryDirectory() as folder:
        for copies, format in rounds:
            path = Path(folder) / "text"
            with path.open("w", encoding="utf-8") as file:
                file.writelines([contents[format]] * copies)
            began = time.perf_counter()
            for _ in model.write([path], PredictOptions(format=format)):
                pass
            speed = copies * words / (time.perf_counter() - began)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            print(f"{format:8}{copies * words:10,} words {speed:8,.0f} a second, peak {peak} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "rate"])
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    process.tune()
    measure = accuracy if arguments.measure == "accuracy" else rate
    measure(hj.load(arguments.run), list(read(arguments.file)))

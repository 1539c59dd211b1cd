"""Tagging raw text: spans by the offsets of their characters in the user's own string."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data.blocks import Block
from hybrid_jax.data.files import read_parts
from hybrid_jax.data.raw import annotations
from hybrid_jax.data.raw.conventions import SPACE, Conventions, learn
from hybrid_jax.data.raw.splitter import Sentence, Splitter
from hybrid_jax.errors import UserError
from hybrid_jax.schemes import Span, spans_of
from hybrid_jax.structures import queries
from hybrid_jax.structures.protocol import Structure
from hybrid_jax.tasks.batching import Pack
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.options import PredictOptions
from hybrid_jax.tasks.protocol import Answer, Record, json_line, rounded
from hybrid_jax.tasks.runner import Runner
from hybrid_jax.tasks.tagging import spans
from hybrid_jax.tasks.tagging.formats.reading import answered
from hybrid_jax.tasks.tagging.regrouped import Regrouped, shared_tables
from hybrid_jax.tasks.tagging.task import Tagger

if TYPE_CHECKING:
    from hybrid_jax.tasks.tagging.formats.text import TextConfig

T = TypeVar("T")

CONVENTIONS = "conventions"  # the entry of a run's vocabularies


def _from_vocabulary(inputs: dict[str, Any]) -> Conventions:
    """For a run that has stored no conventions, those that its list of words still shows."""
    words = inputs.get("words") or next(filter(None, inputs.get("values", ())), ())
    if not words:
        return Conventions()
    # The list leaves out rare words, may be in lower case, and says nothing of neighbours.
    found = learn([[word] for word in words] * 2)
    alphabet = "".join(inputs.get("characters", ()))
    return replace(found, case="lower" if alphabet.islower() else None, marks=None)


class TextTagger(Tagger):
    """A tagger of words, which can also find them in raw text."""

    config: "TextConfig"

    @cached_property
    def splitter(self) -> Splitter:
        """Splits text as the training data was split."""
        if stored := self.vocabularies.get(CONVENTIONS):
            return Splitter(Conventions(**stored))
        return Splitter(_from_vocabulary(self.vocabularies["inputs"]))

    def agreement(self) -> dict[str, object]:
        return super().agreement() | {"data.unit": self.config.data.by_character}

    def tag(self, runner: Runner, texts: Iterable[str], decoder: str | None) -> list[list[Record]]:
        """The spans in each text."""
        return [found for _, found in self._in_texts(runner, enumerate(texts), decoder)]

    def write(
        self, runner: Runner, paths: Sequence[Path], options: PredictOptions
    ) -> Iterator[str]:
        if options.format != "raw":
            return self.config.write(
                paths,
                options,
                lambda *asked: self.annotate(runner, *asked),
                lambda blocks: self._records_with_spans(runner, blocks, options),
            )
        _refuse_options(options)
        texts = ((path, read_parts(path, self.config.data.encoding)) for path in paths)
        return (
            json_line(({"file": str(path)} if paths[1:] else {}) | _record(sentence, found))
            for path, sentence, found in self._in_sentences(runner, texts, options.decoder)
            if sentence
        )

    def _records_with_spans(
        self, runner: Runner, blocks: Iterable[Block], options: PredictOptions
    ) -> Iterator[str]:
        """JSON records that each hold a text, with its spans added."""
        _refuse_options(options)

        def texts() -> Iterator[tuple[Record, str]]:
            for block in blocks:
                record = annotations.as_object(json.loads(block.lines[0]))
                yield (
                    record,
                    annotations.text_of(record, self.config.data.word_column, block.place()),
                )

        for record, found in self._in_texts(runner, texts(), options.decoder):
            line = json_line(record | {"predicted": {"spans": found}})
            yield line.encode(errors="backslashreplace").decode()  # half an emoji stays an escape

    def _in_texts(
        self, runner: Runner, texts: Iterable[tuple[T, str]], decoder: str | None
    ) -> Iterator[tuple[T, list[Record]]]:
        """Whatever comes with each text, and all the spans in that text."""
        streams, found = ((owner, [text]) for owner, text in texts), []
        for owner, sentence, more in self._in_sentences(runner, streams, decoder):
            found += more
            if sentence is None:
                yield owner, found
                found = []

    def _in_sentences(
        self, runner: Runner, texts: Iterable[tuple[T, Iterable[str]]], decoder: str | None
    ) -> Iterator[tuple[T, Sentence | None, list[Record]]]:
        """Each sentence with its spans, as a stream. None in its place marks the end of a text."""
        if self.config.feature_count:
            raise UserError(
                "This model reads features beside each word (data.feature_columns, or a "
                "predicate), which raw text lacks."
            )
        name = self.decoder(decoder)

        def sentences() -> Iterator[tuple[T, Sentence | None]]:
            for owner, stream in texts:
                yield from ((owner, sentence) for sentence in self.splitter.sentences(stream))
                yield owner, None

        def examples(item: tuple[T, Sentence | None]) -> list[Example]:
            """An example's `labels` are here the tokens into which no span may continue."""
            return [Example(list(zip(x.tokens)), self._apart(x)) for x in item[1:] if x]

        stream = answered(sentences(), examples, lambda chunk: self._spans(runner, chunk, name))
        for (owner, sentence), answers in stream:
            yield owner, sentence, _placed(sentence, answers[0][1]) if sentence else []

    def _apart(self, sentence: Sentence) -> list[int]:
        """The tokens that follow a separator which the model is not shown."""
        if self.columns[1:] or not self.columns.with_spans:
            return []
        if self.splitter.conventions.characters and not self.columns[0].tags.outside:
            # Every character is in a span, so the spans are words, and a space parts two of them.
            gaps = enumerate(zip(sentence.ends, sentence.starts[1:], strict=False), 1)
            return [i for i, (end, start) in gaps if end < start]
        return self.splitter.apart(sentence)

    def _spans(
        self, runner: Runner, examples: Sequence[Example], decoder: str
    ) -> list[list[tuple[Span, Record]]]:
        """Each example's spans of tokens. With plain labels, each token is a span."""
        opens = np.zeros(sum(len(x.inputs) for x in examples), bool)
        firsts = np.cumsum([0, *(len(x.inputs) for x in examples)]).tolist()
        opens[[first + i for x, first in zip(examples, firsts, strict=False) for i in x.labels]] = (
            True
        )
        restricted, plain = opens.any(), len(self.columns.with_spans) < len(self.columns)

        tables: list[Any] = []

        def query(structure: Structure, pack: Pack) -> Answer:
            if restricted:
                allowed = self._allowed(opens[pack.items_by_sequence()])
                structure = self.apply("fixed", queries.restrict, structure, allowed)
            answer = self.decode(structure, decoder)
            if not plain and (own := shared_tables(structure)):
                tables[:] = own
                return answer | {"unary": structure.unary}  # type: ignore[attr-defined]
            found = spans.probabilities(self.apply, self.columns, structure, answer["labels"])
            return (
                answer | {"spans": found} | (self._confidence(structure, answer) if plain else {})
            )

        pairs = runner.run(runner.batches(examples), query)
        if tables:
            self._regrouped.add_spans([answer for _, answer in pairs], tables)
        return [self._found(*pair) for pair in pairs]

    @cached_property
    def _regrouped(self) -> Regrouped:
        return Regrouped(self.columns[0].tags)

    def _allowed(self, opens: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """[..., labels]: where `opens` is set, only the tags that do not continue a span."""
        return ~opens[..., None] | self.columns[0].tags.allowed_start

    def _found(self, example: Example, answer: Answer) -> list[tuple[Span, Record]]:
        found, count = [], len(self.columns)
        for c, labels in enumerate(self.spelled(answer["labels"], example)):
            if self.columns[c].scheme:
                own, chances = spans_of(labels), answer["spans"][c]
            else:
                own = [Span(i, i + 1, label) for i, label in enumerate(labels)]
                chances = answer["probabilities"][c::count]
            column = {"column": c} if count > 1 else {}
            found += [
                (x, {"probability": rounded(float(chances[x.end - 1])), **column}) for x in own
            ]
        return found


def _refuse_options(options: PredictOptions) -> None:
    if options.fixed or options.top_k:
        name = "--fixed" if options.fixed else "--top-k"
        raise UserError(f"{name} needs a file of tokens, and does not apply to raw text.")


def _placed(sentence: Sentence, found: list[tuple[Span, Record]]) -> list[Record]:
    """Spans of tokens as spans of the text, with no space at either end."""
    text, offset, _, tokens, starts, ends = sentence
    records = []
    for (first, end, kind), rest in found:
        first += tokens[first] == SPACE
        end -= tokens[end - 1] == SPACE
        if first < end:
            start, stop = starts[first], ends[end - 1]
            place = {"start": offset + start, "end": offset + stop, "text": text[start:stop]}
            records.append({**place, "type": kind, **rest})
    return records


def _record(sentence: Sentence, found: list[Record]) -> Record:
    text, start, line, *_ = sentence
    return {"line": line, "start": start, "end": start + len(text), "text": text, "spans": found}

"""Training examples from texts whose spans are marked by the offsets of their characters."""

import bisect
import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from hybrid_jax import schemes
from hybrid_jax.data.blocks import MAX_TOKENS
from hybrid_jax.data.raw import annotations
from hybrid_jax.data.raw.annotations import Annotation
from hybrid_jax.data.raw.conventions import SPACE, Conventions
from hybrid_jax.data.raw.splitter import Splitter
from hybrid_jax.errors import UserError
from hybrid_jax.schemes import Span
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.tagging.formats.reading import TextData

logger = logging.getLogger(__name__)

_SHOWN = 5  # of each kind of trouble, in the log
_TROUBLES = {
    "cut": "spans that cut a word, and were widened to the whole of it (for a script without "
    "spaces, set data.unit=character)",
    "overlap": "spans that overlap one at least as long, and were left out",
    "blank": "spans of nothing but white space, which were left out",
    "skipped": "texts that were rejected, skipped or not annotated, and were left out",
}


class _Tokens:
    """All the tokens of a text, with their offsets in it."""

    def __init__(self, splitter: Splitter, text: str) -> None:
        self.text, sentences = text, list(splitter.sentences([text]))
        self.words = [token for x in sentences for token in x.tokens]
        self.starts = [x.start + start for x in sentences for start in x.starts]
        self.ends = [x.start + end for x in sentences for end in x.ends]
        self.firsts = list(itertools.accumulate((len(x.tokens) for x in sentences), initial=0))

    def under(self, span: Annotation) -> Span:
        """The tokens that a span touches, without any space at either end."""
        first = bisect.bisect_right(self.ends, span.start)
        end = bisect.bisect_left(self.starts, span.end)
        if first < end and self.words[first] == SPACE:
            first += 1
        if first < end and self.words[end - 1] == SPACE:
            end -= 1
        return Span(first, end, span.type)

    def is_cut_by(self, span: Annotation) -> bool:
        """Whether a span begins or ends inside a token."""
        first, end, _ = self.under(span)
        return first < end and (self.starts[first] < span.start or span.end < self.ends[end - 1])

    def fault(self, span: Annotation) -> str | None:
        """Why a span cannot belong to this text, if it cannot."""
        if not 0 <= span.start < span.end <= len(self.text):
            return f"is not within the text's {len(self.text):,} characters"
        covered = self.text[span.start : span.end]
        # Label Studio quotes a line break as a backslash and an n.
        quoted = (covered.strip(), covered.replace("\n", "\\n").strip())
        if span.text is not None and span.text.strip() not in quoted:
            return f"covers {covered[:80]!r}, where it says {span.text[:80]!r}"
        return None

    def fit(self, spans: list[Annotation]) -> bool:
        """Whether all of some spans lie in the text, with their ends at those of tokens."""
        return not any(self.fault(span) or self.is_cut_by(span) for span in spans)


class AnnotatedReader:
    """Reads the records of one source, and keeps a list of what it could not take as it was."""

    def __init__(self, data: TextData) -> None:
        self._data = data
        self._splitter = Splitter(Conventions(data.by_character, spaces=data.by_character))
        self._troubles: dict[str, list[str]] = {kind: [] for kind in _TROUBLES}

    def examples(self, records: Iterable[tuple[Example, Any]], name: str) -> list[Example]:
        """An example for each sentence. Each record comes after an example that gives its place."""
        examples = [x for origin, record in records for x in self._sentences(origin, record)]
        for kind, found in self._troubles.items():
            if found:
                shown = "".join(f"\n  {x}" for x in found[:_SHOWN]) + "\n  ..." * bool(
                    found[_SHOWN:]
                )
                logger.warning(
                    "%s has %s. There are %d:%s", name, _TROUBLES[kind], len(found), shown
                )
        if not examples:
            raise UserError(f"{name} holds no annotated text.")
        if not any(schemes.spans_of(example.labels) for example in examples):
            raise UserError(
                f"{name}: no text has a span. Name the key that holds them in data.label_column."
            )
        return examples

    def _sentences(self, origin: Example, record: Any) -> Iterator[Example]:
        data, place, record = self._data, origin.place(), annotations.as_object(record)
        text = annotations.text_of(record, data.word_column, place)
        if (given := annotations.spans_in(record, data.label_column, place)) is None:
            self._troubles["skipped"].append(place)
            return
        tokens = _Tokens(self._splitter, text)
        spans = self._flat(tokens, self._checked(tokens, given, place), place)
        kinds = data.named([span.type for span in spans], lambda _: place)
        labels: list[str | None] = [
            *schemes.spell(
                (span._replace(type=kind or "") for span, kind in zip(spans, kinds, strict=True)),
                len(tokens.words),
                data.made_scheme,
            )
        ]
        for (start, end, _), kind in zip(spans, kinds, strict=True):
            if kind in (None, data.unknown_label):
                labels[start:end] = [None] * (end - start)
        inside = {i for start, end, _ in spans for i in range(start + 1, end)}
        for first, end in itertools.pairwise(i for i in tokens.firsts if i not in inside):
            if end - first > MAX_TOKENS:
                raise UserError(f"{place}: a span makes a sentence of over {MAX_TOKENS:,} tokens.")
            yield origin._replace(
                inputs=[(word,) for word in tokens.words[first:end]],
                labels=labels[first:end],
                lines=list(origin.lines) * (end - first),
            )

    def _checked(self, tokens: _Tokens, spans: list[Annotation], place: str) -> list[Annotation]:
        """The spans with offsets that index the text. One that cannot be meant is refused."""
        if self._data.offsets == "utf16":
            meant = annotations.from_utf16(tokens.text, spans)
        else:
            meant, unsaid = spans, self._data.offsets is None
            if (
                unsaid
                and not tokens.fit(spans)
                and tokens.fit(annotations.from_utf16(tokens.text, spans))
            ):
                raise UserError(
                    f"{place}: the spans fit the words only if an emoji counts as two characters, "
                    "as it does in doccano. If it does here, set data.offsets=utf16, and if not, "
                    "data.offsets=characters."
                )
        for given, span in zip(spans, meant, strict=True):
            if fault := tokens.fault(span):
                raise UserError(f"{place}: the span from {given.start} to {given.end} {fault}.")
        return meant

    def _flat(self, tokens: _Tokens, given: list[Annotation], place: str) -> list[Span]:
        """Spans of tokens, in order, of which no two overlap."""
        kept, taken = [], set[int]()
        for span in sorted(dict.fromkeys(given), key=lambda x: x.start - x.end):
            found = first, end, _ = tokens.under(span)
            where = f"{place}: {tokens.text[span.start : span.end][:80]!r}"
            if first >= end or not taken.isdisjoint(range(first, end)):
                self._troubles["blank" if first >= end else "overlap"].append(where)
                continue
            if tokens.is_cut_by(span):
                whole = tokens.text[tokens.starts[first] : tokens.ends[end - 1]]
                self._troubles["cut"].append(f"{where} in {whole[:80]!r}")
            kept.append(found)
            taken.update(range(first, end))
        return sorted(kept)

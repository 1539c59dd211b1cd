"""Texts with spans of characters, as doccano, Prodigy, Label Studio and spaCy write them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hybrid_jax.errors import UserError

_SPAN_KEYS = ("spans", "entities", "ents", "label", "labels", "annotations")
_STARTS, _ENDS = ("start", "start_offset"), ("end", "end_offset")
_TYPES = ("label", "type", "labels")


class Annotation(NamedTuple):
    """A span of characters. `text` is what the tool says that it covers, if it says."""

    start: int
    end: int
    type: str
    text: str | None = None


def as_object(record: Any) -> Any:
    """A record, with spaCy's pair of a text and its annotations made into one object."""
    match record:
        case [str(text), dict(annotations)]:
            return {"text": text} | annotations
        case [str(text), list(spans) | tuple(spans)]:
            return {"text": text, "spans": spans}
    return record


def find_text(record: object, key: int | str | None) -> str | None:
    """A record's text, under `key` or else under `text`, or None if it has none."""
    if not isinstance(record, dict):
        return None
    data = record.get("data")  # Label Studio's task, or the text itself in doccano before 1.5
    places = [record, data] if isinstance(data, dict) else [record]
    found = [place.get(name) for name in (key, "text") for place in places]
    return next((text for text in (*found, data) if isinstance(text, str)), None)


def is_a_text(record: Any, key: int | str) -> bool:
    """Whether a record has a text, and no list of words under `key`."""
    if find_text(record, key) is None:
        return False
    # Prodigy and spaCy list their own tokens too, each as an object.
    lists = [words for words in map(record.get, (key, "tokens")) if isinstance(words, list)]
    return all(words and isinstance(words[0], dict) for words in lists)


def text_of(record: object, key: int | str | None, place: str) -> str:
    """A record's text. `place` begins the message if it has none."""
    if (text := find_text(record, key)) is None:
        raise UserError(f"{place}: this record has no `text`. Name its key in data.word_column.")
    return text


def spans_in(
    record: Mapping[str, Any], key: int | str | None, place: str
) -> list[Annotation] | None:
    """A record's spans, or None if its annotator rejected it, skipped it or never saw it."""
    key = key if isinstance(key, str) else None  # a column's number is for other files
    if record.get("answer", "accept") != "accept":
        return None
    if record.get("_is_binary"):
        raise UserError(
            f"{place}: this is a yes or no about one span, which leaves the rest of the text "
            "unlabelled. Export texts in which all the spans are marked."
        )
    if isinstance(record.get("data"), dict) and "annotations" in record:
        entries = _label_studio_results(record["annotations"], key, place)
    else:
        lists = {x: record[x] for x in ([key] if key else _SPAN_KEYS) if x in record}
        filled = [
            name for name, value in lists.items() if value and isinstance(value, list | tuple)
        ]
        if filled[1:]:
            raise UserError(
                f"{place}: both {filled[0]!r} and {filled[1]!r} may hold the spans. Name one in "
                "data.label_column."
            )
        entries = lists[filled[0]] if filled else []  # the tools leave out an empty list
    if entries is None:
        return None
    kept = (x for x in entries if not (isinstance(x, dict) and x.get("answer") == "reject"))
    return [_annotation(entry, place) for entry in kept]


def _label_studio_results(annotations: Any, key: str | None, place: str) -> list[Any] | None:
    """The spans of the annotation that is marked as the truth, or else of the first."""
    try:
        if not (done := [x for x in annotations if not x.get("was_cancelled")]):
            return None
        results = next((x for x in done if x.get("ground_truth")), done[0])["result"]
        spans = (x for x in results if x.get("type", "labels") == "labels")
        return [x["value"] for x in spans if key in (None, x.get("from_name"))]
    except (AttributeError, KeyError, TypeError):
        raise UserError(f"{place}: `annotations` is not as Label Studio exports it.") from None


def _annotation(entry: Any, place: str) -> Annotation:
    fields, text = entry, None
    if isinstance(entry, dict):
        groups, text = (_STARTS, _ENDS, _TYPES), entry.get("text")
        fields = [next((entry[x] for x in names if x in entry), None) for names in groups]
    match fields:
        case [int(start), int(end), (str() | int()) as kind] | [int(start), int(end), [str(kind)]]:
            if kind != "":
                return Annotation(start, end, str(kind), text if isinstance(text, str) else None)
    raise UserError(
        f"{place}: {str(entry)[:80]} is not a span with a start, an end and one label. If the "
        "spans are under another key, name it in data.label_column, and if the record has a list "
        "of words, name that in data.word_column."
    )


def from_utf16(text: str, spans: list[Annotation]) -> list[Annotation]:
    """Spans whose offsets count as JavaScript does, with offsets that index the string.

    An offset that is past the end, or in the middle of a character, becomes -1.

    >>> from_utf16("\\N{GRINNING FACE} Bo", [Annotation(3, 5, "PER")])[0][:2]
    (2, 4)
    """
    offsets, units = {0: 0}, 0
    for index, character in enumerate(text, 1):
        units += 1 + (character > "\uffff")
        offsets[units] = index
    return [x._replace(start=offsets.get(x.start, -1), end=offsets.get(x.end, -1)) for x in spans]

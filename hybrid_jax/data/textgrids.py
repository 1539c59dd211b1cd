"""Reading Praat's TextGrids, in its long and its short text format."""

import codecs
import re
from collections.abc import Iterator

from hybrid_jax.data.timed import Timed
from hybrid_jax.errors import UserError

# Both formats are a row of texts and numbers. The long one has names and [indices] among them.
_VALUE = re.compile(r'"((?:[^"]|"")*)"|(?<!\S)(-?[0-9.]+(?:[eE][-+]?[0-9]+)?)(?!\S)')


def parse_textgrid(content: bytes, place: str) -> dict[str, list[Timed]]:
    """The intervals that have a label, by the name of their tier. Tiers of points are left out.

    Praat writes UTF-8 or, after a byte-order mark, UTF-16.
    """
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeError:
        raise UserError(f"{place} is not UTF-8 or UTF-16 text.") from None
    position = 0

    def each_value() -> Iterator[str]:
        nonlocal position
        for found in _VALUE.finditer(text):
            position = found.start()
            yield found[2] or found[1].replace('""', '"')

    values, tiers = each_value(), dict[str, list[Timed]]()

    def take(count: int) -> list[str]:
        return [next(values) for _ in range(count)]

    try:
        _, kind, _, _, count = take(5)
        if kind != "TextGrid":
            raise ValueError
        for _ in range(int(count)):
            kind, name, _, _, size = take(5)
            if kind != "IntervalTier":
                take(2 * int(size))
                continue
            rows = (take(3) for _ in range(int(size)))
            timed = (Timed(float(start), float(end), label.strip()) for start, end, label in rows)
            tiers.setdefault(name, []).extend(x for x in timed if x.label)
    except (ValueError, StopIteration, RuntimeError):  # the last is a generator's StopIteration
        line = text.count("\n", 0, position) + 1
        raise UserError(f"{place}, line {line}: this is not a whole TextGrid.") from None
    return tiers


def words_and_phones(tiers: dict[str, list[Timed]]) -> dict[str, list[Timed]]:
    """The tiers named words or phones, or like "Ann - words", joined over the speakers."""
    named = {
        unit: [x for name in tiers if re.search(rf"\b{unit}?$", name.lower()) for x in tiers[name]]
        for unit in ("words", "phones")
    }
    return {unit: sorted(timed) for unit, timed in named.items() if timed}

"""Tables of results as Markdown and CSV, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Sequence[object]]
_MISTAKES = 8  # that are shown of each of the worst examples


def _escaped(cell: object) -> str:
    # An underscore between letters is no emphasis, and most metrics' names have one.
    return re.sub(
        r"([\\|*`\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(str(cell).split())
    )


def markdown(header: Sequence[str], rows: Rows) -> str:
    """A table that also reads well in a terminal. Floats get two decimals."""
    cells = [
        [f"{x:.2f}" if isinstance(x, float) else _escaped(x) for x in row]
        for row in (header, *rows)
    ]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def comma_separated(header: Sequence[str], rows: Rows) -> str:
    """CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{x}" if isinstance(x, str) and re.match(r"\s*[=+@-]", x) else x for x in row]
        for row in (header, *rows)
    )
    return text.getvalue()


def columns_of(rows: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The keys of all the rows, in order of appearance."""
    return list({key: None for row in rows.values() for key in row})


def of_metrics(first: str, rows: Mapping[str, Mapping[str, Any]]) -> str:
    """A Markdown table with a row for each name and a column for each metric."""
    metrics = columns_of(rows)
    return markdown(
        [first, *metrics],
        [[name, *(row.get(m, "") for m in metrics)] for name, row in rows.items()],
    )


def of_training(metrics: Mapping[str, Any]) -> str:
    """What `train` prints, from metrics.json."""
    if "decoders" in metrics:
        return of_metrics("decoder (test)", metrics["decoders"])
    splits = {name: metrics[name] for name in ("dev", "test") if name in metrics}
    return of_metrics(f"split ({metrics['decoder']})", splits)


def of_report(report: Mapping[str, Any]) -> str:
    """What `evaluate` prints for one file."""
    rows = {name: dict(scores) for name, scores in report["decoders"].items()}
    for name, gain in report.get("gains", {}).items():
        rows[name][_gain_column(report)] = _interval(gain)
    parts = [
        f"{_escaped(report['run'])} on {_escaped(report['data'])}\n",
        of_metrics("decoder", rows),
    ]
    if report.get("types"):
        parts.append(of_metrics(f"type ({report['decoder']})", report["types"]))
    if (error := report.get("calibration_error")) is not None:
        parts.append(f"Calibration error of the labels' probabilities: {error:.2f}\n")
    if report.get("against"):
        rows = {x["run"]: {_gain_column(report): _interval(x)} for x in report["against"]}
        parts.append(of_metrics("against", rows))
    if "errors" in report:
        parts += _of_errors(report["errors"])
    return "\n".join(parts)


def _gain_column(report: Mapping[str, Any]) -> str:
    return f"{report['metric']} change (95% interval)"


def _interval(gain: Mapping[str, Any]) -> str:
    return "{gain:+.2f} ({low:+.2f}, {high:+.2f})".format_map(gain)


def _of_errors(errors: Mapping[str, Any]) -> list[str]:
    if not (total := sum(errors["kinds"].values())):
        return ["There are no mistakes.\n"]
    kinds = [[kind, count, 100 * count / total] for kind, count in errors["kinds"].items()]
    keys = ["kind", "true", "predicted", "count"]
    parts = [
        markdown(["kind of mistake", "count", "share"], kinds),
        markdown(
            ["commonest", *keys[1:]], [[x[key] for key in keys] for x in errors["confusions"]]
        ),
    ]
    for worst in errors["worst"]:
        shown = [list(mistake.values()) for mistake in worst["mistakes"][:_MISTAKES]]
        opening = f"{worst['place']} has {len(worst['mistakes'])} wrong: {worst['example']}"
        parts.append(f"{_escaped(opening)}\n\n{markdown(['kind', *keys[1:3], 'where'], shown)}")
    return parts

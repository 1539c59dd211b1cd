"""Write docs/config-keys.md from the schema: `python experiments/config_reference.py`."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from hybrid_jax.runs import schema
from hybrid_jax.runs.sweep import Sweep
from hybrid_jax.training.sections import Section

PAGE = Path(__file__).parents[1] / "docs" / "config-keys.md"
_OPENING = """# Config keys

Generated from the schema by `python experiments/config_reference.py`.
[Commands](commands.md#configs) says how files and overrides combine.
"""
_KIND = "Which of the kinds below to use. Each has keys of its own."


def _row(key: str, field: FieldInfo) -> str:
    if isinstance(field.default, Section) and hasattr(field.default, "kind"):
        return f"| `{key}.kind` | `{field.default.kind}` | {_KIND} |"
    if isinstance(field.default, Section):
        default = "see below"
    else:
        default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
    options = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    listed = f" One of {', '.join(f'`{x}`' for x in options)}." if options[1:] else ""
    return f"| `{key}` | {default} | {field.description}{listed} |"


def _describe(section: type[Section], prefix: str, title: str, shown: set[str]) -> Iterator[str]:
    """A section and those inside it. Keys that an earlier task has `shown` are only named."""
    kinds = " or ".join(f"`{kind}`" for kind in schema.kinds(section))
    rows, repeated, inner = [], [], []
    for name, field in section.model_fields.items():
        key, children = prefix + name, list(schema.sections(field.annotation))
        by_name = get_origin(field.annotation) is dict
        inner += [(child, f"{key}.NAME" if by_name else key) for child in children]
        if name in ("kind", "task") or (len(children) == 1 and not field.description):
            continue
        if (entry := kinds + _row(key, field)) in shown:
            repeated.append(f"`{key}`")
        else:
            rows.append(_row(key, field))
            shown.add(entry)

    heading = f"### `{prefix}kind`: {kinds}" if kinds else title
    if rows or not kinds or heading not in shown:
        shown.add(heading)
        table = ["| key | default | meaning |", "| --- | --- | --- |", *rows] if rows else []
        above = f"As above: {', '.join(repeated)}." if repeated else ""
        about = inspect.cleandoc(section.__doc__ or "")
        yield "\n\n".join(filter(None, [heading, about, "\n".join(table), above])) + "\n"
    for child, key in inner:
        yield from _describe(child, f"{key}.", f"### `{key}`", shown)


def page() -> str:
    """The whole reference."""
    shown: set[str] = set()
    parts = [_OPENING]
    for task in schema.TASKS:
        parts += _describe(schema.config_class(task), "", f"## `task: {task}`", shown)
    return "\n".join([*parts, *_describe(Sweep, "", "## Sweep files", set())])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

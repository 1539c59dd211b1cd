"""The whole config schema: one class for each task, chosen by the key `task`."""

import pkgutil
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

import pydantic

from hybrid_jax.errors import UserError, choices
from hybrid_jax.runs.documents import Document
from hybrid_jax.tasks.config import TaskConfig
from hybrid_jax.tasks.extensions import resolve
from hybrid_jax.training.sections import Section

# Each is imported only when a config names it.
TASKS = {
    "text": "hybrid_jax.tasks.tagging.formats.text:TextConfig",
    "roles": "hybrid_jax.tasks.tagging.formats.roles:RolesConfig",
    "coupled": "hybrid_jax.tasks.tagging.formats.text:CoupledConfig",
    "arrays": "hybrid_jax.tasks.tagging.formats.arrays:ArraysConfig",
    "series": "hybrid_jax.tasks.series.config:SeriesConfig",
    "parser": "hybrid_jax.tasks.parsing.config:ParserConfig",
    "speech": "hybrid_jax.tasks.speech.config:SpeechConfig",
    "pose": "hybrid_jax.tasks.pose.config:PoseConfig",
    "synthetic": "hybrid_jax.tasks.tagging.formats.synthetic:SyntheticConfig",
}
S = TypeVar("S", bound=Section)


def task_of(document: Document) -> str:
    """The task is text unless the document names another."""
    return str(document.get("task", "text"))


def config_class(task: str) -> type[TaskConfig]:
    """That of a task of ours, or the user's own that `module:name` names."""
    if ":" not in task and task not in TASKS:
        raise UserError(f"task: unknown task {task!r}. {choices(task, TASKS)}")
    found = resolve(task, "task") if ":" in task else pkgutil.resolve_name(TASKS[task])
    if not (isinstance(found, type) and issubclass(found, TaskConfig)):
        raise UserError(f"task: {task} is not a subclass of hj.tasks.TaskConfig.")
    return found


def parse(document: Document) -> TaskConfig:
    """A checked config."""
    return validate(config_class(task_of(document)), document)


def validate(schema: type[S], document: Document) -> S:
    """The document as a section, or an error that names each wrong key."""
    try:
        return schema.model_validate(_with_kinds(schema, document))
    except pydantic.ValidationError as error:
        problems = dict(_problem(schema, detail) for detail in error.errors())
        raise UserError(" ".join(f"{key}: {text}" for key, text in problems.items())) from None


def sections(annotation: Any) -> Iterator[type[Section]]:
    """The sections that a field of this type may hold."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from sections(argument)


def kinds(section: type[Section]) -> tuple[str, ...]:
    """The values of `kind` that choose a section."""
    return (
        get_args(section.model_fields["kind"].annotation) if "kind" in section.model_fields else ()
    )


def _with_kinds(schema: type[Section], document: Document) -> Document:
    """The document, where a section that names no kind has that of its default."""
    filled = dict(document)
    for name, field in schema.model_fields.items():
        if isinstance(value := document.get(name), dict) and isinstance(field.default, Section):
            kind = {"kind": field.default.kind} if hasattr(field.default, "kind") else {}
            filled[name] = kind | _with_kinds(type(field.default), value)
    return filled


def _problem(schema: type[Section], detail: Any) -> tuple[str, str]:
    """The dotted key of a pydantic error, without the kinds that pydantic puts in, and its text."""
    options, path, known = [schema], [], []
    for part in map(str, detail["loc"]):
        if here := [section for section in options if part in kinds(section)]:
            options = here
            continue
        path.append(part)
        known = [name for section in options for name in section.model_fields]
        if fields := [s.model_fields[part] for s in options if part in s.model_fields]:
            options = [section for field in fields for section in sections(field.annotation)]
    if detail["type"] == "extra_forbidden":
        return ".".join(path), f"unknown key. {choices(path[-1], known)}"
    given = f" (got {detail['input']!r})" if isinstance(detail["input"], str) else ""
    return ".".join(path), f"{detail['msg']}{given}."

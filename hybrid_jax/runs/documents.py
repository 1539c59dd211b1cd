"""Finding and reading YAML configs, and laying overrides on them. No schema is needed for that."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from hybrid_jax.data.files import read_lines
from hybrid_jax.errors import UserError, choices

Document = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert: 1e-3 is a number, and NO is a label."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(("null", "merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value} is given twice", key.start_mark
                )
            seen.append(key.value)
        return super().construct_mapping(node, deep)


def shipped() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def locate(name: str, beside: Path = Path()) -> Path:
    """The file of a config given by path or by shipped name."""
    if (beside / name).is_file():
        return beside / name
    if name not in shipped():
        raise UserError(
            f"No config file or shipped config is named {name!r}. {choices(name, shipped())}"
        )
    return shipped()[name]


def _parse(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{source}, line {line}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{source}: {error}") from None


def read(path: Path, _visited: tuple[Path, ...] = ()) -> Document:
    """A config file, laid over the one that it `extends`."""
    if path.resolve() in _visited:
        raise UserError(f"{path} extends itself.")
    document = _parse("\n".join(read_lines(path)), path)
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold keys and values.")
    if (parent := document.pop("extends", None)) is None:
        return document
    return merge(read(locate(str(parent), path.parent), (*_visited, path.resolve())), document)


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Document:
    """`changes` laid over `base`. A section whose `kind` changes starts again from its defaults."""
    if "kind" in base and changes.get("kind", base["kind"]) != base["kind"]:
        base = {}
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if nested else value
    return merged


def nest(pairs: Iterable[tuple[str, Any]]) -> Document:
    """Values under dotted keys, as one document."""
    document: Document = {}
    for key, value in pairs:
        for part in reversed(str(key).split(".")):
            value = {part: value}
        document = merge(document, value)
    return document


def flatten(document: Mapping[str, Any]) -> Document:
    """The opposite of `nest`. Of two ways to write a key, the later counts."""
    flat: Document = {}
    for key, value in document.items():
        inner = flatten(value) if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else {f"{key}.{k}": x for k, x in inner.items()}
    return flat


def assemble(
    config: str | os.PathLike[str] | Mapping[str, Any], changes: Document
) -> tuple[Document, str]:
    """A config given by name, by path or as keys, with changes laid over it; and a name for it."""
    if not isinstance(config, Mapping):
        path = locate(os.fspath(config))
        return merge(read(path), changes), path.stem
    document, name = nest(config.items()), "run"
    if (parent := document.pop("extends", None)) is not None:
        document, name = assemble(parent, document)
    return merge(document, changes), name


def overrides(arguments: Iterable[str]) -> Document:
    """`key=value` arguments. A value is text unless it is null or begins with [, { or a quote."""
    pairs = []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not (key and equals):
            raise UserError(f"{argument!r} is not of the form key=value.")
        structured = value == "null" or value.startswith(("[", "{", '"'))
        pairs.append((key, _parse(value, key) if structured else value))
    return nest(pairs)

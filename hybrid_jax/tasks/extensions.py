"""The user's own code, named in a config by its import path."""

import os
import pkgutil
import sys
from typing import Any, Literal

from pydantic import Field, field_validator

from hybrid_jax.errors import UserError
from hybrid_jax.training.sections import Section


def _typed(value: Any) -> Any:
    """Configs keep scalars as text for the schema to convert, and these have no schema."""
    if isinstance(value, dict):
        return {key: _typed(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_typed, value))
    if not isinstance(value, str):
        return value
    for convert in int, float, lambda x: {"true": True, "false": False}[x.lower()]:
        try:
            return convert(value)
        except (ValueError, KeyError):
            pass
    return value


def resolve(path: str, key: str) -> Any:
    """What `module:name` names, in an installed package or else in the working directory."""
    sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}: cannot import {path}: {error}.") from None
    finally:
        del sys.path[max(i for i, entry in enumerate(sys.path) if entry == os.getcwd())]


class Custom(Section):
    """Nothing is imported until the section is built."""

    kind: Literal["custom"] = "custom"
    path: str = Field(
        description="Your code as module:name, in an installed package or in the working directory."
    )
    options: dict[str, Any] = Field(
        {},
        description="The keyword arguments for your code. Numbers, true and false are converted "
        "from text.",
    )

    _options = field_validator("options")(_typed)

    def find(self, key: str) -> Any:
        """What the path names."""
        return resolve(self.path, f"{key}.path")

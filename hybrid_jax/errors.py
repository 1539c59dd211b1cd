"""The error that stands for a mistake in a user's config, files or command."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UserError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


def extra(module: str, name: str = "pretrained") -> ModuleType:
    """A library that comes with one of the package's extras."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(f"This needs {module}: pip install 'hybrid-jax[{name}]'.") from None


def choices(name: str, known: Iterable[str]) -> str:
    """A sentence to follow "unknown name": the nearest known name, or else some of them."""
    known = list(known)
    if near := difflib.get_close_matches(name, known, 1, 0.75):
        return f"Did you mean {near[0]!r}?"
    return f"Choose from: {', '.join(known[:30])}{', ...' if known[30:] else '.'}"

"""A file's text, for readers that report a mistake by its line and column."""

from pathlib import Path
from typing import NamedTuple

from hybrid_jax.errors import UserError


class Source(NamedTuple):
    """The whole text of a file, and where it came from."""

    path: Path
    text: str

    def error(self, offset: int, problem: str) -> UserError:
        """A message about the character at this offset."""
        line = self.text.count("\n", 0, offset) + 1
        column = offset - self.text.rfind("\n", 0, offset)
        end = "" if problem.endswith((".", "?")) else "."
        return UserError(f"{self.path}, line {line}, column {column}: {problem}{end}")

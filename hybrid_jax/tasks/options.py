"""What a user may ask of a prediction."""

from dataclasses import dataclass, replace
from pathlib import Path

from hybrid_jax.errors import UserError


@dataclass(frozen=True)
class PredictOptions:
    """The options of `hybrid-jax predict`."""

    decoder: str | None = None
    format: str | None = None
    probabilities: bool = False
    top_k: int | None = None
    fixed: bool = False
    jsonl: bool = False
    phones: bool = False
    align: bool = False
    textgrid: Path | None = None
    draw: Path | None = None

    @property
    def as_json(self) -> "PredictOptions":
        """The same options, for output that is JSON in any case."""
        return replace(self, jsonl=True)

    def only(self, *applicable: str) -> None:
        """Refuse any option that is set and that a task has no use for."""
        for name, value in vars(self).items():
            if value and name not in ("decoder", "jsonl", *applicable):
                raise UserError(f"--{name.replace('_', '-')} does not apply to this run's task.")

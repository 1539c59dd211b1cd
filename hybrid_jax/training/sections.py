"""The base of every part of a config, and the types of value that several parts take."""

import codecs
import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError as error:
        raise ValueError(str(error)) from None


Encoding = Annotated[str, AfterValidator(_known_encoding)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
# Marks a key that leaves the meaning of a network's inputs as it is, so that it may differ from
# that of the run in `train.init_from`. No other key of the section that describes the inputs may.
ADJUSTABLE = object()
Dropout = Annotated[Fraction, ADJUSTABLE]
# Stored whole, so that a run finds its files from any working directory.
Location = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)).absolute())]


class Section(BaseModel):
    """A part of a config: typed, frozen, and with no unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    def binding(self) -> dict[str, Any]:
        """The values of the keys that are not `ADJUSTABLE`, here and in the sections inside."""
        fields = type(self).model_fields.items()
        values = {k: getattr(self, k) for k, field in fields if ADJUSTABLE not in field.metadata}
        return {k: x.binding() if isinstance(x, Section) else x for k, x in values.items()}

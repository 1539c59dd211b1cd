"""Files of named arrays, in the safetensors format, with a checksum that reveals damage."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.data.files import unreadable, write_atomically
from hybrid_jax.errors import UserError


def _checksum(arrays: Mapping[str, NDArray[Any]], notes: str) -> str:
    total = zlib.crc32(notes.encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, total)
    return str(total)


def write_tensors(path: Path, arrays: Mapping[str, ArrayLike], notes: str = "") -> None:
    """Write arrays and some text, atomically."""
    plain = {name: np.asarray(x, order="C") for name, x in arrays.items()}
    metadata = {"notes": notes, "checksum": _checksum(plain, notes)}
    write_atomically(path, safetensors.numpy.save(plain, metadata))


def read_tensors(path: Path, *, checksum: bool = True) -> tuple[dict[str, NDArray[Any]], str]:
    """The arrays and the text. With `checksum`, the file must have one, and it must be right."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise unreadable(path, error) from None
    notes = metadata.get("notes", "")
    if checksum and metadata.get("checksum") != _checksum(arrays, notes):
        raise UserError(f"{path} is damaged: its content does not match its checksum.")
    return arrays, notes

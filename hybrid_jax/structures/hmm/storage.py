"""Models as named arrays and JSON, and as safetensors files. Nothing is pickled."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from hybrid_jax.errors import UserError
from hybrid_jax.structures import emissions as kinds
from hybrid_jax.structures.hmm.columns import Columns

Arrays = dict[str, NDArray[Any]]
Description = dict[str, Any]

_FORMAT = 1
_METADATA_KEY = "hybrid_jax"


def to_arrays(model: Any) -> tuple[Arrays, Description]:
    """The model's arrays by name, and a description of the rest."""
    arrays = {name: np.asarray(table) for name, table in model.tables().items()}

    def describe(emissions: Any, prefix: str) -> Description:
        description = {"kind": type(emissions).__name__}
        if isinstance(emissions, kinds.Independent):
            parts = [describe(part, f"{prefix}.{i}") for i, part in enumerate(emissions.parts)]
            return description | {"parts": parts, "columns": list(map(list, emissions.columns))}
        if not hasattr(emissions, "_fields") or not jax.tree_util.all_leaves(emissions):
            raise UserError(f"To be saved, {description['kind']} must be a NamedTuple of arrays.")
        arrays.update({f"{prefix}.{k}": np.asarray(x) for k, x in emissions._asdict().items()})
        return description

    description = {
        "format": _FORMAT,
        "model": type(model).__name__,
        "emissions": describe(model.emissions, "emissions"),
        "columns": model.columns and json.loads(json.dumps(vars(model.columns))),
    }
    return {name: np.array(x, order="C") for name, x in arrays.items()}, description


def from_arrays(
    cls: type, arrays: Mapping[str, Any], description: Description, own_kinds: Sequence[type]
) -> Any:
    """The inverse of `to_arrays`."""
    known = {name: getattr(kinds, name) for name in kinds.__all__}
    known |= {kind.__name__: kind for kind in own_kinds}

    def array(name: str) -> Any:
        found = np.asarray(arrays[name])
        return found if found.dtype == np.float64 else jax.device_put(found)  # keep every digit

    def build(part: Description, prefix: str) -> Any:
        if (kind := known.get(part["kind"])) is None:
            raise UserError(f"The model has emissions of your own: give kinds=[{part['kind']}].")
        if kind is kinds.Independent:
            parts = [build(inner, f"{prefix}.{i}") for i, inner in enumerate(part["parts"])]
            return kind(parts, part["columns"])
        return kind(*(array(f"{prefix}.{name}") for name in kind._fields))

    try:
        if description["format"] != _FORMAT:
            raise UserError("The model was saved by a newer version of hybrid_jax.")
        if description["model"] != cls.__name__:
            raise UserError(f"The model is an {description['model']}, not an {cls.__name__}.")
        if columns := description["columns"]:
            categories = (None if own is None else tuple(own) for own in columns["categories"])
            columns = Columns(tuple(columns["names"]), tuple(categories))
        tables = {name: array(name) for name in cls.table_names}  # type: ignore[attr-defined]
        emissions = build(description["emissions"], "emissions")
    except KeyError as error:
        raise UserError(f"The saved model lacks {error}.") from None
    return cls(**tables, emissions=emissions, columns=columns)


def write(path: str | os.PathLike[str], arrays: Arrays, description: Description) -> None:
    """One safetensors file, with the description in its header."""
    from safetensors import SafetensorError
    from safetensors.numpy import save  # `save_file` lets nobody but the owner read its file

    partial = Path(f"{os.fspath(path)}.partial")
    try:
        try:
            partial.write_bytes(save(arrays, {_METADATA_KEY: json.dumps(description)}))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from None


def read(path: str | os.PathLike[str]) -> tuple[Arrays, Description]:
    """The inverse of `write`."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(os.fspath(path), "numpy") as file:
            description = json.loads((file.metadata() or {})[_METADATA_KEY])
            return {name: file.get_tensor(name) for name in file.keys()}, description  # noqa: SIM118
    except (OSError, SafetensorError, json.JSONDecodeError) as error:
        raise UserError(f"Cannot read {path} as a saved model: {error}.") from None
    except KeyError:
        raise UserError(f"{path} holds arrays, but not a model that `save` wrote.") from None

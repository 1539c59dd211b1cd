"""Sequences of feature vectors in a NumPy archive."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_jax.data.blocks import MAX_TOKENS
from hybrid_jax.errors import UserError, choices

UNLABELLED = "-100"  # the label that PyTorch and Hugging Face give to an item that has none
_LARGEST_WHOLE = 2**53  # past this, a float no longer tells whole numbers apart


def as_features(values: NDArray[Any]) -> NDArray[np.floating]:
    """Numbers as float32, or as float64 if they need it: a timestamp does until it is centred."""
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)


def in_range(features: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Where features are finite, and would be as float32."""
    return np.abs(features) <= np.finfo(np.float32).max


class Sequences(NamedTuple):
    """One entry for each sequence. Features are [length, width]; labels are text or None."""

    features: list[NDArray[np.floating]]
    labels: list[list[str | None]] | None
    folds: NDArray[Any] | None


def read_npz(
    path: Path, features: str, lengths: str, labels: str | None = None, folds: str | None = None
) -> Sequences:
    """Read the named arrays, laid either end to end [items, ...] or padded [sequences, T, ...]."""
    arrays = _load(path, [name for name in (features, lengths, labels, folds) if name])

    def wrong(name: str, problem: str) -> UserError:
        return UserError(
            f"{path}: {name!r} ({arrays[name].dtype}, shape {arrays[name].shape}) {problem}."
        )

    sizes, values = arrays[lengths], arrays[features]
    if sizes.ndim != 1 or not sizes.size or sizes.dtype.kind not in "iu":
        raise wrong(lengths, "must hold one integer for each sequence")
    sizes = sizes.astype(np.int64)
    if sizes.min() < 1 or sizes.max() > MAX_TOKENS:
        raise wrong(lengths, f"must lie in 1..{MAX_TOKENS:,}")
    if values.dtype.kind not in "biuf" or values.ndim == 0 or not values.size:
        raise wrong(features, "must be an array of numbers")

    if len(values) == sizes.sum():
        leading, kept = values.shape[:1], np.ones(len(values), bool)
    elif len(values) == len(sizes) and values.ndim > 1 and values.shape[1] >= sizes.max():
        leading, kept = values.shape[:2], np.arange(values.shape[1]) < sizes[:, None]
    else:
        raise wrong(features, f"does not fit {len(sizes)} sequences of {sizes.sum()} items in all")
    ends = np.cumsum(sizes)
    flat = as_features(values[kept].reshape(ends[-1], -1))
    if len(broken := np.flatnonzero(~in_range(flat).all(1))):
        raise wrong(
            features, f"is not finite in sequence {np.searchsorted(ends, broken[0], 'right')}"
        )

    names = None
    if labels:
        if arrays[labels].shape != leading:
            raise wrong(labels, f"must have shape {leading}")
        given = arrays[labels][kept]
        if given.dtype.kind not in "biufSU":
            raise wrong(labels, "must hold whole numbers or text")
        if given.dtype.kind == "f":
            whole = (given == np.round(given)) & (np.abs(given, dtype=float) <= _LARGEST_WHOLE)
            if not whole.all():
                item = whole.argmin()
                sequence = np.searchsorted(ends, item, "right")
                raise wrong(
                    labels,
                    f"has {given[item]} in sequence {sequence}, but must "
                    f"hold whole numbers or text, with {UNLABELLED} for an item that has no label",
                )
            given = given.astype(np.int64)
        if given.dtype.kind == "S":
            given = np.char.decode(given, "utf-8", "backslashreplace")
        distinct, which = np.unique(given, return_inverse=True)
        texts = np.array([None if x == UNLABELLED else x for x in map(str, distinct)], object)
        names = [part.tolist() for part in np.split(texts[which], ends[:-1])]
    if folds and arrays[folds].shape != sizes.shape:
        raise wrong(folds, f"must have shape {sizes.shape}")
    return Sequences(np.split(flat, ends[:-1]), names, arrays[folds] if folds else None)


def _load(path: Path, names: list[str]) -> dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            present = archive.files
            arrays = {name: np.asarray(archive[name]) for name in names if name in present}
    except Exception as error:  # damage raises any of a dozen kinds in zipfile, zlib and NumPy
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path} as a .npz of plain arrays: {cause}.") from None
    for name in names:
        if name not in arrays:
            raise UserError(
                f"{path} has no array {name!r} (see data.arrays). {choices(name, present)}"
            )
    return arrays

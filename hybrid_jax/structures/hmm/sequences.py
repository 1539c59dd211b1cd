"""The forms in which users hold sequences, read into one, and results given back in the same form.

One sequence is an array [T] or [T, D], or a table. Several are a list of those, or a padded batch,
or rows end to end with `lengths` that add up to their number.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.errors import UserError
from hybrid_jax.structures import checks
from hybrid_jax.structures.hmm.columns import Columns, as_table, by_position

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Observations: TypeAlias = "ArrayLike | DataFrame | Series | Sequence[Observations]"
Lengths: TypeAlias = "ArrayLike | None"
Values: TypeAlias = Array | NDArray[Any]  # NumPy's, unless they are traced
PerFrame: TypeAlias = Array | list[Array]  # a list if the sequences came as one

_FREE_PADDING = 2**18  # frames of padding that cost less than compiling for one more shape
_SHORTEST = 64  # a rounded width is a power of 2, and at least this


def is_traced(tree: object) -> bool:
    """Whether any array in it stands for values that are not known yet, as under `jit`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


@dataclasses.dataclass(frozen=True)
class Sequences:
    """`values` is [..., T, D] in the form "padded", and in the others [frames, D], end to end."""

    values: Any  # NumPy's array, or a traced one
    lengths: Any
    form: Literal["one", "rows", "list", "padded"]

    def end_to_end(self) -> Self:
        """The same sequences without padding."""
        if self.form != "padded":
            return self
        *batch, width, columns = self.values.shape
        lengths = np.broadcast_to(width if self.lengths is None else self.lengths, batch).ravel()
        rows = self.values.reshape(len(lengths), width, columns)
        return type(self)(rows[np.arange(width) < lengths[:, None]], lengths, "rows")

    def padded(self) -> tuple[Values, Values | None]:
        """[..., T, D], and its lengths or None."""
        if self.form in ("one", "padded"):
            return self.values, self.lengths if self.form == "padded" else None
        return self._gather(np.arange(len(self.lengths)), self.lengths.max()), self.lengths

    def minus(self, origin: NDArray[np.float64]) -> Self:
        """The values less `origin`, subtracted before they are rounded to JAX's floating type."""
        if not origin.any():
            return self
        result = np.empty(self.values.shape, jax.dtypes.canonicalize_dtype(float))
        np.subtract(self.values, origin, out=result, casting="same_kind")
        return dataclasses.replace(self, values=result)

    def each(self, function: Callable[[Values, Values | None], Array]) -> Array:
        """`function(padded, lengths)`, which gives a number for each sequence."""
        if self.form == "padded":
            return function(*self.padded())
        groups, results = zip(*self._by_group(function), strict=True)
        joined = _join(results)[np.argsort(np.concatenate(groups))]
        return jnp.asarray(joined[0] if self.form == "one" else joined)

    def per_frame(self, function: Callable[[Values, Values | None], Array]) -> PerFrame:
        """`function(padded, lengths)`, which gives [..., T, ...], in these sequences' form."""
        if self.form == "padded":
            return function(*self.padded())
        return self._in_own_form(self._by_group(function))

    def unpadded(self, result: Array) -> PerFrame:
        """A result for each frame of `padded()`, in the form of these sequences."""
        if self.form in ("one", "padded"):
            return result
        return self._in_own_form([(range(len(self.lengths)), _on_host(result))])

    def _in_own_form(self, results: Iterable[tuple[Iterable[int], Values]]) -> PerFrame:
        pieces: list[Any] = [None] * len(self.lengths)
        for group, result in results:
            for row, index in enumerate(group):
                pieces[index] = result[row, : self.lengths[index]]
        return jax.device_put(pieces if self.form == "list" else _join(pieces))

    def _by_group(
        self, function: Callable[[Values, Values | None], Array]
    ) -> Iterator[tuple[NDArray[np.intp], Values]]:
        return ((group, _on_host(function(x, lengths))) for group, x, lengths in self.batches())

    def batches(
        self, *, rounded: bool = True
    ) -> Iterator[tuple[NDArray[np.intp], Values, Values | None]]:
        """Sequences of like lengths together, so that one long one does not pad all the rest.

        Each batch is the sequences' indices, their padded values, and their lengths or None. With
        `rounded`, small batches are wider than they must be, so that new data seldom compiles.
        """
        waiting = np.argsort(-self.lengths, kind="stable")
        while len(waiting):
            lengths = self.lengths[waiting]
            width = max(int(lengths[0]), 1)
            wider = max(1 << (width - 1).bit_length(), _SHORTEST)
            if rounded and len(waiting) * wider <= _FREE_PADDING:
                width = wider
            count = (np.cumsum(width - 2 * lengths) <= _FREE_PADDING).sum()
            group, waiting = np.split(waiting, [max(count, 1)])
            ragged = self.lengths[group[-1]] < width
            yield group, self._gather(group, width), self.lengths[group] if ragged else None

    def _gather(self, group: NDArray[Any], width: int) -> Values:
        if (self.lengths == width).all() and len(group) == len(self.lengths):
            return self.values.reshape(len(group), width, self.values.shape[1])
        if not len(self.values):
            return np.zeros((len(group), width, self.values.shape[1]), self.values.dtype)
        starts = (self.lengths.cumsum() - self.lengths)[group]
        return self.values[np.minimum(starts[:, None] + np.arange(width), len(self.values) - 1)]


def _on_host(array: Array) -> Values:
    """Slices of JAX's arrays are compiled for each shape, and NumPy's are not."""
    return array if is_traced(array) else np.asarray(array)


def _join(arrays: Sequence[Values]) -> Values:
    if len(arrays) == 1:
        return arrays[0]
    return jnp.concatenate(arrays) if is_traced(arrays) else np.concatenate(arrays)


def entries(observations: Observations) -> list[Any] | None:
    """The sequences of a list, or None if the observations are one array or table."""
    if not isinstance(observations, list | tuple) or not observations:
        return None
    nested = isinstance(observations[0], list | tuple) or np.ndim(observations[0])
    return list(observations) if nested else None


def looks_like_rows(sequences: Sequence[Any]) -> bool:
    """Whether these may be a table's rows, as from `tolist`: more plain lists than their length."""
    if not all(isinstance(x, list | tuple) and len(x) == len(sequences[0]) for x in sequences):
        return False
    return 0 < len(sequences[0]) < len(sequences) and not np.ndim(sequences[0][0])


def ambiguous_rows(sequences: Sequence[Any]) -> UserError:
    """The error for a list that `looks_like_rows`."""
    return UserError(
        f"These {len(sequences)} lists of length {len(sequences[0])} could be the rows of one "
        "sequence, or that many sequences. Give np.array(x) for the first, or "
        "[np.array(s) for s in x] for the second."
    )


def as_array(sequence: Any) -> Any:
    """Lists and masked arrays as NumPy's arrays, with NaN for what is masked. Tables stay."""
    if is_traced(sequence):
        return jnp.asarray(sequence)
    if as_table(sequence) is not None:
        return sequence
    if isinstance(sequence, np.ma.MaskedArray):
        return np.ma.filled(sequence.astype(float), np.nan)
    forms = "an array, a DataFrame, or a list of those for several sequences"
    if hasattr(sequence, "ngroups"):
        raise UserError("Give pandas' groups as a list: [table for _, table in groups].")
    try:
        array = np.asarray(sequence)
    except ValueError:
        raise UserError(f"A {type(sequence).__name__} of uneven rows is not {forms}.") from None
    if not array.ndim:
        raise UserError(f"A {type(sequence).__name__} is not a sequence here. Give {forms}.")
    return array


def as_numbers(sequence: Any, columns: Columns | None) -> Any:
    """One array or table as an array of numbers."""
    array = as_array(sequence)
    if (table := as_table(array)) is not None:
        return by_position(table) if columns is None else columns.numbers(table)
    if columns is not None and array.size:
        columns.check_plain_numbers()
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(np.float32) if array.dtype.itemsize < 4 else array
    if array.dtype.kind in "iub":
        return array.astype(np.int32) if array.dtype.itemsize < 4 else array
    if array.dtype != object:
        raise UserError(f"observations must hold real numbers, not {array.dtype}.")
    try:
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise UserError(f"observations must hold numbers, or be a DataFrame: {error}.") from None


def pads_single_values(shape: tuple[int, ...], lengths: Lengths) -> bool:
    """Whether `lengths` shows an array to be a padded batch [..., T], with no axis for columns."""
    if lengths is None or np.shape(lengths) != shape[:-1]:
        return False
    return len(shape) != 2 or is_traced(lengths) or np.sum(lengths) != shape[0]


def read(
    observations: Observations,
    lengths: Lengths,
    event_shape: tuple[int, ...],
    columns: Columns | None = None,
) -> Sequences:
    """Observations in any form, for a model whose frames have `event_shape`."""
    (width,) = event_shape or (1,)
    listed = entries(observations)
    if listed is not None and width == 1 and looks_like_rows(listed) and len(listed[0]) == 1:
        raise ambiguous_rows(listed)
    if listed is not None and width > 1 and np.ndim(listed[0]) == 1 and len(listed[0]) == width:
        listed = None  # its entries are frames
    if listed is not None:
        return _read_list([as_numbers(x, columns) for x in listed], lengths, width)

    x = as_numbers(observations, columns)
    if width == 1 and x.ndim and as_table(observations) is None:
        batched = not event_shape or (lengths is not None and np.shape(lengths) == x.shape[:-1])
        if x.ndim == 1 or (batched and x.shape[-1] != 1) or pads_single_values(x.shape, lengths):
            x = x[..., None]
    if x.ndim < 2 or x.shape[-1] != width:
        raise UserError(f"observations has shape {x.shape}, which does not fit (..., T, {width}).")
    if lengths is None:
        return (
            Sequences(x, None, "padded") if x.ndim > 2 else Sequences(x, np.array([len(x)]), "one")
        )
    if x.ndim == 2 and np.ndim(lengths) == 1:
        if is_traced(lengths):
            raise UserError("Under jit, rows end to end need constant lengths. Pad them instead.")
        sizes = _checked_lengths(lengths, len(x))
        if sizes.sum() != len(x):
            raise UserError(f"lengths add up to {sizes.sum()}, but there are {len(x)} rows.")
        return Sequences(x, sizes, "rows")
    checks.batch_shape("lengths", np.shape(lengths), (), x.shape[:-2], exact=True)
    return Sequences(x, _checked_lengths(lengths, x.shape[-2]), "padded")


def _read_list(arrays: list[Any], lengths: Lengths, width: int) -> Sequences:
    for index, x in enumerate(arrays):
        single_values = x.ndim == 1 and (width == 1 or not len(x))
        if not single_values and x.shape[1:] != (width,):
            raise UserError(
                f"Sequence {index} has shape {x.shape}, which does not fit (T, {width})."
            )
    sizes = np.array([len(x) for x in arrays])
    if lengths is not None:
        own, sizes = sizes, _checked_lengths(lengths, sizes.max())
        if sizes.shape != own.shape or (sizes > own).any():
            raise UserError("lengths does not fit the list's sequences. A list needs no lengths.")
    kept = [x[:size].reshape(size, width) for x, size in zip(arrays, sizes, strict=True)]
    return Sequences(_join([x for x in kept if len(x)] or kept), sizes, "list")


def _checked_lengths(lengths: Any, most: int) -> Any:
    if is_traced(lengths):
        return jnp.asarray(lengths)
    sizes = np.asarray(lengths)
    if sizes.dtype.kind not in "iu":
        raise UserError(f"lengths must hold integers, not {sizes.dtype}.")
    if (outside := sizes[(sizes < 0) | (sizes > most)]).size:
        raise UserError(f"lengths must lie in 0..{most}, but one is {outside[0]}.")
    return sizes.astype(int)

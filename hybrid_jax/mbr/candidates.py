"""MBR over a list of one's own candidates, of any type, under any Python loss."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hybrid_jax.errors import choices
from hybrid_jax.mbr.sequence_losses import edit_distance, numbered

Candidate = TypeVar("Candidate")
Truth = TypeVar("Truth")

_LARGEST_TABLE = 2**24  # of distances that are held at once


class Choice(NamedTuple):
    """What `choose` returns.

    Attributes:
        index: The position of the first candidate of least risk.
        risks: Every candidate's expected loss, [candidates].
    """

    index: int  # type: ignore[assignment]
    risks: NDArray[np.float64]


def word_error(predicted: str | Sequence[Hashable], true: str | Sequence[Hashable]) -> int:
    """The number of words to substitute, delete and insert to turn one text into another.

    Args:
        predicted: A list of words, or a string, which is split at white space.
        true: The reference, in either of those forms.

    Returns:
        A count, as in the numerator of a whole test set's word error rate.

    >>> word_error("the cat sat", "the cats sat down")
    2
    """
    return int(_edit_risks([_words(predicted)], [_words(true)], np.ones(1))[0])


def choose(
    candidates: Iterable[Candidate],
    loss: Callable[[Candidate, Truth], float] | str,
    weights: ArrayLike | None = None,
    evidence: Iterable[Truth] | None = None,
) -> Choice:
    """The candidate whose mean loss against the evidence is least.

    Args:
        candidates: strings, lists of tokens, or any other objects.
        loss: any `loss(predicted, true)`, which is called once for each distinct pair. The built-in
            `mbr.edit_distance` and `mbr.word_error`, or their names, compare all pairs in one go.
        weights: a probability, or any multiple of it, for each piece of evidence. By default they
            are equal, which suits samples. For a k-best list, give the softmax of its scores.
        evidence: what the truth may be; by default, the candidates.

    Returns:
        The index of the best candidate, and every candidate's expected loss.

    >>> index, risks = choose(["a cat", "the cat", "the hat"], hj.mbr.word_error)
    >>> index, risks.round(2).tolist()
    (1, [1.0, 0.67, 1.0])
    """
    predictions, which_prediction = _distinct("candidates", candidates)
    truths, which_truth = (
        (predictions, which_prediction) if evidence is None else _distinct("evidence", evidence)
    )
    shares = np.bincount(which_truth, _shares(weights, len(which_truth)))
    if not shares.all():
        truths, shares = [truths[i] for i in np.flatnonzero(shares)], shares[shares > 0]

    if (split := _built_in(loss)) is not None:
        ours = [split(x) for x in predictions]
        risks = _edit_risks(ours, ours if truths is predictions else [*map(split, truths)], shares)
    else:
        assert callable(loss)
        risks = np.array([shares @ [float(loss(x, true)) for true in truths] for x in predictions])
    risks = risks[which_prediction]
    if np.isnan(risks).any():
        raise ValueError(f"loss gives NaN for candidate {np.isnan(risks).argmax()}.")
    return Choice(int(risks.argmin()), risks)


def _shares(weights: ArrayLike | None, count: int) -> NDArray[np.float64]:
    given = np.ones(count) if weights is None else np.asarray(weights, np.float64)
    if given.shape != (count,):
        raise ValueError(
            f"weights has shape {given.shape}, which does not fit {(count,)}: "
            "one for each piece of evidence."
        )
    if not ((given >= 0).all() and 0 < given.sum() < np.inf):
        raise ValueError(
            "weights must be finite, not negative and not all 0. "
            "If they are log-probabilities, take their softmax."
        )
    return given / given.sum()


def _distinct(name: str, items: Iterable[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """The items without repeats, and each original item's place among those."""
    if isinstance(items, str | bytes):
        raise TypeError(f"{name} should be a list, and not one string.")
    if isinstance(items, Mapping):
        raise TypeError(f"{name} should be a list. Give a dict's keys, and its values as weights.")
    if not (items := list(items)):
        raise ValueError(f"{name} is empty.")
    seen: dict[Hashable, tuple[int, Any]] = {}
    places = [seen.setdefault(_key(item), (len(seen), item))[0] for item in items]
    return [item for _, item in seen.values()], np.array(places)


def _key(item: Any) -> Hashable:
    """Equal only for equal items of one type. An unhashable object equals only itself."""
    if isinstance(item, np.ndarray | jax.Array):
        return np.ndarray, item.shape, item.dtype, np.asarray(item).tobytes()
    if type(item) in (list, tuple):
        return type(item), *map(_key, item)
    if isinstance(item, Mapping):
        return type(item), *map(_key, item.items())
    if isinstance(item, set):
        return set, frozenset(item)
    try:
        hash(item)
    except TypeError:
        return id(item)
    return cast(Hashable, (type(item), item))


def _symbols(sequence: Any) -> Sequence[Hashable]:
    """A sequence as `edit_distance` reads it: an array without the negative numbers that pad it."""
    if isinstance(sequence, str):
        return sequence
    if not hasattr(sequence, "tolist"):  # as the arrays of every library have
        return list(sequence)
    return [x for x in sequence.tolist() if not (isinstance(x, int) and x < 0)]


def _words(text: Any) -> Sequence[Hashable]:
    return text.split() if isinstance(text, str) else _symbols(text)


def _built_in(loss: Callable[..., float] | str) -> Callable[[Any], Sequence[Hashable]] | None:
    """For a loss that is an edit distance, how it splits a candidate into symbols."""
    known = {"edit_distance": (edit_distance, _symbols), "word_error": (word_error, _words)}
    if isinstance(loss, str):
        if loss not in known:
            raise ValueError(f"There is no built-in loss {loss!r}. {choices(loss, known)}")
        return known[loss][1]
    return next((split for function, split in known.values() if loss is function), None)


def _edit_risks(
    predictions: list[Sequence[Hashable]], truths: list[Sequence[Hashable]], shares: NDArray
) -> NDArray[np.float64]:
    """Each prediction's weighted edit distance to the truths."""
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cdist

    if not all(isinstance(x, str) for x in (*predictions, *truths)):
        numbers: dict[Hashable, int] = {}
        same, predictions = truths is predictions, numbered(predictions, numbers)
        truths = predictions if same else numbered(truths, numbers)
    rows = max(_LARGEST_TABLE // len(truths), 1)
    blocks = [predictions[start : start + rows] for start in range(0, len(predictions), rows)]
    if len(blocks) == 1:
        blocks = [predictions]  # given one list twice, RapidFuzz computes only half of the table
    tables = (cdist(block, truths, scorer=Levenshtein.distance) for block in blocks)
    return np.concatenate([table @ shares for table in tables])

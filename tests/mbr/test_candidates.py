"""MBR over one's own candidates."""

from dataclasses import dataclass

import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.mbr import candidates


def levenshtein(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b, 1):
            row.append(min(above[j - 1] + (x != y), above[j] + 1, row[-1] + 1))
    return row[-1]


def test_weights_belong_to_the_evidence_and_the_loss_takes_the_prediction_first():
    index, risks = hj.mbr.choose(
        [0, 5, 9], lambda x, true: max(true - x, 0) + x / 2, [1, 3], [1, 6]
    )
    assert index == 1 and risks.tolist() == [4.75, 3.25, 4.5]


@pytest.mark.parametrize("wrap", [str, lambda x: [x], lambda x: {"x": [x]}, np.atleast_1d])
def test_no_loss_is_computed_twice(wrap):
    calls = []

    def loss(a, b):
        calls.append((str(a), str(b)))
        return str(a) != str(b)

    index, risks = hj.mbr.choose(map(wrap, [1, 2, 2, 3, 2]), loss, weights=[1, 1, 1, 0, 1])
    assert len(calls) == len(set(calls)) == 3 * 2
    assert index == 1 and risks.tolist() == [0.75, 0.25, 0.25, 1, 0.25]


def test_unhashable_objects_and_equal_values_of_other_types_stay_apart():
    @dataclass
    class Guess:
        value: int

    assert hj.mbr.choose([*map(Guess, [1, 4, 9])], lambda a, b: abs(a.value - b.value)).index == 1
    assert hj.mbr.choose([1, True], lambda a, _: a is not True).index == 1


@pytest.mark.parametrize("largest_table", [7, 1000])
def test_the_built_in_losses_equal_their_definitions(largest_table, monkeypatch):
    monkeypatch.setattr(candidates, "_LARGEST_TABLE", largest_table)
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(["a", "ab", "é", "猫"], rng.integers(6))) for _ in range(20)]
    words, weights = [text.split() for text in texts], rng.random(20)
    for given, loss, symbols in [
        (texts, hj.mbr.edit_distance, texts),
        (texts, "word_error", words),
        (words, "edit_distance", words),
    ]:
        table = np.array([[levenshtein(a, b) for b in symbols] for a in symbols])
        np.testing.assert_allclose(hj.mbr.choose(given, loss).risks, table.mean(1))
        risks = hj.mbr.choose(given[:5], loss, weights, given).risks
        np.testing.assert_allclose(risks, table[:5] @ weights / weights.sum())


def test_padded_arrays_are_read_as_edit_distance_reads_them():
    rows = np.array([[1, 2, -1], [1, 2, 3], [2, -1, -1]])
    assert (hj.mbr.choose(rows, hj.mbr.edit_distance).risks * 3).round().tolist() == [2, 3, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], "word_error"), "candidates is empty"),
        (("abc", "word_error"), "not one string"),
        ((["a"], "word_errors"), "Did you mean 'word_error'"),
        ((["a", "b"], "word_error", [-0.1, -2.3]), "take their softmax"),
        ((["a", "b"], "word_error", [1, 1], ["a"]), "one for each piece of evidence"),
        ((["a"], lambda *_: np.nan), "NaN for candidate 0"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hj.mbr.choose(*arguments)


def test_lists_keep_their_negative_items_and_the_loss_can_be_wrapped():
    for loss in hj.mbr.edit_distance, lambda a, b: hj.mbr.edit_distance(a, b):
        assert hj.mbr.choose([[-1], [-2], [-2]], loss).index == 1
        assert hj.mbr.choose(["kot", "kit", "kite"], loss).index == 1


def test_another_librarys_arrays_are_compared_by_value():
    class Tensor:
        """As in PyTorch, iterating gives objects that equal only themselves."""

        def __init__(self, *items):
            self.tolist = lambda: list(items)

        def __iter__(self):
            return (object() for _ in self.tolist())

    rows = [Tensor(9, 9), Tensor(1, 2), Tensor(1, 2, -1)]
    assert (hj.mbr.choose(rows, "edit_distance").risks * 3).round().tolist() == [4, 2, 2]

"""Batches of one shape with almost no padding: each row holds as many sequences as fit.

One shape means one compilation. Only long sequences need further shapes, one for each factor of
four in length.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from hybrid_jax.tasks.examples import Example
from hybrid_jax.training import devices, hosts
from hybrid_jax.training.overlap import one_late

Purpose = Literal["train", "score", "predict"]


class Pack(NamedTuple):
    """Where a batch's sequences lie. Items are numbered through the whole corpus; -1 is padding."""

    items: NDArray[np.int32]  # [parts, rows, width]
    segments: NDArray[np.int32]  # [parts, rows, width], as encoders take them
    sequences: NDArray[np.int32]  # [parts, slots]
    starts: NDArray[np.int32]  # [parts, slots], in the part's flattened rows
    lengths: NDArray[np.int32]  # [parts, slots]

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows, width)."""
        return self.items.shape[1:]

    def own(self) -> "Pack":
        """The parts that this host feeds."""
        return self if hosts.alone() else Pack(*(x[hosts.feeds()] for x in self))

    def members(self) -> list[int]:
        """The sequences in the batch, in order."""
        return sorted(self.sequences[self.lengths > 0].tolist())

    def items_by_sequence(self) -> NDArray[np.int32]:
        """[parts, slots, width]: the items as a head's structure has them."""
        parts, _, width = self.items.shape
        first = np.take_along_axis(self.items.reshape(parts, -1), self.starts, 1)
        position = np.arange(width, dtype=np.int32)
        return np.where(position < self.lengths[..., None], first[..., None] + position, -1)


class Packed(NamedTuple):
    """What a network sees of a `Pack`."""

    inputs: PyTree
    segments: Any
    starts: Any
    lengths: Any


class Batches(NamedTuple):
    """Examples made ready for a network."""

    examples: Sequence[Example]  # with whatever was loaded for them, such as their audio
    packs: list[Pack]
    inputs: Callable[[Pack], PyTree]  # gives the network's input for any of the packs
    items: int  # the tokens, frames or joints in all, by which the loss is divided
    # Where the packs hold pieces of examples: from the pieces' answers to the examples', by number.
    join: Callable[[dict[int, PyTree]], dict[int, PyTree]] = dict


def packed(
    examples: Sequence[Example], packs: list[Pack], inputs: Callable[[Pack], PyTree]
) -> Batches:
    """Batches for a network that takes `Packed` rows of sequences."""
    items = sum(int(pack.lengths.sum()) for pack in packs)
    return Batches(
        examples, packs, lambda x: Packed(inputs(x), x.segments, x.starts, x.lengths), items
    )


class Sizes:
    """Chooses the sizes of axes. They only ever grow, so later data seldom needs a new shape."""

    def __init__(self, slack: float = 1.0, coarseness: int = 1) -> None:
        self._slack, self._coarseness = slack, coarseness
        self._sizes: dict[Hashable, int] = {}

    def fit(self, name: Hashable, needed: int, multiple: int) -> int:
        """The size of the named axis, at least `needed`."""
        if needed > self._sizes.get(name, 0):
            multiple *= self._coarseness
            self._sizes[name] = -(-int(needed * self._slack) // multiple) * multiple
        return self._sizes[name]


def pack(
    lengths: Sequence[int],
    items: int,
    parts: int,
    sizes: Sizes,
    short: int = 128,
    alone: float = np.inf,
) -> list[Pack]:
    """Random batches of about `items` items. Every sequence that is not empty is in exactly one.

    Those of up to `short` items share the first shape. A row wider than `alone` is a batch.
    """
    rng, length = np.random.default_rng(0), np.asarray(lengths, np.int64)
    first = np.cumsum(length) - length
    tiers = np.ceil(np.log2(np.maximum(length / short, 1)) / 2).astype(int)
    packs = []
    for tier in np.unique(tiers[length > 0]).tolist():
        members = rng.permutation(np.flatnonzero((tiers == tier) & (length > 0))).tolist()
        width = sizes.fit(("width", tier), int(length[members].max()), 4 * 4**tier)
        rows = fill_rows(members, lengths, width)
        rows = [rows[i] for i in rng.permutation(len(rows))]
        # A batch has the same rows however many devices share it; an even number suits two.
        per_batch = 2 * max(round(items / 2 / width), 1)
        per_batch = 1 if (len(rows) == 1 and tier) or width > alone else per_batch
        height, count = -(-per_batch // parts), -(-len(rows) // per_batch)
        # Rows are dealt out like cards, so no batch and no device is left nearly empty.
        batches = [[rows[b::count][p::parts] for p in range(parts)] for b in range(count)]
        most = max(sum(map(len, part)) for batch in batches for part in batch)
        slots = sizes.fit(("slots", tier, width), most, 1 if tier else 2)
        packs += [_lay_out(batch, lengths, first, (height, width), slots) for batch in batches]
    return packs


def deal(count: int, size: int, parts: int, *, shuffle: bool) -> list[Pack]:
    """Batches of up to `size` examples that are not sequences, so that each takes one row.

    The batches are the same however many parts they have.
    """
    order = (np.random.default_rng(0).permutation(count) if shuffle else np.arange(count)).tolist()
    number, slots = -(-count // size), -(-(min(size, count) if shuffle else size) // parts)
    ones, first = [1] * count, np.arange(count)
    batches = (
        [[[i] for i in order[b::number][p::parts]] for p in range(parts)] for b in range(number)
    )
    return [_lay_out(batch, ones, first, (slots, 1), slots) for batch in batches]


def by_slot(
    packs: Sequence[Pack], targets: Sequence[PyTree], stack: Callable[[list[PyTree]], PyTree]
) -> Callable[[Pack], PyTree]:
    """A function from a pack to its sequences' targets, as a tree of [parts, slots, ...].

    `stack` pads a list of targets. Each shape of pack has its own, so one long sequence does not
    lengthen the targets of all the short ones.
    """
    members: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for batch in packs:
        members[batch.shape] += batch.members()
    stacked = {shape: stack([targets[i] for i in group]) for shape, group in members.items()}
    rows = np.zeros(len(targets) + 1, int)  # an empty slot, numbered -1, gets the first target
    for group in members.values():
        rows[group] = range(len(group))
    return lambda pack: jax.tree.map(lambda x: x[rows[pack.sequences]], stacked[pack.shape])


def collect(packs: Sequence[Pack], results: Iterable[PyTree]) -> dict[int, PyTree]:
    """Each pack's result, a tree of [parts, slots, ...], by the number of each of its sequences."""
    answers = {}
    for pack, result in one_late(zip(packs, results, strict=True)):
        leaves, tree = jax.tree.flatten(devices.fetch(result))
        for place in zip(*np.nonzero(pack.lengths), strict=True):
            answers[int(pack.sequences[place])] = jax.tree.unflatten(
                tree, [x[place] for x in leaves]
            )
    return answers


def padded(rows: Sequence[NDArray[Any]], lengths: Sequence[int]) -> NDArray[Any]:
    """The first `lengths` entries of each row, filled up with zeros to the longest."""
    longest = rows[int(np.argmax(lengths))]
    result = np.zeros((len(rows), max(lengths), *longest.shape[1:]), longest.dtype)
    for number in np.flatnonzero(lengths).tolist():
        result[number, : lengths[number]] = rows[number][: lengths[number]]
    return result


def fill_rows(members: list[int], lengths: Sequence[int], width: int) -> list[list[int]]:
    """Best fit: each sequence goes into the fullest row that has room for it."""
    rows: list[list[int]] = []
    by_room: defaultdict[int, list[list[int]]] = defaultdict(list)
    rooms: list[int] = []  # the keys that have rows, sorted
    for member in members:
        place = bisect.bisect_left(rooms, lengths[member])
        if place == len(rooms):
            rows.append([])
            room, row = width, rows[-1]
        else:
            room = rooms[place]
            row = by_room[room].pop()
            if not by_room[room]:
                del rooms[place]
        row.append(member)
        room -= lengths[member]
        if not by_room[room]:
            bisect.insort(rooms, room)
        by_room[room].append(row)
    return rows


def _lay_out(
    batch: list[list[list[int]]],
    lengths: Sequence[int],
    first: NDArray[np.int64],
    shape: tuple[int, int],
    slots: int,
) -> Pack:
    segments = np.zeros((len(batch), *shape), np.int32)
    sequences, starts, sizes = np.zeros((3, len(batch), slots), np.int32)
    sequences -= 1
    for part, rows in enumerate(batch):
        slot = 0
        for row, members in enumerate(rows):
            column = 0
            for member in members:
                size = lengths[member]
                segments[part, row, column : column + size] = slot + 1
                sequences[part, slot], sizes[part, slot] = member, size
                starts[part, slot] = row * shape[1] + column
                slot, column = slot + 1, column + size
    flat = segments.reshape(len(batch), -1)
    offsets = np.take_along_axis(first[sequences] - starts, np.maximum(flat - 1, 0), 1)
    items = np.where(flat > 0, offsets + np.arange(flat.shape[1]), -1).astype(np.int32)
    return Pack(items.reshape(segments.shape), segments, sequences, starts, sizes)

"""Alias tables in integer arithmetic: one 32-bit draw picks an item, at its probability to within 2⁻³²."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from qjax.indexing import pad_rows, padded_width, take
from qjax.pytrees import Array, pytree


@pytree
class AliasTable:
    """One distribution a row. A draw's top bits pick a cell of the row, its other bits one of two items.

    The rows lie end to end, 2^bits cells each. Padding comes after them all, so it never changes a path.
    """

    # A cell holds a threshold, the item and label under it, and their xor with those over it. Where they
    # fit, an item and its label share a word, so that a walk waits less for the cache.
    cells: Array  # [cell, 5 or 3] uint32
    bits: Array  # uint32

    @classmethod
    def build(cls, probability: np.ndarray, label: np.ndarray) -> AliasTable:
        """Tables for the rows of `probability`. An item is an index into that array, flattened.

        Its `label`, at most the number of items, is stored beside it. That saves a walk a look-up a step.
        """
        rows, columns = probability.shape
        possible = probability > 0
        counts = possible.sum(1)
        starts = np.append(0, counts.cumsum())
        width = max(2, padded_width(int(counts.max())))
        item = pad_rows(starts, width, np.flatnonzero(possible)).ravel()
        cumulative = pad_rows(starts, width, probability[possible]).cumsum(1)
        # Rounding the cumulative sums makes each row's masses add up to exactly 2³².
        edges = np.rint(cumulative / cumulative[:, -1:] * 2**32).astype(np.int64)
        capacity = 2**32 // width
        kept, alias = _share_out(np.diff(edges, prepend=0).ravel(), capacity)
        # A full cell is its own alias, so its threshold does not matter.
        threshold = np.arange(len(item)) % width * capacity + kept % capacity

        cells = cls.blank(rows, columns).cells
        labels = label.ravel()[item]
        _write(cells[: len(item)], threshold, (item, labels), (item[alias], labels[alias]))
        return cls(cells, np.array(width.bit_length() - 1, np.uint32))

    @classmethod
    def blank(cls, rows: int, columns: int) -> AliasTable:
        """Zeros, in the shapes that `build` gives."""
        shape = rows * max(2, padded_width(columns)), _words(rows * columns)
        return cls(np.zeros(shape, np.uint32), np.zeros((), np.uint32))

    def pick(self, row: Array, bits: Array) -> tuple[Array, Array]:
        """The item that 32 random bits pick from a row, and its label."""
        rest = 32 - self.bits
        cell = take(self.cells, (row << self.bits) + (bits >> rest))
        # All ones over the threshold, whose top bits are the draw's. A comparison would compile to a branch.
        over = ((cell[0] - 1 - bits).astype(np.int32) >> rest.astype(np.int32)).astype(np.uint32)
        return _read(cell, over)

    def renumbered(self, change: Callable[[np.ndarray], np.ndarray], items: int) -> AliasTable:
        sides = (_read(np.asarray(self.cells).T, np.uint32(over)) for over in (0, 2**32 - 1))
        cells = np.zeros((len(self.cells), _words(items)), np.uint32)
        _write(cells, self.cells[:, 0], *((change(item), label) for item, label in sides))
        return AliasTable(cells, self.bits)


def _words(items: int) -> int:
    return 3 if items < 2**16 else 5


def _write(cells: np.ndarray, threshold: Array, *sides: tuple[Array, Array]) -> None:
    under, over = ([item | label << 16] if cells.shape[1] == 3 else [item, label] for item, label in sides)
    for i, column in enumerate([threshold, *under, *map(np.bitwise_xor, under, over)]):
        cells[:, i] = column


def _read(cell: Array, over: Array) -> tuple[Array, Array]:
    """The item and label under the threshold or, where `over` is all ones, over it."""
    if len(cell) == 5:
        return cell[1] ^ (cell[3] & over), cell[2] ^ (cell[4] & over)
    both = cell[1] ^ (cell[2] & over)
    return both & 0xFFFF, both >> 16


def _share_out(mass: np.ndarray, capacity: int) -> tuple[np.ndarray, np.ndarray]:
    """The mass that each cell keeps, and the cell whose item fills the rest of its capacity.

    Cells over capacity fill those under it, in order. One that gives too much is filled by the next.
    Each row balances exactly, so one pass over all the rows never carries mass between them.
    """
    light, heavy = np.flatnonzero(mass < capacity), np.flatnonzero(mass > capacity)
    lacking = capacity - mass[light]
    demand, supply = lacking.cumsum(), (mass[heavy] - capacity).cumsum()
    kept, alias = mass.copy(), np.arange(len(mass))
    alias[light] = heavy[np.searchsorted(supply, demand - lacking, side="right")]
    overdrawn = demand[np.searchsorted(demand, supply)] - supply
    kept[heavy] = capacity - overdrawn
    alias[heavy] = np.where(overdrawn > 0, np.roll(heavy, -1), heavy)
    return kept, alias

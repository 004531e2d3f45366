"""Tables of runs, and how they fill a frame."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.core import indexing

TIMES = "t", "step"


@dataclasses.dataclass(frozen=True)
class Table:
    labels: Mapping[str, np.ndarray]  # along each axis: one for each run, or one for all
    time: np.ndarray  # the t or step of each record
    dims: Mapping[str, tuple[str, ...]]  # of each variable, after the runs
    values: Mapping[str, Any]  # arrays [run, ...], or what gives them for a slice of runs

    def __len__(self) -> int:
        return len(self.labels["seed"])

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.values.values())

    def has(self, names: Mapping[str, Any]) -> bool:
        """Whether it is of this rule and problem."""
        return all(self.labels[dim] == label for dim, label in names.items())


def places(tables: Sequence[Table], axes: Mapping[str, Any]) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The runs that lie on these axes: their place along each, and their rows, counted through the tables."""
    own = [axes.keys() <= table.labels.keys() for table in tables]  # the others are of another rule
    rows = np.flatnonzero(np.repeat(own, list(map(len, tables)))) if any(own) else np.zeros(0, int)
    if not len(rows):
        return (rows,) * len(axes), rows
    found = [
        locate(
            np.asarray(axis),
            np.concatenate([np.broadcast_to(x.labels[dim], len(x)) for x in itertools.compress(tables, own)]),
        )
        for dim, axis in axes.items()
    ]
    inside = np.min(found, 0) >= 0
    return tuple(place[inside] for place in found), rows[inside]


def locate(axis: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's place on the axis, or -1. Labels that differ by rounding alone are the same."""
    index = pd.Index(axis)
    places = index.get_indexer(labels)
    if axis.dtype.kind == "f" and (absent := places < 0).any():
        order = axis.argsort()
        nearest = order[index[order].get_indexer(labels[absent], "nearest")]
        places[absent] = np.where(np.isclose(axis[nearest], labels[absent], 1e-14, 0), nearest, -1)
    return places


def merged(tables: Sequence[Table]) -> Table:
    """One table from several of one task."""
    first = tables[0]
    labels = {
        dim: np.concatenate([table.labels[dim] for table in tables]) if own.ndim else own
        for dim, own in first.labels.items()
    }
    values = {name: np.concatenate([table.values[name] for table in tables]) for name in first.values}
    return Table(labels, first.time, first.dims, values)


def fill(frame: Any, seeds: np.ndarray, tables: Sequence[Table], lazy: bool) -> Any:
    """A frame with its runs. Those in no table are NaN, and a variable `finished` then says which."""
    if isinstance(frame, xr.DataTree):
        return xr.DataTree.from_dict(
            {
                rule: fill(node.to_dataset(), seeds, [x for x in tables if x.has({"rule": rule})], lazy)
                for rule, node in frame.children.items()
            }
        )
    coords = {name: coord.variable for name, coord in frame.coords.items()} | {"seed": seeds}
    dims = frame.error.dims[:-1]
    axes = {dim: seeds if dim == "seed" else frame.indexes[dim] for dim in dims}
    starts = np.cumsum([0, *map(len, tables)])
    source = np.full([len(axis) for axis in axes.values()], -1)  # each run's row, counted through the tables
    where, rows = places(tables, axes)
    source[where] = rows

    variables: dict[Any, Any] = dict(frame.data_vars.variables)
    for name, blank in variables.items():
        if "seed" in blank.dims:
            runs = _Runs(name, frame, source, starts, tables)
            values = _lazily(runs) if lazy else runs.read((slice(None),) * blank.ndim)
            variables[name] = xr.Variable(blank.dims, values)
    if "E1" in variables:  # the same for every seed, so it is in the frame
        spread = variables["E1"].set_dims(variables["error"].sizes)
        variables["E1"] = spread if lazy else spread.copy()
    if (source < 0).any():
        variables["finished"] = dims, source >= 0
    return xr.Dataset(variables, coords, frame.attrs)


def _lazily(runs: _Runs) -> Any:
    """As `xarray.open_dataset` wraps a variable."""
    lazy: Any = indexing.LazilyIndexedArray(runs)
    writable: Any = indexing.CopyOnWriteArray(lazy)
    return indexing.MemoryCachedArray(writable)


class _Runs(xr.backends.BackendArray):
    """One variable of every run, read from the tables a selection at a time."""

    def __init__(
        self, name: str, frame: xr.Dataset, source: np.ndarray, starts: np.ndarray, tables: Sequence[Table]
    ) -> None:
        blank = frame.variables[name]
        self.name, self.source, self.starts, self.tables = name, source, starts, tables
        self.shape, self.dtype = (*source.shape, *blank.shape[source.ndim :]), blank.dtype
        self.time = frame.variables[blank.dims[-1]].values if blank.dims[-1] in TIMES else None

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self.read)

    def read(self, key: tuple[Any, ...]) -> np.ndarray:
        chosen = [np.arange(size)[each] for size, each in zip(self.shape, key, strict=True)]
        shape = [len(each) for each in chosen if each.ndim]
        chosen = list(map(np.atleast_1d, chosen))
        wanted, within = self.source[np.ix_(*chosen[: self.source.ndim])].ravel(), chosen[self.source.ndim :]
        out = np.empty((len(wanted), *map(len, within)), self.dtype)
        blank = np.nan if self.dtype.kind == "f" else 0
        out[wanted < 0] = blank
        order = wanted.argsort()
        edges = wanted[order].searchsorted(self.starts)
        for i in np.flatnonzero(np.diff(edges)).tolist():
            table, into = self.tables[i], order[edges[i] : edges[i + 1]]
            if self.name in table.values:
                rows = wanted[into] - self.starts[i]
                values = table.values[self.name][rows[0] : rows[-1] + 1]
                out[into] = self._within(
                    values if len(values) == len(rows) and np.diff(rows).all() else values[rows - rows[0]],
                    table,
                    within,
                )
            else:
                out[into] = blank
        return out.reshape(shape)

    def _within(self, values: np.ndarray, table: Table, within: list[np.ndarray]) -> np.ndarray:
        if self.time is None:
            for axis, chosen in enumerate(within, 1):
                whole = np.array_equal(chosen, np.arange(values.shape[axis]))
                values = values if whole else values.take(chosen, axis)
            return values
        time = self.time[within[0]]
        if np.array_equal(time, table.time):
            return values
        latest = table.time.searchsorted(time, "right") - 1
        # Past its last record a run's numbers are NaN, and what had diverged still has.
        absent = (table.time[latest] != time) & (self.dtype.kind == "f")
        return np.where(absent, np.nan, values[:, latest])

"""Pick parts of labelled results. The results may lie on disk, so nothing here reads a measured variable."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from qjax.analysis import reading, trees
from qjax.results.tables import TIMES

# The numbers of one variable that are loaded at a time.
BLOCK = 2**20
_BOOKKEEPING = "samples last_t last_step rule_options stepsize_value K_value at_edge all_failed".split()


def name_of(results: Any, variable: str) -> str:
    """The variable to draw: a DataArray is its own."""
    return str(results.name or "value") if isinstance(results, xr.DataArray) else variable


def datasets(results: Any, variable: str, selection: Mapping[str, Any]) -> list[xr.Dataset]:
    """The selected results, as one Dataset or one for each rule of a tree that has the variable."""
    selection = dict(selection)
    if isinstance(results, xr.DataArray):
        parts = [results.drop_vars(variable, errors="ignore").to_dataset(name=variable)]
    elif isinstance(results, xr.DataTree) and not results.is_leaf:
        rules = trees.children(results)
        labels = np.atleast_1d(selection.pop("rule", list(rules))).tolist()
        if not labels or not set(labels) <= set(rules):
            raise ValueError(f"rule is {labels}; the results have {reading.listed(rules)}")
        parts = [rules[label].assign_coords(rule=label).assign_attrs(results.attrs) for label in labels]
    elif isinstance(results, xr.Dataset | xr.DataTree):
        parts = [results.to_dataset() if isinstance(results, xr.DataTree) else results]
    else:
        raise TypeError(
            f"the results must be an xarray Dataset, DataArray or DataTree, not a {type(results).__name__}"
        )

    known = dict.fromkeys(name for part in parts for name in part.data_vars)
    if variable not in known:
        raise ValueError(f"the results have no variable {variable!r}; they have {reading.listed(known)}")
    axes = dict.fromkeys(dim for part in parts for dim in part.dims)
    if unknown := [name for name in selection if name not in axes]:
        raise ValueError(f"{unknown[0]} is not one of the results' axes: {reading.listed(axes)}")
    return [_selected(part, variable, selection) for part in parts if variable in part.data_vars]


def _selected(ds: xr.Dataset, variable: str, selection: Mapping[str, Any]) -> xr.Dataset:
    ds = ds.assign_coords({dim: np.arange(size) for dim, size in ds.sizes.items() if dim not in ds.coords})
    for dim in set(selection) & set(ds.dims):
        try:
            ds = ds.sel({dim: selection[dim]})
        except KeyError:
            labels = reading.listed(ds[dim].values[:20].tolist())
            raise ValueError(f"{dim} is {selection[dim]!r}; the results have {labels}") from None
    if ds[variable].dtype.kind not in "biuf":
        raise TypeError(f"{variable} holds {ds[variable].dtype}; it must hold real numbers")
    if ds[variable].size == 0:
        raise ValueError(f"{variable} is empty: its sizes are {dict(ds[variable].sizes)}")
    return ds


def by_rule(parts: Iterable[xr.Dataset]) -> list[xr.Dataset]:
    return [rule for part in parts for rule in cells(part, ["rule"] if "rule" in part.dims else [])]


def only(ds: xr.Dataset, names: Iterable[str]) -> xr.Dataset:
    """Those of the variables that the results have."""
    return ds[[name for name in dict.fromkeys(names) if name in ds.data_vars]]


def axes_of(data: xr.DataArray, but: Iterable[Any] = ()) -> list[str]:
    """The dimensions of settings."""
    others = {"seed", reading.time_of(data), *but}
    return [str(dim) for dim in data.dims if dim not in others]


def cells(ds: xr.Dataset, dims: Sequence[str], most: float = math.inf) -> Iterator[xr.Dataset]:
    """Each combination along `dims`. Of more than `most`, the ends of each axis, and more of the longest."""
    places: list[Any] = [range(ds.sizes[dim]) for dim in dims]
    chosen: Iterable[tuple[int, ...]] = itertools.product(*places)
    if math.prod(map(len, places)) > most:
        if "finished" in ds and (finished := ds.finished.compute()).any():
            places = [np.flatnonzero(finished.any(set(finished.dims) - {dim})) for dim in dims]
        counts = [min(2, len(along)) for along in places]
        longest = np.argmax([len(along) for along in places])
        counts[longest] = max(2, min(6, int(most) * 3 // 4 // (math.prod(counts) // counts[longest])))
        chosen = spread(list(itertools.product(*map(spread, places, counts))), int(most))
    return (ds.isel(dict(zip(dims, cell, strict=True))) for cell in chosen)


def spread(items: Sequence[Any], most: int) -> list[Any]:
    """Up to `most` of them, evenly spaced from the first to the last."""
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(len(items), most))]


def ends(ds: xr.Dataset, time: str) -> xr.Variable:
    """The place along `time` of each cell's last checkpoint."""
    labels = ds[time].variable
    last = ds.coords.get(f"last_{time}", ds[time].max()).variable.compute()
    labels, last = labels.set_dims(labels.sizes | last.sizes), last.set_dims(labels.sizes | last.sizes)
    return labels.where(labels <= last, -1).argmax(time)


def at_end(ds: xr.Dataset) -> xr.Dataset:
    """Each cell at its last checkpoint. Unlike `reading.final`, it goes by the coordinates alone."""
    if (time := reading.time_of(ds)) is None:
        return ds
    places = ends(ds, time)
    return ds.isel({time: int(places.min()) if places.min() == places.max() else places})


def blocks(ds: xr.Dataset, width: Callable[[xr.Dataset], int]) -> Iterator[xr.Dataset]:
    """Every setting, in order, in blocks that are small enough to load `width` checkpoints of."""
    dims = [dim for dim in axes_of(ds.error) if ds.sizes[dim] > 1]
    if not dims or width(ds) * ds.error.size // ds.sizes.get(reading.time_of(ds.error), 1) <= BLOCK:
        yield ds
    else:
        half = ds.sizes[dims[0]] // 2
        for part in slice(half), slice(half, None):
            yield from blocks(ds.isel({dims[0]: part}), width)


def final_blocks(ds: xr.Dataset) -> Iterator[xr.Dataset]:
    """The last checkpoint of every setting, in order, loaded a block of settings at a time."""
    time = reading.time_of(ds.error)

    def width(block: xr.Dataset) -> int:
        # A file is read in rectangles, so cells that end apart bring the checkpoints between their ends.
        return np.ptp(ends(block, time).values) + 1 if time else 1

    return (at_end(block).compute() for block in blocks(ds, width))


def setting_of(ds: xr.Dataset) -> dict[str, Any]:
    """The coordinates that have been fixed, with the rule first and the checkpoint last."""
    fixed = {str(name): c.values.item() for name, c in ds.coords.items() if not c.ndim}
    fixed |= {time: "last" for time in TIMES if time in ds.coords and time not in (*fixed, *ds.dims)}
    names = sorted(fixed.keys(), key=lambda name: (name != "rule", name in TIMES))
    # An axis that a rule lacks is NaN, which differs from itself.
    return {name: fixed[name] for name in names if name not in _BOOKKEEPING and fixed[name] == fixed[name]}


def settings(ds: xr.Dataset, dims: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The labels of each combination along `dims`, with those that follow from them, such as a tuned one."""
    sizes = {dim: ds.sizes[dim] for dim in dims}
    along = [str(name) for name, c in ds.coords.items() if c.dims and set(c.dims) <= set(dims)]
    names = [name for name in dict.fromkeys([*dims, *along]) if name not in (*_BOOKKEEPING, *TIMES)]
    labels = {name: ds[name].variable.set_dims(sizes).values.ravel().tolist() for name in names}
    for cell in range(math.prod(sizes.values())):
        yield {name: own[cell] for name, own in labels.items() if own[cell] == own[cell]}


def is_partial(ds: xr.Dataset) -> bool:
    return ds.attrs.get("status") == "partial"

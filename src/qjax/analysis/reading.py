"""Find, in labelled results, what a statistic needs, and refuse results that lack it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import xarray as xr

from qjax import checks
from qjax.results.tables import TIMES

Results = xr.Dataset | xr.DataArray | xr.DataTree


def variable_of(ds: Any, variable: str) -> xr.DataArray:
    """A DataArray is its own. Nothing is loaded."""
    if not isinstance(ds, xr.Dataset | xr.DataArray):
        raise TypeError(f"ds is a {type(ds).__name__}; it must be an xarray Dataset, DataArray or DataTree")
    if isinstance(ds, xr.Dataset) and variable not in ds.data_vars:
        raise ValueError(f"the results have no variable {variable!r}; they have {listed(ds.data_vars)}")
    return ds[variable] if isinstance(ds, xr.Dataset) else ds


def over_seeds(ds: Any, variable: str, least: int = 1) -> xr.DataArray:
    """The variable to analyse, loaded, with at least `least` seeds and its checkpoints in order."""
    data = variable_of(ds, variable)
    name = data.name or "the data"
    if data.dtype.kind not in "biuf":
        raise TypeError(f"{name} holds {data.dtype}; it must hold real numbers")
    if "seed" not in data.dims:
        raise ValueError(f"{name} has no seed dimension; pass results before any mean over seeds")
    if data.size == 0:
        raise ValueError(f"{name} is empty: its sizes are {dict(data.sizes)}")
    if data.sizes["seed"] < least:
        raise ValueError(f"{name} has one seed, which shows no spread; this needs {least} or more")
    absent = data.isnull()
    if (partly := absent.any("seed") & ~absent.all("seed")).any():
        raise ValueError(
            f"{name} is NaN for only some seeds{describe(partly, first(partly))}, and no seed is skipped; "
            "select the complete seeds, or mark failed runs with +inf"
        )
    time = time_of(data)
    return data if time is None or (np.diff(data[time]) > 0).all() else data.sortby(time)


def time_of(data: xr.DataArray | xr.Dataset) -> str | None:
    """The dimension of checkpoints, if it is still there."""
    return next((dim for dim in TIMES if dim in data.dims), None)


def checkpoints(data: xr.DataArray) -> str:
    """The dimension of checkpoints, which must be there with its `samples`."""
    time = time_of(data)
    if time is None or "samples" not in data.coords:
        raise ValueError(
            "samples to ε need a dimension t or step and its samples coordinate; "
            f"the results have the dimensions {listed(data.dims)} and the coordinates {listed(data.coords)}"
        )
    return time


def final(data: xr.DataArray) -> xr.DataArray:
    """Each cell at its own last checkpoint."""
    if (time := time_of(data)) is None:
        return data
    backwards = data.isel({time: slice(None, None, -1)})
    return backwards.isel({time: backwards.notnull().any("seed").variable.argmax(time)})


def require_axis(name: str, dim: Any, data: xr.DataArray, but: Iterable[Any] = ()) -> None:
    allowed = [other for other in data.dims if other not in ("seed", *but)]
    if dim not in allowed:
        raise ValueError(f"{name} is {dim!r}; it must be one of the results' axes: {listed(allowed)}")


def axis_values(data: xr.DataArray, dim: str) -> xr.DataArray | None:
    """The numbers along an axis, labelled or not; None if it has only labels."""
    values = data.coords.get(f"{dim}_value", data[dim])
    return values if values.dtype.kind in "iuf" else None


def accuracies(eps: Any, data: xr.DataArray) -> xr.DataArray:
    """`eps` as a labelled array: a sequence makes an `eps` dimension, or matches the one that `tune` made."""
    values = checks.positive("eps", eps)
    if not isinstance(eps, xr.DataArray):
        if values.ndim == 0:
            return xr.DataArray(values)
        eps = xr.DataArray(values := checks.distinct_axis("eps", eps, checks.positive), {"eps": values})
    for dim in set(eps.dims) & set(data.dims):
        if not np.array_equal(eps[dim], data[dim]):
            raise ValueError(
                f"eps is given at {dim} = {eps[dim].values}; the results have {data[dim].values}"
            )
    return eps.copy(data=values)


def confidence_level(confidence: Any) -> float:
    value = checks.scalar("confidence", confidence, checks.numbers)
    checks.require("confidence", value, 0 < value < 1, "above 0 and below 1")
    return float(value)


def first(flags: xr.DataArray) -> dict[Hashable, int]:
    """The place of the first true flag."""
    return dict(zip(flags.dims, map(int, np.unravel_index(flags.values.argmax(), flags.shape)), strict=True))


def describe(data: xr.DataArray | xr.Dataset, place: dict[Hashable, int]) -> str:
    """Such as " at rule = 'zap', K = 100"; empty for results of one cell."""
    labels = [f"{dim} = {data[dim][index].item()!r}" for dim, index in place.items()]
    return f" at {', '.join(labels)}" if labels else ""


def listed(names: Iterable[Any]) -> str:
    return ", ".join(map(str, names)) or "none"

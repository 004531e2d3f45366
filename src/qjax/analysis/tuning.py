"""Choose settings on half the seeds, and report on the other half."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from qjax.analysis import reading, trees
from qjax.analysis.crossing import Criterion, samples_to
from qjax.analysis.reading import Results


def tune(
    ds: Results,
    over: str | Sequence[str] = "stepsize",
    eps: Any = None,
    quantile: float | None = None,
    *,
    hold: int = 0,
    variable: str = "error",
) -> Any:
    """The second half of the seeds, at the settings along `over` that do best on the first half.

    Best is the lowest final mean error. With `eps` it is the fewest `samples_to` it, and the final error
    decides ties, and among settings that are all censored. Each cell of the other axes chooses for itself.

    The chosen settings become coordinates. So do two flags: `at_edge`, where a chosen number is the least or
    the greatest of its axis, and `all_failed`, where every setting diverged or was censored.
    """
    dims = [over] if isinstance(over, str) else list(dict.fromkeys(over))
    if not dims:
        raise ValueError("over is empty; it must name one axis or more")
    Criterion(quantile, hold).require(eps)
    rules = trees.children(ds).values() if isinstance(ds, xr.DataTree) else []
    of_some_rule = {dim for rule in rules for dim in rule.dims}

    def of(results: Any) -> Any:
        data = reading.over_seeds(results, variable, least=2)
        own = [dim for dim in dims if dim in data.dims or dim not in of_some_rule]
        for dim in own:
            reading.require_axis("over", dim, data, but=[reading.time_of(data)])
        half = data.sizes["seed"] // 2
        trial = data.isel(seed=slice(half))

        error = reading.final(trial).astype(np.float64).variable.mean("seed", skipna=False)
        failed, cost, added = ~(error < np.inf), xr.Variable((), 0), {}
        if eps is not None:
            reached = samples_to(trial, eps, quantile, hold=hold)
            failed = reached.censored.variable
            cost = reached.samples.variable.where(~failed, np.inf)
            added = {dim: reached[dim].values for dim in failed.dims if dim not in data.dims}
        edge = _edges(data, own)
        best = _least([cost, error, edge], own, failed.sizes)

        tuned = results.isel(seed=slice(half, None))
        tuned = tuned.isel(best).assign_coords(added) if best else tuned.expand_dims(added)
        flags = {"at_edge": edge, "all_failed": failed}
        tuned = tuned.assign_coords(
            {name: flag.set_dims(failed.sizes).isel(best) for name, flag in flags.items()}
        )
        return tuned.transpose(*added, *data.dims, ..., missing_dims="ignore")

    return trees.each_rule(of, ds)


def _edges(data: xr.DataArray, dims: list[str]) -> xr.Variable:
    edge = xr.Variable((), False)
    for dim in dims:
        if (axis := reading.axis_values(data, dim)) is not None:
            values = axis.variable
            edge = edge | (values == values.min(dim)) | (values == values.max(dim))
    return edge


def _least(keys: list[xr.Variable], dims: list[str], sizes: Any) -> dict[str, xr.Variable]:
    """The place along `dims` of the least key, where each later key decides the ties. NaN comes last."""
    if not dims:
        return {}
    cells = {dim: size for dim, size in sizes.items() if dim not in dims}
    grid = {dim: sizes[dim] for dim in dims}
    flat = [key.set_dims(cells | grid).values.reshape(*cells.values(), -1) for key in reversed(keys)]
    places = np.unravel_index(np.lexsort(flat)[..., 0], tuple(grid.values()))
    return {dim: xr.Variable(tuple(cells), place) for dim, place in zip(dims, places, strict=True)}

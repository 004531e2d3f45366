"""Reduce loaded values over their seeds. NaN is a run that is absent, and +inf is one that diverged."""

from __future__ import annotations

import numpy as np
import xarray as xr


def of(values: xr.DataArray) -> xr.DataArray:
    """In float64, with the seeds first, even if there is only one."""
    return (
        (values if "seed" in values.dims else values.expand_dims("seed")).astype(float).transpose("seed", ...)
    )


def mean(values: xr.DataArray) -> xr.DataArray:
    """Over the seeds that are there."""
    values = of(values)
    return values.sum("seed") / values.count("seed")


def mean_and_band(values: np.ndarray) -> np.ndarray:
    """Rows of the mean and the 10% and 90% quantiles of [seed, point]. Each point must have a seed."""
    ordered, counts = np.sort(values.T), (~np.isnan(values)).sum(0)  # NaN goes last
    rows = np.empty((3, len(counts)))
    for count in np.unique(counts):  # np.nanquantile would loop over the points in Python
        there = ordered[counts == count, :count]
        rows[:, counts == count] = there.mean(1), *np.quantile(there, [0.1, 0.9], 1)
    return rows


def diverged(ds: xr.Dataset) -> xr.DataArray:
    """1 or 0 for each run. A flag cannot be NaN, so the error says which runs are absent."""
    return ds.diverged.where(ds.error.notnull()) if "error" in ds else ds.diverged


def some_absent(values: xr.DataArray) -> bool:
    absent = of(values).isnull()
    return bool((absent.any("seed") & ~absent.all("seed")).any())

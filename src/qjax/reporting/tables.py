"""The numbers of the report's tables, from the finished seeds of one rule."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from qjax import analysis
from qjax.analysis import reading
from qjax.analysis.fitting import MIN_POINTS
from qjax.analysis.intervals import student
from qjax.plot import seeds, selecting

CONFIDENCE = 0.95
TERMS = "E1", "E2", "E3", "E4"


class Row(NamedTuple):
    """A value that does not exist is None."""

    setting: dict[str, Any]
    values: dict[str, Any]


def summary(rule: xr.Dataset) -> list[Row]:
    """Each setting at its last checkpoint."""
    dims, time = selecting.axes_of(rule.error), reading.checkpoints(rule.error)
    rows: list[Row] = []
    fixed = selecting.setting_of(rule)
    names = "error", "diverged", *TERMS, "bound", "in_theorem"
    for block in selecting.final_blocks(selecting.only(rule, names)):
        columns = {name: block[name] for name in ("stepsize_value", "K_value", time) if name in block}
        columns |= {"samples": block.samples.astype(int), "seeds": block.error.count("seed")}
        columns |= {"error": seeds.mean(block.error), **_interval(block.error)}
        columns |= {name: seeds.mean(block[name]) for name in TERMS if name in block}
        if "bound" in block:
            columns |= {"bound": block.bound, "in_theorem": block.in_theorem == 1}
        if "diverged" in block:
            columns["diverged"] = seeds.mean(seeds.diverged(block))
        rows += _rows(block, fixed, dims, columns)
    return rows


def _rows(
    block: xr.Dataset, fixed: dict[str, Any], dims: list[str], columns: dict[str, Any]
) -> Iterator[Row]:
    """One for each setting along `dims`, from a labelled array for each column."""
    sizes = {dim: block.sizes[dim] for dim in dims}
    cells = zip(*(c.variable.set_dims(sizes).values.ravel().tolist() for c in columns.values()), strict=True)
    for setting, cell in zip(selecting.settings(block, dims), cells, strict=True):
        values = dict(zip(columns, map(_or_none, cell), strict=True))
        yield Row(fixed | setting, values)


def _or_none(value: Any) -> Any:
    return None if isinstance(value, float) and np.isnan(value) else value


def _interval(error: xr.DataArray) -> dict[str, xr.DataArray]:
    """Student's, where a cell has two seeds or more. `analysis.interval` would refuse unfinished ones."""
    count = error.count("seed")
    ordered = np.sort(seeds.of(error).values.reshape(-1, count.size).T)  # NaN goes last
    ends = np.full((2, count.size), np.nan)
    for n in set(count.values.flat) - {0, 1}:
        cells = count.values.ravel() == n
        with np.errstate(invalid="ignore"):
            ends[:, cells] = student(ordered[cells, :n], CONFIDENCE)[2:]
    low, high = (count.copy(data=end.reshape(count.shape)) for end in ends)
    return {"error_low": low, "error_high": high}


def samples_to(rule: xr.Dataset, eps: float) -> Iterator[Row]:
    dims, time = selecting.axes_of(rule.error), reading.checkpoints(rule.error)
    fixed = selecting.setting_of(rule)
    for block in selecting.blocks(rule[["error"]], lambda block: block.sizes[time]):
        error = block.error.compute()
        finished = error.notnull().any(time)
        # An absent seed that stands at ε leaves the mean on the same side of it.
        reached = analysis.samples_to(
            error.astype(float).where(finished | error.isnull().all("seed"), eps), eps
        )
        columns = {"seeds": finished.sum("seed"), "samples": reached.samples, "censored": reached.censored}
        for setting, found in _rows(block, fixed, dims, columns):
            known = (
                {"samples": int(found["samples"])} if found["seeds"] else {"samples": None, "censored": None}
            )
            yield Row(setting, {"eps": eps} | found | known)


def horizon_fits(rule: xr.Dataset, eps: float) -> Iterator[tuple[Row, analysis.Fit | None]]:
    """One for each setting but γ, if the sweep is synchronous and has enough γ."""
    if "step" not in rule.dims or rule.sizes.get("gamma", 0) < MIN_POINTS:
        return
    for cell in selecting.cells(rule[["error"]], selecting.axes_of(rule.error, but=["gamma"])):
        error = cell.error.compute()
        # The bootstrap resamples whole seeds, so a seed must have finished at every γ that is used.
        finished = error.notnull().any("step")
        finished = finished.isel(gamma=finished.sum("seed").values >= 2)
        while finished.sizes["gamma"] > MIN_POINTS and finished.all("gamma").sum() < 2:
            finished = finished.drop_isel(gamma=finished.sum("seed").values.argmin())
        error = error.sel(gamma=finished.gamma).isel(seed=(finished.all("gamma") & finished.any()).values)
        values, fit = {"eps": eps, "seeds": error.sizes["seed"], "points": 0}, None
        if error.sizes["seed"] >= 2 and error.sizes["gamma"] >= MIN_POINTS:
            fit = analysis.horizon_exponent(error, eps, confidence=CONFIDENCE, strict=False)
            values["points"] = int(fit.points.used.sum())
        ends = {"slope": "slope", "slope_low": "low", "slope_high": "high"}
        values |= {column: _or_none(getattr(fit, name, None)) for column, name in ends.items()}
        yield Row(selecting.setting_of(cell), values), fit

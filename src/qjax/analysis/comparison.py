"""Compare two rules, or two values of any axis, seed by seed."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from qjax.analysis import reading, trees
from qjax.analysis.cells import each_cell
from qjax.analysis.crossing import Criterion
from qjax.analysis.intervals import student
from qjax.analysis.reading import Results
from qjax.analysis.resampling import Bootstrap, as_observed

_DIFFERENCE = "difference", "difference_low", "difference_high"
_RATIO = "ratio", "ratio_low", "ratio_high"


def compare(
    ds: Results,
    a: Any,
    b: Any,
    *,
    dim: str = "rule",
    eps: Any = None,
    quantile: float | None = None,
    hold: int = 0,
    confidence: float = 0.95,
    resamples: int = 1000,
    rng: int = 0,
    variable: str = "error",
) -> Any:
    """`a` against `b`, two labels along `dim`, paired over seeds.

    The `difference` a − b and the `ratio` a / b of their mean errors at equal samples, each with its `_low`
    and `_high`. With `eps`, the `ratio` of their `samples_to` it instead, with a bootstrap interval. Where
    either is `censored` that ratio is NaN, but one end of its interval may still be finite.
    """
    level, criterion = reading.confidence_level(confidence), Criterion(quantile, hold)
    criterion.require(eps)

    def of(first: xr.DataArray, second: xr.DataArray) -> xr.Dataset:
        first, second = _paired(first, second)
        if eps is None:
            return _errors(first, second, level)
        return _costs(first, second, eps, criterion, Bootstrap(first.sizes["seed"], level, resamples, rng))

    def along_dim(results: Any) -> xr.Dataset:
        data = reading.variable_of(results, variable)
        reading.require_axis("dim", dim, data, but=[reading.time_of(data)])
        places = _places(a, b, dim, data[dim].values.tolist())
        return of(*(reading.over_seeds(data.isel({dim: place}), variable, least=2) for place in places))

    if isinstance(ds, xr.DataTree) and not ds.is_leaf and dim == "rule":
        rules = trees.children(ds)
        _places(a, b, dim, list(rules))
        return of(*(reading.over_seeds(rules[label], variable, least=2) for label in (a, b)))
    return trees.each_rule(along_dim, ds)


def _places(a: Any, b: Any, dim: str, labels: list[Any]) -> list[int]:
    for name, label in {"a": a, "b": b}.items():
        if label not in labels:
            raise ValueError(f"{name} is {label!r}; it must be a label of {dim}: {reading.listed(labels)}")
    return [labels.index(a), labels.index(b)]


def _paired(a: xr.DataArray, b: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """At the seeds and settings that both have, without the coordinates in which they differ."""
    time = reading.time_of(a)
    if time != reading.time_of(b):
        raise ValueError(f"a has the dimensions {a.dims} and b has {b.dims}; their checkpoints must match")
    a, b = xr.align(a, b, join="inner", exclude=[time], copy=False)
    for dim, size in a.sizes.items():
        if size < (2 if dim == "seed" else 1):
            raise ValueError(f"a and b have {size} values of {dim} in common, which is too few to pair them")
    unshared = {name for name in (*a.coords, *b.coords) if name not in (*a.dims, *b.dims, "samples")}
    unshared -= {name for name in a.coords if name in b.coords and a[name].variable.equals(b[name].variable)}
    return a.drop_vars(unshared, errors="ignore"), b.drop_vars(unshared, errors="ignore")


def _errors(a: xr.DataArray, b: xr.DataArray, confidence: float) -> xr.Dataset:
    def contrast(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
        difference, _, low, high = student(a - b, confidence)
        mean_a, mean_b = a.mean(1, keepdims=True), b.mean(1, keepdims=True)
        ratio = (mean_a / mean_b)[:, 0]
        # To first order, the error of log(ratio) is the mean of these.
        reach = student(a / mean_a - b / mean_b, confidence)[-1]
        ends = ratio * np.exp(np.outer([-1, 1], np.where(np.isfinite(reach), reach, 0)))
        return [difference, low, high, ratio, ends.min(0), ends.max(0)]

    inputs = [(data, ("seed",)) for data in _at_equal_samples(a, b)]
    return each_cell(contrast, inputs, dict.fromkeys(_DIFFERENCE + _RATIO, ()))


def _at_equal_samples(a: xr.DataArray, b: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """At the checkpoints of `a` whose samples `b` also has a checkpoint for."""
    if "samples" not in a.coords or "samples" not in b.coords:
        return xr.align(a, b, join="inner", copy=False)
    if a.samples.variable.broadcast_equals(b.samples.variable):
        return a, b
    time = reading.time_of(a)
    if time is None:
        raise ValueError(
            "a and b have used different samples; to compare them so, drop the samples coordinate"
        )

    b = b.rename({time: "other"})
    places = xr.apply_ufunc(
        np.searchsorted,
        b.samples.variable,
        a.samples.variable,
        input_core_dims=[["other"], [time]],
        output_core_dims=[[time]],
        vectorize=True,
    )
    b = b.isel(other=places.clip(max=b.sizes["other"] - 1))
    equal = a.samples.variable == b.samples.variable
    if not (equal & (a.samples.variable > 0)).any():
        raise ValueError(
            "a and b have no checkpoint at equal samples; pass eps to compare their samples to it"
        )
    shared = {time: equal.any([dim for dim in equal.dims if dim != time]).values}
    return a.isel(shared), b.drop_vars("other").where(equal).isel(shared)


def _costs(
    a: xr.DataArray, b: xr.DataArray, eps: Any, criterion: Criterion, bootstrap: Bootstrap
) -> xr.Dataset:
    def contrast(*arrays: np.ndarray) -> list[Any]:
        errors_a, samples_a, errors_b, samples_b, eps = arrays
        sides = criterion.measure(errors_a, samples_a, eps), criterion.measure(errors_b, samples_b, eps)

        def both(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            costs, censored = zip(*(side(counts) for side in sides), strict=True)
            return np.stack(costs, 1), np.stack(censored, 1)

        costs, censored = (array[..., 0] for array in both(as_observed(errors_a.shape[-1])))
        ratio = np.where(censored.any(1), np.nan, costs[:, 0] / costs[:, 1])
        low, high, _ = bootstrap.interval(np.array([[1, -1]]), both, samples_a.size + samples_b.size)
        return [ratio, np.fmin(np.exp(low), ratio), np.fmax(np.exp(high), ratio), censored.any(1)]

    time = reading.checkpoints(a)
    b = b.rename({reading.checkpoints(b): "other"})
    inputs = [
        (a, (time, "seed")),
        (a.samples, (time,)),
        (b, ("other", "seed")),
        (b.samples, ("other",)),
        (reading.accuracies(reading.accuracies(eps, a), b), ()),
    ]
    return each_cell(contrast, inputs, dict.fromkeys((*_RATIO, "censored"), ()), bootstrap.resamples)

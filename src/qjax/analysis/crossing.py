"""Samples to ε: the first checkpoint from which the error stays at or under ε."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from qjax import checks
from qjax.analysis import reading
from qjax.analysis.cells import each_cell
from qjax.analysis.intervals import rank
from qjax.analysis.reading import Results
from qjax.analysis.resampling import Measure, as_observed, means
from qjax.analysis.trees import each_rule


class Crossing(NamedTuple):
    """Arrays [..., resample]."""

    place: np.ndarray  # along the checkpoints; the last one, if the error ends above ε
    held: np.ndarray  # the checkpoints after it; −1, if the error ends above ε


class Criterion:
    """What it is to reach ε: which statistic of the seeds stays under it, and for how long at least."""

    def __init__(self, quantile: float | None, hold: int) -> None:
        self.quantile = None if quantile is None else checks.scalar("quantile", quantile, checks.shares)
        self.hold = checks.count("hold", hold, 0, checks.MAX_T)

    def require(self, eps: Any) -> None:
        if eps is None and (self.quantile is not None or self.hold):
            raise ValueError("quantile and hold say what it is to reach eps, but eps is not given")

    def crossing(self, errors: np.ndarray, eps: np.ndarray, counts: np.ndarray) -> Crossing:
        """For errors [..., checkpoint, seed] and eps [...]."""
        seeds, excess = len(counts), errors - eps[..., None, None]
        if self.quantile is None:
            above = means(excess, counts) > 0
        else:  # a quantile is above ε when enough seeds are, which takes no sort
            above = means(1.0 * (excess > 0), counts) > (seeds - rank(self.quantile, seeds) + 0.5) / seeds
        present = ~np.isnan(errors[..., 0])
        so_far = present.cumsum(-1, np.int32)
        passed, total = (above * so_far[..., None]).max(-2), so_far[..., -1:]
        places = np.argsort(~present, stable=True)
        return Crossing(np.take_along_axis(places, np.minimum(passed, total - 1), -1), total - 1 - passed)

    def measure(self, errors: np.ndarray, samples: np.ndarray, eps: np.ndarray) -> Measure:
        """Samples to ε and whether they are censored, as a function of the resamples."""
        samples = np.where(np.isnan(errors[..., 0]), np.nan, samples)

        def of(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            place, held = self.crossing(errors, eps, counts)
            return np.take_along_axis(samples, place, -1), held < self.hold

        return of


def samples_to(
    ds: Results, eps: Any, quantile: float | None = None, *, hold: int = 0, variable: str = "error"
) -> Any:
    """The `samples` at the first checkpoint from which the mean error over seeds stays at or under `eps`.

    `quantile` replaces the mean. `eps` is a number, a sequence, or a DataArray such as `1 - ds.gamma`. The
    result also has that checkpoint's `t` or `step`, and `held`, the number of checkpoints after it.

    A cell that ends above `eps` is `censored`, and its `samples` is its budget, a lower bound. A crossing
    near the end may be luck: one that is `held` for fewer than `hold` checkpoints is censored too.
    """
    criterion = Criterion(quantile, hold)

    def of(results: Any) -> xr.Dataset:
        data = reading.over_seeds(results, variable)
        time = reading.checkpoints(data)
        labels = data[time].values

        def cross(errors: np.ndarray, samples: np.ndarray, eps: np.ndarray) -> list[np.ndarray]:
            place, held = (a[:, 0] for a in criterion.crossing(errors, eps, as_observed(errors.shape[-1])))
            cost = np.where(np.isnan(errors[..., 0]), np.nan, samples)[np.arange(len(place)), place]
            return [cost, held < criterion.hold, labels[place], held.clip(0)]

        inputs = (data, (time, "seed")), (data.samples, (time,)), (reading.accuracies(eps, data), ())
        return each_cell(cross, inputs, dict.fromkeys(("samples", "censored", time, "held"), ()))

    return each_rule(of, ds)

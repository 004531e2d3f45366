"""What the plots share: colours, a curve with its band over seeds, and the split into curves."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
SYMBOLS = {"gamma": "γ", "stepsize": "α"}
_BOOKKEEPING = "samples", "last_t", "rule_options", "stepsize_value", "K_value"
_MAX_CURVES = 16


class Curves:
    """Results split into a curve along `x` for each of their other settings."""

    def __init__(self, data: Any, x: str) -> None:
        dims = [
            str(name)
            for name in (data.error if isinstance(data, xr.Dataset) else data).dims
            if name != "seed"
        ]
        if x not in dims:
            raise ValueError(f"x is {x!r}; it must be one of {', '.join(dims)}")
        if x != "t" and "t" in dims:
            # Under an equal budget each K ends at its own t.
            ends = np.minimum(data.last_t, data.t.max()) if "last_t" in data.coords else data.t.max()
            data = data.sel(t=ends.min() if ends.min() == ends.max() else ends)
        data = data.squeeze([name for name in dims if name != x and data.sizes.get(name) == 1])
        varying = [name for name in dims if name != x and name in data.dims]
        every = [range(data.sizes[name]) for name in varying]
        total = math.prod(map(len, every))
        # Of too many to tell apart, keep the ends of each axis.
        cells = itertools.product(*(every if total <= _MAX_CURVES else ((r[0], r[-1]) for r in every)))
        self.curves = [data.isel(dict(zip(varying, cell, strict=True))) for cell in cells]
        if positions(self.curves[0], x).dtype.kind != "U":
            self.curves = [curve.isel({x: positions(curve, x).argsort()}) for curve in self.curves]
        self.labels = [_describe(curve, varying) for curve in self.curves]
        self.colours = _colours(len(self.curves))
        fixed = [str(name) for name in data.coords if data[name].ndim == 0 and name not in _BOOKKEEPING]
        shown = f" ({len(self.curves)} of {total} settings shown)" if len(self.curves) < total else ""
        self.title = _describe(data, fixed) + shown


def _colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    return list(
        COLOURS[:count] if count <= len(COLOURS) else colormaps["viridis"](np.linspace(0, 0.9, count))
    )


def _describe(data: Any, names: list[str]) -> str:
    """Such as "γ = 0.9, K = 100", for scalar coordinates."""
    values = {SYMBOLS.get(name, name): data[name].item() for name in names}
    formats = {str: "{}: {}", int: "{} = {:,}", float: "{} = {:.4g}"}
    return as_text(", ".join(formats[type(value)].format(name, value) for name, value in values.items()))


def as_text(label: str) -> str:
    """Escaped, so that matplotlib does not read a user's label as mathematics."""
    return label.replace("$", r"\$")


def positions(curve: Any, x: str) -> np.ndarray:
    """A curve's horizontal coordinates. Labelled stepsizes and K stand at their values."""
    values = curve.coords.get(f"{x}_value", curve[x]).values
    return np.array([as_text(label) for label in values.tolist()]) if values.dtype.kind in "UO" else values


def label_x(ax: Axes, x: str) -> None:
    ax.set_xlabel(as_text(SYMBOLS.get(x, x)))
    if x in ("K", "stepsize"):
        ax.set_xscale("log")


def band(ax: Axes, x: np.ndarray, values: xr.DataArray, colour: Any, label: str | None = None) -> np.ndarray:
    """Draw the mean over seeds and the middle 80% of them, and return the mean.

    Where a seed has diverged the mean is infinite, and a cross on the top edge takes its place.
    """
    samples = values.transpose("seed", ...).values if "seed" in values.dims else values.values[None]
    diverged = np.isinf(samples).any(0)
    samples = np.where(diverged, np.nan, samples.astype(float))
    mean = samples.mean(0)
    ax.plot(x, mean, color=colour, linewidth=1.5, label=label)
    ax.fill_between(x, *np.quantile(samples, [0.1, 0.9], axis=0), color=colour, alpha=0.2, linewidth=0)
    if diverged.any():
        edge = thinned(np.flatnonzero(diverged), len(x))
        ax.plot(
            x[edge], np.ones(len(edge)), "x", color=colour, transform=ax.get_xaxis_transform(), clip_on=False
        )
    return mean


def thinned(points: np.ndarray, total: int) -> np.ndarray:
    """Few enough of `points`, out of `total` along an axis, for markers not to overlap."""
    return points[:: max(1, total // 10)]

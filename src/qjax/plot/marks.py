"""What the plots share: colours, a curve with its band over seeds, and picking one curve's data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
SYMBOLS = {"gamma": "γ", "stepsize": "α"}


def colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    return (
        list(COLOURS[:count])
        if count <= len(COLOURS)
        else list(colormaps["viridis"](np.linspace(0, 0.9, count)))
    )


def describe(data: xr.Dataset | xr.DataArray, names: list[str]) -> str:
    """Such as "γ = 0.9, K = 100", for scalar coordinates. It is escaped, so that a label stays text."""
    values = {SYMBOLS.get(name, name): data[name].item() for name in names}
    formats = {str: "{}: {}", int: "{} = {:,}", float: "{} = {:.4g}"}
    parts = (formats[type(value)].format(name, value) for name, value in values.items())
    return ", ".join(parts).replace("$", r"\$")


def band(ax: Axes, x: np.ndarray, values: xr.DataArray, colour: Any) -> np.ndarray:
    """Draw the mean over seeds and the middle 80% of them, and return the mean.

    Where a seed has diverged the mean is infinite, and a cross on the top edge takes its place.
    """
    samples = values.transpose("seed", ...).values if "seed" in values.dims else values.values[None]
    diverged = np.isinf(samples).any(0)
    samples = np.where(diverged, np.nan, samples.astype(float))
    mean = samples.mean(0)
    ax.plot(x, mean, color=colour, linewidth=1.5)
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

"""The points and lines of fitted exponents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from qjax import checks
from qjax.analysis import Fit
from qjax.plot import canvas, legends, marks, selecting, text
from qjax.plot.series import MAX_CURVES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def exponent(fit: Fit, ax: Axes | None = None, *, label: str = "", slopes: Sequence[float] = ()) -> Axes:
    """Plot a fit of `qjax.analysis` on logarithmic axes, with each slope and its interval in the legend.

    Args:
        label: its name in the legend, for when several fits share the axes.
        slopes: reference slopes, such as (3, 4, 5), drawn from the first fitted point.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be a Fit, as from analysis.horizon_exponent, not a {type(fit).__name__}")
    references = checks.finite("slopes", slopes).ravel()
    every = _lines(fit)
    lines = selecting.spread(every, MAX_CURVES)
    shared, names = text.tell_apart([selecting.setting_of(line) for line in lines])
    ax = canvas.axes(ax)
    if any((line.x > 0).any() for line in lines):
        ax.set_xscale("log", nonpositive="mask")
    for line, name in zip(lines, names, strict=True):
        _draw(ax, line, text.joined(label, name))
    if references.size:
        _references(ax, lines, references)

    x_label, y_label = _axis_labels(lines[0])
    ax.set(xlabel=text.as_text(x_label), ylabel=y_label)
    ax.margins(0.07, 0.1)  # room for the arrows, and for the names of the reference slopes
    if np.isfinite(ax.dataLim.minposx):
        canvas.log_ticks(ax.xaxis, *ax.get_xlim())
    if np.isfinite(ax.dataLim.minposy):
        ax.set_yscale("log", nonpositive="mask")
        canvas.log_ticks(ax.yaxis, *ax.get_ylim())
    shown = f" ({len(lines)} of {len(every):,} fits shown)" if len(lines) < len(every) else ""
    # What one fit has fixed need not hold for the others that share its axes.
    canvas.entitle(ax, ("" if label else shared) + shown)
    legends.add(ax)
    return ax


def _lines(fit: Fit) -> list[xr.Dataset]:
    """The points of each line, with its slope."""
    if isinstance(fit.points, dict):
        rules = {rule: Fit(**{k: v[rule] for k, v in vars(fit).items()}) for rule in fit.points}
        return [line.assign_coords(rule=rule) for rule, own in rules.items() for line in _lines(own)]
    points = fit.points.assign(slope=fit.slope, low=fit.low, high=fit.high)
    return list(selecting.cells(points, points.slope.dims))


def _draw(ax: Axes, line: xr.Dataset, name: str) -> None:
    line = line.isel({line.x.dims[0]: line.x.values.argsort()})
    x, y, used, censored = (line[key].values for key in ("x", "y", "used", "censored"))
    slope, low, high = (_number(line[key].item()) for key in ("slope", "low", "high"))
    summary = "too few points to fit" if line.slope.isnull() else f"slope {slope} [{low}, {high}]"
    label = ": ".join(filter(None, [name, summary.replace(" ", "\xa0")]))
    style = marks.next_style(ax)
    ax.plot(x[used], line.line[used], label=text.as_text(label), markevery=[], **style)
    size = 3.5 if used.sum() <= 20 else 2
    ax.plot(x[used], y[used], linestyle="", color=style["color"], marker=style["marker"], markersize=size)
    bounded, diverged = censored & (x > 0) & np.isfinite(y), (x > 0) & np.isinf(y)
    marks.lower_bounds(ax, x[bounded], y[bounded], style["color"])
    marks.edge(ax, x[marks.thinned(ax, x, diverged)], style["color"])


def _number(value: float) -> str:
    return f"{value:.2f}".replace("inf", "∞").replace("-", "−")


def _references(ax: Axes, lines: list[xr.Dataset], slopes: np.ndarray) -> None:
    if (line := next((line for line in lines if line.used.any()), None)) is None:
        return
    x, y = line.x.values[line.used], line.y.values[line.used]
    span = np.array([x.min(), line.x.max()])
    for slope in slopes:
        heights = y[x.argmin()] * (span / span[0]) ** slope
        ax.plot(span, heights, color="0.6", linewidth=0.6, zorder=1)
        look: dict[str, Any] = {
            "fontsize": canvas.small(ax),
            "color": "0.35",
            "va": "center",
            "textcoords": "offset points",
        }
        ax.annotate(f"{slope:g}".replace("-", "−"), (span[1], heights[1]), (4, 0), **look)
    marks.key(ax, "reference slopes" if len(slopes) > 1 else "reference slope", color="0.6", linewidth=0.6)


def _axis_labels(line: xr.Dataset) -> tuple[str, str]:
    """A Fit does not say what it is of, but its x does."""
    (dim,) = line.x.dims

    def is_x(values: xr.DataArray) -> bool:
        return bool((np.isclose(line.x, values) | line.x.isnull()).all())

    if dim == "eps":
        return "1/ε", "samples to ε"
    if dim == "gamma" and is_x(1 / (1 - line.gamma)):
        return "horizon 1/(1−γ)", "samples to ε"
    counted = "samples" in line.coords and is_x(line.samples)
    return "samples" if counted else text.symbol(dim), "mean error"

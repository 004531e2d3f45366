"""How far each bound lies above what it bounds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from qjax.analysis.reading import Results
from qjax.plot import canvas, decomposition, legends, marks, seeds, selecting, text
from qjax.plot.decomposition import BOUNDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMES = {"E1": "E1", "E2": "E2", "E3": "E3", "E4": "E4", "error": "total"}
_LIMIT = 1e12  # E1 and E2 fall without limit, and would squeeze the rest into a line


def looseness(ds: Results, x: str | None = None, ax: Axes | None = None, **selection: Any) -> Axes:
    """Plot each bound over the mean of its term, and the total bound over the mean error.

    With no `x`, each setting is a dot, at its last t, and a bar is their median. With `x`, one setting is
    followed along that axis. A bound of 0 has no ratio.
    """
    parts = decomposition.whole(ds, selection)
    if not any("bound" in part for part in parts):
        raise decomposition.lacking("bounds", parts[0])
    if x is None:
        return _dots([part for part in parts if "bound" in part], ax)
    return _curves(ds, x, selection, ax)


def _ratios(ds: xr.Dataset, name: str) -> np.ndarray:
    """Rows of the ratio, whether a seed diverged, and whether the setting is inside the theorem."""
    mean, bound = seeds.mean(ds[name]), ds[BOUNDS[name]]
    rows = (
        (bound / mean).where((bound > 0) & (mean < np.inf)),
        (mean == np.inf) & bound.notnull(),
        ds.in_theorem,
    )
    return np.stack([row.broadcast_like(mean).transpose(*mean.dims).values.ravel() for row in rows])


def _points(ax: Axes, x: np.ndarray, rows: np.ndarray, name: str, edges: Any = (None, None)) -> np.ndarray:
    """Draw them, and return the ratios that are on the axes."""
    ratio, diverged, inside = rows
    style = decomposition.term_style(name)
    shown = np.where(ratio <= _LIMIT, ratio, np.nan)
    on = ~np.isnan(shown)
    look = {key: style[key] for key in ("color", "marker", "markersize")}
    marks.by_theorem(ax, x[on], shown[on], inside[on] == 1, rasterized=len(x) > 2000, **look)
    marks.edge(ax, x[ratio > _LIMIT], style["color"], "over 10¹², or infinite", "2", edges[0])
    marks.edge(ax, x[diverged == 1], style["color"], row=edges[1])
    return shown


def _dots(parts: list[xr.Dataset], ax: Axes | None) -> Axes:
    found: dict[str, list[np.ndarray]] = {name: [] for name in _NAMES}
    settings, partial = [], any(map(selecting.is_partial, parts))
    bounded = partial
    for part in parts:
        part = selecting.only(part, decomposition.VARIABLES)
        for block in selecting.final_blocks(part):
            settings.append(selecting.setting_of(block.drop_vars("seed", errors="ignore").squeeze()))
            bounded |= bool(block.bound.count())
            for name in _NAMES:
                found[name].append(_ratios(block, name))
    if not bounded:
        raise decomposition.lacking("bounds", parts[0])

    ax, drawn, labels = canvas.axes(ax), [], []
    for place, (name, label) in enumerate(_NAMES.items()):
        rows = np.concatenate(found[name], 1)
        count = rows.shape[1]
        # Steps of the golden ratio spread the dots evenly, and suggest no trend.
        shifts = (0.5 + 0.618034 * np.arange(count)) % 1 - 0.5
        drawn.append(_points(ax, place + 0.65 * shifts, rows, name, (0, 1)))
        ratios = rows[0][~np.isnan(rows[0])]
        if ratios.size and (median := np.median(ratios)) <= _LIMIT and count > 1:
            ax.hlines(median, place - 0.4, place + 0.4, color="black", linewidth=1, zorder=3)
            marks.key(ax, "median of the settings", linewidth=1)
        labels.append(label if ratios.size or rows[1].any() else f"{label}\n(no ratio)")
    ax.set_xticks(range(len(labels)), labels)
    ax.set_xlim(-0.6, len(labels) - 0.4)
    _label_y(ax, drawn)
    canvas.entitle(ax, text.tell_apart(settings)[0], partial)
    legends.add(ax)
    return ax


def _curves(ds: Results, x: str, selection: Mapping[str, Any], ax: Axes | None) -> Axes:
    series = decomposition.term_series(ds, x, selection, most=1)
    (curve,), ax, drawn = series.curves, series.axes(ax), []
    along = series.positions(curve)
    points = marks.thinned(ax, along)
    for name, label in _NAMES.items():
        rows = _ratios(curve, name)
        drawn.append(np.where(rows[0] <= _LIMIT, rows[0], np.nan))
        label = f"{label} (no ratio)" if np.isnan(rows[0]).all() else label
        ax.plot(along, drawn[-1], label=label, markevery=[], **decomposition.term_style(name))
        _points(ax, along[points], rows[:, points], name)
    _label_y(ax, drawn)
    series.finish(ax)
    return ax


def _label_y(ax: Axes, drawn: list[np.ndarray]) -> None:
    ax.axhline(1, color="grey", linewidth=0.6, zorder=1)
    canvas.scale_y(ax, [*drawn, np.ones(1)], floor=1 / _LIMIT)
    ax.set_ylabel("bound / measured")

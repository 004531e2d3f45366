"""The error and its four terms: on one axes, or in panels beside their bounds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from qjax.analysis.reading import Results
from qjax.plot import canvas, legends, marks, seeds, selecting, text
from qjax.plot.series import MAX_CURVES, Series

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TITLES = {
    "error": "error",
    "E1": "E1: value iteration",
    "E2": "E2: stopping early",
    "E3": "E3: noise",
    "E4": "E4: approximation",
}
BOUNDS = {"error": "bound"} | {name: f"{name}_bound" for name in list(TITLES)[1:]}
VARIABLES = *BOUNDS, *BOUNDS.values(), "in_theorem"
_DECADES = 12  # shown below the largest value, since E2 and its bound fall without limit


def term_series(ds: Results, x: str | None, selection: Mapping[str, Any], most: int) -> Series:
    parts = whole(ds, selection)
    if any("E1" in part for part in parts):
        series = Series(ds, "E1", x, selection, [*VARIABLES, "vacuous_above"], most)
        if series.partial or series.curves[0].E1.count():
            return series
    raise lacking("terms E1–E4", parts[0])


def whole(ds: Results, selection: Mapping[str, Any]) -> list[xr.Dataset]:
    if isinstance(ds, xr.DataArray):
        raise TypeError("ds must be the Dataset or DataTree of a sweep, not one variable; use plot.curves")
    return selecting.datasets(ds, "error", selection)


def lacking(what: str, ds: xr.Dataset) -> ValueError:
    reason = ds.attrs.get("omitted") or ds.attrs.get("failed") or "they are not among its variables"
    return ValueError(f"ds has no {what}: {reason}; use plot.curves")


def term_style(name: str) -> dict[str, Any]:
    """The same in every plot. The error is black."""
    if name == "error":
        return marks.style(0, color="black", linewidth=1.4)
    return marks.style(int(name[1]), color=marks.COLOURS[int(name[1]) - 1])


def term_curves(ds: Results, x: str = "t", ax: Axes | None = None, **selection: Any) -> Axes:
    """Plot the error and E1–E4 of one setting together, against t, the samples or any axis."""
    series = term_series(ds, x, selection, most=1)
    (curve,), ax = series.curves, series.axes(ax)
    error = seeds.mean(curve.error).values
    # A term far under the error explains nothing.
    floor, means = min(error[(error > 0) & (error < np.inf)], default=0) / 1e4, []
    for name, title in TITLES.items():
        style, most = term_style(name), curve[name].max()
        label = f"{name} = 0" if most == 0 else f"{name}: below the axis" if most < floor else title
        means.append(marks.band(ax, series.positions(curve), curve[name], style["color"], label, **style))
    marks.band_key(ax, series.seeds, series.partial)
    canvas.scale_y(ax, means, floor)
    ax.set_ylabel("mean over seeds" if series.seeds > 1 else "measured")
    series.finish(ax)
    return ax


def terms(ds: Results, x: str = "t", ax: Any = None, **selection: Any) -> Figure:
    """Plot the error and E1–E4 of a sweep beside their bounds, with a curve for each setting.

    Args:
        ds: the result of `qjax.sweep`, or a selection from it. Rules without terms are left out.
        x: the horizontal axis. Against "K", "stepsize" or "gamma", the last t is shown.
        ax: five axes to draw in, or six with the last for the legend.
        selection: coordinates to keep, as for `ds.sel`, such as `gamma=0.9`.
    """
    series = term_series(ds, x, selection, MAX_CURVES)
    given = None if ax is None else [canvas.axes(each) for each in np.ravel(ax)]
    if given is not None and len(given) not in (5, 6):
        raise ValueError(f"ax holds {len(given)} axes; it must hold five, or six with one for the legend")
    panels = given or canvas.panels(4.6, 3, 2)
    for panel, name in zip(panels, TITLES, strict=False):
        _panel(series.axes(panel), series, name)

    settings, keys = _legend_entries(panels, series)
    figure, size = canvas.figure_of(panels[0]), canvas.small(panels[0])
    if given is None:
        figure.suptitle(canvas.heading(series.title, series.partial, 50), fontsize=size + 1)
        if settings:
            style = legends.style([line.get_label() for line in settings], size)
            legends.grow(figure, figure.legend(handles=settings, loc="outside lower center", **style))
    else:  # the rest of the figure is its owner's
        canvas.entitle(panels[0], f"error: {series.title}".rstrip(": "), series.partial)
        keys = settings + keys
    if len(panels) == 5:
        legends.add(panels[0], keys)
    else:
        panels[5].axis("off")
        labels = [text.as_text(key.get_label(), 19) if marks.is_key(key) else key.get_label() for key in keys]
        style = legends.style(labels, size) | {"ncols": 1, "handlelength": 1.5}
        panels[5].legend(keys, labels, loc="center right" if given is None else "center", **style)
    return figure


def _panel(ax: Axes, series: Series, name: str) -> None:
    means, bounds = [], []
    for index, curve in enumerate(series.curves):
        along, style = series.positions(curve), marks.style(index)
        colour = style["color"]
        means.append(mean := marks.band(ax, along, curve[name], colour, linewidth=1.1))
        points = marks.thinned(ax, along, ~np.isnan(mean), most=4)
        inside = _along(curve, "in_theorem", along) == 1
        look = {key: style[key] for key in ("color", "marker", "markersize")}
        marks.by_theorem(ax, along[points], mean[points], inside[points], **look)
        dash = "_" if len(along) == 1 else None
        if not np.isnan(bound := _along(curve, BOUNDS[name], along)).all():
            bounds.append(bound)
            ax.plot(along, bound, "--", color=colour, linewidth=0.8, marker=dash)
            marks.key(ax, "bound", linestyle="--", linewidth=0.8)
        if name == "error" and np.isfinite(limit := _along(curve, "vacuous_above", along)).any():
            ax.plot(along, limit, ":", color="grey", linewidth=0.8, marker=dash)
            marks.key(ax, "2r: a bound above it is vacuous", color="grey", linestyle=":", linewidth=0.8)

    notes = {
        "bound: infinite": bounds and not np.isfinite(np.concatenate(bounds)).any(),
        "bound: 0": bounds and not np.concatenate(bounds).any(),
        "measured: 0": all((curve[name].fillna(0) == 0).all() for curve in series.curves),
    }
    canvas.scale_y(ax, means + bounds, floor=np.nan_to_num(np.concatenate(means)).max() / 10**_DECADES)
    if ax.get_yscale() == "linear":  # nothing drawn is above 0
        ax.set_yticks([0])
    series.tick_x(ax)
    look = {"ha": "right", "va": "bottom", "color": "0.3", "fontsize": canvas.small(ax)}
    ax.text(
        1, 0.03, "\n".join(note for note, holds in notes.items() if holds), transform=ax.transAxes, **look
    )
    canvas.entitle(ax, TITLES[name])


def _along(curve: xr.Dataset, name: str, along: np.ndarray) -> np.ndarray:
    return np.broadcast_to(curve.get(name, np.nan), along.shape)


def _legend_entries(panels: list[Axes], series: Series) -> tuple[list[Any], list[Any]]:
    """Those of the settings, and those of the kinds of mark in any panel."""
    from matplotlib.lines import Line2D

    marks.key(panels[0], "mean over seeds" if series.seeds > 1 else "measured", linewidth=1.1)
    marks.band_key(panels[0], series.seeds, series.partial)
    keys = {
        str(key.get_label()): key
        for ax in panels
        for key in ax.get_legend_handles_labels()[0]
        if marks.is_key(key)
    }
    settings = [
        Line2D([], [], label=text.as_text(label), **marks.style(index, linestyle="-"))
        for index, label in enumerate(series.labels)
        if label
    ]
    order = "measured", "mean", "middle", "bound", "2r", "inside", "outside", marks.DIVERGED
    return settings, [keys[label] for start in order for label in keys if label.startswith(start)]

"""The error and its four terms, each beside its bound."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from qjax.plot import marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANELS = {
    "error": ("bound", "error"),
    "E1": ("E1_bound", "E1: value iteration"),
    "E2": ("E2_bound", "E2: stopping early"),
    "E3": ("E3_bound", "E3: noise"),
    "E4": ("E4_bound", "E4: approximation"),
}
_DECADES = 12  # shown below the largest value, since E2 and its bound fall without limit


def terms(ds: xr.Dataset, x: str = "t", **selection: Any) -> Figure:
    """Plot the error and E1–E4 of a sweep beside their bounds, with a curve for each setting.

    Args:
        ds: the result of `qjax.sweep`, or a selection from it.
        x: the horizontal axis. Against "K", "stepsize" or "gamma", the last t is shown.
        selection: coordinates to keep, as for `ds.sel`, such as `gamma=0.9`.
    """
    import matplotlib.pyplot as plt

    if not isinstance(ds, xr.Dataset):
        raise TypeError(
            f"ds must be the Dataset of a sweep, not a {type(ds).__name__}; of a tree, pass a rule's .dataset"
        )
    ds = ds.sel(selection)
    if "E1" not in ds or ds.E1.isnull().all():
        raise ValueError(
            f"ds has no terms E1–E4: {ds.attrs.get('omitted') or ds.attrs.get('failed')}; use plot.curves"
        )
    split = marks.Curves(ds, x)
    figure, grid = plt.subplots(2, 3, figsize=(11, 6.2), layout="constrained")
    *panels, key = grid.flat
    for ax, (name, (bound, title)) in zip(panels, _PANELS.items(), strict=True):
        ax.set_title(title)
        marks.label_x(ax, x)
        _panel(ax, split.curves, split.colours, x, name, bound)
    _key(key, {label: colour for label, colour in zip(split.labels, split.colours, strict=True) if label}, ds)
    figure.suptitle(split.title)
    return figure


def _panel(ax: Axes, curves: list[xr.Dataset], colours: list[Any], x: str, name: str, bound: str) -> None:
    means: list[np.ndarray] = []
    bounds: list[np.ndarray] = []
    for curve, colour in zip(curves, colours, strict=True):
        along = marks.positions(curve, x)
        means.append(mean := marks.band(ax, along, curve[name], colour))
        if bound not in curve or curve[bound].isnull().all():
            continue
        bounds.append(values := np.broadcast_to(curve[bound], along.shape))
        ax.plot(along, values, "--", color=colour, linewidth=1, marker="_" if len(along) == 1 else None)
        inside = np.broadcast_to(curve.in_theorem, along.shape)
        for where, face in ((inside, colour), (~inside, "white")):
            points = marks.thinned(np.flatnonzero(where), len(along))
            ax.plot(along[points], mean[points], "o", color=colour, markerfacecolor=face, markersize=4)
        if name == "error":
            ax.plot(along, np.broadcast_to(curve.vacuous_above, along.shape), ":", color="grey", linewidth=1)

    notes = []
    if bounds and np.isinf(bounds).all():
        notes.append("bound: infinite")
    if bounds and not np.any(bounds):
        notes.append("bound: 0")
    if not np.any(means):
        notes.append("measured: 0")
    ax.text(0.97, 0.04, "\n".join(notes), transform=ax.transAxes, ha="right", color="dimgrey")
    drawn = np.concatenate([*means, *bounds])
    positive = drawn[np.isfinite(drawn) & (drawn > 0)]
    if positive.size:
        ax.set_yscale("log", nonpositive="mask")
        measured = np.nan_to_num(np.concatenate(means)).max() or positive.max()
        ax.set_ylim(
            bottom=max(positive.min(), measured / 10**_DECADES) / 2,
            top=max(ax.dataLim.y1, positive.max()) * 2,
        )


def _key(ax: Axes, settings: dict[str, Any], ds: xr.Dataset) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    def line(label: str, **style: Any) -> Line2D:
        return Line2D([], [], **{"color": "black", "label": label, "markersize": 4, **style})

    handles: list[Any] = [line(label, color=colour) for label, colour in settings.items()]
    seeds = ds.sizes.get("seed", 1)
    handles += [
        line(f"measured, mean of {seeds} seeds" if seeds > 1 else "measured"),
        Patch(color="black", alpha=0.2, linewidth=0, label="middle 80% of seeds"),
        line("bound", linestyle="--", linewidth=1),
        line("2r: a bound above it is vacuous", color="grey", linestyle=":"),
        line("inside the theorem", linestyle="", marker="o"),
        line("outside the theorem", linestyle="", marker="o", markerfacecolor="white"),
    ]
    if ds.diverged.any():
        handles.append(line("some seed diverged", linestyle="", marker="x"))
    ax.axis("off")
    ax.legend(handles=handles, loc="center", frameon=False, fontsize=9 if len(handles) < 16 else 6.5)

"""The share of seeds that diverged."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from qjax.analysis.reading import Results
from qjax.plot import canvas, legends, maps, marks, seeds, selecting, text
from qjax.plot.series import Series

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL = "share of seeds that diverged"


def diverged(
    ds: Results, x: str | None = None, y: str | None = None, ax: Axes | None = None, **selection: Any
) -> Axes:
    """Plot the share of seeds that diverged: as curves along `x`, or as a map over `x` and `y`."""
    if (name := selecting.name_of(ds, "diverged")) != "diverged":
        raise ValueError(f"ds is the variable {name}; pass the whole result, or its variable diverged")
    if y is not None:
        plane = maps.Plane(ds, "diverged", x, y, selection)
        ax = canvas.axes(ax)
        plane.paint(ax, seeds.mean(seeds.diverged(plane.ds)).values, _LABEL, cmap="cividis", vmin=0, vmax=1)
        legends.add(ax)
        return ax

    series = Series(ds, "diverged", x, selection, beside=["error"])
    ax = series.axes(ax)
    for curve, label in zip(series.curves, series.labels, strict=True):
        along, share = series.positions(curve), seeds.mean(seeds.diverged(curve))
        points = marks.thinned(ax, along).tolist()
        ax.plot(along, share, label=text.as_text(label), markevery=points, **marks.next_style(ax))
    ax.set(ylim=(-0.04, 1.04), ylabel=_LABEL)
    series.finish(ax)
    return ax

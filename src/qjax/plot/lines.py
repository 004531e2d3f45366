"""Any measured variable, with a curve for each setting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from qjax.analysis.reading import Results
from qjax.plot import canvas, marks, selecting, text
from qjax.plot.series import Series

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def curves(
    values: Results,
    x: str | None = None,
    ax: Axes | None = None,
    *,
    variable: str = "error",
    label: str = "",
    **selection: Any,
) -> Axes:
    """Plot a variable of a sweep as means over seeds, with bands over their middle 80%. It suits any rule.

    Args:
        values: one variable, such as `ds.error`; or a Dataset or DataTree, for its `variable`.
        x: "samples" or any axis. The default is t, or the samples of a synchronous sweep. Against an axis of
            settings, each stands at its last checkpoint.
        label: it leads these curves' names in the legend, for when several calls share the axes.
    """
    name = selecting.name_of(values, variable)
    series = Series(values, name, x, selection, beside=["censored"])
    ax, means = series.axes(ax), []
    for curve, setting in zip(series.curves, series.labels, strict=True):
        along, style, measured = series.positions(curve), marks.next_style(ax), curve[name]
        if "censored" in curve and name == "samples":  # the result of `analysis.samples_to`
            flags = curve.censored.values
            marks.lower_bounds(ax, along[flags], measured.values[flags], style["color"])
            means.append(measured.values)
            measured = measured.where(~flags)
        means.append(
            marks.band(
                ax, along, measured, style["color"], text.as_text(text.joined(label, setting)), **style
            )
        )
    marks.band_key(ax, series.seeds, series.partial)
    canvas.scale_y(ax, means, zeros="clip")
    ax.set_ylabel(text.as_text(name, 32))
    series.finish(ax, titled=not label)  # what this call has fixed need not hold for the others
    return ax

"""Any measured variable, with a curve for each setting."""

from __future__ import annotations

from typing import TYPE_CHECKING

import xarray as xr

from qjax.plot import marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def curves(values: xr.DataArray, x: str = "t", ax: Axes | None = None) -> Axes:
    """Plot a variable of a sweep, such as `ds.error`, as means over seeds with bands. It suits any rule.

    Against an `x` other than "t", the last t is shown.
    """
    import matplotlib.pyplot as plt

    if not isinstance(values, xr.DataArray):
        raise TypeError(
            f"values must be one variable of a sweep, such as ds.error, not a {type(values).__name__}"
        )
    split = marks.Curves(values, x)
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    for curve, colour, label in zip(split.curves, split.colours, split.labels, strict=True):
        marks.band(ax, marks.positions(curve, x), curve, colour, label)
    if (values >= 0).sum() == values.count() and ((values > 0) & (values < float("inf"))).any():
        ax.set_yscale("log", nonpositive="mask")
    ax.set(title=split.title, ylabel=marks.as_text(str(values.name)))
    marks.label_x(ax, x)
    if any(split.labels):
        ax.legend(handles=[line for line in ax.lines if line.get_label() in split.labels], fontsize="small")
    return ax

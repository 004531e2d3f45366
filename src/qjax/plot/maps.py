"""Any variable over two axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from qjax.analysis import reading
from qjax.analysis.reading import Results
from qjax.plot import canvas, legends, marks, seeds, selecting, text
from qjax.results.tables import TIMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_TICKS = 12


def heatmap(
    values: Results, x: str, y: str, ax: Axes | None = None, *, variable: str = "error", **selection: Any
) -> Axes:
    """Colour the mean over seeds of a variable, over the axes `x` and `y`, at the last checkpoint.

    `values` is as in `curves`. A cell is hatched, and has no colour, if a seed of it diverged, if it is
    censored in the result of `analysis.samples_to`, or if it has no value.
    """
    name = selecting.name_of(values, variable)
    plane = Plane(values, name, x, y, selection)
    ds, ax = plane.ds, canvas.axes(ax)
    measured = seeds.diverged(ds) if name == "diverged" else ds[name]
    if name != "diverged" and "diverged" in ds and set(ds.diverged.dims) <= set(measured.dims):
        measured = measured.where(ds.diverged != 1, np.inf)  # weights stay raw when their run diverges
    mean = seeds.mean(measured).values
    infinite = mean == np.inf
    censored = ds.censored.values if "censored" in ds and name == "samples" else np.zeros_like(infinite)
    marks.hatch(ax, infinite, "diverged", "infinite" if name.endswith("bound") else marks.DIVERGED)
    marks.hatch(ax, censored, "censored", "censored")
    mean = np.where(censored, np.inf, np.where(mean == -np.inf, np.nan, mean))
    label = f"mean {name}" if ds[name].sizes.get("seed", 1) > 1 else name
    plane.paint(ax, mean, label, **_colouring(mean[np.isfinite(mean)]))
    legends.add(ax)
    return ax


def _colouring(shown: np.ndarray) -> dict[str, Any]:
    if shown.size and shown.min() < 0 < shown.max():
        return {"cmap": "PuOr_r", "vmin": -abs(shown).max(), "vmax": abs(shown).max()}
    wide = shown.size and 0 < 10 * shown.min() < shown.max()
    return {"cmap": "cividis", "norm": "log" if wide else None}


class Plane:
    """One setting of the other axes, loaded, with its arrays laid out as [..., y, x]."""

    def __init__(self, results: Any, name: str, x: Any, y: Any, selection: Mapping[str, Any]) -> None:
        ds, *rest = selecting.datasets(results, name, selection)
        if rest:
            raise ValueError(f"a map shows one rule of a tree, and there are {len(rest) + 1}; select a rule")
        reading.require_axis("x", x, ds[name])
        reading.require_axis("y", y, ds[name], but=[x])
        others = selecting.axes_of(ds[name], but=[x, y])
        if varying := [dim for dim in others if ds.sizes[dim] > 1]:
            raise ValueError(f"a map shows {x} and {y} alone; select a value of {reading.listed(varying)}")
        ds = selecting.only(ds, [name, "error", "diverged", "censored"]).squeeze(others)
        ds = (ds if {x, y} & set(TIMES) else selecting.at_end(ds)).compute()
        numeric = [dim for dim in (x, y) if ds[dim].dtype.kind in "iuf"]
        self.ds = (ds.sortby(numeric) if numeric else ds).transpose(..., y, x)
        self.x, self.y = x, y
        self.partial = selecting.is_partial(ds) or seeds.some_absent(ds[name])

    def paint(self, ax: Axes, cells: np.ndarray, label: str, **colouring: Any) -> None:
        """Colour the finite cells, and dot those that are NaN."""
        edges = [np.arange(size + 1) - 0.5 for size in reversed(cells.shape)]
        if np.isfinite(cells).any():
            shown = np.ma.masked_invalid(cells)
            image = ax.pcolormesh(*edges, shown, rasterized=cells.size > 2500, **colouring)
            bar = canvas.colour_bar(ax, image, label)
            if colouring.get("norm") == "log":
                canvas.log_ticks(bar.ax.yaxis, shown.min(), shown.max())
        else:
            label = f"{label}: no finite value"
        marks.hatch(ax, np.isnan(cells), "absent", "not finished" if self.partial else "no value")
        ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
        ax.spines[:].set_visible(True)
        for axis, dim in (ax.yaxis, self.y), (ax.xaxis, self.x):
            labels = self.ds[dim].values.tolist()
            places = range(0, len(labels), -(-len(labels) // _MAX_TICKS))
            ticks = [text.as_text(text.value(dim, labels[place]), 18) for place in places]
            axis.set_ticks(places, ticks)
            axis.set_label_text(text.as_text(text.symbol(dim)))
        canvas.slant(ax, ticks)
        title = text.describe(selecting.setting_of(self.ds))
        canvas.entitle(ax, title if np.isfinite(cells).any() else f"{title}\n{label}", self.partial)

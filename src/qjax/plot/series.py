"""Split results into a curve for each setting, and load those that are drawn."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from qjax.analysis import reading
from qjax.plot import canvas, legends, seeds, selecting, text
from qjax.results.tables import TIMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CURVES = 16
_MAX_POINTS = 2000
_COUNTS = "samples", "step"  # these start at 0, which a logarithmic axis cannot show


class Series:
    """Curves along `x` of `variable`, each a loaded Dataset with the variables `beside` it that exist.

    With no `x`, they run along t, or along the samples of a synchronous sweep.
    """

    def __init__(
        self,
        results: Any,
        variable: str,
        x: str | None,
        selection: Mapping[str, Any],
        beside: Iterable[str] = (),
        most: int = MAX_CURVES,
    ) -> None:
        rules = selecting.datasets(results, variable, selection)
        rules = rules if x == "rule" else selecting.by_rule(rules)
        self.x = x or ("samples" if "step" in rules[0][variable].dims else "t")
        dims = [_dimension(self.x, rule[variable]) for rule in rules]
        others = [selecting.axes_of(rule[variable], [dim]) for rule, dim in zip(rules, dims, strict=True)]
        sizes = [{dim: rule.sizes[dim] for dim in own} for rule, own in zip(rules, others, strict=True)]
        total = sum(math.prod(own.values()) for own in sizes)
        if most == 1 < total:
            varying = {dim: None for own in sizes for dim, size in own.items() if size > 1}
            names = reading.listed(["rule"] * (len(rules) > 1) + list(varying))
            raise ValueError(f"this plot shows one setting, and there are {total}; select a value of {names}")

        share = math.inf if total <= most else max(1, most // len(rules))  # no rule is left out
        loaded = [
            self._load(selecting.only(cell, [variable, *beside]), dim)
            for rule, dim, own in zip(rules, dims, others, strict=True)
            for cell in selecting.cells(rule, own, share)
        ]
        self.curves = [curve for curve in loaded if curve[variable].count()] or loaded[:1]
        shared, self.labels = text.tell_apart([selecting.setting_of(curve) for curve in self.curves])
        self.seeds = max(curve.sizes.get("seed", 1) for curve in self.curves)
        self.partial = any(selecting.is_partial(c) or seeds.some_absent(c[variable]) for c in self.curves)
        shown = f"({len(self.curves)} of {total:,} settings shown)".replace(" ", "\xa0")
        self.title = f"{shared} {shown * (len(loaded) < total)}".strip()

    def _load(self, ds: xr.Dataset, dim: str) -> xr.Dataset:
        if dim not in TIMES:
            ds = selecting.at_end(ds)
        elif (ds[dim].diff(dim) > 0).all():
            count = int(selecting.ends(ds, dim).max()) + 1
            ds = ds.isel({dim: slice(count) if count <= _MAX_POINTS else _checkpoints(count)})
        ds = ds.compute()
        along = self.positions(ds)
        if along.dtype.kind == "U":
            return ds
        order = along.argsort()
        return ds.isel({dim: order[along[order] > 0] if self.x in _COUNTS and along.any() else order})

    def positions(self, curve: xr.Dataset) -> np.ndarray:
        """A curve's horizontal coordinates. Labelled stepsizes and K stand at their values."""
        numbers = reading.axis_values(curve[self.x], self.x)
        if numbers is None:
            return np.array([text.as_text(str(label), 12) for label in curve[self.x].values.tolist()])
        return numbers.values

    def axes(self, ax: Axes | None) -> Axes:
        """`ax` or new ones, with their horizontal scale set, since the markers are spaced by it."""
        ax = canvas.axes(ax)
        ax.set_xlabel(text.as_text(text.symbol(self.x)))
        along = self._every_position()
        if along.dtype.kind == "U":
            return ax
        # The axis spans every setting, with a value there or not.
        ax.update_datalim(np.column_stack([along, np.ones(len(along))]), updatey=False)
        if (along > 0).all() and (self.x in ("K", "stepsize", *_COUNTS) or along.max() >= 100 * along.min()):
            ax.set_xscale("log", nonpositive="mask")
        return ax

    def tick_x(self, ax: Axes) -> None:
        """Call it once the data is drawn."""
        along = self._every_position()
        if along.dtype.kind == "U":
            canvas.slant(ax, set(along.tolist()))
        elif ax.get_xscale() == "log":
            canvas.log_ticks(ax.xaxis, *ax.get_xlim())
        elif along.dtype.kind in "iu" and ax.get_xscale() == "linear":
            ax.locator_params("x", integer=True, min_n_ticks=1)

    def _every_position(self) -> np.ndarray:
        return np.concatenate([self.positions(curve) for curve in self.curves])

    def finish(self, ax: Axes, titled: bool = True) -> None:
        self.tick_x(ax)
        canvas.entitle(ax, self.title * titled, self.partial)
        legends.add(ax)


def _dimension(x: str, data: xr.DataArray) -> str:
    time = reading.time_of(data)
    allowed = {str(dim): str(dim) for dim in data.dims if dim != "seed"}
    if time and "samples" in data.coords:
        allowed["samples"] = time
    if x not in allowed:
        raise ValueError(f"x is {x!r}; it must be one of {reading.listed(allowed)}")
    return allowed[x]


def _checkpoints(count: int) -> np.ndarray:
    """Of more than a figure can show, enough for a linear or a logarithmic axis."""
    early = np.geomspace(1, count - 1, _MAX_POINTS // 2).astype(int)
    return np.union1d(early, selecting.spread(range(count), _MAX_POINTS // 2))

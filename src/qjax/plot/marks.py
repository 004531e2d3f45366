"""The marks that the plots share, and what each means."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from qjax.plot import seeds

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^Dvp<h>"
_DASHES = "-", "--", "-.", ":"
_CURVE, _EDGE, _KEY = "qjax curve", "qjax edge", "qjax key"
_ROW, _ROWS = 4, 8  # points between the rows of marks on the top edge, and the most rows

DIVERGED = "some seed diverged"
CENSORED = "censored: a lower bound"
HATCHES = {"diverged": "xxxxx", "censored": "/////", "absent": "...."}


def style(index: int, **changes: Any) -> dict[str, Any]:
    """Colours, dashes and markers repeat at different periods, so curves differ in print too."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 3,
        "linewidth": 1.1,
        "gid": _CURVE,
        **changes,
    }


def next_style(ax: Axes) -> dict[str, Any]:
    """One that the axes do not have yet, from this call or an earlier one."""
    return style(sum(line.get_gid() == _CURVE for line in ax.lines))


def thinned(ax: Axes, x: np.ndarray, where: Any = True, most: int = 8) -> np.ndarray:
    """The places in `x` to mark, of those flagged `where`: about `most`, evenly spaced along the drawn axis.

    Set its scale first. A short curve loses only the markers that would touch, and a very short one none.
    """
    places = np.flatnonzero(np.broadcast_to(where, len(x)))
    if len(x) <= 8 or not places.size:
        return places
    x = np.arange(len(x)) if x.dtype.kind == "U" else x
    drawn = ax.xaxis.get_transform().transform(np.append(x, ax.dataLim.intervalx))
    gap = np.ptp(drawn[np.isfinite(drawn)]) / (most if len(x) > 2 * most else 3 * most)
    places = places[drawn[places].argsort()]
    drawn, chosen = drawn[places], [0]
    while (place := drawn.searchsorted(drawn[chosen[-1]] + 0.99 * gap, "right")) < len(places):
        chosen.append(int(place))
    return places[chosen]


def band(
    ax: Axes, x: np.ndarray, values: xr.DataArray, colour: Any, label: str | None = None, **line: Any
) -> np.ndarray:
    """Draw the mean over seeds and the middle 80% of them, and return the mean.

    Where a seed has diverged the mean is infinite, and a cross on the top edge takes its place.
    """
    x, samples = np.asarray(x), seeds.of(values).values
    diverged = np.isinf(samples).any(0)
    shown = ~diverged & ~np.isnan(samples).all(0)
    mean, low, high = summary = np.full((3, len(x)), np.nan)
    summary[:, shown] = seeds.mean_and_band(samples[:, shown])
    if "marker" in line:
        line["markevery"] = thinned(ax, x, shown).tolist()
    if named := x.dtype.kind == "U":  # nothing lies between two names
        line["linestyle"] = ""
    ax.plot(x, mean, **{"color": colour, "linewidth": 1.5, "label": label} | line)
    if named or shown.sum() == 1:
        ax.vlines(x[shown], low[shown], high[shown], color=colour, alpha=0.3, linewidth=3)
    else:
        ax.fill_between(x, low, high, (low != 0) | (high != 0), color=colour, alpha=0.18, linewidth=0)
    edge(ax, x[thinned(ax, x, diverged)], colour)
    return mean


def edge(
    ax: Axes, x: np.ndarray, colour: Any, meaning: str = DIVERGED, marker: str = "x", row: int | None = None
) -> None:
    """Mark values that no axis can hold. Each call has a row of its own, so that none hides another."""
    from matplotlib.transforms import offset_copy

    if not len(x):
        return
    row = len(_edges(ax)) % _ROWS if row is None else row
    place = offset_copy(ax.get_xaxis_transform(), ax.figure.figure, y=3 + _ROW * row, units="points")
    look: dict[str, Any] = {"marker": marker, "linestyle": "", "markersize": 3.5, "markeredgewidth": 0.8}
    (line,) = ax.plot(x, np.ones(len(x)), color=colour, transform=place, clip_on=False, **look)
    line.set_gid(f"{_EDGE} {row}")
    ax.update_datalim(line.get_xydata(), updatey=False)
    key(ax, meaning, **look)


def _edges(ax: Axes) -> list[str]:
    return [gid for line in ax.lines if (gid := line.get_gid() or "").startswith(_EDGE)]


def edge_height(ax: Axes) -> float:
    """In points, above the axes."""
    return _ROW * max((1 + int(gid.split()[-1]) for gid in _edges(ax)), default=0)


def lower_bounds(ax: Axes, x: np.ndarray, y: np.ndarray, colour: Any) -> None:
    """An arrow up from each censored point. Those of one budget coincide, so later ones step aside."""
    from matplotlib.path import Path

    corners = np.array([(-0.2, 0), (0.2, 0), (0, 0), (0, 1), (-0.2, 0.65), (0, 1), (0.2, 0.65)])
    codes = [Path.MOVETO, Path.LINETO] * 3 + [Path.LINETO]
    look: dict[str, Any] = {"linestyle": "", "markerfacecolor": "none", "markeredgewidth": 0.9}
    taken: list[Any] = [np.asarray(line.get_xydata())[0] for line in ax.lines if line.get_gid() == "censored"]
    for point in zip(x, y, strict=True):
        earlier = np.isclose(np.reshape(taken, (-1, 2)), point).all(1).sum()
        taken.append(point)
        arrow = Path(np.add(corners, (0.4 * (0, 1, -1, 2, -2)[earlier % 5], 0)), codes)
        ax.plot(*point, color=colour, marker=arrow, markersize=16, clip_on=False, gid="censored", **look)
    if len(x):
        key(ax, CENSORED, marker=Path(np.subtract(corners, (0, 0.5)), codes), markersize=7, **look)


def by_theorem(ax: Axes, x: np.ndarray, y: np.ndarray, inside: np.ndarray, **look: Any) -> None:
    """Points that are filled inside the theorem, and hollow outside it."""
    for where, face, side in (inside, look["color"], "inside"), (~inside, "white", "outside"):
        if where.any():
            ax.plot(x[where], y[where], linestyle="", markerfacecolor=face, markeredgewidth=0.7, **look)
            face = "black" if side == "inside" else face
            key(ax, f"{side} the theorem", linestyle="", marker="o", markersize=3, markerfacecolor=face)


def hatch(ax: Axes, cells: np.ndarray, kind: str, meaning: str) -> None:
    """Cover the flagged `cells` [row, column], which are unit squares about whole numbers."""
    from matplotlib.collections import PolyCollection

    if cells.any():
        squares = np.argwhere(cells.T)[:, None] + np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
        look: dict[str, Any] = {
            "facecolor": "white",
            "edgecolor": "0.4",
            "hatch": HATCHES[kind],
            "linewidth": 0,
        }
        ax.add_collection(PolyCollection(list(squares), gid=kind, zorder=0.9, **look))
        area_key(ax, meaning, **look)


def key(ax: Axes, meaning: str, **look: Any) -> None:
    """An entry of the legend for a kind of mark. It lives on the axes, so a later `ax.legend()` keeps it."""
    from matplotlib.lines import Line2D

    if meaning not in ax.get_legend_handles_labels()[1]:
        look.setdefault("color", "black")
        ax.add_line(Line2D([], [], label=meaning, gid=_KEY, in_layout=False, **look))


def area_key(ax: Axes, meaning: str, **look: Any) -> None:
    from matplotlib.patches import Rectangle

    if meaning not in ax.get_legend_handles_labels()[1]:
        ax.add_artist(Rectangle((np.nan, np.nan), 0, 0, label=meaning, gid=_KEY, in_layout=False, **look))


def band_key(ax: Axes, count: int, partial: bool) -> None:
    if count > 1:
        meaning = "middle 80% of seeds" if partial else f"middle 80% of {count:,} seeds"
        area_key(ax, meaning, facecolor="black", alpha=0.18, linewidth=0)


def is_key(artist: Artist) -> bool:
    return artist.get_gid() == _KEY

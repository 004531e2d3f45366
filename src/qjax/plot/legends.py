"""Put a legend where it hides no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from qjax.plot import canvas, marks, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend
    from matplotlib.transforms import Bbox

_GAP = 0.03  # inches, under the horizontal axis' label
_MOST_CEDED = 0.7  # of the height of a caller's axes


def style(labels: Sequence[str], size: float, width: float = canvas.WIDTH) -> dict[str, Any]:
    """As many columns as fit `width` inches."""
    characters = int(72 * width / (0.56 * size))
    columns = min(len(labels), max(1, characters // (text.longest(labels) + 8)))
    spacing = {"labelspacing": 0.3, "columnspacing": 1.2, "handletextpad": 0.5, "borderaxespad": 0}
    return {"ncols": columns, "fontsize": size, "frameon": False, "handlelength": 2.4, **spacing}


def add(ax: Axes, handles: Sequence[Any] | None = None) -> None:
    """Of `handles`, or of everything labelled so far.

    A new figure grows to hold it below the axes. A caller's axes hold it inside if a place there is free.
    """
    handles = handles or sorted(ax.get_legend_handles_labels()[0], key=marks.is_key)
    if not handles:
        return
    figure = canvas.figure_of(ax)
    if canvas.is_own(ax):
        grow(figure, ax.get_legend(), -1)
        grow(figure, _below(ax, handles, figure.transFigure, canvas.WIDTH))
        return
    _cede(ax, -getattr(ax.get_legend(), "ceded", 0))
    inside = ax.legend(handles=handles, fontsize=canvas.small(ax), loc="best")
    if _hides_data(ax, inside.get_window_extent()):
        key: Any = _below(ax, handles, ax.transAxes, ax.bbox.width / figure.dpi)
        if figure.get_layout_engine() is None:  # an engine would make the room itself
            box = key.get_window_extent()
            needed = max(box.height, ax.figure.bbox.y0 - box.y0) + _GAP * figure.dpi
            key.ceded = min(needed, _MOST_CEDED * ax.bbox.height) / ax.figure.bbox.height
            _cede(ax, key.ceded)


def grow(figure: Figure, key: Legend | None, sign: int = 1) -> None:
    if key is not None:
        figure.set_figheight(figure.get_figheight() + sign * key.get_window_extent().height / figure.dpi)


def _below(ax: Axes, handles: Sequence[Any], centred_in: Any, width: float) -> Legend:
    from matplotlib import transforms

    figure, labels = canvas.figure_of(ax), ax.xaxis.get_tightbbox()
    drop = (ax.bbox.y0 - labels.y0) / figure.dpi if labels else 0
    under = transforms.offset_copy(ax.transAxes, figure, y=-drop - _GAP)
    anchor = transforms.blended_transform_factory(centred_in, under)
    look = style([str(handle.get_label()) for handle in handles], canvas.small(ax), width)
    return ax.legend(handles=handles, loc=9, bbox_to_anchor=(0.5, 0), bbox_transform=anchor, **look)


def _cede(ax: Axes, height: float) -> None:
    """Raise the bottom of the axes by a share of the figure, as a colour bar takes its room from them."""
    if height:
        left, bottom, width, whole = ax.get_position(original=True).bounds
        ax.set_position((left, bottom + height, width, whole - height))
        ax.set_in_layout(True)  # set_position takes them out of a later layout


def _hides_data(ax: Axes, box: Bbox) -> bool:
    """Or is too large for the axes."""
    from matplotlib.collections import QuadMesh
    from matplotlib.path import Path

    if box.width > ax.bbox.width or box.height > ax.bbox.height:
        return True
    if any(isinstance(each, QuadMesh) or each.get_hatch() for each in ax.collections):  # a map fills its axes
        return True
    shapes = [(line.get_transform(), line.get_path(), False) for line in ax.lines]
    shapes += [(each.get_transform(), path, True) for each in ax.collections for path in each.get_paths()]
    for transform, path, filled in shapes:
        points = transform.transform(path.vertices)
        points = points[np.isfinite(points).all(1)]
        if len(points) and (box.count_contains(points) or Path(points).intersects_bbox(box, filled)):
            return True
    return False

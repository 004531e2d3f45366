"""A figure one column wide: its scales, title and file.

Sizes are set on the artists, never in matplotlib's settings. Text follows the size of the axes' own label,
so axes that are passed in keep their owner's style.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from qjax.plot import marks, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colorbar import Colorbar
    from matplotlib.figure import Figure

WIDTH = 3.4  # inches
SMALL = 7  # points
_OWN = "qjax"


def panels(height: float, rows: int = 1, columns: int = 1) -> list[Axes]:
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=(WIDTH, height), dpi=150, layout="constrained")
    for ax in figure.subplots(rows, columns, squeeze=False).flat:
        ax.set_gid(_OWN)
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(which="both", labelsize=SMALL, pad=2)
        for axis in ax.xaxis, ax.yaxis:
            axis.label.set_fontsize(SMALL + 1)
            axis.get_offset_text().set_fontsize(SMALL)
            axis.labelpad = 2
    return figure.axes


def axes(ax: Any, height: float = 2.4) -> Axes:
    """`ax`, or those of a new figure."""
    from matplotlib.axes import Axes

    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(f"ax must be matplotlib Axes or None, not a {type(ax).__name__}")
    return panels(height)[0] if ax is None else ax


def is_own(ax: Axes) -> bool:
    """Whether its figure was made here, and so may be resized."""
    return ax.get_gid() == _OWN


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure  # through a subfigure, if there is one


def small(ax: Axes) -> float:
    """The size of the text in legends and notes."""
    return max(SMALL, float(ax.xaxis.label.get_fontsize()) * SMALL / (SMALL + 1))


def log_ticks(axis: Any, low: float, high: float) -> None:
    """Plain numbers on a short axis, where matplotlib would write 3×10⁰ or label one tick."""
    from matplotlib import ticker

    axis.set_minor_formatter(ticker.NullFormatter())
    if high / low < (100 if axis.axis_name == "y" else 40):
        subs = (1, 2, 5) if high / low > 10 else (1, 2, 3, 5)
        even = ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
        axis.set_major_locator(ticker.LogLocator(subs=subs) if high / low > 4 else even)
        axis.set_major_formatter(lambda x, _: text.value("", int(x) if 1e3 <= x < 1e6 else float(x)))


def scale_y(ax: Axes, values: Sequence[np.ndarray], floor: float = 0, zeros: str = "mask") -> None:
    """Logarithmic, down to `floor` at most, unless a value is negative or none is positive.

    With `zeros="clip"`, a curve that reaches 0 runs off the bottom; otherwise it stops.
    """
    drawn = np.concatenate(values)
    drawn = drawn[np.isfinite(drawn)]
    if not drawn.size and not np.isfinite(ax.dataLim.y1):
        ax.set_yticks([])
    elif drawn.any() and ax.dataLim.y0 >= 0:
        low, high = drawn[drawn > 0].min(), ax.dataLim.y1
        if high < 1.2 * low:  # a level curve is not to be magnified until rounding shows
            ax.update_datalim([(1, low / 1.2), (1, high * 1.2)], updatex=False)
        ax.set_yscale("log", nonpositive=zeros)
        ax.margins(y=0.08)
        if low < floor:
            ax.set_ylim(floor, high * (high / floor) ** 0.08)
        log_ticks(ax.yaxis, *ax.get_ylim())


def slant(ax: Axes, labels: Collection[str]) -> None:
    """Turn the horizontal tick labels if they would touch."""
    room = ax.bbox.width / figure_of(ax).dpi * 72 / (0.65 * small(ax))  # in characters
    if len(labels) * (text.longest(labels) + 1) > room:
        for label in ax.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")


def colour_bar(ax: Axes, image: Any, label: str, **options: Any) -> Colorbar:
    bar = ax.figure.colorbar(image, ax=ax, pad=0.03, **options)
    bar.set_label(text.as_text(label, 32), fontsize=ax.xaxis.label.get_fontsize())
    bar.ax.tick_params(which="both", labelsize=small(ax))
    bar.ax.yaxis.get_offset_text().set_fontsize(small(ax))
    return bar


def heading(title: str, partial: bool, width: int = 44) -> str:
    return text.as_text(f"{text.PARTIAL}\n{title}" if partial else title, width)


def entitle(ax: Axes, title: str, partial: bool = False) -> None:
    """With nothing to say, it keeps the title that is there, but clear of the marks on the top edge."""
    label = heading(title, partial) or ax.get_title()
    ax.set_title(label, fontsize=ax.xaxis.label.get_fontsize(), pad=5 + marks.edge_height(ax))


def save(drawn: Axes | Figure, path: str | os.PathLike[str]) -> None:
    """Save a figure, or that of some axes, at 300 dpi. A PDF embeds TrueType fonts, as publishers ask."""
    import matplotlib

    with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
        drawn.figure.figure.savefig(path, dpi=300)

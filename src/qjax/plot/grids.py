"""The values and the greedy policy of a Q table, on a grid of states."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from qjax import checks
from qjax.analysis import reading
from qjax.plot import canvas, legends, marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Steps in (column, row), with row 0 at the top.
_STEPS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
_ORDERS = {
    "grid_world": ("up", "down", "left", "right"),
    "FrozenLake": ("left", "down", "right", "up"),
    "CliffWalking": ("up", "right", "down", "left"),
}
_MOST_NUMBERED = 6  # columns; with more, a cell has no room for its value


def grid_values(
    q: Any,
    shape: tuple[int, int],
    moves: str | Sequence[str],
    ax: Axes | None = None,
    *,
    active: Any = None,
    tolerance: float = 1e-6,
) -> Axes:
    """Colour V = max_a Q on a grid, with an arrow for each greedy action and a bar for each forbidden one.

    Args:
        q: a table [s, a], where s = row · columns + column. -inf forbids an action.
        shape: (rows, columns).
        moves: "grid_world", "FrozenLake" or "CliffWalking"; or "up", "down", "left" or "right" by action.
        active: `problem.active`, so that states in which no policy acts are shown as idle. By default the
            pairs that are not NaN.
        tolerance: actions tie if they are this close to the best, as a share of the largest |V|.
    """
    steps = _steps(moves)
    rows, columns = checks.shaped("shape", checks.whole("shape", shape, 1, 10**4), (2,)).tolist()
    q = checks.shaped("q", checks.numbers("q", q), (rows * columns, len(steps)))
    active = (
        ~np.isnan(q) if active is None else checks.shaped("active", checks.flags("active", active), q.shape)
    )
    tolerance = checks.scalar("tolerance", tolerance, checks.non_negative)

    allowed = active & (q != -np.inf)
    idle = ~allowed.any(1)
    value = np.where(allowed, q, -np.inf).max(1)
    known = np.isfinite(value)
    greedy = allowed & known[:, None] & (q >= value[:, None] - tolerance * abs(value[known]).max(initial=0))

    wide = columns > 1.5 * rows
    ax = canvas.axes(ax, height=3.3 * rows / columns + 0.55 if wide else min(2.8 * rows / columns, 4))
    cells = np.ma.masked_invalid(value.reshape(rows, columns))
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    image = ax.pcolormesh(*edges, cells, cmap="cividis", edgecolors="white", linewidth=0.3)
    if known.any():
        canvas.colour_bar(ax, image, "V", location="top" if wide else "right", aspect=30)
    marks.hatch(ax, idle.reshape(rows, columns), "absent", "idle state")
    marks.hatch(ax, (~idle & ~known).reshape(rows, columns), "diverged", "diverged")

    centres = np.stack(np.divmod(np.arange(len(q)), columns)[::-1], 1)
    ink = np.where(image.to_rgba(cells).reshape(-1, 4)[:, 1] < 0.5, "white", "black")
    numbered = columns <= _MOST_NUMBERED and rows <= _MOST_NUMBERED
    for state in np.flatnonzero(known & numbered):
        label = f"{value[state]:.{2 if abs(value[state]) < 1 else 3}g}".replace("-", "−")
        x, y = centres[state]
        ax.text(x, y, label, color=ink[state], ha="center", va="center", fontsize=canvas.small(ax))
    _arrows(ax, centres, steps, greedy, ink, start=0.3 if numbered else 0)
    _bars(ax, centres, steps, ~allowed & known[:, None], ink)
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), xticks=[], yticks=[], aspect="equal")
    ax.spines[:].set_visible(False)
    legends.add(ax)
    return ax


def _steps(moves: str | Sequence[str]) -> np.ndarray:
    order = _ORDERS.get(moves, ()) if isinstance(moves, str) else list(moves)
    if not order or not set(order) <= set(_STEPS):
        raise ValueError(
            f"moves is {moves!r}; it must be one of {reading.listed(_ORDERS)}, "
            f"or a sequence with one of {reading.listed(_STEPS)} for each action"
        )
    return np.array([_STEPS[move] for move in order])


def _arrows(
    ax: Axes, centres: np.ndarray, steps: np.ndarray, greedy: np.ndarray, ink: np.ndarray, start: float
) -> None:
    """From `start` to near the cell's edge. Beside a number there is room for the head alone."""
    states, actions = np.nonzero(greedy)
    if len(states):
        tails, lengths = centres[states] + start * steps[actions], (0.45 - start) * steps[actions]
        head: dict[str, Any] = {
            "width": 0.05,
            "headwidth": 4.5,
            "headlength": 3 if start else 4,
            "headaxislength": 3 if start else 4,
        }
        units: dict[str, Any] = {"units": "xy", "angles": "xy", "scale_units": "xy", "scale": 1}
        ax.quiver(*tails.T, *lengths.T, color=ink[states], **head, **units)


def _bars(ax: Axes, centres: np.ndarray, steps: np.ndarray, forbidden: np.ndarray, ink: np.ndarray) -> None:
    from matplotlib.collections import LineCollection

    states, actions = np.nonzero(forbidden)
    if len(states):
        middles, across = centres[states] + 0.41 * steps[actions], 0.25 * steps[actions, ::-1]
        ends = np.stack([middles - across, middles + across], 1)
        ax.add_collection(
            LineCollection(list(ends), colors=ink[states].tolist(), linewidths=1.5, gid="forbidden")
        )
        marks.key(ax, "forbidden action", linewidth=1.5)

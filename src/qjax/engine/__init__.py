"""The nested loops, the back ends that run their steps, and the measuring between inner loops."""

from qjax.engine.outputs import Grid, Run
from qjax.engine.solvers import solve, solve_grid

__all__ = ["Grid", "Run", "solve", "solve_grid"]

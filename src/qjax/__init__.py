"""A JAX sweep engine for studying Q-learning."""

from qjax import exact, plot, problems, rules, theory
from qjax.engine import Grid, Run, solve, solve_grid
from qjax.problems import Problem
from qjax.sampling import Path, sample
from qjax.sweeping import sweep

__all__ = [
    "Grid",
    "Path",
    "Problem",
    "Run",
    "exact",
    "plot",
    "problems",
    "rules",
    "sample",
    "solve",
    "solve_grid",
    "sweep",
    "theory",
]

"""A JAX sweep engine for studying Q-learning."""

from qjax import exact, metrics, plot, problems, rules, testing, theory
from qjax.engine import Grid, Run, solve, solve_grid
from qjax.options import Axis
from qjax.problems import Problem, features
from qjax.sampling import Path, sample
from qjax.sweeping import sweep

__all__ = [
    "Axis",
    "Grid",
    "Path",
    "Problem",
    "Run",
    "exact",
    "features",
    "metrics",
    "plot",
    "problems",
    "rules",
    "sample",
    "solve",
    "solve_grid",
    "sweep",
    "testing",
    "theory",
]

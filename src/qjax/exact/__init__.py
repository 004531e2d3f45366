"""Exact answers in float64, on the host, with no simulation."""

from qjax.exact.answers import (
    approximation_error,
    mixing_time,
    optimal_q,
    policy_value,
    project,
    smallest_eigenvalue,
    stationary,
)
from qjax.exact.constants import Reference, reference
from qjax.exact.linear import TooCostly
from qjax.exact.model import Model

__all__ = [
    "Model",
    "Reference",
    "TooCostly",
    "approximation_error",
    "mixing_time",
    "optimal_q",
    "policy_value",
    "project",
    "reference",
    "smallest_eigenvalue",
    "stationary",
]

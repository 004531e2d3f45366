"""The theory of Chen, Clarke and Maguluri, in float64 on the host: bounds, fixed points and exact moments."""

from qjax.theory.conditions import Check, check
from qjax.theory.drift import Drift, negative_drift
from qjax.theory.finite_sample import Bounds, bounds, inner_loop_bound
from qjax.theory.iteration import NoiseFree, noise_free
from qjax.theory.limits import (
    CoupledPoint,
    FixedPoint,
    coupled_bound,
    coupled_fixed_point,
    fixed_points,
    regularized_fixed_point,
)
from qjax.theory.moments import Moments, inner_loop_moments
from qjax.theory.planner import Plan, plan

__all__ = [
    "Bounds",
    "Check",
    "CoupledPoint",
    "Drift",
    "FixedPoint",
    "Moments",
    "NoiseFree",
    "Plan",
    "bounds",
    "check",
    "coupled_bound",
    "coupled_fixed_point",
    "fixed_points",
    "inner_loop_bound",
    "inner_loop_moments",
    "negative_drift",
    "noise_free",
    "plan",
    "regularized_fixed_point",
]

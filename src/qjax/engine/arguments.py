"""From the arguments of `solve`, `solve_grid` and `sweep` to a job."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax import checks
from qjax.engine import backends, measure
from qjax.engine.job import Job, Lanes
from qjax.problems.problem import Problem, require_problem
from qjax.pytrees import Array
from qjax.rules.catalogue import resolve

discounts = checks.or_traced(checks.discounts)
stepsizes = checks.or_traced(checks.positive)


def lengths(name: str, value: Any) -> Array:
    if not checks.is_traced(value):
        return checks.inner_lengths(name, value)
    value = jnp.asarray(value)
    if not jnp.issubdtype(value.dtype, jnp.integer):
        raise TypeError(f"{name} is traced with dtype {value.dtype}; it must be an integer")
    return value


def float_type() -> np.dtype:
    """float32, or float64 where JAX has it enabled."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def build_job(
    problem: Problem, stepsize: Array, gamma: Array, *, rule: Any, radius: Any, theta0: Any, backend: Any
) -> Job:
    """A job with a lane for each stepsize and γ of two checked vectors, γ varying fastest."""
    require_problem(problem)
    rule = resolve(rule, radius)
    theta0 = problem.as_weights("theta0", theta0).astype(float)
    row, column = np.indices((len(stepsize), len(gamma)), np.int32).reshape(2, -1)
    # Concrete values are still float64 here, which 1 − γ needs when γ is near 1.
    scale = problem.reward_scale / (1 - gamma)
    if not checks.is_traced(scale):
        largest = float(np.finfo(float_type()).max) / measure.DIVERGENCE
        checks.require(
            "ρ/(1−γ) at gamma", scale, scale < largest, f"under {largest:.3g}; rescale the rewards"
        )
    rules = jax.tree.map(lambda field: field * np.ones(len(row)), rule)
    lanes = Lanes(rules, gamma[column].astype(float), stepsize[row].astype(float), scale[column])
    return Job(problem, lanes, theta0, None, backends.choose(backend, problem, rule), native=False)

"""From the arguments of `solve`, `solve_grid` and `sweep` to a job."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax import checks, devices, metrics, theory
from qjax.engine import backends
from qjax.engine.job import Job, Lanes
from qjax.engine.seeds import should_walk_together
from qjax.exact import Model, Reference
from qjax.options import Axis
from qjax.problems.problem import Problem, require_problem
from qjax.pytrees import Array
from qjax.rules.protocol import Rule
from qjax.sampling import paths
from qjax.theory.backups import DIVERGENCE

discounts = checks.or_traced(checks.discounts)
stepsizes = checks.or_traced(checks.positive)


def lengths(name: str, value: Any) -> Array:
    if not checks.is_traced(value):
        return checks.inner_lengths(name, value)
    value = jnp.asarray(value)
    if not jnp.issubdtype(value.dtype, jnp.integer):
        raise TypeError(f"{name} is traced with dtype {value.dtype}; it must be an integer")
    return value


def split_schedule(stepsize: Any) -> tuple[Any, Any]:
    """A schedule given as the stepsize is that schedule times a stepsize of 1."""
    return (1.0, stepsize) if callable(stepsize) else (stepsize, None)


def float_type() -> np.dtype:
    """float32, or float64 where JAX has it enabled."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def rule_axes(rule: Rule) -> dict[str, np.ndarray]:
    """The swept fields of a checked rule, in order."""
    axes: dict[str, np.ndarray] = {}
    for leaf in jax.tree.leaves(rule):
        if isinstance(leaf, Axis):
            if leaf.name in axes or leaf.name in metrics.RESERVED:
                raise ValueError(f"the axis name {leaf.name!r} is taken; pass Axis(values, name=...)")
            axes[str(leaf.name)] = leaf.values
    return axes


def require_one_run(rule: Rule, instead: str) -> None:
    if swept := rule_axes(rule):
        raise ValueError(f"{next(iter(swept))} is an Axis, but solve makes one run; use {instead}")


def build_job(
    problem: Problem,
    rule: Rule,
    stepsize: Array,
    gamma: Array,
    theta0: Any,
    backend: Any,
    K: Array = None,
    seeds: int = 1,
) -> Job:
    """A job with a lane for each stepsize, γ and value of the rule's axes, the last varying fastest.

    `stepsize` is [stepsize, 1], or [stepsize, gamma] if it depends on γ. The values of K and the number of
    seeds decide only how the job is run.
    """
    require_problem(problem)
    theta0 = rule.prepare(problem, theta0)
    leaves, structure = jax.tree.flatten(rule)
    swept = {i: leaf.values for i, leaf in enumerate(leaves) if isinstance(leaf, Axis)}
    shape = len(stepsize), len(gamma), *map(len, swept.values())
    row, column, *others = np.indices(shape, np.int32).reshape(len(shape), -1)
    # Concrete values are still float64 here, which 1 − γ needs when γ is near 1.
    scale = problem.reward_scale / (1 - gamma)
    if not checks.is_traced(scale):
        largest = float(np.finfo(float_type()).max) / DIVERGENCE
        checks.require(
            "ρ/(1−γ) at gamma", scale, scale < largest, f"under {largest:.3g}; rescale the rewards"
        )
    lanes = Lanes(
        gamma=gamma[column].astype(float),
        stepsize=stepsize[row, column % stepsize.shape[1]].astype(float),
        scale=scale[column],
        column=column,
        fields={i: values[index] for (i, values), index in zip(swept.items(), others, strict=True)},
    )
    rule = jax.tree.unflatten(structure, [np.float64(0) if i in swept else x for i, x in enumerate(leaves)])
    on_cpu = devices.on_cpu()
    job = Job(
        problem, paths.tables(problem, rule.sampling, on_cpu), rule, lanes, theta0, None, (), "scan", on_cpu
    )
    longest = None if K is None or checks.is_traced(K) else int(K.max())
    job = dataclasses.replace(job, walk_together=should_walk_together(job, longest, seeds))
    alike = job.n_lanes // stepsize.size
    return backends.choose(backend, job, longest, seeds, alike)


def measured(job: Job, reference: Reference, named: tuple[tuple[str, metrics.Metric], ...]) -> Job:
    """The job with its error, terms and metrics measured."""
    lanes = job.lanes
    if any(metric is metrics.fixed_point_distance for _, metric in named):
        lanes = dataclasses.replace(lanes, fixed_point=_fixed_points(job))
    return dataclasses.replace(job, lanes=lanes, reference=reference, metrics=named)


def _fixed_points(job: Job) -> np.ndarray:
    """[pair, lane]: where the noise-free iteration ends, at the rule's radius if it truncates."""
    if checks.is_traced(job.problem, job.lanes.gamma, job.rule, job.theta0):
        raise TypeError("the metric fixed_point_distance needs a concrete problem, gamma, rule and theta0")
    model = Model(job.problem)
    truncates = type(job.rule).estimate is not Rule.estimate
    radii: Any = getattr(job.rule_with(job.lanes.fields), "radius", None) if truncates else None
    theta0 = job.theta0 if type(job.rule).table is Rule.table else None

    @functools.cache
    def table(gamma: float, radius: float | None) -> np.ndarray:
        run = theory.noise_free(model, gamma, theta0=theta0, radius=radius)
        if run.outcome != "converged":
            raise ValueError(
                f"the metric fixed_point_distance is not defined at gamma = {gamma:g}: "
                f"the noise-free iteration is {run.outcome}"
            )
        return np.where(model.allowed, run.q, 0).ravel()

    return np.stack([table(*setting) for setting in np.broadcast(job.lanes.gamma, radii)], 1)

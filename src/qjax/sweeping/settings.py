"""Everything that fixes a sweep's numbers, its seeds and axis values aside, as names and values in text.

A folder refuses a sweep that gives a name another value.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import xarray as xr

from qjax.engine import arguments, conformance
from qjax.engine.job import Job
from qjax.exact import Model
from qjax.options import Axis, Options
from qjax.problems.files import netcdf
from qjax.problems.problem import to_flat
from qjax.rules.synchronous_protocol import AsEngineRule
from qjax.sweeping.tasks import Task


def of(todo: list[Task], jobs: list[Job]) -> dict[str, str]:
    first = todo[0]
    axes = {**first.names, **first.axes}
    settings = {
        "the axes": ", ".join(
            f"{dim} by label" if np.asarray(axes[dim]).dtype.kind == "U" else dim
            for dim in ("rule", "problem", "stepsize", "gamma", "K")
            if dim in axes
        ),
        "precision": arguments.float_type().name,
        "the metrics": ", ".join(sorted(dict(jobs[0].metrics))),
        "the problem's shape": repr(first.model.problem),
    }
    digests = {model: _digest(arrays) for model, arrays in _flat_problems(todo)}
    for task, job in zip(todo, jobs, strict=True):
        rule, problem = (
            f"the {dim} {task.names[dim]!r}" if dim in task.names else f"the {dim}"
            for dim in ("rule", "problem")
        )
        if rule not in settings:
            settings[rule] = describe(task.rule)
            settings[f"the start and fields of {rule}"] = _digest(
                [job.theta0, [leaf for leaf in jax.tree.leaves(task.rule) if not isinstance(leaf, Axis)]]
            )
            bare = dataclasses.replace(job, metrics=())
            settings[f"the code of {rule}"] = (
                _code(bare) if any(map(_is_users, _parts(task.rule))) else "built in"
            )
            for name, metric in job.metrics:
                alone = dataclasses.replace(job, metrics=((name, metric),))
                settings[f"the metric {name!r} of {rule}"] = (
                    _code(alone) if _is_users(metric) else metric.__name__
                )
        at = f" at gamma = {task.gamma[0]:.12g}" if task.own_problem else ""
        settings["a problem for each gamma"] = str(task.own_problem)
        settings[problem + at] = digests[task.model]
        for name, axis in {"stepsize": task.stepsize, "K": getattr(task.timeline, "K", None)}.items():
            if axis and axis.by_name:
                for (i, j), value in np.ndenumerate(axis.values):
                    settings[
                        f"{name} {axis.labels[i].item()!r} on {problem} at gamma = {task.gamma[j]:.12g}"
                    ] = f"{value:.9g}"
    return settings


def problems(todo: list[Task]) -> dict[str, xr.Dataset]:
    """Each distinct problem, by the digest that stands for it in the settings."""
    return {_digest(arrays): netcdf.dataset(arrays) for _, arrays in _flat_problems(todo)}


def describe(value: Any) -> str:
    if isinstance(value, AsEngineRule):
        return describe(value.rule)
    if isinstance(value, Options):
        fields = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
        return (
            f"{type(value).__name__}({', '.join(f'{k}={describe(v)}' for k, v in fields if v is not None)})"
        )
    if isinstance(value, Axis):
        return f"Axis({value.name})"
    if isinstance(value, tuple) and any(map(callable, value)):  # an optimiser, whose text holds addresses
        return type(value).__name__
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, Options):
        for field in dataclasses.fields(value):
            yield from _parts(getattr(value, field.name))


def _is_users(value: Any) -> bool:
    """Whether it is code whose name does not say what it does."""
    is_code = callable(value) or isinstance(value, Options)
    return is_code and not getattr(value, "__module__", "").startswith("qjax.")


def _code(job: Job) -> str:
    return f"what JAX traces as {_digest(conformance.traced(job))}"


def _flat_problems(todo: list[Task]) -> Iterator[tuple[Model, dict[str, np.ndarray]]]:
    for model in dict.fromkeys(task.model for task in todo):
        yield model, to_flat(model.problem)


def _digest(tree: Any) -> str:
    digest = hashlib.sha256()
    for leaf in map(np.asarray, jax.tree.leaves(tree)):
        # Another machine may build the same problem with other last digits.
        digest.update((leaf.astype(np.float32) + 0 if leaf.dtype.kind == "f" else leaf).tobytes())
        digest.update(str(leaf.shape).encode())
    return digest.hexdigest()[:16]

"""Label a sweep's arrays, and set the theorem's bounds beside them."""

from __future__ import annotations

import dataclasses
from importlib import metadata
from typing import Any

import jax
import numpy as np
import xarray as xr

from qjax import theory
from qjax.engine.job import Job
from qjax.exact import Model, TooCostly
from qjax.rules.catalogue import has_terms
from qjax.rules.protocol import Rule

VERSION = metadata.version("qjax-rl")
SETTINGS = ("stepsize", "gamma", "K")
RUNS = ("seed", *SETTINGS)


def theory_part(model: Model, rule: Any, theta0: np.ndarray, coords: dict[str, np.ndarray]) -> xr.Dataset:
    """The bounds, and where the theorem holds. What is too costly is left out, with the reason."""
    shape = tuple(len(coords[name]) for name in SETTINGS)
    if not has_terms(rule):
        reason = f"the theorem is not about the rule {rule.name}"
        return xr.Dataset({"in_theorem": (SETTINGS, np.zeros(shape, bool))}, attrs={"failed": reason})
    stepsize, gamma, K, t = np.ix_(*(coords[name] for name in (*SETTINGS, "t")))
    try:
        bounds = theory.bounds(
            model, gamma=gamma, stepsize=stepsize, K=K, T=t, theta0=theta0, radius=rule.radius
        )
    except TooCostly as reason:
        return xr.Dataset(attrs={"omitted": f"the bounds are left out: {reason}"})

    def over_t(values: np.ndarray) -> tuple[Any, np.ndarray]:
        return (*SETTINGS, "t"), np.broadcast_to(values, (*shape, t.size)).copy()

    def fixed(values: np.ndarray) -> tuple[Any, np.ndarray]:
        return SETTINGS, np.broadcast_to(values, (*shape, 1))[..., 0].copy()

    variables = {
        "E1_bound": over_t(bounds.E1),
        "E2_bound": fixed(bounds.E2),
        "E3_bound": fixed(bounds.E3),
        "E4_bound": fixed(bounds.E4),
        "bound": over_t(bounds.total),
        "vacuous": over_t(bounds.vacuous),
        "radius": fixed(bounds.radius),
        "in_theorem": fixed(bounds.in_theorem),
    }
    return xr.Dataset(variables, attrs={"failed": "; ".join(bounds.failed)})


def dataset(
    results: dict[str, np.ndarray], bounds: xr.Dataset, coords: dict[str, np.ndarray], job: Job, rule: Rule
) -> xr.Dataset:
    """`results` holds arrays [seed, lane, K, t or d]."""
    shape = tuple(len(coords[name]) for name in RUNS)
    variables = {
        name: ((*RUNS, "feature" if name == "weights" else "t"), results[name].reshape(*shape, -1))
        for name in ("error", "E1", "E2", "E3", "E4", "diverged", "weights")
        if name in results
    }
    fields = {field.name: getattr(rule, field.name) for field in dataclasses.fields(rule)}
    attrs = {
        "problem": repr(job.problem),
        "rule": rule.name,
        **{f"rule_{name}": value for name, value in fields.items() if isinstance(value, float)},
        "T": len(coords["t"]) - 1,
        "backend": job.backend,
        **bounds.attrs,
        "qjax_version": VERSION,
        "jax_version": jax.__version__,
    }
    samples = ("K", "t"), np.outer(coords["K"], coords["t"])
    theta0 = "feature", job.theta0
    return xr.Dataset(
        {**variables, **bounds.data_vars, "theta0": theta0}, {**coords, "samples": samples}, attrs
    )

"""`sweep`: the grid of `solve_grid`, run from the host."""

from __future__ import annotations

import dataclasses
import math
import warnings
from typing import Any

import numpy as np
import xarray as xr

from qjax import checks, exact
from qjax.engine import arguments, measure
from qjax.problems.problem import Problem
from qjax.rules.catalogue import resolve
from qjax.rules.protocol import Rule
from qjax.sweeping import labels, parts, workers


def sweep(
    problem: Problem,
    *,
    gamma: Any,
    stepsize: Any,
    K: Any,
    T: int,
    seeds: Any,
    rule: Rule | str = "truncated_target",
    theta0: Any = None,
    radius: float | None = None,
    backend: str = "auto",
    progress: bool = True,
) -> xr.Dataset:
    """Run every combination of seed, stepsize, γ and K on all cores, and return labelled results.

    `seeds` is a count or a sequence. Seed n follows the path of `jax.random.key(n)` in every cell.
    The other arguments are those of `solve`, with a sequence allowed for `gamma`, `stepsize` and `K`.

    >>> from qjax.problems import two_state
    >>> ds = sweep(two_state(), gamma=[0.5, 0.9], stepsize=0.01, K=[10, 1000], T=20, seeds=4, progress=False)
    >>> dict(ds.E3.sizes)
    {'seed': 4, 'stepsize': 1, 'gamma': 2, 'K': 2, 't': 21}
    """
    coords = {
        "stepsize": _axis("stepsize", stepsize, checks.positive),
        "gamma": _axis("gamma", gamma, checks.discounts),
        "K": _axis("K", K, checks.inner_lengths),
    }
    T, seeds, rule = checks.count("T", T, 0, checks.MAX_T), _seeds(seeds), resolve(rule, radius)
    model = exact.Model(problem)
    cells = math.prod(map(len, coords.values()))
    size = (
        len(seeds) * (21 * (T + 1) + 4 * problem.n_features) * arguments.float_type().itemsize // 4 + 40 * T
    ) * cells
    checks.fits_in_memory(
        f"the results of {len(seeds):,} seeds × {cells:,} settings with T = {T:,}", size, "split the sweep"
    )
    coords |= {"seed": np.asarray(seeds), "t": np.arange(T + 1)}
    job = arguments.build_job(
        model.problem,
        coords["stepsize"],
        coords["gamma"],
        rule=rule,
        radius=None,
        theta0=theta0,
        backend=backend,
    )
    job = dataclasses.replace(job, reference=exact.reference(model, coords["gamma"]))

    runner = workers.Runner(
        job, parts.plan(job, len(seeds), workers.available()), coords["seed"], coords["K"], T
    )

    def label() -> xr.Dataset:
        """The Dataset, around the arrays that the workers are filling."""
        results = dict(runner.results)
        if measure.measures_terms(job):
            results["E1"] = np.broadcast_to(
                runner.value_iteration_error()[:, None], results["error"].shape
            ).copy()
        return labels.dataset(results, labels.theory_part(model, rule, job.theta0, coords), coords, job, rule)

    dataset = runner.run(progress, meanwhile=label)
    if "omitted" in dataset.attrs:
        warnings.warn(dataset.attrs["omitted"], stacklevel=2)
    return dataset


def _axis(name: str, value: Any, check: checks.Check) -> np.ndarray:
    values = checks.axis(name, value, check)
    first = np.isin(np.arange(len(values)), np.unique(values, return_index=True)[1])
    checks.require(name, values, first, "different from the values before it")
    return values


def _seeds(seeds: Any) -> Any:
    """A count stays a range until the size of the job has been checked."""
    if isinstance(seeds, range) and len(seeds):
        checks.whole("the ends of seeds", [seeds[0], seeds[-1]], 0, checks.MAX_SEED)
        return seeds
    if checks.numbers("seeds", seeds).ndim == 0:
        return range(checks.count("seeds", seeds, 1, checks.MAX_SEED + 1))
    return _axis("seeds", seeds, lambda name, value: checks.whole(name, value, 0, checks.MAX_SEED))

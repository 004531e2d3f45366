"""`sweep`: the grid of `solve_grid`, run from the host."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from tqdm import tqdm

from qjax import checks, exact
from qjax.engine import arguments, terms
from qjax.engine.job import Job
from qjax.metrics import resolve as resolve_metrics
from qjax.rules import catalogue
from qjax.sweeping import joining, labels, parts, tasks, workers
from qjax.sweeping.tasks import Task


def sweep(
    problem: Any,
    *,
    gamma: Any,
    stepsize: Any,
    K: Any,
    T: int | None = None,
    seeds: Any,
    samples: int | None = None,
    rule: Any = "truncated_target",
    theta0: Any = None,
    radius: Any = None,
    metrics: Any = (),
    backend: str = "auto",
    progress: bool = True,
) -> Any:
    """Run every combination of seed, stepsize, γ and K on all cores, and return an `xarray.Dataset`.

    Args:
        problem: a Problem; or a list, or a dict by name, of problems of one shape, for a `problem` axis;
            or a function of γ.
        stepsize, K: a number, a sequence, or a dict of labels to functions of (problem, γ).
        seeds: a count or a sequence. Seed n follows the path of `jax.random.key(n)` in every cell.
        samples: in place of T, a budget that gives each K its own T = samples // K.
        rule: a rule or its name; or a dict of labels to those, for a `rule` axis. Rules whose own axes or
            numbers of weights differ come back as an `xarray.DataTree`.
        theta0: with several rules, also a dict from their labels to their own first weights.

    The other arguments are those of `solve_grid`.

    >>> from qjax.problems import two_state
    >>> ds = sweep(two_state(), gamma=[0.5, 0.9], stepsize=0.01, K=[10, 1000], T=20, seeds=4, progress=False)
    >>> dict(ds.E3.sizes)
    {'seed': 4, 'stepsize': 1, 'gamma': 2, 'K': 2, 't': 21}
    """
    stepsize, schedule = arguments.split_schedule(stepsize)
    given: dict[Any, Any] = tasks.named("rule", rule) if isinstance(rule, Mapping) else {None: rule}
    rules = {label: catalogue.resolve(each, radius, schedule) for label, each in given.items()}
    seeds, named = _seeds(seeds), resolve_metrics(metrics)
    if clash := {name for each in rules.values() for name in arguments.rule_axes(each)} & set(dict(named)):
        raise ValueError(f"{min(clash)!r} names both a metric and an axis")
    if len(rules) > 1 and (bad := [label for label in rules if "/" in label or label in ("", ".", "..")]):
        raise ValueError(f"rule has the label {bad[0]!r}; a label must be a name without '/'")
    todo = list(tasks.split(problem, rules, gamma, stepsize, K, T, samples))
    _require_room(todo, len(seeds), len(named))

    # Every job is built and planned before any is run: a late refusal would lose the rest.
    by_rule = isinstance(theta0, Mapping) and set(theta0) <= set(rules)
    jobs = [
        _job(task, theta0.get(task.names["rule"]) if by_rule else theta0, backend, named) for task in todo
    ]
    plans = [parts.plan(job, len(seeds), workers.available()) for job in jobs]

    total = len(seeds) * sum(task.cells // len(task.Ks) * sum(task.Ks.tolist()) * task.T for task in todo)
    with tqdm(total=total, unit=" updates", unit_scale=True, delay=0.5, disable=not progress) as bar:
        pieces = {
            task.place: _run(task, job, plan, np.asarray(seeds), bar)
            for task, job, plan in zip(todo, jobs, plans, strict=True)
        }
    for reason in {piece.attrs["omitted"] for piece in pieces.values() if "omitted" in piece.attrs}:
        warnings.warn(reason, stacklevel=2)
    return joining.join(pieces)


def _job(task: Task, theta0: Any, backend: str, named: Any) -> Job:
    job = arguments.build_job(
        task.model.problem, task.rule, task.stepsize.values, task.gamma, theta0, backend
    )
    return arguments.measured(job, exact.reference(task.model, task.gamma), named)


def _run(task: Task, job: Job, plan: parts.Plan, seeds: np.ndarray, bar: tqdm) -> xr.Dataset:
    runner = workers.Runner(job, plan, seeds, task.Ks, task.T)

    def label() -> xr.Dataset:
        """The Dataset, around the arrays that the workers are filling."""
        results = dict(runner.results)
        if terms.measured(job):
            results["E1"] = np.broadcast_to(
                runner.value_iteration_error()[:, None], results["error"].shape
            ).copy()
        return labels.dataset(task, job, seeds, results)

    return runner.run(bar.update, meanwhile=label)


def _require_room(todo: list[Task], n_seeds: int, n_metrics: int) -> None:
    cells, T = sum(task.cells for task in todo), max(task.T for task in todo)
    numbers = (5.25 + n_metrics) * (T + 1) + todo[0].model.problem.n_features
    size = cells * (n_seeds * numbers * arguments.float_type().itemsize + 40 * T)
    joined = 1 if len(todo) == 1 else 3  # joining holds copies
    what = f"the results of {n_seeds:,} seeds × {cells:,} settings with T = {T:,}"
    checks.fits_in_memory(what, joined * size, "split the sweep")


def _seeds(seeds: Any) -> Any:
    """A count stays a range until the size of the job has been checked."""
    if isinstance(seeds, range) and len(seeds):
        checks.whole("the ends of seeds", [seeds[0], seeds[-1]], 0, checks.MAX_SEED)
        return seeds
    if checks.numbers("seeds", seeds).ndim == 0:
        return range(checks.count("seeds", seeds, 1, checks.MAX_SEED + 1))
    return checks.distinct_axis(
        "seeds", seeds, lambda name, value: checks.whole(name, value, 0, checks.MAX_SEED)
    )

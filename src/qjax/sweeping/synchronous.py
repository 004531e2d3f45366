"""`synchronous.sweep`: synchronous runs, on the axes, parts and workers of every sweep."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from qjax import checks
from qjax.engine import synchronous
from qjax.engine.job import Job
from qjax.results.folder import writing
from qjax.sampling.every_pair import MAX_STEPS
from qjax.sweeping import running, tasks
from qjax.sweeping.tasks import Checkpoints, Task


def sweep(
    problem: Any,
    *,
    gamma: Any,
    steps: Any,
    seeds: Any,
    rule: Any = "q_learning",
    stepsize: Any = None,
    q0: Any = None,
    metrics: Any = (),
    per_decade: int = 40,
    out: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Any:
    """Run every combination of seed and γ on all cores, and return an `xarray.Dataset` of their errors.

    Args:
        steps: one number; or one for each γ, as a sequence, a dict by γ or a function of γ.
        stepsize: as in `solve`. Constant rates, as a sequence or a dict, make a `stepsize` axis.

    The other arguments are those of `solve` and of `qjax.sweep`.

    >>> from qjax.problems import wainwright
    >>> ds = sweep(wainwright, gamma=[0.6, 0.8], steps=[100, 1000], seeds=4, per_decade=1, progress=False)
    >>> ds.error.dims, ds.step.values.tolist()
    (('seed', 'gamma', 'step'), [0, 1, 10, 100, 1000])
    """
    rules = tasks.rules_by_label(rule, lambda each: synchronous.resolve(each, stepsize), out is not None)
    gamma = checks.distinct_axis("gamma", gamma, checks.discounts)
    ends = _steps(steps, gamma)
    shared = synchronous.checkpoints(ends, per_decade)
    constants = stepsize if synchronous.is_constant(stepsize) else tasks.NO_AXIS

    def job(task: Task, n_seeds: int) -> Job:
        last = task.timeline.totals[0]
        return synchronous.build_job(task.model.problem, task.rule, task.stepsizes, task.gamma, q0, last)

    with writing(out) as folder:
        settings, times = {"the kind of sweep": "synchronous", "per_decade": str(int(per_decade))}, []
        for each, end in zip(gamma, ends, strict=True):
            # A γ is also recorded where the others end. One that is stored keeps the checkpoints it has.
            name = f"more checkpoints at gamma = {each:.12g}"
            own = synchronous.checkpoints(np.array([end]), per_decade)
            more = json.dumps(np.setdiff1d(shared[shared < end], own).tolist())
            settings |= {
                f"steps at gamma = {each:.12g}": str(end),
                name: folder.settings.get(name, more) if folder else more,
            }
            times.append(np.union1d(own, np.array(json.loads(settings[name]), np.int64)))

        def timelines(problems: Any) -> Any:
            differ = not all(np.array_equal(time, times[0]) for time in times)
            return differ, lambda column: [Checkpoints(times[column.start])]

        todo = list(tasks.split(problem, rules, gamma, constants, timelines, synchronous.tabular))
        return running.run(
            todo, job, seeds, metrics, settings, running.How(folder, executor, workers, progress)
        )


def _steps(steps: Any, gamma: np.ndarray) -> np.ndarray:
    if isinstance(steps, Mapping):
        matches = np.isclose(gamma[:, None], checks.numbers("the keys of steps", list(steps)), 0, 1e-12)
        checks.require("gamma", gamma, matches.any(1), "a key of steps")
        steps = [list(steps.values())[i] for i in matches.argmax(1)]
    elif callable(steps):
        if not checks.takes(steps, 1):
            raise TypeError("steps must be a number, one for each gamma, or a function of gamma alone")
        steps = np.ceil(np.round(checks.numbers("steps", [steps(each) for each in gamma.tolist()]), 4))
    counts = checks.shaped("steps", checks.whole("steps", steps, 1, MAX_STEPS), (), gamma.shape)
    return np.broadcast_to(counts, gamma.shape)

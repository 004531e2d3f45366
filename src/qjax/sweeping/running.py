"""What both kinds of sweep do with their tasks: check that they fit, run what is new and label it."""

from __future__ import annotations

import dataclasses
import itertools
import logging
import shutil
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from tqdm import tqdm

from qjax import checks, exact
from qjax.engine import arguments
from qjax.engine.job import Job
from qjax.metrics import resolve as resolve_metrics
from qjax.metrics import signed_error
from qjax.results import files, joining, loading, tables
from qjax.results.folder import Folder
from qjax.sweeping import labels, parts, resuming, settings, workers
from qjax.sweeping.ledger import Entry, Ledger
from qjax.sweeping.stepping import Progress, Stepper
from qjax.sweeping.tasks import Task

_log = logging.getLogger("qjax")
_EAGER_BYTES = 2**30  # a stored result up to this size is returned in memory


@dataclasses.dataclass(frozen=True)
class How:
    """The arguments of a sweep that do not change its numbers."""

    folder: Folder | None
    executor: Any
    workers: Any
    progress: bool


def run(
    todo: list[Task],
    build: Callable[[Task, int], Job],
    seeds: Any,
    metrics: Any,
    own_settings: dict[str, str],
    how: How,
) -> Any:
    """`own_settings` are those that the tasks do not show, for a folder to hold later sweeps to."""
    seeds, folder, n_workers = _seeds(seeds), how.folder, workers.count(how.workers, how.executor)
    named = tuple(({"signed_error": signed_error} | dict(resolve_metrics(metrics))).items())
    _require_free_names(todo, dict(named), stored=folder is not None)
    size = _require_room(todo, len(seeds), len(named), folder)
    seeds = np.asarray(seeds)

    # Every job is built and planned before any is run: a late refusal would lose the rest.
    def job_of(task: Task) -> Job:
        job = parts.suited(build(task, len(seeds)), len(seeds), task.timeline.lengths)
        return arguments.measured(job, exact.reference(task.model, task.gamma), named)

    jobs = list(map(job_of, todo))
    plans = [
        parts.plan(job, len(seeds), task.timeline.lengths, n_workers)
        for task, job in zip(todo, jobs, strict=True)
    ]
    steppers = [Stepper(job, task.timeline) for task, job in zip(todo, jobs, strict=True)]

    def framed() -> list[Any]:
        return joining.by_rule(
            {task.place: labels.frame(task, job) for task, job in zip(todo, jobs, strict=True)}
        )

    if folder:  # a partial result needs its frames, so here they cannot wait for the runs
        described = own_settings | settings.of(todo, jobs)
        folder.require(described)
        frames = framed()
        folder.begin(described, frames, seeds, settings.problems(todo))

    queue, left = [], 0
    for i, (task, plan) in enumerate(zip(todo, plans, strict=True)):
        missing, under_way = resuming.remaining(i, task, steppers[i], seeds, folder)
        fresh = plan.parts(seeds, missing, task.timeline.totals)
        queue += [under_way, map(Entry, itertools.repeat(i), map(Progress, fresh))]
        left += sum(
            int(n) * steps for n, steps in zip(missing.sum((0, 1)), task.timeline.totals, strict=True)
        )
        left += sum(steppers[i].steps_left(entry.progress) for entry in under_way)

    total = len(seeds) * sum(task.steps for task in todo)
    runs = len(seeds) * sum(task.cells for task in todo)
    stored = f"; {1 - left / total:.0%} of the updates are already stored" if left < total else ""
    _log.info(
        f"{runs:,} runs of {len(seeds):,} seeds, {total:,} updates, {size / 1e6:,.1f} MB of results{stored}"
    )
    options: dict[str, Any] = {
        "unit": " updates",
        "unit_scale": True,
        "delay": 0.5,
        "disable": not how.progress,
    }
    with tqdm(total=total, initial=total - left, **options) as bar:
        ledger = Ledger(todo, [job.block for job in jobs], folder, bar.update)
        entries = itertools.chain.from_iterable(queue)
        frames = workers.run(
            entries, steppers, ledger, n_workers, how.executor, (lambda: frames) if folder else framed
        )
    for reason in {frame.attrs["omitted"] for frame in frames if "omitted" in frame.attrs}:
        warnings.warn(reason, stacklevel=3)
    result = tables.fill(
        joining.across_rules(frames), seeds, ledger.tables, lazy=bool(folder) and size > _EAGER_BYTES
    )
    return loading.with_status(result) if folder else result


def _require_free_names(todo: list[Task], metrics: Any, stored: bool) -> None:
    own_axes = {name for task in todo for name in arguments.rule_axes(task.rule)}
    if clash := own_axes & set(metrics):
        raise ValueError(f"{min(clash)!r} names both a metric and an axis")
    taken = labels.SYNCHRONOUS_NAMES if todo[0].timeline.dim == "step" else set()
    for name in *own_axes, *metrics:
        if name in taken or (stored and not files.is_free(name)):
            raise ValueError(
                f"the name {name!r} is taken here, or cannot be stored; give that metric or axis another"
            )


def _require_room(todo: list[Task], n_seeds: int, n_metrics: int, folder: Folder | None) -> float:
    """The bytes of the results, if there is room for them."""
    cells, T = sum(task.cells for task in todo), max(task.timeline.T for task in todo)
    recorded = (1.25 if todo[0].timeline.dim == "step" else 5.25) + n_metrics
    size = (
        cells
        * n_seeds
        * (recorded * (T + 1) + todo[0].model.problem.n_features)
        * arguments.float_type().itemsize
    )
    what = f"the results of {n_seeds:,} seeds × {cells:,} settings with T = {T:,}"
    frames_and_labels = cells * (48 * T + 80 * n_seeds)
    checks.fits_in_memory(
        what,
        frames_and_labels + (0 if folder else 2 * size),
        "split the sweep" if folder else "split the sweep, or pass out=",
    )
    if folder and size > (room := shutil.disk_usage(folder.path).free + folder.size):
        raise ValueError(
            f"{what} would take {size / 2**30:,.1f} GiB, and {folder.path} has room for {room / 2**30:,.1f}"
        )
    return size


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

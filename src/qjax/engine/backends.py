"""The back ends that can run a block of steps, and the choice between them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from qjax.engine import every_pair, kernel, parallel, regression, scan
from qjax.engine.job import Block, Job
from qjax.engine.twofloat import Total
from qjax.problems.problem import Problem
from qjax.rules.protocol import Rule


class Backend(NamedTuple):
    run_block: Callable[[Job, Total, Any, Block], Total]
    refusal: Callable[[Problem, Rule], str | None] = lambda *_: None  # what it needs, if it cannot run these
    laid_out: Callable[..., Job] = lambda job, *_: job  # given the last three arguments of `choose`
    # Whether, with this state, a CPU's vectors hold several lanes.
    along_lanes: Callable[[Job, Any], bool] = lambda *_: False


BACKENDS = {
    "scan": Backend(scan.run_block, along_lanes=scan.along_lanes),
    "regression": Backend(
        regression.run_block, regression.refusal, regression.laid_out, regression.along_lanes
    ),
    "parallel": Backend(parallel.run_block, parallel.refusal, parallel.laid_out),
    "kernel": Backend(kernel.run_block, kernel.refusal),  # never "auto": it has not run on a GPU
}
_SYNCHRONOUS_SCAN = Backend(every_pair.run_block, laid_out=every_pair.laid_out)


def of(job: Job) -> Backend:
    return _SYNCHRONOUS_SCAN if job.synchronous else BACKENDS[job.backend]


def choose(backend: Any, job: Job, K: int | None, seeds: int, alike: int) -> Job:
    """The job on that back end, or for "auto" on the one that suits the device and the shape.

    K is the largest, or None if it is traced. Every `alike` lanes in a row have one stepsize.
    """
    if not isinstance(backend, str) or backend not in ("auto", *BACKENDS):
        raise ValueError(f"backend is {backend!r}; it must be one of auto, {', '.join(BACKENDS)}")

    def on(name: str) -> Job:
        chosen = dataclasses.replace(job, backend=name)
        return of(chosen).laid_out(chosen, K, seeds, alike)

    def needs(name: str) -> str | None:
        return BACKENDS[name].refusal(job.problem, job.rule)

    if backend == "auto":
        fast = "regression" if job.on_cpu else "parallel"
        suits = not needs(fast) and (job.on_cpu or parallel.pays(on(fast), K, seeds))
        return on(fast if suits else "scan")
    if lack := needs(backend):
        raise ValueError(
            f"backend is {backend!r}, which needs {lack}; this is {job.rule.name} on {job.problem}"
        )
    return on(backend)

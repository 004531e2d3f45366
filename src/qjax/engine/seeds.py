"""Several seeds in one job, each in lanes of its own.

Between inner loops a CPU spends longer on dispatching an operation than on a few lanes of it. So where the
loops may be short, seeds are measured side by side, though each takes its steps alone. In a large problem
a walk waits for memory at every step, so a few seeds walk together. Synchronous seeds take all their steps
side by side.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax.engine.job import Job
from qjax.indexing import FEW_ROWS
from qjax.pytrees import Array
from qjax.sampling.simulator import Simulator
from qjax.sampling.sources import Generator

MOST_LANES = 256
_CACHED = 2**16  # numbers, in the tables and states of all the lanes
_WALKING_LANES = 8
_FEW_STATES = 1024  # up to here a walk stays in the cache, or overlaps strands of itself
_SYNCHRONOUS_LANES, _SYNCHRONOUS_SEEDS = 64, 16  # worth filling at any size; the fewest that pay


def each(job: Job, sources: Simulator | Generator, run: Callable[[Job, Any], Any]) -> Any:
    """`run` for each key of `sources`. Its results have the lanes last, and gain the seeds first."""
    lanes, keys, source = np.arange(job.n_lanes), sources.key, type(sources)
    if not job.on_cpu:
        return jax.vmap(functools.partial(run, job.select(lanes)))(sources)
    state = jax.eval_shape(job.select(lanes[:1]).first_state)
    size = side_by_side(job, state, lambda most: evenly(len(keys), most // job.n_lanes))

    def group(keys: Array) -> Any:
        return apart(size, run(job.select(lanes, size), source(keys if size > 1 else keys[0])))

    groups = jnp.pad(keys, ((0, -len(keys) % size), (0, 0))).reshape(-1, size, 2)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: len(keys)], jax.lax.map(group, groups))


def side_by_side(job: Job, state: Any, seeds_in: Callable[[int], int]) -> int:
    """How many seeds a CPU should run at once, given how many fit in some lanes. `state` is one run's."""
    if not job.shares_paths or job.differentiated or job.backend == "parallel":
        return 1
    numbers = job.problem.allowed.size + sum(leaf.size for leaf in jax.tree.leaves(state))
    lanes = min(MOST_LANES, _CACHED // numbers)
    if not job.synchronous:
        return seeds_in(max(lanes, _WALKING_LANES) if job.walk_together else lanes)
    seeds = seeds_in(max(lanes, _SYNCHRONOUS_LANES))
    return seeds if seeds >= _SYNCHRONOUS_SEEDS and job.problem.probability.shape[-1] <= FEW_ROWS else 1


def should_walk_together(job: Job, K: int | None, seeds: int) -> bool:
    """Each inner loop then transposes the seeds' tables, which only a long one pays for. K may be unknown."""
    S, A = job.problem.allowed.shape
    return job.on_cpu and not job.synchronous and seeds > 1 and S > _FEW_STATES and 4 * (K or 0) >= S * A


def evenly(total: int, most: int, multiple: int = 1) -> int:
    """The size of equal groups of up to `most`, whose number is a multiple of `multiple`."""
    return math.ceil(total / (multiple * math.ceil(total / (multiple * max(1, most)))))


def apart(seeds: int, tree: Any) -> Any:
    """From [..., lane of any seed] to [seed, ..., lane]."""
    return jax.tree.map(
        lambda x: x.reshape(*x.shape[:-1], x.shape[-1] // seeds, seeds).transpose(-1, *range(x.ndim)), tree
    )


def together(tree: Any) -> Any:
    """The reverse of `apart`."""
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1).reshape(*x.shape[1:-1], len(x) * x.shape[-1]), tree)

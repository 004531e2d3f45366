"""Several seeds in one job, each in lanes of its own.

Between inner loops a CPU spends longer on dispatching an operation than on a few lanes of it. So where the
loops may be short, seeds are measured side by side, though each takes its steps alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax.engine.job import Job
from qjax.pytrees import Array
from qjax.sampling.sources import Simulator

MOST_LANES = 256
_CACHED = 2**16  # numbers, in the tables and states of all the lanes


def each(job: Job, keys: Array, run: Callable[[Job, Simulator], Any]) -> Any:
    """`run` for each key. Its results have the lanes last, and gain the seeds as a first axis."""
    lanes = np.arange(job.n_lanes)
    if not job.on_cpu:
        return jax.vmap(lambda key: run(job.select(lanes), Simulator(key)))(keys)
    state = jax.eval_shape(job.select(lanes[:1]).first_state) if len(keys) > 1 else None
    size = evenly(len(keys), most(job, state) // job.n_lanes)

    def group(keys: Array) -> Any:
        return apart(size, run(job.select(lanes, size), Simulator(keys if size > 1 else keys[0])))

    groups = jnp.pad(keys, ((0, -len(keys) % size), (0, 0))).reshape(-1, size, 2)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: len(keys)], jax.lax.map(group, groups))


def most(job: Job, state: Any) -> int:
    """The lanes that are worth filling with seeds, or 0. `state` is that of one run."""
    if not job.on_cpu or not job.shares_paths or job.differentiated or job.backend == "parallel":
        return 0
    numbers = job.problem.allowed.size + sum(leaf.size for leaf in jax.tree.leaves(state))
    return min(MOST_LANES, _CACHED // numbers)


def evenly(total: int, most: int, multiple: int = 1) -> int:
    """The size of equal groups of up to `most`, whose number is a multiple of `multiple`."""
    return math.ceil(total / (multiple * math.ceil(total / (multiple * max(1, most)))))


def apart(seeds: int, tree: Any) -> Any:
    """From [..., lane of any seed] to [seed, ..., lane]."""
    return jax.tree.map(lambda x: x.reshape(*x.shape[:-1], -1, seeds).transpose(x.ndim, *range(x.ndim)), tree)


def together(tree: Any) -> Any:
    """The reverse of `apart`."""
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1).reshape(*x.shape[1:-1], -1), tree)

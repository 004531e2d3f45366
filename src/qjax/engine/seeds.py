"""Several seeds in one job, each in lanes of its own.

Between inner loops a CPU spends longer on dispatching an operation than on a few lanes of it. So where the
loops may be short, seeds are measured side by side, though each takes its steps alone.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine.job import Job

_MOST_LANES = 256
_CACHED = 2**16  # numbers, in the tables and states of all the lanes


def most(job: Job, state: Any) -> int:
    """The lanes that are worth filling with seeds, or 0. `state` is that of one run."""
    if not job.on_cpu or not job.shares_paths or job.differentiated or job.backend == "parallel":
        return 0
    numbers = job.problem.allowed.size + sum(leaf.size for leaf in jax.tree.leaves(state))
    return min(_MOST_LANES, _CACHED // numbers)


def evenly(total: int, most: int, multiple: int = 1) -> int:
    """The size of equal groups of up to `most`, whose number is a multiple of `multiple`."""
    return math.ceil(total / (multiple * math.ceil(total / (multiple * max(1, most)))))


def apart(seeds: int, tree: Any) -> Any:
    """From [..., lane of any seed] to [seed, ..., lane]."""
    return jax.tree.map(lambda x: x.reshape(*x.shape[:-1], -1, seeds).transpose(x.ndim, *range(x.ndim)), tree)


def together(tree: Any) -> Any:
    """The reverse of `apart`."""
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1).reshape(*x.shape[1:-1], -1), tree)

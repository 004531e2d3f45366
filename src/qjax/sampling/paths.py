"""Sample a path, or check one that the user brings."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax import checks
from qjax.problems.problem import Problem, require_problem
from qjax.pytrees import Array
from qjax.sampling.draws import key_words
from qjax.sampling.sources import Path, Replay, Simulator


def sample(problem: Problem, key: Any, steps: int) -> Path:
    """The first `steps` transitions of the path that `solve` follows with this key.

    >>> from qjax.problems import two_state
    >>> path = sample(two_state(), jax.random.key(0), 100)
    >>> bool((path.next_states == path.actions).all())
    True
    """
    require_problem(problem)
    steps = checks.count("steps", steps, 1, 2**31 - 1)
    checks.fits_in_memory(
        f"a path of {steps:,} steps", 32 * steps, "pass the key to solve, which stores no path"
    )
    return _sample(problem, simulator(key), steps)


@functools.partial(jax.jit, static_argnames="steps")
def _sample(problem: Problem, source: Simulator, steps: int) -> Path:
    return source.read(problem, source.start(problem), steps, steps)[0]


def simulator(key: Any) -> Simulator:
    words = key_words("key", key)
    if words.ndim != 1:
        raise ValueError(f"key holds {words.shape[:-1]} keys; pass one, or use solve_grid or jax.vmap")
    return Simulator(words)


def replay(problem: Problem, path: Path, steps: int) -> Replay:
    """`path`, checked to hold at least `steps` transitions that `problem` can read."""
    S, A = problem.allowed.shape

    def index(limit: int) -> checks.Check:
        return lambda name, value: checks.whole(name, value, 0, limit - 1)

    kinds = Path(index(S), index(A), checks.finite, index(S), checks.flags)
    columns = [
        checks.axis(f"path.{name}", column, checks.or_traced(check))
        for name, column, check in zip(Path._fields, path, kinds, strict=True)
    ]
    for name, column in zip(Path._fields, columns, strict=True):
        checks.shaped(f"path.{name}", column, columns[0].shape)
    if len(columns[0]) < steps:
        raise ValueError(f"path has {len(columns[0]):,} steps; it must have at least K·T = {steps:,}")
    states, actions = columns[:2]
    if not checks.is_traced(states, actions, problem.allowed):
        permitted = np.asarray(problem.allowed)[states, actions]
        checks.require("path.actions", actions, permitted, "an action that its state allows")
    dtypes: Array = Path(jnp.int32, jnp.int32, float, jnp.int32, bool)
    return Replay(Path(*(column.astype(dtype) for column, dtype in zip(columns, dtypes, strict=True))))

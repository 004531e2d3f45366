"""Sample a path, or check one that the user brings."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax import checks, devices
from qjax.exact import Model
from qjax.problems.alias import AliasTable
from qjax.problems.problem import Problem, require_problem
from qjax.pytrees import Array
from qjax.sampling import chunks
from qjax.sampling.cursor import Cursor, Tables
from qjax.sampling.draws import Step, key_words
from qjax.sampling.every_pair import Draws, RandomPairs, reader
from qjax.sampling.schemes import IID, EveryPair, FollowTarget, Markov, Sampling, require_scheme
from qjax.sampling.simulator import Simulator
from qjax.sampling.sources import Replay
from qjax.sampling.transitions import Path


def sample(problem: Problem, key: Any, steps: int, sampling: Sampling | None = None) -> Path:
    """The first `steps` transitions of the path that `solve` follows with this key.

    `sampling` is `Markov()`, the default, or `IID()`.

    >>> from qjax.problems import two_state
    >>> path = sample(two_state(), jax.random.key(0), 100)
    >>> bool((path.next_states == path.actions).all())
    True
    """
    require_problem(problem)
    require_scheme(sampling := Markov() if sampling is None else sampling)
    _require_fixed(sampling)
    steps = checks.count("steps", steps, 1, 2**31 - 1)
    checks.fits_in_memory(
        f"a path of {steps:,} steps", 40 * steps, "pass the key to solve, which stores no path"
    )
    return _sample(problem, tables(problem, sampling, devices.on_cpu()), simulator(key), steps)


@functools.partial(jax.jit, static_argnames="steps")
def _sample(problem: Problem, tables: Tables, source: Simulator, steps: int) -> Path:
    blocks = math.ceil(steps / chunks.LONGEST) if tables.in_chunks else 1
    size = math.ceil(steps / blocks)

    def read(cursor: Cursor, _: None) -> tuple[Cursor, Path]:
        block, cursor = source.read(problem, tables, cursor, size, size)
        return cursor, block.as_path(problem)

    _, path = jax.lax.scan(read, source.start(problem, tables), length=blocks)
    return jax.tree.map(lambda column: column.ravel()[:steps], path)


def sample_every_pair(problem: Problem, key: Any, steps: int) -> Path:
    """The draws of the first `steps` steps of a synchronous run with this key.

    Each field is [step, s, a], but `coins` is [step].
    """
    steps = checks.count("steps", steps, 1, 2**31 - 1)
    size = 40 * steps * require_problem(problem).allowed.size
    checks.fits_in_memory(f"the draws of {steps:,} steps", size, "pass the key to solve, which stores none")
    return _sample_every_pair(problem, Draws(simulator(key).key, Step.zero(), None), steps)


@functools.partial(jax.jit, static_argnames="steps")
def _sample_every_pair(problem: Problem, draws: Draws, steps: int) -> Path:
    outcomes = draws.sampler(problem)

    def step(k: Array) -> Path:
        outcome = outcomes(k).reshape(problem.allowed.shape)
        drawn = [reader(table)(outcome) for table in (problem.reward, problem.next_state, problem.terminated)]
        return Path(*[*jnp.indices(problem.allowed.shape), *drawn, draws.coins(k)])

    return jax.vmap(step)(jnp.arange(steps))


def tables(problem: Problem, sampling: Sampling, on_cpu: bool) -> Tables:
    return dataclasses.replace(_scheme_tables(problem, sampling), in_chunks=not on_cpu)


def _scheme_tables(problem: Problem, sampling: Sampling) -> Tables:
    """The scheme's own tables, built on the host: for a traced MDP, through a callback."""
    if isinstance(sampling, Markov):
        return Tables()
    if isinstance(sampling, EveryPair):
        return Tables(random=RandomPairs.of(problem))
    if isinstance(sampling, IID) and sampling.states == "initial":
        return Tables(states=problem.restarts)
    mdp = problem.with_features(None)
    if not checks.is_traced(mdp):
        return _build_tables(mdp, independent=isinstance(sampling, IID))
    S, A, width = problem.probability.shape
    shapes = (
        Tables(states=AliasTable.blank(1, S))
        if isinstance(sampling, IID)
        else Tables(outcomes=AliasTable.blank(S * A, width))
    )
    build = functools.partial(_build_tables, independent=isinstance(sampling, IID))
    return jax.pure_callback(build, shapes, jax.lax.stop_gradient(mdp), vmap_method="sequential")


def _build_tables(mdp: Problem, independent: bool) -> Tables:
    model = Model(mdp)
    S, A, width = model.problem.probability.shape
    if independent:
        return Tables(states=AliasTable.build(model.stationary[None], np.arange(S)))
    probability = model.problem.probability.reshape(S * A, width).copy()
    probability[~model.allowed.ravel(), 0] = 1  # never drawn, but every row needs a law
    return Tables(
        outcomes=AliasTable.build(
            probability, np.where(model.problem.terminated, S, model.problem.next_state)
        )
    )


def _require_fixed(sampling: Sampling) -> None:
    if isinstance(sampling, FollowTarget):
        raise ValueError(
            f"sampling is {type(sampling).__name__}, whose path depends on the run, so it cannot be stored"
        )


def simulator(key: Any) -> Simulator:
    words = key_words("key", key)
    if words.ndim != 1:
        raise ValueError(f"key holds {words.shape[:-1]} keys; pass one, or use solve_grid or jax.vmap")
    return Simulator(words)


def replay(problem: Problem, path: Path, steps: int, sampling: Sampling) -> Replay:
    """`path`, checked to hold at least `steps` transitions that `problem` can read."""
    _require_fixed(sampling)
    S, A = problem.allowed.shape

    def index(limit: int) -> checks.Check:
        return lambda name, value: checks.whole(name, value, 0, limit - 1)

    kinds: dict[str, tuple[checks.Check, Any]] = {
        "states": (index(S), np.int32),
        "actions": (index(A), np.int32),
        "rewards": (checks.finite, float),
        "next_states": (index(S), np.int32),
        "terminated": (checks.flags, bool),
        **({} if path.coins is None else {"coins": (checks.shares, float)}),
    }
    columns = {
        name: checks.axis(f"path.{name}", getattr(path, name), checks.or_traced(check)).astype(dtype)
        for name, (check, dtype) in kinds.items()
    }
    path = Path(**columns)
    for name, column in columns.items():
        checks.shaped(f"path.{name}", column, path.states.shape)
    if len(path.states) < steps:
        raise ValueError(f"path has {len(path.states):,} steps; it must have at least K·T = {steps:,}")
    if not checks.is_traced(path.states, path.actions, problem.allowed):
        permitted = np.asarray(problem.allowed)[path.states, path.actions]
        checks.require("path.actions", path.actions, permitted, "an action that its state allows")
    return Replay(path)

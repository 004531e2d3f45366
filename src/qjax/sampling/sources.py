"""Where transitions come from: a simulator, a stored path or a generative model, read a block at a time."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp

from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree
from qjax.sampling.cursor import Cursor, Tables
from qjax.sampling.draws import Step
from qjax.sampling.every_pair import Draws
from qjax.sampling.simulator import Simulator
from qjax.sampling.transitions import Path, Stretch


@pytree
class Replay:
    """A stored path."""

    path: Path

    def start(self, problem: Problem, tables: Tables) -> Cursor:
        return Cursor(Step.zero(), jnp.uint32(0))

    def read(
        self, problem: Problem, tables: Tables, cursor: Cursor, count: Array, size: int
    ) -> tuple[Stretch, Cursor]:
        steps = cursor.step.low + jnp.arange(size, dtype=jnp.uint32)
        block = jax.tree.map(lambda column: column.at[steps].get(mode="clip"), self.path)
        # A traced K cannot be checked against the path's length. Reading past the end spoils the run visibly.
        overrun = (steps >= len(self.path.rewards)) & (jnp.arange(size) < count)
        block = dataclasses.replace(block, rewards=jnp.where(overrun, jnp.nan, block.rewards))
        if block.coins is None:
            block = dataclasses.replace(block, coins=cursor.coins(jnp.zeros(2, jnp.uint32), size))
        return Stretch.of(block, problem), cursor._replace(step=cursor.step + count)


@pytree
class Generator:
    """The synchronous draws of a key, or of several side by side."""

    key: Array  # [2] or [seed, 2]

    def start(self, problem: Problem, tables: Tables) -> Cursor:
        return Cursor(Step.zero(), None)

    def read(
        self, problem: Problem, tables: Tables, cursor: Cursor, count: Array, size: int
    ) -> tuple[Draws, Cursor]:
        """Nothing is drawn ahead: a block of draws for every pair would not fit the cache."""
        return Draws(self.key.T, cursor.step, tables.random), cursor._replace(step=cursor.step + count)


Source = Simulator | Replay | Generator

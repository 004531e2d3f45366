"""The scan back end for a synchronous rule: its own step, once a draw."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine import scan, sums
from qjax.engine.job import BLOCK, Block, Job
from qjax.engine.twofloat import Total
from qjax.indexing import padded_width
from qjax.pytrees import Array
from qjax.rules.synchronous_protocol import Draw, Outcome
from qjax.sampling.every_pair import reader


def laid_out(job: Job, *_: Any) -> Job:
    """A sweep can stop only between blocks, so long steps come in short blocks."""
    return dataclasses.replace(
        job, block=min(BLOCK, max(64, 2**20 // padded_width(job.problem.allowed.size)))
    )


def run_block(job: Job, state: Total, frozen: None, block: Block) -> Total:
    """The state after a block."""
    problem, draws = job.problem, block.path
    tables = Outcome(problem.reward, problem.next_state, problem.terminated)
    stage = functools.partial(_stage, block.n >= 0) if job.on_cpu else lambda work: work()
    outcomes = draws.sampler(problem, stage)
    readers = [reader(table.reshape(problem.allowed.size, -1)) for table in tables]

    def one_seed(k: Array) -> tuple[Callable[..., Draw], list[Array]]:
        outcome = outcomes(k)
        picked = stage(lambda: Outcome(*(read(outcome) for read in readers)))
        outcome, picked = jax.tree.map(lambda x: x.reshape(problem.allowed.shape), (outcome, picked))
        return lambda cell: Draw(problem, cell.gamma, outcome, draws.coins(k), block.n + k, [picked]), []

    def side_by_side(k: Array) -> tuple[Callable[..., Draw], list[Array]]:
        """The seeds take turns along the lanes, and each one's draws are made once."""
        outcome, settings = outcomes(k), job.n_settings
        if settings > 1:
            outcome = stage(functools.partial(jnp.repeat, outcome[:, None], settings, 1))
        by_lane = [outcome.reshape(*problem.allowed.shape, -1), jnp.tile(draws.coins(k), settings)]
        return lambda cell, outcome, coin: Draw(
            problem, cell.gamma, outcome, coin, block.n + k, every
        ), by_lane

    def flat(tree: Any) -> Any:
        """XLA vectorises the last axis alone, and with one lane that would be the actions."""
        return jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), tree)

    def shaped(tree: Any) -> Any:
        return jax.tree.map(lambda x, like: x.reshape(like.shape), tree, state.value)

    def increments(values: Any, k: Array) -> list[Any]:
        seen, by_lane = side_by_side(k) if job.seeds > 1 else one_seed(k)
        return flat(scan.step(job, shaped(values), None, seen, *by_lane, barrier=lambda x: stage(lambda: x)))

    if job.seeds > 1:
        every = list(map(Outcome, *(jnp.unstack(table, axis=2) for table in tables)))
    return Total(*map(shaped, sums.accumulate(job, flat(state), increments, block.count)))


def _stage(true: Array, work: Callable[[], Any]) -> Any:
    """`work()`, done once. On a CPU XLA repeats cheap work at each use of it, but not across a branch."""
    return jax.lax.cond(true, work, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(work)))

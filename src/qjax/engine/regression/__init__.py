"""The CPU fast path for linear regression on a frozen target: a loop for each shape of the features."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine import scan
from qjax.engine.job import BLOCK, SHORT_BLOCK, Block, Job
from qjax.engine.regression import few_rows, long_rows, passes
from qjax.engine.regression.steps import Steps
from qjax.engine.twofloat import Total
from qjax.indexing import padded_width
from qjax.problems.matrices import Dense, Identity
from qjax.problems.problem import Problem
from qjax.pytrees import Array
from qjax.rules.frozen_target import FrozenTarget
from qjax.rules.protocol import Rule

_LONGEST = 2**15


def in_family(rule: Rule) -> bool:
    return type(rule).step is FrozenTarget.step


def refusal(problem: Problem, rule: Rule) -> str | None:
    return None if in_family(rule) else "a frozen-target rule"


def laid_out(job: Job, *_: Any) -> Job:
    """A table's blocks are long enough to pay for bringing it into the cache."""
    tabular = isinstance(job.problem.features, Identity)
    block = min(max(BLOCK, padded_width(8 * job.problem.n_features * tabular)), _LONGEST)
    return dataclasses.replace(job, block=block)


def prepared(job: Job) -> Job:
    """The job with the table that its steps share. This is called once a compiled call."""
    matrix = job.problem.features
    if job.backend != "regression" or not isinstance(matrix, Dense) or _along_rows(job):
        return job
    return dataclasses.replace(job, gram=passes.inner_products(matrix.entries))


def along_lanes(job: Job, state: Any) -> bool:
    return isinstance(job.problem.features, Dense) and not _along_rows(job)


def _along_rows(job: Job) -> bool:
    """XLA vectorises one axis of a loop, so that should be the longer."""
    d, lanes = job.problem.n_features, job.n_settings
    return d > passes.UNROLLED and (lanes < 8 or d >= 8 * lanes)


def run_block(job: Job, state: Total, target: Array, block: Block) -> Total:
    """The state after a block."""
    matrix, path, (d, lanes) = job.problem.features, block.path, state.value.shape
    along_rows = _along_rows(job)
    # Setting up, or a pass over the whole table, would outweigh the steps.
    too_short = job.block == SHORT_BLOCK or (not isinstance(matrix, Dense) and d > job.block)
    # Unasked, XLA makes one native function of the scan's small step, but not of a pass.
    too_narrow = isinstance(matrix, Dense) and lanes < 4 and not (job.native_limit or along_rows)
    if too_short or too_narrow:
        return scan.run_block(job, state, target, block)
    steps = Steps(
        rows=path.pairs,
        rewards=path.rewards,
        target=jnp.pad(target, ((0, 1), (0, 0))),
        target_rows=path.onward,
        stepsizes=job.lanes.stepsize,
        rates=block.rates,
        count=block.count,
    )
    if not isinstance(matrix, Dense):
        return few_rows.run(matrix, state, steps)
    features, loop = matrix.entries, long_rows if along_rows else passes
    if len(features) > BLOCK:
        features, steps = features.at[steps.rows].get(mode="clip"), steps._replace(rows=jnp.arange(BLOCK))
    # The block's increments are summed from zero, so a residual needs φ·θ at the block's start.
    start = jax.lax.cond(
        jnp.any(state.value != 0),
        lambda: loop.tabulate(features, state.value),
        lambda: jnp.zeros((len(features), lanes)),
    )
    return state.plus(loop.offset(job, features, start, steps))

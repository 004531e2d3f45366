"""Linear regression on a frozen target, parallel in time.

A step is an affine map of x, the change in θ since the block began: x ← x + α φ (residual − φ·x). Chunks of
the block work out their maps side by side, and the maps are multiplied in a tree. The map x ← M x + b is
kept as the columns [M − I | b], so that a tiny stepsize is never added to 1. Lanes with the same stepsizes
share M, and have a column b each.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine import regression
from qjax.engine.job import BLOCK, Block, Job
from qjax.engine.twofloat import Total
from qjax.problems.matrices import Dense
from qjax.problems.problem import Problem
from qjax.pytrees import Array
from qjax.rules.protocol import Rule
from qjax.sampling import chunks

MAX_FEATURES = 128  # the program has a few operations for each
_CHUNK = 256

# Each length of block is a compilation. The limits are over all the seeds that run at once.
_BLOCKS = BLOCK, 2**14, 2**16, 2**18, chunks.LONGEST
_MOST_STEPS = 2**24
_MOST_ENTRIES = 2**25  # of the chunks' maps
_MODEST_BLOCK = 2**16  # for a K that is not known, and the longest on a CPU

# A step of the scan costs a few kernel launches however little it does. Here it costs its arithmetic.
_WORTHWHILE_K = 1024
_WORTHWHILE_FEATURES = 32
_WORTHWHILE_ENTRIES = 2**20  # that one step updates


def refusal(problem: Problem, rule: Rule) -> str | None:
    if regression.in_family(rule) and problem.n_features <= MAX_FEATURES:
        return None
    return f"a frozen-target rule and at most {MAX_FEATURES} features"


def pays(job: Job, K: int | None, seeds: int) -> bool:
    """Whether it should beat the scan on an accelerator, for a job that `laid_out` has made."""
    return (
        (K is None or K >= _WORTHWHILE_K)
        and job.problem.n_features <= _WORTHWHILE_FEATURES
        and seeds * _entries(job) <= _WORTHWHILE_ENTRIES
    )


def laid_out(job: Job, K: int | None, seeds: int, alike: int) -> Job:
    """The job with the shortest block that holds K steps or the longest that fits."""
    job = dataclasses.replace(job, alike=alike if job.shares_paths else 1)
    paths = seeds if job.shares_paths else seeds * job.n_lanes
    most = min(_MOST_STEPS // paths, _MOST_ENTRIES * _CHUNK // (seeds * _entries(job)))
    if K is None or job.on_cpu:
        most = min(most, _MODEST_BLOCK)
    fitting = [size for size in _BLOCKS if size <= most] or [BLOCK]
    return dataclasses.replace(job, block=next((n for n in fitting if K and n >= K), fitting[-1]))


def lane_size(job: Job) -> int:
    """The numbers that one lane of one seed may hold during a block: maps, their copies, and rates."""
    d = job.problem.n_features
    products = d // 2 if job.on_cpu else 0  # which a CPU stores before it sums them
    return job.block // _CHUNK * d * (d + 1) * (3 + products) + 2 * job.block * job.swept_schedule


def run_block(job: Job, state: Total, target: Array, block: Block) -> Total:
    """The state after a block."""
    maps = _chunk_maps(job, state.value, target, block)
    while len(maps) > 1:
        maps = _composed(maps[0::2], maps[1::2])
    d = len(state.value)
    return state.plus(maps[0, :, :, d:].swapaxes(0, 1).reshape(d, -1))


def _alike(job: Job) -> int:
    """Lanes in a row that share M. A sweep's part may hold only some of the job's lanes."""
    return 1 if job.swept_schedule else math.gcd(job.alike, job.n_lanes)


def _entries(job: Job) -> int:
    """Of the maps of one chunk, in all its lanes."""
    d = job.problem.n_features
    return d * (d * job.n_lanes // _alike(job) + job.n_lanes)


def _chunk_maps(job: Job, theta: Array, target: Array, block: Block) -> Array:
    """[chunk, group of lanes, d, column]."""
    path, matrix, d, alike = block.path, job.problem.features, len(theta), _alike(job)
    features = matrix.entries if isinstance(matrix, Dense) else matrix @ jnp.eye(d)

    def columns(linear: Array, by_lane: Array) -> Array:
        by_lane = by_lane.reshape(len(by_lane), -1, alike)
        return jnp.concatenate([jnp.broadcast_to(linear, (*by_lane.shape[:2], d)), by_lane], 2)

    # Every column takes the same step. Column j of M − I has the residual −φ_j, and no reward or target.
    fitted = columns(features[:, None], (features[:, :, None] * theta).sum(1))
    target = columns(jnp.zeros(d), jnp.pad(target, ((0, 1), (0, 0))))  # the last row is for an episode's end
    rewarded = jnp.arange(d + alike) >= d
    stepsize = job.lanes.stepsize[::alike, None]

    def step(rows: list[Array], x: Any) -> tuple[list[Array], None]:
        pair, reward, next_state, counts, rate = x
        phi = jnp.unstack(_rows(features, pair)[:, :, None, None], axis=1)
        residual = jnp.where(rewarded, reward[:, None, None], 0) + _rows(target, next_state)
        residual -= _rows(fitted, pair) + sum(entry * row for entry, row in zip(phi, rows, strict=True))
        alpha = stepsize if rate is None else stepsize * rate[:, :, None]
        move = jnp.where(counts[:, None, None], alpha * residual, 0)
        return [row + entry * move for entry, row in zip(phi, rows, strict=True)], None

    steps = path.pairs, path.rewards, path.onward, jnp.arange(job.block) < block.count, block.rates
    # With each row an array of its own, a step is elementwise. An accelerator then runs several in one
    # kernel, a column in the registers of each thread, and moves the maps through memory once for them all.
    rows, _ = jax.lax.scan(
        step,
        [jnp.zeros((job.block // _CHUNK, *fitted.shape[1:]), theta.dtype)] * d,
        jax.tree.map(lambda column: chunks.split(column, _CHUNK), steps),
        unroll=1 if job.on_cpu else 8 if d <= 16 else 4,
    )
    return jnp.stack(rows, 2)


def _rows(table: Array, index: Array) -> Array:
    return table.at[index.astype(jnp.uint32)].get(mode="clip")


def _composed(earlier: Array, later: Array) -> Array:
    """One map, then the other. The product is written out, so that no device takes it at low precision."""
    d = earlier.shape[-2]
    linear, x = later[..., :d, None], earlier[..., None, :, :]
    # M can overflow in a direction that θ never takes, and the steps themselves would then stay finite.
    linear = jnp.where((x == 0) & ~jnp.isfinite(linear), 0, linear)
    return earlier + later + (linear * x).sum(-2)

"""The GPU fast path for linear regression on a frozen target with dense features, in Pallas Mosaic GPU.

One launch runs a block of steps for every seed. A program of its grid takes one seed and 128 lanes, a lane
a thread, with θ in registers. A thread writes only its own lane's result, so no step needs a barrier.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax import devices
from qjax.engine import regression
from qjax.engine.job import Block, Job
from qjax.engine.twofloat import Total
from qjax.problems.matrices import Dense
from qjax.problems.problem import Problem
from qjax.pytrees import Array
from qjax.rules.protocol import Rule

INTERPRET = False  # for tests: emulate the kernel on any device. Shapes already traced keep their mode.
MAX_FEATURES = 64  # a thread has 255 registers, and needs three a feature

_THREADS = 128  # Mosaic spreads every vector over this many
_STEPS = 4  # in one turn of the loop, so that their reads overlap
_WIDE_READ = 4  # numbers that one instruction can read, if they are aligned
_CAPABILITY = 9  # Hopper. For an older GPU, Mosaic's compiler may abort the process.


class _Inputs(NamedTuple):
    """What the kernel reads. Each vmap puts an axis before these, of length 1 where it does not map."""

    count: Array  # [1]
    rows: Array  # [step], of `features`
    target_rows: Array  # [step]
    rewards: Array  # [step]
    features: Array  # [pair, d and padding]
    target: Array  # [state + 1, lane]
    base: Array  # [d, lane]: θ before the block
    stepsize: Array  # [lane]
    rates: Array | None  # [step] or [step, lane]


def refusal(problem: Problem, rule: Rule) -> str | None:
    if not (isinstance(problem.features, Dense) and regression.in_family(rule)):
        return "dense features and a frozen-target rule"
    if problem.n_features > MAX_FEATURES:
        return f"at most {MAX_FEATURES} features, which it holds in registers"
    if jax.enable_x64.value:
        return "float32, but jax_enable_x64 is set"
    device = devices.in_use()[0]
    # An AMD GPU gives a name such as gfx942 here.
    major = getattr(device, "compute_capability", "").partition(".")[0]
    if not (INTERPRET or (major.isdigit() and int(major) >= _CAPABILITY)):
        return f"an NVIDIA GPU of compute capability {_CAPABILITY}.0 or later, not {device.device_kind}"
    return None


def run_block(job: Job, state: Total, target: Array, block: Block) -> Total:
    """The state after a block."""
    path, rates = block.path, block.rates
    assert isinstance(job.problem.features, Dense)
    features = job.problem.features.entries.astype(float)

    def padded(x: Array, multiple: int = _THREADS) -> Array:
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % multiple)])

    # A GPU checks no index, and the entries of a traced path have not been checked either.
    def within(table: Array, index: Array) -> Array:
        return jnp.minimum(index.astype(jnp.uint32), len(table) - 1).astype(jnp.int32)

    target = jnp.pad(target, ((0, 1), (0, 0)))  # a last row of zeros, for an episode's end
    if rates is not None:
        rates = rates[:, 0] if rates.shape[1] == 1 else padded(rates)
    inputs = _Inputs(
        count=jnp.asarray(block.count, jnp.int32)[None],
        rows=within(features, path.pairs),
        target_rows=within(target, path.onward),
        rewards=path.rewards,
        features=padded(features, _WIDE_READ),
        target=padded(target),
        base=padded(state.value),
        stepsize=padded(job.lanes.stepsize),
        rates=rates,
    )
    return state.plus(_launch(inputs)[:, : job.n_lanes])


@jax.custom_batching.custom_vmap
def _launch(inputs: _Inputs) -> Array:
    """The sum of the block's increments, as [..., d, lane]."""
    # These are slow to import.
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as plgpu

    depth = inputs.count.ndim - 1
    batch = jnp.broadcast_shapes(*(x.shape[:depth] for x in jax.tree.leaves(inputs)))
    d, n_lanes = inputs.base.shape[depth:]
    sums = jax.ShapeDtypeStruct((*batch, d, n_lanes), jnp.float32)
    programs = (*batch, n_lanes // _THREADS)
    grid = (math.prod(programs),)

    def body(inputs: _Inputs, out: Any) -> None:
        *run, group = _unravel(pl.program_id(0) if INTERPRET else jax.lax.axis_index("program"), programs)
        _program(inputs, out, run, pl.ds(group * _THREADS, _THREADS))

    if INTERPRET:  # the interpreter that can run inside any loop has no named axes
        return pl.pallas_call(body, sums, grid=grid, interpret=True)(inputs)
    return plgpu.kernel(body, out_type=sums, grid=grid, grid_names=("program",), kernel_name="qjax")(inputs)


@_launch.def_vmap
def _launch_batch(size: int, mapped: list[_Inputs], inputs: _Inputs) -> tuple[Array, bool]:
    # Pallas' own rule adds an axis to the grid, but CUDA allows only one of them to exceed 65,535.
    return _launch(jax.tree.map(lambda x, has_axis: x if has_axis else x[None], inputs, *mapped)), True


def _program(inputs: _Inputs, sums: Any, run: list[Array], lanes: Any) -> None:
    """A block in some lanes of one run. `inputs` and `sums` are references to global memory."""

    def read(table: Any, *index: Any) -> Array:
        return table[*(i if size > 1 else 0 for i, size in zip(run, table.shape, strict=False)), *index]

    d, rates = sums.shape[-2], inputs.rates
    base, stepsize = [read(inputs.base, i, lanes) for i in range(d)], read(inputs.stepsize, lanes)
    zero = 0 * stepsize  # a loop keeps its carry's layout, and plain zeros would be one value for all threads

    def step(k: Array, offset: list[Array]) -> list[Array]:
        row = read(inputs.rows, k)
        phi = [read(inputs.features, row, i) for i in range(d)]
        residual = read(inputs.rewards, k) + read(inputs.target, read(inputs.target_rows, k), lanes)
        for f, x in zip(phi, base, strict=True):
            residual -= f * x
        # Only these terms wait for the step before. Two sums halve that wait.
        halves = [residual, zero]
        for i, (f, x) in enumerate(zip(phi, offset, strict=True)):
            halves[i % 2] -= f * x
        alpha = stepsize
        if rates is not None:
            alpha *= read(rates, k) if rates.ndim == inputs.rows.ndim else read(rates, k, lanes)
        move = alpha * (halves[0] + halves[1])
        return [x + move * f for f, x in zip(phi, offset, strict=True)]

    def turn(n: Array, offset: list[Array]) -> list[Array]:
        for i in range(_STEPS):
            offset = step(n * _STEPS + i, offset)
        return offset

    count = read(inputs.count, 0)
    turns = jax.lax.div(count, _STEPS)
    offset = jax.lax.fori_loop(0, turns, turn, [zero] * d)
    offset = jax.lax.fori_loop(turns * _STEPS, count, step, offset)
    for i in range(d):
        sums[*run, i, lanes] = offset[i]


def _unravel(index: Array, shape: tuple[int, ...]) -> list[Array]:
    """`jnp.unravel_index`, in operations that Mosaic has."""
    return [jax.lax.rem(jax.lax.div(index, math.prod(shape[i + 1 :])), n) for i, n in enumerate(shape)]

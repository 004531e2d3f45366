"""What a user's `vmap` does to a run on a CPU.

JAX would batch every operation of every step, which is many times slower there than the engine's own ways.
Runs that differ only in γ or the stepsize become lanes, and share their path. Those that differ only in
the key run side by side. Any others run in turn.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qjax import checks
from qjax.engine import seeds
from qjax.engine.job import Job
from qjax.pytrees import Array
from qjax.sampling.sources import Replay, Source


def as_loop(job: Job, run: Callable[..., Any], *args: Any) -> Any:
    """`run(job, *args)`, of which a vmap is a loop."""
    if not _batches_itself(job):
        return run(job, *args)
    # A schedule or a metric may close over a mapped value, which `custom_vmap` takes only as an argument.
    traced, shapes = jax.make_jaxpr(run, return_shape=True)(job, *args)
    evaluate = jax.custom_batching.sequential_vmap(functools.partial(jax.core.eval_jaxpr, traced.jaxpr))
    results = evaluate(traced.consts, *jax.tree.leaves((job, args)))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _batches_itself(job: Job) -> bool:
    return job.on_cpu and not job.differentiated


def one_run(run: Callable[..., Any], job: Job, source: Source, K: Any) -> Any:
    """`run(job, source, K)` for a job of one lane, without the last axis that its results have for lanes."""
    if not _batches_itself(job):
        return jax.tree.map(lambda x: x[..., 0], run(job, source, K))
    keyed = not isinstance(source, Replay)

    @jax.jit
    def unmapped(job: Job, sources: Any, K: Any) -> Any:
        """`sources` has any number of keys, or one path. The results have those first."""
        if keyed:
            return seeds.each(job, sources, lambda job, source: run(job, source, K))
        return jax.tree.map(lambda x: x[None], run(job, sources, K))

    call = jax.custom_batching.custom_vmap(unmapped)

    @call.def_vmap
    def batched(size: int, mapped: list[Any], job: Job, sources: Any, K: Any) -> tuple[Any, Any]:
        def only(part: Any) -> bool:
            return sum(jax.tree.leaves(part)) == sum(jax.tree.leaves(mapped))

        if size and only(mapped[0].lanes) and job.shares_paths and job.backend != "parallel":
            results = in_lanes(size, mapped[0].lanes, job, (sources, K))
        elif size and only(mapped[1]) and keyed:
            results = call(job, type(sources)(sources.key.reshape(-1, 2)), K)
            results = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), results)
        else:
            results = one_by_one(mapped, (job, sources, K))
        return results, jax.tree.map(lambda _: True, results)

    def in_lanes(size: int, mapped: Any, job: Job, args: Any) -> Any:
        def spread(x: Array, has_axis: bool) -> Array:
            return x if has_axis else jnp.broadcast_to(x, (size, *x.shape))

        lanes = jax.tree.map(spread, job.lanes, mapped)
        width = seeds.evenly(size, seeds.MOST_LANES // lanes.gamma.shape[1])

        def grouped(x: Array) -> Array:
            return jnp.pad(x, ((0, -size % width), (0, 0)), "edge").reshape(-1, width * x.shape[1])

        def ungrouped(x: Array) -> Array:  # from [group, ..., lane of the group]
            x = jnp.moveaxis(x.reshape(*x.shape[:-1], width, -1), -2, 1)
            return x.reshape(-1, *x.shape[2:])[:size]

        def group(lanes: Any) -> Any:
            return call(dataclasses.replace(job, lanes=lanes), *args)

        return jax.tree.map(ungrouped, jax.lax.map(group, jax.tree.map(grouped, lanes)))

    def one_by_one(mapped: list[Any], inputs: tuple[Any, ...]) -> Any:
        leaves, structure = jax.tree.flatten(inputs)
        varying = {i: leaves[i] for i, has_axis in enumerate(jax.tree.leaves(mapped)) if has_axis}
        return jax.lax.map(
            lambda own: call(*jax.tree.unflatten(structure, [own.get(i, x) for i, x in enumerate(leaves)])),
            varying,
        )

    args = jax.tree.map(lambda key: key[None], source) if keyed else source, K
    # `batched` traces the user's code again, when a tracer that it closes over may be gone.
    closes_over_tracers = checks.is_traced(jax.make_jaxpr(unmapped)(job, *args).consts)
    results = as_loop(job, unmapped, *args) if closes_over_tracers else call(job, *args)
    return jax.tree.map(lambda x: x[0, ..., 0], results)

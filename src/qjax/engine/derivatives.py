"""One compilation for every K, and reverse-mode gradients too.

Loops whose length is a run-time value cannot be reversed. So a forward run uses them, and a
differentiated run is traced again through the scan back end, with K fixed unless it is itself traced.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from qjax import checks
from qjax.engine import native, regression
from qjax.engine.job import Job, Length
from qjax.pytrees import Array

Inputs = tuple[Job, Any, Array]  # with the source, and K if it is traced


def differentiable(solver: Callable[..., Any], job: Job, source: Any, K: Array, T: int) -> Any:
    """`solver(job, source, K, T)`, compiled. K reaches it as a Length or, if differentiated, as integers."""
    fixed = None if checks.is_traced(K) else tuple(K.tolist()) if K.ndim else int(K)
    return _forward(solver, fixed, T, (job, source, K if fixed is None else None))


def _run(solver: Callable[..., Any], job: Job, source: Any, K: Length, T: int) -> Any:
    return solver(regression.prepared(job), source, K, T)


_nested = jax.jit(_run, static_argnums=(0, 4))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _differentiated(solver: Callable[..., Any], fixed: Any, T: int, inputs: Inputs) -> Any:
    job, source, K = inputs
    job = job.for_derivatives()
    return solver(job, source, Length.of(K, job.block) if fixed is None else fixed, T)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _forward(solver: Callable[..., Any], fixed: Any, T: int, inputs: Inputs) -> Any:
    job, source, K = inputs
    # Inside the user's jit or scan an operation gives a tracer, even on constants.
    staged = checks.is_traced(jax.lax.optimization_barrier(0))
    if staged and fixed is not None:  # it is compiled for this K anyway
        job = job.for_loops_up_to(np.max(fixed))
    length = Length.of(K if fixed is None else np.array(fixed), job.block)
    on_top = job.on_cpu and not (staged or checks.is_traced(inputs))
    job = native.requested(job, in_own_jit=on_top)
    run = native.jit(_run, job, static_argnums=(0, 4)) if on_top else _nested
    return run(solver, job, source, length, T)


def _forward_jvp(solver: Callable[..., Any], fixed: Any, T: int, primals: Any, tangents: Any) -> Any:
    leaves, structure = jax.tree.flatten(primals)
    # Only what is perturbed is differentiated: a zero tangent times an infinite radius would be NaN.
    moving = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if not isinstance(t, SymbolicZero)}

    def run(changed: dict[int, Array]) -> Any:
        inputs = jax.tree.unflatten(structure, [changed.get(i, leaf) for i, leaf in enumerate(leaves)])
        return _differentiated(solver, fixed, T, *inputs)

    return jax.jvp(run, ({i: leaves[i] for i in moving},), (moving,))


_forward.defjvp(_forward_jvp, symbolic_zeros=True)

"""Ask XLA to compile a CPU loop into one native function.

By default it does so only for a loop that touches few bytes, and otherwise dispatches each operation of
each step, at two to four times the cost. The request is an undocumented attribute, so it is made only
where it is known to be safe. Results never depend on it.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from qjax.engine.job import Job
from qjax.engine.lanes_last import ELEMENTWISE
from qjax.problems.matrices import Dense

_TESTED = (0, 10, 2) <= jax.__version_info__ < (0, 13)
# These run the loop as usual if it holds what they cannot compile. Earlier ones fail.
_FORGIVING = _TESTED and jax.__version_info__ >= (0, 12, 2)
_LARGE = 2**16  # numbers: 256 KiB

_PLAIN = ELEMENTWISE.union(
    """argmax argmin broadcast_in_dim clamp concatenate cond dynamic_slice dynamic_update_slice gather iota
    jit pad reduce_and reduce_or reshape round scan slice squeeze stack tile transpose unstack
    while""".split()
)
_REDUCTIONS = frozenset("dot_general reduce_max reduce_min reduce_sum".split())
_SHORT_REDUCTION = 4095  # numbers. Unless told otherwise, XLA hands a longer one to a library.


def requested(job: Job, in_own_jit: bool) -> Job:
    """The job, asking for what is safe inside this module's `jit`, or else inside a user's."""
    if not (job.on_cpu and _TESTED):
        return job
    if in_own_jit or _FORGIVING:
        return dataclasses.replace(job, native_limit=math.inf)
    # With several devices, a user's sharding could put transfers in a loop.
    return dataclasses.replace(job, native_limit=_SHORT_REDUCTION) if jax.device_count() == 1 else job


def jit(function: Callable[..., Any], job: Job, **settings: Any) -> Any:
    """`jax.jit`, with options for `call`. JAX takes them only at the top level."""
    # The default level unrolls a short loop over lanes, and then cannot vectorise it.
    if job.backend == "regression":
        short_rows = job.n_settings <= 8 or not isinstance(job.problem.features, Dense)
    else:
        short_rows = 2 < job.n_settings <= 32 and not job.synchronous
    return _jit(function, short_rows, **settings)


@functools.cache
def _jit(function: Callable[..., Any], short_rows: bool, **settings: Any) -> Any:
    options: dict[str, Any] = {
        # Inside a native function XLA refuses whatever it hands to a library. This keeps reductions and
        # matrix-vector products out of one; matrix products, scatters and sorts always go there.
        "xla_cpu_experimental_ynn_fusion_type": "",
        # These keep each of a sweep's workers on its own core.
        "xla_cpu_multi_thread_eigen": False,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    }
    if short_rows:
        options["xla_backend_optimization_level"] = 2
    return jax.jit(function, compiler_options=options if _TESTED else None, **settings)


def call(loop: Callable[..., Any], limit: float, *carry: Any) -> Any:
    """`loop(*carry)`, as one native function if a job's `native_limit` allows. No vmap may reach it.

    `carry` is updated in place. All of it must enter a loop whose length is a run-time value.
    """
    if not limit:
        return loop(*carry)
    traced, shapes = jax.make_jaxpr(loop, return_shape=True)(*carry)
    operands = traced.consts, jax.tree.leaves(carry)

    def run(captured: list[Any], leaves: list[Any]) -> tuple[list[Any], list[Any]]:
        return jax.core.eval_jaxpr(traced.jaxpr, captured, *leaves), captured

    if traced.out_avals and all(_is_plain(each, limit) for each in equations(traced.jaxpr)):
        # JAX 0.10 aborts if XLA leaves an operand of the call unused. So what the loop captures is also
        # returned, and the barriers keep XLA from replacing it by a constant or dropping that result.
        outputs = jax.jit(run)(*jax.lax.optimization_barrier(operands))
        outputs = set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")
        results, _ = jax.lax.optimization_barrier(outputs)
    else:
        results, _ = run(*operands)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def shuns(job: Job, operands: Any) -> bool:
    """Whether, within a `call`, an operation that reads this pytree's arrays needs a `call` of its own.

    A forgiving XLA would rather use threads, at a microsecond a step, where it finds more than eight
    operations in a row, two of them independent and with large operands. A call counts as one.
    """
    return job.native_limit > 0 and _FORGIVING and sum(map(np.size, jax.tree.leaves(operands))) >= _LARGE


def _is_plain(equation: JaxprEqn, limit: float) -> bool:
    name = equation.primitive.name
    if name == "dot_general" and (min(ranks(equation)) != 1 or max(ranks(equation)) > 2):
        return False
    if name in _REDUCTIONS:
        return all(math.prod(shape) <= limit for shape in _shapes(equation))
    return name in _PLAIN


def ranks(equation: JaxprEqn) -> list[int]:
    return list(map(len, _shapes(equation)))


def _shapes(equation: JaxprEqn) -> list[tuple[int, ...]]:
    return [getattr(operand.aval, "shape", ()) for operand in equation.invars]


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every operation of a traced program, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)

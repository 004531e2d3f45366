"""`vmap` over a last axis that stays last.

`jax.vmap` moves the mapped axis to the front wherever shapes broadcast, and in a step of a rule the
transposes then cost more than the arithmetic. Here broadcasts, look-ups and elementwise operations are done
with the lanes last, and every other operation is left to `jax.vmap`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from qjax.pytrees import Array
from qjax.rules.protocol import LANES

# `native` trusts these too: add only what XLA compiles without a library.
ELEMENTWISE = frozenset(
    """abs add add_any and ceil convert_element_type cos div eq exp expm1 floor ge gt integer_pow is_finite le
    log log1p logistic lt max min mul ne neg not or pow rem rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sqrt square sub tanh xor""".split()
)


class Value(NamedTuple):
    array: Array
    mapped: bool  # whether it has the lanes as a last axis. If not, it is the same in all of them.

    def spread(self, shape: tuple[int, ...]) -> Array:
        """Broadcast to `shape`, which ends in the lanes."""
        return jnp.broadcast_to(self.array if self.mapped else jnp.asarray(self.array)[..., None], shape)


def vmap(function: Callable[..., Any], *args: Any, barrier: Any = None) -> Any:
    """`function` in each lane of `args`. Each leaf of the result is a Value.

    `barrier`, if given, stands in for `jax.lax.optimization_barrier`.
    """
    leaves = jax.tree.leaves(args)
    lanes = leaves[0].shape[-1]
    one_lane = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), args)
    traced, result = jax.make_jaxpr(function, axis_env=[(LANES, lanes)], return_shape=True)(*one_lane)
    return jax.tree.unflatten(
        jax.tree.structure(result), _run(traced, [Value(x, True) for x in leaves], lanes, barrier)
    )


def _run(traced: ClosedJaxpr, inputs: list[Value], lanes: int, barrier: Any) -> list[Value]:
    jaxpr = traced.jaxpr
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    known |= {var: Value(x, False) for var, x in zip(jaxpr.constvars, traced.consts, strict=True)}

    def read(var: Any) -> Value:
        return Value(var.val, False) if isinstance(var, Literal) else known[var]

    for equation in jaxpr.eqns:
        known.update(
            zip(
                equation.outvars,
                _apply(equation, list(map(read, equation.invars)), lanes, barrier),
                strict=True,
            )
        )
    return list(map(read, jaxpr.outvars))


def _apply(equation: JaxprEqn, inputs: list[Value], lanes: int, barrier: Any) -> list[Value]:
    primitive, params = equation.primitive, equation.params
    if primitive.name == "jit":
        return _run(params["jaxpr"], inputs, lanes, barrier)
    if primitive.name == "optimization_barrier" and barrier:
        return [Value(barrier(x.array), x.mapped) for x in inputs]

    def evaluate(*arrays: Array) -> list[Array]:
        results = primitive.bind(*arrays, **primitive.get_bind_params(params))
        return results if primitive.multiple_results else [results]

    arrays, mapped = [x.array for x in inputs], any(x.mapped for x in inputs)
    if primitive.name == "pmax":  # `Cell.common`, which changes no value
        results = arrays
    elif not mapped:
        results = evaluate(*arrays)
    elif primitive.name in ELEMENTWISE:
        shape = jnp.broadcast_shapes(
            *(x.array.shape if x.mapped else (*jnp.shape(x.array), 1) for x in inputs)
        )
        results = evaluate(*(x.spread(shape) for x in inputs))
    elif primitive.name == "broadcast_in_dim":
        axes = (*params["broadcast_dimensions"], len(params["shape"]))
        results = [jax.lax.broadcast_in_dim(arrays[0], (*params["shape"], lanes), axes)]
    elif primitive.name == "gather" and not inputs[1].mapped:
        numbers, rank = params["dimension_numbers"], equation.outvars[0].aval.ndim  # type: ignore[attr-defined]
        params = params | {
            "dimension_numbers": numbers._replace(offset_dims=(*numbers.offset_dims, rank)),
            "slice_sizes": (*params["slice_sizes"], lanes),
        }
        results = evaluate(*arrays)
    elif (
        primitive.name == "dot_general"
        and all(x.mapped and x.array.ndim == 2 for x in inputs)
        and params["dimension_numbers"][0][0]
        and params["preferred_element_type"] == arrays[0].dtype == jnp.result_type(float)
    ):
        results = [jnp.sum(arrays[0] * arrays[1], 0)]
    else:
        in_axes = tuple(-1 if x.mapped else None for x in inputs)
        results = jax.vmap(evaluate, in_axes, -1, axis_name=LANES)(*arrays)
    return [Value(result, mapped) for result in results]

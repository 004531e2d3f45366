"""Ask XLA to compile a CPU loop into one native function.

By default it does so only for a loop that touches few bytes, and otherwise dispatches each operation of
each step, at two to four times the cost. The request is an undocumented attribute, so it is made only
where it is known to be safe. Results never depend on it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, jaxprs_in_params

_TESTED = (0, 10, 2) <= jax.__version_info__ < (0, 13)

# Inside such a function XLA refuses whatever it hands to a library: dots, scatters, large reductions.
_PLAIN = frozenset(
    """abs add and broadcast_in_dim clamp concatenate cond convert_element_type div dynamic_slice
    dynamic_update_slice eq exp gather ge gt integer_pow iota jit le log lt max min mul ne neg not or pad
    pow rem reshape scan select_n shift_left shift_right_logical sign slice sqrt square squeeze stack sub
    tanh transpose while xor""".split()
)


def call(loop: Callable[[], Any], enabled: bool) -> Any:
    """`loop()`, as one native function if `enabled`: only where nothing can vmap or differentiate it."""
    if not (enabled and _TESTED):
        return loop()
    traced, shapes = jax.make_jaxpr(loop, return_shape=True)()

    def run(captured: list[Any]) -> tuple[list[Any], list[Any]]:
        return jax.core.eval_jaxpr(traced.jaxpr, captured), captured

    if _is_plain(traced.jaxpr):
        # JAX 0.10 aborts if XLA leaves an operand of the call unused. So each is also returned, and the
        # barriers keep XLA from replacing it by a constant or dropping that result.
        outputs = jax.jit(run)(jax.lax.optimization_barrier(traced.consts))
        outputs = set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")
        results, _ = jax.lax.optimization_barrier(outputs)
    else:
        results, _ = run(traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _is_plain(jaxpr: Jaxpr) -> bool:
    return all(
        equation.primitive.name in _PLAIN and all(map(_is_plain, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )

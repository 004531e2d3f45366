"""A reference is made for one problem and γ. These keep `solve_grid` from using it for any other."""

from __future__ import annotations

from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from qjax import checks, exact
from qjax.exact.constants import signature
from qjax.problems.problem import Problem
from qjax.pytrees import Array


def build(problem: Problem, gamma: Array) -> exact.Reference:
    if checks.is_traced(problem, gamma):
        raise TypeError(
            "the problem or gamma is traced, so pass reference=qjax.exact.reference(problem, gamma), "
            "computed outside the transformation"
        )
    return exact.reference(problem, gamma)


def fits(reference: Any, problem: Problem, gamma: Array) -> tuple[Array, Array]:
    """Whether it is for this MDP and γ, and whether for these features. A concrete mismatch is refused."""
    if not isinstance(reference, exact.Reference):
        raise TypeError(f"reference must come from qjax.exact.reference, not {reference!r:.80}")
    checks.shaped("reference.optimal", reference.optimal, (problem.allowed.size, len(gamma)))
    same = {"gamma": abs(gamma - reference.gamma).max() < 1e-7}
    for name, ours in signature(problem).items():
        theirs = reference.signature[name]
        same[name] = abs(ours - theirs).max() <= 1e-4 * abs(theirs).max()
    for name, ok in same.items():
        if not checks.is_traced(ok) and not ok:
            raise ValueError(f"reference was made for other {name}; make one for this problem and gamma")
    return same["gamma"] & same["rewards"] & same["transitions"], same["features"] & same["behavior"] & same[
        "starts"
    ]


def held_constant(inputs: Any) -> Any:
    """`inputs`, refusing a derivative in them: Q* and the projection would not follow it."""
    return jax.tree.map(lambda x: _constant(x) if checks.is_traced(x) else x, inputs)


@jax.custom_jvp
def _constant(x: Array) -> Array:
    return x


def _refuse(primals: Any, tangents: Any) -> Any:
    if isinstance(tangents[0], SymbolicZero) or tangents[0].dtype == jax.dtypes.float0:
        return primals[0], tangents[0]
    raise TypeError(
        "solve_grid has no derivative in gamma, the MDP or the features, because its reference is constant; "
        "differentiate solve instead"
    )


_constant.defjvp(_refuse, symbolic_zeros=True)

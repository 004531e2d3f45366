"""Check a rule against the protocol, by shapes alone, so that a mistake is named before anything compiles."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from qjax.engine import native
from qjax.engine.job import Job
from qjax.metrics import Estimate
from qjax.problems.matrices import SparseVector
from qjax.rules.protocol import Cell, Overwrite, Rule, Transition
from qjax.rules.synchronous_protocol import AsEngineRule, Draw, Outcome
from qjax.sampling.draws import is_key


def require(job: Job) -> None:
    jax.eval_shape(lambda: job.per_lane(lambda rule, cell: _exercise(rule, cell, job.theta0)))


def traced(job: Job) -> tuple[str, list[Any]]:
    """The operations and constants of the rule's methods and the metrics: an edit to them changes these."""

    def everything(job: Job) -> Any:
        reference: Any = job.reference

        def own(rule: Rule, cell: Cell) -> Any:
            policy = getattr(rule.sampling, "policy", lambda *_: None)
            schedule = rule.schedule and rule.schedule(cell.gamma)
            # Four distinct values, so that it shows which of them a metric reads.
            q, optimal, advantage, fixed = (job.problem.behavior * cell.gamma for _ in range(4))
            theta = rule.weights(rule.init(job.theta0, cell), cell)
            estimate = Estimate(job.problem, cell.gamma, theta, q, optimal, advantage, fixed, reference)
            metrics = [metric(estimate) for _, metric in job.metrics]
            return _exercise(rule, cell, job.theta0), schedule, policy(q, job.problem.allowed), metrics

        return job.per_lane(own)

    # The text lists every array of the job, so the engine's own are left out.
    job = dataclasses.replace(
        job, reference=job.reference and dataclasses.replace(job.reference, shortcuts=None)
    )
    # No variable's shape, which a wider problem on the same axis changes, and not the device's precision.
    program = jax.make_jaxpr(everything)(job.select(np.zeros(1, int)))
    return re.sub(r"0x[0-9a-f]+|:\w+\[[\d,]*\]|HIGHEST|DEFAULT|\s", "", str(program)), _constants(program)


def _constants(program: Any) -> list[Any]:
    """The arrays that it holds, at any depth. Its text leaves them out."""
    found = list(program.consts)
    for equation in native.equations(program.jaxpr):
        found += [x.val for x in equation.invars if isinstance(x, Literal)]
        for inner in jax.tree.leaves(equation.params):
            found += getattr(inner, "consts", [])
    return [jax.random.key_data(x) if is_key(x) else x for x in found]


def _exercise(rule: Rule, cell: Cell, theta0: Any) -> list[Any]:
    def refuse(method: str, fault: str) -> TypeError:
        return TypeError(f"the rule {rule.name} breaks the protocol: {method} {fault}")

    def require_like(method: str, state: Any, result: Any, skippable: bool) -> None:
        structure: Any = jax.tree.structure(state)
        try:
            parts = structure.flatten_up_to(result)
        except (ValueError, TypeError):
            raise refuse(
                method, f"returned {jax.tree.structure(result)}, but the state is {structure}"
            ) from None
        for (path, leaf), part in zip(jax.tree.leaves_with_path(state), parts, strict=True):
            name = f"state{jax.tree_util.keystr(path)}"
            if part is None and skippable and len(parts) > 1:
                continue
            value = part.value if isinstance(part, Overwrite) else part
            shape = (value.size,) if isinstance(value, SparseVector) else getattr(value, "shape", None)
            if (() if isinstance(value, int | float) else shape) != jnp.shape(leaf):
                found = f"shape {shape}" if shape is not None else f"{type(value).__name__}"
                raise refuse(method, f"returned {found} for {name}, whose shape is {jnp.shape(leaf)}")
            added = skippable and not isinstance(part, Overwrite | SparseVector)
            if added and jnp.result_type(leaf, part).kind != jnp.result_type(leaf).kind:
                raise refuse(
                    method, f"adds {jnp.result_type(part)} to {name}, which init made {jnp.result_type(leaf)}"
                )

    problem, state = cell.problem, rule.init(theta0, cell)
    leaves = jax.tree.leaves(state)
    if not leaves or not all(isinstance(leaf, int | float) or hasattr(leaf, "shape") for leaf in leaves):
        raise refuse("init", f"returned {state!r:.80}; the state must be a pytree of arrays")
    restarted = rule.restart(state, jnp.zeros(problem.n_states), cell)
    if not isinstance(restarted, tuple) or len(restarted) != 2:
        raise refuse("restart", "must return the pair (state, frozen)")
    require_like("restart", state, restarted[0], skippable=False)

    index, zero = cell.common(jnp.int32(0)), jnp.zeros(())
    x: Any = Transition(problem, index, index, zero, index, zero > 0, zero, zero)
    if isinstance(rule, AsEngineRule):
        first = Outcome(problem.reward[..., 0], problem.next_state[..., 0], problem.terminated[..., 0])
        x = Draw(problem, cell.gamma, jnp.zeros_like(first.next_state), zero, zero, [first])
    try:
        increments = rule.step(state, restarted[1], x, cell)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise refuse(
            "step", "uses a traced value in an `if` or in NumPy; use jnp.where and jax.numpy"
        ) from error
    except TypeError as error:
        error.add_note(
            f"In the step of the rule {rule.name}: numeric fields are traced floats unless declared with "
            "qjax.rules.static(), and jax.numpy functions need qjax.rules.as_array(x.phi)."
        )
        raise
    require_like("step", state, increments, skippable=True)

    weights = rule.weights(state, cell)
    if type(rule).table is Rule.table and getattr(weights, "shape", None) != (problem.n_features,):
        shapes = jax.tree.map(jnp.shape, weights)
        raise refuse("weights", f"returned shapes {shapes}; it must return the {problem.n_features} weights")
    if (shape := jnp.shape(rule.table(weights, cell))) != (problem.allowed.size,):
        raise refuse(
            "table", f"returned shape {shape}; it must return ({problem.allowed.size},), an entry a pair"
        )
    if shape := jnp.shape(rule.estimate(zero, cell)):
        raise refuse("estimate", f"returned shape {shape}; it must map one number to one number")
    return jax.tree.leaves([restarted, increments, weights])

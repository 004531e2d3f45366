"""What a synchronous rule is. It sees one draw for every pair, of one run: no keys, lanes or loops."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from qjax.indexing import over_actions
from qjax.options import Options
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree
from qjax.rules import protocol
from qjax.rules.protocol import Cell
from qjax.rules.rates import RescaledLinear
from qjax.sampling.every_pair import choose
from qjax.sampling.schemes import EveryPair


def state_values(q: Array, problem: Problem) -> Array:
    """max_a q[s, a] over allowed actions."""
    return over_actions(q, problem.allowed)


class Outcome(NamedTuple):
    """A table [s, a] of each."""

    reward: Array
    next_state: Array
    terminated: Array


@pytree
class Draw:
    """One step's sample. Its tables are [s, a], and mean nothing at a forbidden pair."""

    problem: Problem
    gamma: Array
    outcome: Array  # the last index into the problem's tables [s, a, outcome]
    coin: Array  # uniform on [0, 1)
    n: Array  # the steps before this one, as a float
    # Those that `outcome` picks from, or the picked one alone. Runs with different draws share the former.
    _candidates: Sequence[Outcome]

    def backup(self, q: Array) -> Array:
        """T̂q = reward + γ max q(s', ·), or the reward alone where the episode ended."""
        return self.target(state_values(q, self.problem))

    def target(self, values: Array) -> Array:
        """reward + γ values[s'], likewise."""
        values = jax.lax.optimization_barrier(self.gamma * values)  # computed once, and not for each pair

        def of(x: Outcome) -> Array:
            later = values.at[x.next_state.astype(jnp.uint32)].get(mode="promise_in_bounds")
            return x.reward + later * ~x.terminated

        return self._picked(of)

    @property
    def reward(self) -> Array:
        return self._picked(lambda x: x.reward)

    @property
    def next_state(self) -> Array:
        return self._picked(lambda x: x.next_state)

    @property
    def terminated(self) -> Array:
        return self._picked(lambda x: x.terminated)

    def _picked(self, function: Callable[[Outcome], Array]) -> Array:
        return choose(self.outcome, [function(x) for x in self._candidates])


class Rule(Options):
    """A synchronous update rule. A subclass is a frozen dataclass and a pytree, and needs only `step`.

    The state is any pytree of arrays. `step` returns increments, so the engine owns their sum and its
    precision. One step is one sample a pair, whatever the rule does with it.

    Args:
        schedule: the rate, which `step` finds in `cell.stepsize`. The default is the class's `usual_rate`.
    """

    name: ClassVar[str]
    usual_rate: ClassVar[Any] = RescaledLinear()  # None for a rule that takes no rate

    schedule: Any = dataclasses.field(default=None, kw_only=True)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.__dict__.get("name", cls.__name__)

    def init(self, q0: Array, cell: Cell) -> Any:
        """The state before the first step."""
        return q0

    def step(self, state: Any, x: Draw, cell: Cell) -> Any:
        """What one draw adds to the state, with the state's structure."""
        raise TypeError(f"the rule {self.name} must define step(self, state, x, cell)")

    def estimate(self, state: Any, cell: Cell) -> Array:
        """The table Q̂[s, a] that the state stands for."""
        return state

    def clock(self, state: Any, x: Draw) -> Array:
        """The schedule's argument, from 0."""
        return x.n


class AsEngineRule(protocol.Rule):
    """A synchronous rule as the engine runs it: its weights are Q̂, and its inner loops end at checkpoints."""

    rule: Any
    sampling: Any = dataclasses.field(default=EveryPair(), kw_only=True)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.rule.name

    def prepare(self, problem: Problem, theta0: Any) -> Any:
        return problem.as_weights("q0", theta0).astype(float).reshape(problem.allowed.shape)

    def init(self, theta0: Any, cell: Cell) -> Any:
        return self.rule.init(theta0, cell)

    def step(self, state: Any, frozen: None, x: Any, cell: Cell) -> Any:
        rate = cell.stepsize
        if self.rule.schedule is not None:
            rate *= self.rule.schedule.at(self.rule.clock(state, x), cell.gamma)
        # A rate that the host could not check spoils the run visibly.
        rate = jnp.where((rate >= 0) & (rate <= 1), rate, jnp.nan)
        return self.rule.step(state, x, dataclasses.replace(cell, stepsize=rate))

    def weights(self, state: Any, cell: Cell) -> Array:
        q, shape = self.rule.estimate(state, cell), cell.problem.allowed.shape
        if getattr(q, "shape", None) != shape:
            raise TypeError(
                f"the rule {self.name} breaks the protocol: estimate returned shapes "
                f"{jax.tree.map(jnp.shape, q)}; it must return one table of shape {shape}"
            )
        return q.ravel()

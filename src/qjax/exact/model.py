"""A problem as float64 matrices on the host."""

from __future__ import annotations

import dataclasses
from functools import cached_property, reduce

import jax
import numpy as np
import scipy.sparse as sp

from qjax import checks
from qjax.exact import linear
from qjax.exact.chain import Chain
from qjax.exact.projection import Projection
from qjax.problems.problem import Problem, require_problem


class Model:
    """The exact quantities of one problem, each computed when first asked for and then kept.

    Every function of `qjax.exact` and `qjax.theory` takes a Model in place of a Problem, to share them.
    """

    def __init__(self, problem: Problem) -> None:
        require_problem(problem)
        self.problem = problem = _on_host(problem)
        self.shape = problem.allowed.shape
        self.allowed, self.active = problem.allowed, problem.active
        self.reward = np.einsum("saw,saw->sa", problem.probability, problem.reward)
        self._allowed_reward = np.where(self.allowed, self.reward, -np.inf)
        self.reward_scale = float(problem.reward_scale)
        self._optimal: dict[float, np.ndarray] = {}

    @classmethod
    def of(cls, problem: Problem | Model) -> Model:
        return problem if isinstance(problem, Model) else cls(problem)

    @cached_property
    def acting(self) -> np.ndarray:
        """The states that some policy acts in."""
        return self.active.any(1)

    @cached_property
    def transition(self) -> sp.csr_array:
        """[pair, s']: a row falls short of 1 by the probability that the episode ends."""
        continuing = self._continuing
        pair, slot = continuing.nonzero()
        where = pair, self.problem.next_state.reshape(continuing.shape)[pair, slot]
        return sp.csr_array((continuing[pair, slot], where), shape=(len(continuing), self.shape[0]))

    @cached_property
    def _rows(self) -> np.ndarray | sp.csr_array:
        """`transition`, dense where the table of outcomes is about that large anyway."""
        continuing, S = self._continuing, self.shape[0]
        successors = self.problem.next_state.reshape(continuing.shape)
        if 2 * continuing.shape[1] < S:
            return self.transition
        if continuing.shape[1] == S and (successors == np.arange(S, dtype=successors.dtype)).all():
            return continuing
        entries = successors + np.arange(0, len(continuing) * S, S)[:, None]
        return np.bincount(entries.ravel(), continuing.ravel(), len(continuing) * S).reshape(-1, S)

    @property
    def _continuing(self) -> np.ndarray:
        problem = self.problem
        table = (
            np.where(problem.terminated, 0, problem.probability) if problem.episodic else problem.probability
        )
        return table.reshape(self.allowed.size, -1)

    def backup(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """R + γ P V, and -inf for a forbidden action."""
        return self._allowed_reward + (self._rows @ (gamma * values)).reshape(self.shape)

    def moves(self, policy: np.ndarray) -> sp.csr_array:
        """[s, s'] under a policy [s, a]."""
        state, action = policy.nonzero()
        where = state, state * self.shape[1] + action
        return (
            sp.csr_array((policy[state, action], where), shape=(len(policy), policy.size)) @ self.transition
        )

    def optimal(self, gamma: float) -> np.ndarray:
        """Q*, by policy iteration. Cheap backups between the solves find most of the policy."""
        if gamma in self._optimal:
            return self._optimal[gamma]
        S, A = self.shape
        q, total, solver = self._allowed_reward, -np.inf, linear.Solver()
        while True:
            for _ in range(1 if isinstance(self._rows, np.ndarray) else 12):
                q = self.backup(_best(q), gamma)
            greedy = np.arange(S) * A + q.argmax(1)
            moves, reward = self._rows[greedy], self.reward.ravel()[greedy]
            values = linear.discounted_sum(moves, reward, gamma, q.ravel()[greedy], solver)
            q = self.backup(values, gamma)
            gain = (_best(q) - q.ravel()[greedy]).max()
            # The second test ends the loop when rounding alone makes tied actions take turns.
            if not gain or gain <= np.finfo(float).eps * np.abs(values).max() or values.sum() <= total:
                return self._optimal.setdefault(gamma, q)
            total = values.sum()

    @cached_property
    def chain(self) -> Chain:
        """The behaviour policy's chain, over the states that some policy acts in."""
        problem, acting = self.problem, self.acting
        ends = np.einsum("sa,saw,saw->s", problem.behavior, problem.probability, problem.terminated)
        moves = self.moves(problem.behavior)
        return Chain(
            moves if acting.all() else moves[acting][:, acting], ends[acting], problem.initial[acting]
        )

    @cached_property
    def stationary(self) -> np.ndarray:
        law = np.zeros(self.shape[0])
        law[self.acting] = self.chain.law
        return law

    @property
    def law(self) -> np.ndarray:
        """The diagonal of D."""
        return (self.stationary[:, None] * self.problem.behavior).ravel()

    @cached_property
    def projection(self) -> Projection:
        return Projection.build(self.problem.features, self.law, self.active.ravel())

    @cached_property
    def projected_backup(self) -> tuple[np.ndarray, np.ndarray | sp.csr_array]:
        """The projection's modes of R, and those of P as [mode, s']."""
        dual = self.projection.on_host()[1]
        return dual @ self.reward.ravel(), dual @ (self.transition if sp.issparse(dual) else self._rows)

    @cached_property
    def feature_scale(self) -> float:
        """c = max(1, the largest ‖φ‖₁)."""
        return max(1.0, float(abs(self.problem.features.to_host()).sum(1)[self.active.ravel()].max()))


def _best(q: np.ndarray) -> np.ndarray:
    """`q.max(1)`, which NumPy is slow at for many short rows."""
    return reduce(np.maximum, q.T) if len(q) > 16 * q.shape[1] else q.max(1)


def _on_host(problem: Problem) -> Problem:
    if all(isinstance(x, np.ndarray) and x.dtype.char not in "ef" for x in jax.tree.leaves(problem)):
        return problem
    if checks.is_traced(problem):
        raise TypeError("problem is traced by JAX, but exact answers need its values; compute them outside")
    rebuilt = jax.tree.map(lambda x: np.asarray(x, np.float64 if x.dtype.kind == "f" else None), problem)
    return dataclasses.replace(rebuilt, names=problem.names)

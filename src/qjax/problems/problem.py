"""A finite MDP with its behaviour policy and features."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from qjax import checks
from qjax.problems import arrays, files, outcomes, toy_text, transitions
from qjax.problems.alias import AliasTable
from qjax.problems.matrices import Dense, Identity, Matrix
from qjax.pytrees import Array, host_only, pytree


@pytree
class Problem:
    """A finite MDP, as a padded table of outcomes a pair. Build one with `load` or a `from_` method.

    It is a pytree of float64 and integer NumPy arrays, so it passes through jit, vmap and grad.
    """

    probability: Array  # [s, a, outcome], 0 in the padding
    next_state: Array  # [s, a, outcome]
    reward: Array  # [s, a, outcome]
    terminated: Array  # [s, a, outcome]
    beyond: Array  # [s, a, outcome] uint32: 2³² times the probability of the outcomes after this one
    allowed: Array  # [s, a]
    active: Array  # [s, a]: allowed, in a state that some policy acts in. Norms range over these pairs.
    behavior: Array  # [s, a]
    initial: Array  # [s]
    reward_scale: Array  # ρ = max(1, the largest absolute reward)
    episodic: Array  # whether any outcome terminates
    features: Matrix  # Φ, with row s·A + a for the pair (s, a)
    moves: AliasTable  # for each state, over its outcomes, labelled with s', or S if they terminate
    restarts: AliasTable  # the initial law
    names: transitions.Names | None = host_only()

    @classmethod
    def from_arrays(
        cls,
        P: Any,
        R: Any,
        features: Any = None,
        *,
        behavior: Any = None,
        action_axis: int | None = None,
        initial: Any = None,
        terminated: Any = None,
        allowed: Any = None,
    ) -> Problem:
        """A problem from dense arrays or SciPy sparse matrices.

        Args:
            P: [s, a, s'], [a, s, s'] or [s, s', a]; a matrix [s·A + a, s']; or a list with a sparse
                matrix an action. A state whose rows are all zero is terminal.
            R: [s], [s, a], or laid out like P for rewards that depend on the outcome. -inf forbids an action.
            features: [s, a, d] or [s·A + a, d], dense or sparse. None is tabular.
            behavior: action probabilities [s, a] or [a]. The default is uniform over allowed actions.
            action_axis: P's action axis. It is needed when there are as many actions as states.
            initial: a state, or a law over states. The default is uniform over non-terminal states.
            terminated: flags for terminal states [s], or for the pairs [s, a] or the outcomes (laid out
                like P) that end an episode.
            allowed: an action mask [s, a].

        >>> P = [[[1, 0], [0, 1], [0, 1]], [[1, 0], [1, 0], [0, 1]]]
        >>> Problem.from_arrays(P, R=[[0, 0, 1], [2, 0, 0]])
        Problem(2 states, 3 actions, tabular)
        """
        listed, shape = arrays.read_model(P, R, action_axis, terminated, allowed)
        return cls._build(listed, shape, features, behavior, initial)

    @classmethod
    def from_transitions(
        cls,
        state: Any,
        action: Any,
        next_state: Any,
        probability: Any,
        reward: Any,
        terminated: Any = False,
        *,
        features: Any = None,
        behavior: Any = None,
        initial: Any = None,
    ) -> Problem:
        """A problem from parallel vectors with an entry an outcome.

        Outcomes may share a next state and differ in reward. A pair that is not listed is forbidden,
        and a state with no listed pair is terminal. The keywords are those of `from_arrays`.
        """
        listed = transitions.read_columns(state, action, next_state, probability, reward, terminated)
        shape = int(max(listed.state.max(), listed.next_state.max())) + 1, int(listed.action.max()) + 1
        return cls._build(listed, shape, features, behavior, initial)

    @classmethod
    def from_gymnasium(cls, env: Any, features: Any = None, *, behavior: Any = None) -> Problem:
        """A problem from a toy-text environment or its id. Time limits are ignored."""
        listed, initial = toy_text.read_environment(env)
        return cls.from_transitions(*listed, features=features, behavior=behavior, initial=initial)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        features: Any = None,
        behavior: Any = None,
        initial: Any = None,
        action_axis: int | None = None,
    ) -> Problem:
        """A problem from a file. A keyword takes the place of what the file holds.

        Args:
            path: an .npz with P, R and any other arguments of `from_arrays`; or a CSV with the columns
                state, action, next_state, probability, reward and, optionally, terminated.
            features: an array, or a CSV with state, action and a column a feature. Sparse features
                have state, action, feature, value.
            behavior: an array, or a CSV with state, action, probability.
            initial: a state as the file names it, an array, or a CSV with state, probability.
            action_axis: P's action axis. It is needed when there are as many actions as states.
        """
        parts = files.read(path, action_axis, features=features, behavior=behavior, initial=initial)
        problem = cls._build(parts.listed, parts.shape, parts.features, parts.behavior, parts.initial)
        return dataclasses.replace(problem, names=parts.names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole problem to one .npz or .csv file. If that fails, an older file stays as it was."""
        files.write(require_problem(self), path)

    @classmethod
    def _build(
        cls,
        listed: transitions.Transitions,
        shape: tuple[int, int],
        features: Any,
        behavior: Any,
        initial: Any,
    ) -> Problem:
        matrix = arrays.read_features(features, *shape)
        return cls(**outcomes.tabulate(listed, shape, behavior, initial), features=matrix)

    def with_features(self, features: Any) -> Problem:
        """The same MDP with other features. They may be traced, so they can be learned by gradient."""
        return dataclasses.replace(
            self, features=arrays.read_features(features, self.n_states, self.n_actions)
        )

    def as_weights(self, name: str, value: Any) -> Array:
        """`value` as a checked weight vector [d]. None is zeros, and a tabular problem also takes [s, a]."""
        if value is None:
            return np.zeros(self.n_features)
        shapes = [(self.n_features,), *([self.allowed.shape] if isinstance(self.features, Identity) else [])]
        return checks.shaped(name, checks.or_traced(checks.finite)(name, value), *shapes).reshape(-1)

    @property
    def state_names(self) -> np.ndarray:
        """What a file called each state. They are 0..S−1 by default, and in whatever JAX returns."""
        return np.arange(self.n_states) if self.names is None else self.names.states

    @property
    def action_names(self) -> np.ndarray:
        """What a file called each action, likewise."""
        return np.arange(self.n_actions) if self.names is None else self.names.actions

    @property
    def n_states(self) -> int:
        return self.allowed.shape[-2]

    @property
    def n_actions(self) -> int:
        return self.allowed.shape[-1]

    @property
    def n_features(self) -> int:
        return self.features.columns

    def __repr__(self) -> str:
        if not hasattr(self.allowed, "shape"):  # JAX also fills pytrees with placeholders
            return "Problem(...)"
        kind = "dense" if isinstance(self.features, Dense) else "sparse"
        features = "tabular" if isinstance(self.features, Identity) else f"{self.n_features} {kind} features"
        return f"Problem({self.n_states} states, {self.n_actions} actions, {features})"


def require_problem(problem: Any) -> Problem:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a qjax.Problem, not {problem!r:.80}")
    if problem.allowed.ndim != 2:
        raise ValueError(
            f"problem is a stack of shape {problem.allowed.shape[:-2]}; map over it with jax.vmap"
        )
    return problem


def to_flat(problem: Problem) -> dict[str, np.ndarray]:
    """The whole problem as plain arrays of numbers, flags and text, none of them of size S²."""
    return files.flat.write(require_problem(problem))


def aligned(problems: Sequence[Problem]) -> list[Problem]:
    """Problems with the same numbers of states, actions and features, their tables padded to one shape.

    The padding changes no path.
    """
    if len({repr(problem) for problem in problems}) != 1:
        raise ValueError(f"problems must be one or more of the same shape, not {problems!r:.200}")
    width = max(problem.probability.shape[-1] for problem in problems)

    def padded(*leaves: Any) -> list[Any]:
        shape = tuple(map(max, zip(*(leaf.shape for leaf in leaves), strict=True)))
        return [
            x if x.shape == shape else np.pad(x, [(0, n) for n in np.subtract(shape, x.shape)])
            for x in leaves
        ]

    tree = jax.tree.map(padded, *(_with_width(problem, width) for problem in problems))
    unnamed = jax.tree.transpose(jax.tree.structure(problems[0]), None, tree)
    return [dataclasses.replace(new, names=old.names) for new, old in zip(unnamed, problems, strict=True)]


def trimmed(problem: Problem) -> Problem:
    """Without the outcome slots that no pair uses. A traced problem keeps them."""
    if checks.is_traced(problem.probability, problem.moves):
        return problem
    return _with_width(problem, int(np.count_nonzero(problem.probability, -1).max()))


def _with_width(problem: Problem, width: int) -> Problem:
    """Its tables cut to `width` outcomes a pair, or ready to be padded to that."""
    own = problem.probability.shape[-1]
    names = "probability", "next_state", "reward", "terminated", "beyond"
    moves = problem.moves.renumbered(lambda i: i // own * width + i % own, problem.allowed.size * width)
    return dataclasses.replace(
        problem, moves=moves, **{name: getattr(problem, name)[..., :width] for name in names}
    )


def stack(problems: Sequence[Problem]) -> Problem:
    """Problems of one shape along a leading axis, for `jax.vmap`."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *aligned(problems))

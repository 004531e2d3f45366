"""Built-in problems. Behaviour is uniform in all of them."""

import numpy as np

from qjax import checks
from qjax.problems import transitions
from qjax.problems.problem import Problem


def baird() -> Problem:
    """Baird's counterexample with 14 features, a complete basis on which semi-gradient Q-learning diverges.

    Action 0 (solid) goes to state 6 and action 1 (dash) uniformly to states 0..5. Every reward is 0,
    so nothing moves from zero weights: pass a `theta0`.
    """
    P = np.zeros((7, 2, 7))
    P[:, 0, 6], P[:, 1, :6] = 1, 1 / 6
    features, s = np.zeros((7, 2, 14)), np.arange(7)
    features[s, 0, 0], features[s, 0, s + 1] = 1, 2
    features[6, 0, [0, 7]] = 2, 1
    features[s, 1, 7 + s] = 1
    return Problem.from_arrays(P, np.zeros((7, 2)), features)


def two_state() -> Problem:
    """Example 4.1 of Chen, Clarke and Maguluri, on which a target network alone diverges.

    Action a leads to state a. The reward and the one feature are both [[1, 2], [2, 4]].
    """
    R = np.array([[1.0, 2.0], [2.0, 4.0]])
    return Problem.from_arrays(np.stack([np.eye(2)] * 2), R, R[:, :, None], action_axis=1)


def garnet(
    states: int = 50, actions: int = 4, branching: int = 5, *, features: int | None = None, seed: int = 0
) -> Problem:
    """A random MDP with `branching` successors a pair and rewards uniform on [0, 1].

    `features` is a number of Gaussian features, scaled so that the largest ‖φ‖₁ is 1. None is tabular.
    One seed gives the same MDP whatever the features.
    """
    S = checks.count("states", states, 1, transitions.MAX_TABLE)
    A = checks.count("actions", actions, 1, transitions.MAX_TABLE)
    b = checks.count("branching", branching, 1, S)
    transitions.require_table_fits(S, A, b)
    rng = np.random.default_rng(checks.count("seed", seed, 0, checks.MAX_SEED))

    next_state = np.concatenate([rng.choice(S, b, replace=False) for _ in range(S * A)])
    probability = np.diff(np.sort(rng.random((S * A, b - 1))), prepend=0, append=1).ravel()
    reward = rng.random(S * A).repeat(b)
    state, action = np.divmod(np.arange(S * A).repeat(b), A)
    matrix = None
    if features is not None:
        d = checks.count("features", features, 1, transitions.MAX_TABLE * 4 // (S * A))
        matrix = rng.normal(size=(S * A, d))
        matrix /= np.abs(matrix).sum(1).max()
    return Problem.from_transitions(state, action, next_state, probability, reward, features=matrix)

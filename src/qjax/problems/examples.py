"""Built-in problems. Behaviour is uniform in all of them."""

import numpy as np

from qjax import checks
from qjax.problems import transitions
from qjax.problems.features import gaussian_rows
from qjax.problems.problem import Problem


def baird(features: int = 14) -> Problem:
    """Baird's counterexample, on which semi-gradient Q-learning diverges although the basis is complete.

    Action 0 (solid) goes to state 6 and action 1 (dash) uniformly to states 0..5. Every reward is 0,
    so nothing moves from zero weights: pass a `theta0`. With 14 features the pairs (6, solid) and
    (0, dash) share θ₇. With 15 they do not, so the features are dependent and λ = 0.
    """
    d = checks.count("features", features, 14, 15)
    P = np.zeros((7, 2, 7))
    P[:, 0, 6], P[:, 1, :6] = 1, 1 / 6
    phi, s = np.zeros((7, 2, d)), np.arange(7)
    phi[s, 0, 0], phi[s, 0, s + 1] = 1, 2
    phi[6, 0, [0, 7]] = 2, 1
    phi[s, 1, d - 7 + s] = 1
    return Problem.from_arrays(P, np.zeros((7, 2)), phi)


def two_state() -> Problem:
    """Example 4.1 of Chen, Clarke and Maguluri, on which a target network alone diverges.

    Action a leads to state a. The reward and the one feature are both [[1, 2], [2, 4]].
    """
    R = np.array([[1.0, 2.0], [2.0, 4.0]])
    return Problem.from_arrays(np.stack([np.eye(2)] * 2), R, R[:, :, None], action_axis=1)


def theta_two_theta() -> Problem:
    """Two states with the features 1 and 2, one action and no reward. Both move to the second.

    The chain is absorbed there, so learning along a path is stable. The divergence that the example is
    known for needs both states sampled alike: see `distribution` in `qjax.theory.noise_free`.
    """
    return Problem.from_transitions([0, 1], 0, 1, 1.0, 0.0, features=[[1.0], [2.0]])


def river_swim() -> Problem:
    """Six states in a row, tabular. Action 0 drifts left for certain, and action 1 swims against the current.

    Drifting pays 5 in state 0. Swimming pays 10,000 in state 5, on the outcome that stays there.
    """
    P, R, s = np.zeros((6, 2, 6)), np.zeros((6, 2, 6)), np.arange(6)
    P[s, 0, np.maximum(s - 1, 0)] = 1
    P[:, 1] = 0.1 * np.eye(6, k=-1) + 0.6 * np.eye(6) + 0.3 * np.eye(6, k=1)
    P[0, 1, 0], P[5, 1, 4:] = 0.7, (0.7, 0.3)
    R[0, 0, 0], R[5, 1, 5] = 5, 10_000
    return Problem.from_arrays(P, R)


def grid_world() -> Problem:
    """Sutton and Barto's 5×5 grid, tabular. State 5·row + column moves up, down, left or right for certain.

    A move off the edge stays and pays −1. Any move from cell 1 jumps to 21 and pays 10, and any from cell 3
    jumps to 13 and pays 5.
    """
    state, action = np.divmod(np.arange(25 * 4), 4)
    row = np.clip(state // 5 + np.array([-1, 1, 0, 0])[action], 0, 4)
    column = np.clip(state % 5 + np.array([0, 0, -1, 1])[action], 0, 4)
    next_state = 5 * row + column
    reward = np.where(next_state == state, -1.0, 0.0)
    for cell, landing, pay in (1, 21, 10), (3, 13, 5):
        next_state[state == cell], reward[state == cell] = landing, pay
    return Problem.from_transitions(state, action, next_state, 1.0, reward)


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
    matrix = None if features is None else gaussian_rows(rng, S * A, "features", features)
    return Problem.from_transitions(state, action, next_state, probability, reward, features=matrix)

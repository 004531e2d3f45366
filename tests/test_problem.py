import re

import gymnasium
import jax
import numpy as np
import pytest
import scipy.sparse as sp
from oracles import random_mdp

import qjax
from qjax import Problem
from qjax.exact import optimal_q

MDP = random_mdp(0, S=4, A=3, rough=False)
P, R = MDP.P, MDP.R
MEAN_R = (P * R).sum(2)


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


def as_matrices(cube):
    return [sp.csr_matrix(cube[:, a]) for a in range(3)]


LAYOUTS = {
    "action first": (lambda x: x.transpose(1, 0, 2), None),
    "action last": (lambda x: x.transpose(0, 2, 1), None),
    "action last, stated": (lambda x: x.transpose(0, 2, 1), -1),
    "nested lists": (np.ndarray.tolist, None),
    "flat": (lambda x: x.reshape(12, 4), None),
    "sparse": (lambda x: sp.csc_matrix(x.reshape(12, 4)), None),
    "sparse, stacked by action": (lambda x: sp.vstack(as_matrices(x)), 0),
    "sparse list": (as_matrices, None),
    "sparse cube": (sp.coo_array, None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_problem(layout):
    arrange, axis = LAYOUTS[layout]
    ends = (P > 0.4).astype(float)
    problem = Problem.from_arrays(arrange(P), arrange(R), action_axis=axis, terminated=arrange(ends))
    jax.tree.map(np.testing.assert_array_equal, problem, Problem.from_arrays(P, R, terminated=ends))
    with_means = Problem.from_arrays(arrange(P), MEAN_R, action_axis=axis)
    np.testing.assert_allclose(optimal_q(with_means, 0.9), MDP.optimal(0.9))


def test_a_cube_is_ambiguous_until_its_action_axis_is_given():
    cube = random_mdp(1, S=2, A=2, rough=False)
    with pytest.raises(ValueError, match=r"ambiguous.*action_axis"):
        Problem.from_arrays(cube.P, cube.R)
    problem = Problem.from_arrays(cube.P.swapaxes(0, 1), cube.R.swapaxes(0, 1), action_axis=0)
    np.testing.assert_allclose(optimal_q(problem, 0.9), cube.optimal(0.9))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"P": changed(P, (1, 2), 0.9 * P[1, 2])}, "P[1, 2, :] (state 1, action 2) sums to 0.9"),
        (
            {"P": changed(P, (1, 2), 0.9 * P[1, 2]).swapaxes(0, 1)},
            "P[2, 1, :] (state 1, action 2) sums to 0.9",
        ),
        ({"P": changed(P, (1, 2), 0)}, "sums to 0;"),
        ({"P": changed(P, (3, 0, 1), np.nan)}, "P[3, 0, 1] is nan"),
        ({"P": sp.csr_array(changed(P, (3, 0, 1), -0.5).reshape(12, 4))}, "P[9, 1] is -0.5"),
        ({"P": P[:, :, :2]}, "P has shape (4, 3, 2)"),
        ({"P": np.zeros((0, 3, 0))}, "P has shape (0, 3, 0)"),
        ({"P": 0 * P}, "every state is terminal"),
        ({"P": [[[1]], [[1, 0]]]}, "P is not a rectangular array"),
        ({"action_axis": 0}, "action_axis=0"),
        ({"action_axis": 5}, "action_axis is 5"),
        ({"R": changed(MEAN_R, (2, 1), np.nan)}, "R[2, 1] is nan"),
        ({"R": changed(R, (2, 1, 0), np.inf)}, "R[2, 1, 0] is inf"),
        ({"R": MEAN_R.T}, "R has shape (3, 4)"),
        ({"R": changed(MEAN_R, 2, -np.inf)}, "every action of state 2 is forbidden"),
        ({"features": np.ones((3, 4, 2))}, "features has shape (3, 4, 2)"),
        ({"features": changed(MDP.phi, (0, 1, 2), np.nan)}, "features[0, 1, 2] is nan"),
        ({"behavior": np.full((4, 3), 0.3)}, "the sum of behavior[0] is 0.9"),
        ({"behavior": [0.5, 0.5]}, "behavior has shape (2,)"),
        (
            {"behavior": np.full(3, 1 / 3), "allowed": changed(np.ones((4, 3)), (1, 1), 0)},
            "behavior[1, 1] is 0.33",
        ),
        ({"initial": [0.5, 0.2, 0, 0]}, "the sum of initial is 0.7"),
        ({"initial": 4}, "initial is 4"),
        ({"initial": 3, "terminated": [0, 0, 0, 1]}, "because that state is terminal"),
        ({"terminated": [0, 0, 0.5, 0]}, "terminated[2] is 0.5"),
    ],
)
def test_bad_arrays_are_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        Problem.from_arrays(**{"P": P, "R": MEAN_R} | arguments)


def test_text_is_refused():
    with pytest.raises(TypeError, match="R must hold real numbers"):
        Problem.from_arrays(P, "rewards.csv")


def test_a_table_past_the_limit_is_refused():
    S = 20_000  # one state that leads everywhere widens every row
    state, after = np.r_[np.zeros(S), np.arange(1, S)], np.r_[np.arange(S), np.zeros(S - 1)]
    with pytest.raises(ValueError, match="too large: 20,000 states"):
        Problem.from_transitions(state, 0, after, np.where(state == 0, 1 / S, 1), 1.0)


def test_a_problem_keeps_its_own_copy_of_the_arrays():
    features = MDP.phi.copy()
    problem = Problem.from_arrays(P, R, features)
    features[:] = 0
    np.testing.assert_array_equal(problem.features.to_host(), MDP.phi.reshape(12, -1))


def test_a_terminating_self_loop():
    assert optimal_q(Problem.from_arrays([[[1]]], [[1]], terminated=[[True]]), 0.9).item() == 1
    assert optimal_q(Problem.from_arrays([[[1]]], [[1]]), 0.9).item() == pytest.approx(10)


def test_outcomes_keep_their_own_rewards():
    problem = Problem.from_transitions(
        [0, 0, 0, 1], 0, [0, 0, 1, 1], [0.5, 0.25, 0.25, 1], [0, 4, 0, 0], initial=0
    )
    assert optimal_q(problem, 0.5)[0, 0] == pytest.approx(1.6)
    rewards = jax.vmap(lambda key: qjax.sample(problem, key, 8).rewards)(
        jax.random.split(jax.random.key(0), 20)
    )
    assert set(np.unique(rewards)) == {0, 4}


def test_minus_infinity_forbids_and_zero_rows_are_terminal():
    problem = Problem.from_arrays(changed(P, 3, 0), changed(MEAN_R, (0, 1), -np.inf))
    q = optimal_q(problem, 0.9)
    assert q[0, 1] == -np.inf
    assert not q[3].any()
    path = qjax.sample(problem, jax.random.key(0), 2000)
    assert not np.any((path.states == 0) & (path.actions == 1))
    assert np.all(path.states != 3)
    np.testing.assert_array_equal(path.terminated, path.next_states == 3)
    assert path.terminated.any()
    flagged = Problem.from_arrays(P, changed(MEAN_R, (0, 1), -np.inf), terminated=[0, 0, 0, 1])
    jax.tree.map(np.testing.assert_array_equal, problem, flagged)


def test_gymnasium_values():
    lake = Problem.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    assert optimal_q(lake, 0.99)[0].max() == pytest.approx(0.54202593, abs=1e-8)
    assert np.flatnonzero(~lake.active.any(1)).tolist() == [5, 7, 11, 12, 15]
    assert qjax.exact.smallest_eigenvalue(lake) > 0
    cliff = Problem.from_gymnasium(
        next(name for name in gymnasium.registry if name.startswith("CliffWalking-"))
    )
    assert optimal_q(cliff, 0.99)[36].max() == pytest.approx(-12.2478977, abs=1e-7)
    taxi = Problem.from_gymnasium(next(name for name in gymnasium.registry if name.startswith("Taxi-")))
    assert (taxi.n_states, taxi.active.any(1).sum()) == (500, 400)


def test_environments_whose_table_would_mislead_are_refused():
    with pytest.raises(ValueError, match="TransformReward"):
        Problem.from_gymnasium(
            gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda r: -r)
        )
    with pytest.raises(TypeError, match="no transition table"):
        Problem.from_gymnasium("CartPole-v1")
    with pytest.raises(ValueError, match="'Lake'"):
        Problem.from_gymnasium("Lake")


def test_garnet_has_its_branching_and_rewards():
    problem = qjax.problems.garnet(30, 3, 4, features=5, seed=1)
    assert np.all((problem.probability > 0).sum(2) == 4)
    assert np.all((problem.reward >= 0) & (problem.reward <= 1))
    assert np.abs(problem.features.to_host()).sum(1).max() == pytest.approx(1)
    np.testing.assert_array_equal(problem.next_state, qjax.problems.garnet(30, 3, 4, seed=1).next_state)

"""The built-in problems, against values from separate programs and from their descriptions."""

import numpy as np
import pytest

from qjax import exact, problems, theory


def dense_model(problem):
    model = exact.Model(problem)
    return model.transition.toarray().reshape(*model.shape, -1), model.reward


@pytest.mark.parametrize("d", [14, 15])
def test_baird_has_its_written_q_function(d):
    theta = np.random.default_rng(0).normal(size=d)
    q = (problems.baird(d).features.to_host() @ theta).reshape(7, 2)
    np.testing.assert_allclose(q[:, 0], [*(theta[0] + 2 * theta[1:7]), 2 * theta[0] + theta[7]])
    np.testing.assert_allclose(q[:, 1], theta[7:14] if d == 14 else theta[8:15])


def test_baird_loses_its_bounds_with_a_fifteenth_feature():
    assert exact.smallest_eigenvalue(problems.baird()) == pytest.approx(0.02399180, abs=5e-9)
    assert exact.smallest_eigenvalue(problems.baird(features=15)) == 0
    bounds = theory.bounds(problems.baird(features=15), gamma=0.9, stepsize=0.01, K=100, T=5)
    assert bounds.E2 == bounds.E3 == np.inf
    assert not bounds.in_theorem


@pytest.mark.parametrize("features", [13, 16, 14.5])
def test_baird_refuses_other_sizes(features):
    with pytest.raises(ValueError, match=f"features is {features}"):
        problems.baird(features)


def test_theta_two_theta_is_absorbed_in_its_second_state():
    problem = problems.theta_two_theta()
    P, R = dense_model(problem)
    assert P.tolist() == [[[0, 1]], [[0, 1]]]
    assert not R.any()
    assert problem.features.to_host().tolist() == [[1], [2]]
    assert exact.stationary(problem).tolist() == [0, 1]


def test_river_swim_follows_its_description():
    problem = problems.river_swim()
    P, R = dense_model(problem)
    assert P[:, 0].argmax(1).tolist() == [0, 0, 1, 2, 3, 4]
    assert (P[:, 0].max(1) == 1).all()
    np.testing.assert_allclose(P[0, 1], [0.7, 0.3, 0, 0, 0, 0])
    np.testing.assert_allclose(P[5, 1], [0, 0, 0, 0, 0.7, 0.3])
    for s in range(1, 5):
        np.testing.assert_allclose(P[s, 1, s - 1 : s + 2], [0.1, 0.6, 0.3])
    np.testing.assert_allclose(R, [[5, 0], [0, 0], [0, 0], [0, 0], [0, 0], [0, 3000]])
    assert problem.reward_scale == 10_000  # the reward belongs to the outcome, not to its mean


def test_grid_world_has_the_books_values():
    q = exact.optimal_q(problems.grid_world(), 0.9)
    assert q.max(1)[:5].round(1).tolist() == [22.0, 24.4, 22.0, 19.4, 17.5]
    P, R = dense_model(problems.grid_world())
    assert P[12].argmax(1).tolist() == [7, 17, 11, 13]
    assert (P[4].argmax(1).tolist(), R[4].tolist()) == ([4, 9, 3, 4], [-1, 0, 0, -1])


def test_a_garnet_seed_keeps_its_problem():
    problem = problems.garnet(5, 2, 2, features=3, seed=7)
    expected = [[0.26777081, -0.20382175, -0.00820848], [-0.11693883, 0.03212255, -0.2996479]]
    np.testing.assert_allclose(problem.features.to_host()[[0, 9]], expected, atol=1e-8)
    assert problem.reward[4, 1, 0] == pytest.approx(0.6920321208818392)

"""The feature builders."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

from qjax import Problem, exact
from qjax.problems import features, river_swim, two_state

RIVER = river_swim()


def test_aggregation_projects_on_weighted_group_means():
    groups = np.array([7, 7, 2, 2, 2, 40])
    phi = features.aggregation(RIVER, groups)
    assert sp.issparse(phi)
    assert phi.toarray().argmax(1).tolist() == [2, 3, 2, 3, 0, 1, 0, 1, 0, 1, 4, 5]
    q, mu = np.random.default_rng(0).normal(size=(6, 2)), exact.stationary(RIVER)
    means = [np.average(q[groups == g], 0, mu[groups == g]) for g in groups]
    np.testing.assert_allclose(exact.project(RIVER.with_features(phi), q), means)


def test_aggregation_takes_groups_of_pairs():
    phi = features.aggregation(two_state(), [[0, 1], [1, 1]])
    assert phi.toarray().tolist() == [[1, 0], [0, 1], [0, 1], [0, 1]]


def test_aggregation_gives_no_feature_to_a_pair_that_is_never_seen():
    # State 1 has one action, and state 2 is terminal.
    problem = Problem.from_transitions([0, 0, 1], [0, 1, 0], [1, 2, 0], 1.0, 1.0)
    phi = features.aggregation(problem, [0, 1, 2])
    assert phi.shape == (6, 3)
    assert exact.smallest_eigenvalue(problem.with_features(phi)) > 0


def test_random_features_follow_the_seed_and_have_c_one():
    phi = features.random(RIVER, 5, seed=3)
    assert phi.shape == (6, 2, 5)
    assert np.abs(phi).sum(2).max() == pytest.approx(1)
    assert np.array_equal(phi, features.random(RIVER, 5, seed=3))
    assert not np.array_equal(phi, features.random(RIVER, 5))


def test_radial_basis_matches_a_plain_loop():
    points, centers = np.random.default_rng(0).normal(size=(6, 2)), [[0, 0], [1, -1], [2, 2]]
    expected = np.zeros((6, 2, 6))
    for s, a, n in np.ndindex(6, 2, 3):
        expected[s, a, 3 * a + n] = math.exp(-(math.dist(points[s], centers[n]) ** 2) / (2 * 1.5**2))
    np.testing.assert_allclose(features.radial_basis(RIVER, points, centers, 1.5), expected)
    on_a_line = features.radial_basis(RIVER, range(6), [0, 5], 2)
    np.testing.assert_allclose(on_a_line[2, 1], [0, 0, math.exp(-4 / 8), math.exp(-9 / 8)])


@pytest.mark.parametrize("kind", [np.array, sp.csr_array, sp.coo_matrix])
def test_per_action_gives_each_action_its_own_weights(kind):
    rng = np.random.default_rng(0)
    table, weights = rng.integers(0, 3, (6, 3)), rng.normal(size=(2, 3))
    phi = features.per_action(RIVER, kind(table))
    assert sp.issparse(phi) == (kind is not np.array)
    q = RIVER.with_features(phi).features.to_host() @ weights.ravel()
    np.testing.assert_allclose(q.reshape(6, 2), table @ weights.T)


def test_per_action_takes_traced_features():
    gradient = jax.grad(lambda table: features.per_action(RIVER, table).sum())(jnp.ones((6, 3)))
    np.testing.assert_array_equal(gradient, np.full((6, 3), 2))


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (features.aggregation, ([0, 1],), r"groups has shape \(2,\)"),
        (features.aggregation, ([0, 0, 0, 1, 1, 0.5],), r"groups\[5\] is 0.5"),
        (features.random, (0,), "d is 0"),
        (features.random, (2, -1), "seed is -1"),
        (features.radial_basis, (range(5), [0], 1), "coordinates has 5 rows"),
        (features.radial_basis, (range(6), [[0, 1]], 1), "centers has 2 columns"),
        (features.radial_basis, (range(6), [], 1), r"centers has shape \(0,\)"),
        (features.radial_basis, (range(6), [0], 0), "width is 0"),
        (features.per_action, (np.ones(6),), r"state_features has shape \(6,\)"),
        (features.per_action, (sp.eye_array(6) * np.nan,), r"state_features\[0, 0\] is nan"),
    ],
)
def test_bad_input_is_refused_by_name(build, arguments, message):
    with pytest.raises(ValueError, match=message):
        build(RIVER, *arguments)
    with pytest.raises(TypeError, match="problem must be"):
        build("river_swim", *arguments)

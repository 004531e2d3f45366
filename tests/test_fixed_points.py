"""The noise-free iteration, and the fixed points of each algorithm's equation."""

import itertools
import math

import numpy as np
import pytest
import scipy.sparse as sp

from qjax import Problem, exact, problems, theory

EXAMPLE = np.array([[1.0, 2.0], [2.0, 4.0]])
SWITCH = np.stack([np.eye(2)] * 2)  # action a leads to state a, so D is uniform


def example(sign):
    """Example 4.1 with its rewards times `sign`. Unclipped, θ ← sign + γθ · (6/5 if θ > 0 else 3/5)."""
    return Problem.from_arrays(SWITCH, sign * EXAMPLE, EXAMPLE[:, :, None], action_axis=1)


def random_arrays(seed, d=2):
    rng = np.random.default_rng(seed)
    P, R = rng.dirichlet(np.full(3, 0.2), (3, 2)), rng.uniform(-1, 1, (3, 2))
    phi, behavior = rng.normal(size=(3, 2, d)), rng.dirichlet([1, 1], 3)
    problem = Problem.from_arrays(P, R, phi, behavior=behavior)
    D = (exact.stationary(problem)[:, None] * behavior).ravel()
    return problem, P.reshape(6, 3), R.ravel(), phi.reshape(6, d), np.diag(D)


@pytest.mark.parametrize("d", [2, 8])
def test_noise_free_matches_a_plain_loop(d):
    problem, P, R, phi, D = random_arrays(0, d)
    theta = np.arange(d) - 3.0
    run = theory.noise_free(problem, 0.9, theta0=theta, radius=1.5, T=4)
    assert (run.outcome, run.history.shape) == ("undecided", (5, d))
    for row in run.history[1:]:
        target = R + 0.9 * P @ (phi @ theta).clip(-1.5, 1.5).reshape(3, 2).max(1)
        theta = np.linalg.lstsq(np.sqrt(D) @ phi, np.sqrt(D) @ target)[0]
        np.testing.assert_allclose(row, theta, atol=1e-10)
    np.testing.assert_allclose(run.q.ravel(), (phi @ theta).clip(-1.5, 1.5))


@pytest.mark.parametrize(("radius", "limit"), [(None, 12.2959184), (10, 4.0306122)])
def test_truncation_makes_example_4_1_converge(radius, limit):
    run = theory.noise_free(problems.two_state(), 0.9, radius=radius)
    assert (run.outcome, run.weights[0]) == ("converged", pytest.approx(limit, abs=1e-7))
    [point] = theory.fixed_points(problems.two_state(), 0.9, radius=radius)
    assert (point.stable, point.weights[0]) == (True, pytest.approx(limit, abs=1e-7))
    q = np.minimum(limit * EXAMPLE, radius or 40)
    np.testing.assert_allclose(point.q, q, atol=1e-6)
    assert point.approximation_error == pytest.approx(np.abs(EXAMPLE + 0.9 * q.max(1) - q).max(), abs=1e-5)


@pytest.mark.parametrize(
    ("gamma", "outcome", "solutions"),
    [(0.8, "converged", [25]), (5 / 6, "undecided", []), (0.9, "diverging", [])],
)
def test_lemma_4_1(gamma, outcome, solutions):
    run = theory.noise_free(problems.two_state(), gamma, radius=math.inf, T=1000)
    assert run.outcome == outcome
    np.testing.assert_allclose(run.history[1:], 1 + 6 * gamma / 5 * run.history[:-1])
    points = theory.fixed_points(problems.two_state(), gamma, radius=math.inf)
    assert [point.weights[0] for point in points] == pytest.approx(solutions)


def test_theta_two_theta_diverges_only_off_its_own_law():
    settings = {"gamma": 0.9, "theta0": [1], "radius": math.inf}
    uniform = theory.noise_free(problems.theta_two_theta(), distribution=[0.5, 0.5], **settings)
    on_path = theory.noise_free(problems.theta_two_theta(), **settings)
    assert (uniform.outcome, on_path.outcome) == ("diverging", "converged")
    np.testing.assert_allclose(uniform.history[:20, 0], (6 * 0.9 / 5) ** np.arange(20))
    np.testing.assert_allclose(on_path.history[:20, 0], 0.9 ** np.arange(20))


def test_a_cycle_is_told_from_a_slow_spiral():
    # With the features 1 and −2 and the law (0.9, 0.1), θ ← −14γθ/13 until clipped.
    problem = Problem.from_transitions([0, 1], 0, 1, 1.0, 0.0, features=[[1.0], [-2.0]])
    settings = {"theta0": [0.1], "radius": 1, "distribution": [0.9, 0.1]}
    run = theory.noise_free(problem, 0.99, **settings)
    assert run.outcome == "cycling"
    assert sorted(run.history[-2:, 0]) == pytest.approx([-0.99 * 7 / 13, 0.99 * 7 / 13])
    assert theory.noise_free(problem, 0.99 * 13 / 14, **settings).outcome == "converged"


def test_tabular_limits_are_optimal_with_episodes_and_forbidden_actions():
    problem = Problem.from_transitions([0, 0, 1], [0, 1, 0], [1, 2, 0], 1.0, [-1.0, -9.0, -0.5])
    optimal = exact.optimal_q(problem, 0.9)
    np.testing.assert_allclose(theory.noise_free(problem, 0.9).q, optimal, atol=1e-9)
    [point] = theory.fixed_points(problem, 0.9)
    np.testing.assert_allclose(point.q, optimal, atol=1e-9)
    assert point.approximation_error < 1e-9


@pytest.mark.parametrize("d", [14, 15])
def test_baird_converges_to_zero(d):
    run = theory.noise_free(problems.baird(d), 0.9, theta0=np.ones(d), radius=math.inf)
    assert run.outcome == "converged"
    assert np.abs(run.q).max() < 1e-10


@pytest.mark.parametrize(
    ("radius", "expected"),
    [
        (math.inf, [(-1 / 0.46, True), (12.5, False)]),
        (100, [(-1 / 0.46, True), (12.5, False), (20.6 / 0.784, True)]),
    ],
)
def test_the_search_finds_several_points_and_those_that_repel(radius, expected):
    points = sorted((p.weights[0], p.stable) for p in theory.fixed_points(example(-1), 0.9, radius=radius))
    assert points == [(pytest.approx(theta), stable) for theta, stable in expected]


@pytest.mark.parametrize(("gamma", "stable"), [(0.8, True), (0.9, False)])
def test_stability_on_a_kink_looks_at_both_sides(gamma, stable):
    [point] = theory.fixed_points(example(0), gamma, radius=math.inf)
    assert (point.weights[0], point.stable) == (0, stable)


def every_fixed_point(P, R, phi, D, gamma, r):
    """Solve on every piece: each state takes one of two actions, or is clipped on one of two sides."""
    fit, points = np.linalg.solve(phi.T @ D @ phi, phi.T @ D), []
    for piece in itertools.product(range(4), repeat=3):
        slope = np.array([phi[2 * s + c] if c < 2 else 0 * phi[0] for s, c in enumerate(piece)])
        offset = np.array([0, 0, -r, r])[list(piece)]
        jacobian = gamma * fit @ P @ slope
        theta = np.linalg.solve(np.eye(2) - jacobian, fit @ (R + gamma * P @ offset))
        if np.allclose((phi @ theta).reshape(3, 2).max(1).clip(-r, r), slope @ theta + offset):
            points.append((theta[0], np.abs(np.linalg.eigvals(jacobian)).max() < 1))
    return sorted(points)


def test_the_search_agrees_with_solving_every_piece():
    several = 0
    for seed in range(40):
        problem, *arrays = random_arrays(seed)
        expected = every_fixed_point(*arrays, 0.99, 100)
        found = sorted((point.weights[0], point.stable) for point in theory.fixed_points(problem, 0.99))
        assert found == [(pytest.approx(theta), stable) for theta, stable in expected]
        several += len(expected) > 1
    assert several


def test_the_regularized_point_solves_its_equation():
    assert theory.regularized_fixed_point(problems.two_state(), 0.9, 1) == pytest.approx([12.5])
    problem, P, R, phi, D = random_arrays(1, d=8)
    theta = theory.regularized_fixed_point(problem, 0.9, 0.3)
    backup = R + 0.9 * P @ (phi @ theta).reshape(3, 2).max(1)
    np.testing.assert_allclose(phi.T @ D @ phi @ theta + 0.3 * theta, phi.T @ D @ backup, atol=1e-12)


@pytest.mark.parametrize("phi", [None, np.eye(4), sp.eye_array(4)])
def test_tabular_limits_solve_the_problem_at_a_smaller_discount(phi):
    problem = Problem.from_arrays(SWITCH, EXAMPLE / 4, phi, action_axis=1)
    regularized = theory.regularized_fixed_point(problem, 0.9, 0.5)
    np.testing.assert_allclose(regularized, exact.optimal_q(problem, 0.9 / (1 + 0.5 * 4)).ravel() / 3)
    coupled = theory.coupled_fixed_point(problem, 0.9)
    np.testing.assert_allclose(coupled.v, exact.optimal_q(problem, 0.9 / 4).ravel())
    np.testing.assert_allclose(coupled.u, coupled.v / 4)
    assert theory.coupled_bound(problem, 0.9) == pytest.approx(3 * 0.9 / 0.1**2)


def test_the_coupled_point_solves_its_equations():
    problem, P, R, phi, D = random_arrays(2)
    phi = phi / np.linalg.norm(phi, axis=1).max()
    point = theory.coupled_fixed_point(problem.with_features(phi), 0.9)
    np.testing.assert_allclose(point.u, phi.T @ D @ (R + 0.9 * P @ (phi @ point.u).reshape(3, 2).max(1)))
    np.testing.assert_allclose(phi.T @ D @ phi @ point.v, point.u)


def test_the_coupled_bound_counts_approximation():
    problem = Problem.from_arrays(SWITCH, EXAMPLE / 4, np.vstack([np.eye(2)] * 2), action_axis=1)
    # A feature an action: σ = ½, and Π averages Q* = [[8.8, 9.5], [9.05, 10]] over the states.
    assert theory.coupled_bound(problem, 0.9) == pytest.approx(0.25 / 0.1 + 0.9 / 0.1**2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: theory.noise_free(p, 1), "gamma is 1"),
        (lambda p: theory.noise_free(p, 0.9, radius=0), "radius is 0"),
        (lambda p: theory.noise_free(p, 0.9, theta0=[1, 2]), "theta0 has shape"),
        (lambda p: theory.noise_free(p, 0.9, distribution=[0.5, 0.2]), "sum of distribution is 0.7"),
        (lambda p: theory.fixed_points(p, 0.9, starts=0), "starts is 0"),
        (lambda p: theory.regularized_fixed_point(p, 0.9, 0), "eta is 0"),
        (lambda p: theory.regularized_fixed_point(p, 0.9, 0.1), "eta is 0.1, .* no solution"),
        (lambda p: theory.coupled_fixed_point(p, 0.9), r"2-norm of features\[0, 1\] is 2"),
        (lambda p: theory.coupled_bound(p.with_features(None), 0.9), "ρ = 4"),
        (lambda p: theory.coupled_bound(problems.garnet(5, 2, 3), 0.9), "needs G = σI"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(problems.two_state())

"""The exact moments of an inner loop, and eq. (16)."""

import numpy as np
import pytest

from qjax import Problem, exact, problems, theory

# State 1 has one action and state 3 is terminal. Rewards and endings depend on the outcome.
OUTCOMES = [  # state, action, next state, probability, reward, terminated
    (0, 0, 1, 0.3, 1.0, False),
    (0, 0, 1, 0.7, -2.0, False),
    (0, 1, 2, 0.6, 0.5, False),
    (0, 1, 3, 0.4, 3.0, True),
    (1, 0, 0, 1.0, -1.0, False),
    (2, 0, 2, 1.0, 0.0, False),
    (2, 1, 0, 0.5, 2.0, True),
    (2, 1, 1, 0.5, 1.0, False),
]
BEHAVIOR = np.array([[0.3, 0.7], [1, 0], [0.4, 0.6], [0.5, 0.5]])
INITIAL = np.array([0.2, 0.8, 0, 0])
PHI = np.random.default_rng(0).normal(size=(4, 2, 2))


def episodic(features):
    return Problem.from_transitions(
        *zip(*OUTCOMES, strict=True), features=features, behavior=BEHAVIOR, initial=INITIAL
    )


def every_path(phi, bootstrap, stepsize, K, first, iid):
    """The probability and the final weights of each path."""
    paths = [(1.0, np.zeros(phi.shape[-1]), first)]
    for _ in range(K):
        longer = []
        for chance, theta, law in paths:
            for s, a, following, p, reward, ends in OUTCOMES:
                if law[s]:
                    error = reward + (0 if ends else bootstrap[following]) - phi[s, a] @ theta
                    after = first if iid else INITIAL if ends else np.eye(4)[following]
                    longer.append(
                        (chance * law[s] * BEHAVIOR[s, a] * p, theta + stepsize * error * phi[s, a], after)
                    )
        paths = longer
    return np.array([path[0] for path in paths]), np.array([path[1] for path in paths])


@pytest.mark.parametrize("tabular", [False, True])
@pytest.mark.parametrize(
    ("K", "options"), [(1, {}), (6, {}), (5, {"start": [0, 0, 1, 0]}), (3, {"iid": True})]
)
def test_moments_match_the_sum_over_every_path(tabular, K, options):
    phi = np.eye(8).reshape(4, 2, 8) if tabular else PHI
    problem, theta0 = episodic(None if tabular else PHI), np.linspace(-3, 2, phi.shape[-1])
    values = np.where(BEHAVIOR > 0, phi @ theta0, -np.inf).max(1).clip(-1.5, 1.5)
    first = exact.stationary(problem) if "iid" in options else options.get("start", INITIAL)
    chance, theta = every_path(phi, 0.9 * values, 0.3, K, first, "iid" in options)
    for target in {"theta0": theta0, "radius": 1.5}, {"values": values}:
        m = theory.inner_loop_moments(problem, gamma=0.9, stepsize=0.3, K=K, **target, **options)
        np.testing.assert_allclose(m.mean, chance @ theta, atol=1e-12)
        np.testing.assert_allclose(m.covariance, np.cov(theta.T, aweights=chance, ddof=0), atol=1e-12)
        assert m.mean_square_error == pytest.approx(chance @ ((theta - m.solution) ** 2).sum(1))


def test_the_reference_variance():
    m = theory.inner_loop_moments(problems.two_state(), gamma=0.9, stepsize=1e-9, K=10**12, values=[24.6, 40])
    assert m.covariance[0, 0] == pytest.approx(5.872e-8, rel=1e-4)
    assert m.solution == pytest.approx([1 + 0.9 * (3 * 24.6 + 6 * 40) / 25])


@pytest.mark.parametrize(("stepsize", "K"), [(1e-9, 1), (1e-9, 1000), (1e-12, 10**12), (0.5, 10**12 - 1)])
def test_a_running_average_has_its_closed_form(stepsize, K):
    # Whatever the state, the reward is 0 or 10 by a fair coin, and the one feature is 1.
    P = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    problem = Problem.from_arrays(P, [[0, 10]] * 3, np.ones((3, 2, 1)))
    m = theory.inner_loop_moments(problem, gamma=0.9, stepsize=stepsize, K=K)
    decay = K * np.log1p(-stepsize)
    assert m.mean[0] == pytest.approx(-5 * np.expm1(decay), rel=1e-9, abs=1e-14)
    variance = -25 * stepsize / (2 - stepsize) * np.expm1(2 * decay)
    assert m.covariance[0, 0] / variance == pytest.approx(1, rel=1e-3)


def test_a_reducible_chain_keeps_its_probability_over_a_long_loop():
    # State 0 falls for good into {1, 2}, which pay 1, with probability ¼, or else into {3, 4}, which pay 5.
    P = np.zeros((5, 1, 5))
    P[0, 0], P[1:3, 0, 1:3], P[3:, 0, 3:] = [0.6, 0.1, 0, 0.3, 0], [0.3, 0.7], [0.9, 0.1]
    problem = Problem.from_arrays(P, [0, 1, 1, 5, 5], np.ones((5, 1, 1)), initial=0)
    m = theory.inner_loop_moments(problem, gamma=0.5, stepsize=1e-9, K=10**12)
    assert (m.mean[0], m.covariance[0, 0]) == pytest.approx((4, 3), rel=1e-10)


def test_only_markov_sampling_is_biased_and_in_proportion_to_the_stepsize():
    def bias(stepsize, iid):
        m = theory.inner_loop_moments(episodic(PHI), gamma=0.9, stepsize=stepsize, K=10**12, iid=iid)
        return m.mean - m.solution

    np.testing.assert_allclose(bias(1e-5, False), 10 * bias(1e-6, False), rtol=1e-2)
    assert np.abs(bias(1e-5, True)).max() < 1e-12 < 1e-7 < np.abs(bias(1e-5, False)).max()


def test_an_unstable_stepsize_gives_an_infinite_error():
    m = theory.inner_loop_moments(problems.two_state(), gamma=0.9, stepsize=1, K=10**6)
    assert m.mean_square_error == m.covariance[0, 0] == np.inf


def test_eq_16_in_the_problems_units():
    # Example 4.1 has ρ = c = 4, λ' = 6.25/16 and τ = 1.
    eigenvalue, stepsize = 6.25 / 16, 16 * 1e-6
    expected = 4 / eigenvalue * (1 - eigenvalue * stepsize) ** 99_998 + 520 * stepsize * 2 / eigenvalue**2
    bound = theory.inner_loop_bound(problems.two_state(), gamma=0.5, stepsize=1e-6, K=10**5)
    assert bound == pytest.approx(expected / 0.25)
    # Features twice as large, at a quarter of the stepsize, halve the weights.
    doubled = problems.two_state().with_features([[2], [4], [4], [8]])
    assert theory.inner_loop_bound(doubled, gamma=0.5, stepsize=0.25e-6, K=10**5) == pytest.approx(bound / 4)
    assert theory.inner_loop_bound(problems.baird(15), gamma=0.5, stepsize=1e-6, K=10) == np.inf


@pytest.mark.parametrize("problem", [problems.two_state(), problems.garnet(4, 2, 3, features=2)])
@pytest.mark.parametrize("K", [100, 10**5, 10**9])
def test_eq_16_lies_over_the_exact_error(problem, K):
    stepsize = theory.check(problem, gamma=0.5, stepsize=1e-9, K=K).max_stepsize
    settings = {"gamma": 0.5, "stepsize": stepsize, "K": K}
    assert theory.check(problem, **settings).in_theorem
    m = theory.inner_loop_moments(problem, theta0=np.full(problem.n_features, 100), **settings)
    assert 0 < m.mean_square_error < theory.inner_loop_bound(problem, **settings)


def test_a_large_problem_is_refused_with_the_limit():
    with pytest.raises(exact.TooCostly, match="over the limit of 2,048"):
        theory.inner_loop_moments(problems.grid_world(), gamma=0.9, stepsize=0.1, K=10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"K": 0}, "K is 0"),
        ({"values": [1, 2]}, "values has shape"),
        ({"values": np.ones(4), "theta0": [1, 1]}, "neither theta0 nor radius"),
        ({"start": [0, 0, 0, 1]}, r"start\[3\] is 1"),
        ({"start": INITIAL, "iid": True}, "start has no effect"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        theory.inner_loop_moments(episodic(PHI), **{"gamma": 0.9, "stepsize": 0.1, "K": 5} | options)

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from oracles import random_mdp
from quantecon.markov import DiscreteDP, MarkovChain
from scipy.optimize import linprog

import qjax
from qjax import Problem, exact


def chain(P, **keywords):
    return Problem.from_arrays(np.array(P, float)[:, None], np.zeros(len(P)), action_axis=1, **keywords)


def test_published_optimal_values():
    toolbox = Problem.from_arrays(
        [[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]], [[5, 10], [-1, 2]], action_axis=0
    )
    np.testing.assert_allclose(
        exact.optimal_q(toolbox, 0.9).max(1), [42.4418604651, 36.0465116279], atol=1e-9
    )
    puterman = Problem.from_arrays(
        [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 0]]], [[5, 10], [-1, -np.inf]], action_axis=1
    )
    np.testing.assert_allclose(exact.optimal_q(puterman, 0.95).max(1), [-8.5714285714, -20], atol=1e-9)


def test_a_long_horizon_and_a_tie():
    assert exact.optimal_q(Problem.from_arrays([[[1]]], [[1]]), 0.999).item() == pytest.approx(
        1000, rel=1e-12
    )
    tie = Problem.from_arrays([[[1], [1]]], [[0.3, 0.1 + 0.2]])
    np.testing.assert_allclose(exact.optimal_q(tie, 0.9), [[3, 3]], rtol=1e-14)


@pytest.mark.parametrize(("S", "gamma"), [(6, 0.0), (30, 0.9), (150, 0.0), (300, 0.999)])
def test_values_agree_with_quantecon(S, gamma):
    mdp = random_mdp(S, S=S, rough=False)
    R = (mdp.P * mdp.R).sum(2)
    R[::2, 1] = -np.inf
    problem, theirs = Problem.from_arrays(mdp.P, R), DiscreteDP(R, mdp.P, gamma)
    np.testing.assert_allclose(exact.optimal_q(problem, gamma).max(1), theirs.solve().v, rtol=1e-10)
    policy = np.arange(S) % 2
    np.testing.assert_allclose(
        exact.policy_value(problem, policy, gamma), theirs.evaluate_policy(policy), rtol=1e-10
    )


@pytest.mark.parametrize("gamma", [0.5, 0.99, 0.99999])
def test_a_policy_with_episodes_against_elimination(gamma):
    mdp = random_mdp(1, S=150)
    moves = np.einsum("sa,sat->st", mdp.behavior, mdp.P * ~mdp.ends)
    expected = np.linalg.solve(
        np.eye(150) - gamma * moves, np.einsum("sa,sat,sat->s", mdp.behavior, mdp.P, mdp.R)
    )
    np.testing.assert_allclose(exact.policy_value(mdp.problem, mdp.behavior, gamma), expected, rtol=1e-12)


def test_a_long_corridor_against_its_closed_form():
    S, s = 600, np.arange(600)
    moves = [sp.csr_array((np.ones(S), (s, np.clip(s + step, 0, S - 1))), shape=(S, S)) for step in (-1, 1)]
    problem = Problem.from_arrays(moves, 1.0 * (s == S - 1))
    np.testing.assert_allclose(exact.optimal_q(problem, 0.99).max(1), 100 * 0.99 ** (S - 1 - s), rtol=1e-9)


@pytest.mark.parametrize("kind", ["dense", "sparse", "tabular"])
def test_constants_against_their_definitions(kind):
    mdp = random_mdp(4, kind=kind)
    problem, mu = mdp.problem, mdp.weights().sum(1)
    np.testing.assert_allclose(exact.optimal_q(problem, 0.9)[mdp.allowed], mdp.optimal(0.9)[mdp.allowed])
    np.testing.assert_allclose(exact.stationary(problem), mu)
    smallest = mdp.weights()[mdp.allowed].min() if kind == "tabular" else np.linalg.eigvalsh(mdp.gram())[0]
    assert exact.smallest_eigenvalue(problem) == pytest.approx(smallest)
    q = mdp.R[:, :, 0]
    np.testing.assert_allclose(exact.project(problem, q), mdp.phi @ mdp.fit(q), atol=1e-12)
    distances = [np.abs(np.linalg.matrix_power(mdp.chain(), k) - mu).sum(1).max() / 2 for k in range(60)]
    for delta in (0.99, 0.5, 0.1, 1e-3, 1e-6, 1e-10):
        assert exact.mixing_time(problem, delta) == np.argmax(np.array(distances) <= delta)
    uniform = mdp.allowed / mdp.allowed.sum(1, keepdims=True)
    value = exact.policy_value(problem, uniform, 0.9)
    np.testing.assert_allclose(value, (uniform * (mdp.P * (mdp.R + 0.9 * ~mdp.ends * value)).sum(2)).sum(1))


def test_a_slow_chain_against_its_closed_form():
    p = 1e-6
    problem = chain([[1 - p, p], [3 * p, 1 - 3 * p]])
    np.testing.assert_allclose(exact.stationary(problem), [0.75, 0.25], rtol=1e-14)
    assert exact.mixing_time(problem, 1e-15) == np.ceil(np.log(1e-15 / 0.75) / np.log1p(-4 * p))


def test_tiny_stationary_weights_keep_their_digits():
    P = 0.01 * np.eye(40, k=1) + 0.5 * np.eye(40, k=-1)
    law = 0.02 ** np.arange(40)
    np.testing.assert_allclose(
        exact.stationary(chain(P + np.diag(1 - P.sum(1)))), law / law.sum(), rtol=1e-12
    )


def test_a_large_sparse_chain_agrees_with_quantecon():
    problem = qjax.problems.garnet(1100, 2, 8)
    P = exact.Model(problem).moves(problem.behavior).toarray()
    np.testing.assert_allclose(
        exact.stationary(problem), MarkovChain(P).stationary_distributions[0], rtol=1e-8
    )


def test_a_reducible_chain_averages_from_the_initial_law():
    problem = chain([[0.2, 0.6, 0.2, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]], initial=[0.8, 0, 0.2, 0])
    np.testing.assert_allclose(exact.stationary(problem), [0, 0.6, 0.2, 0.2])
    assert exact.mixing_time(problem, 0.1) == exact.mixing_time(problem, 0.6) == np.inf


def test_reference_values():
    baird, two_state = qjax.problems.baird(), qjax.problems.two_state()
    assert exact.smallest_eigenvalue(baird) == pytest.approx(0.02399180, abs=1e-8)
    assert (exact.mixing_time(baird, 1e-7), exact.Model(baird).feature_scale) == (1, 3)
    assert exact.approximation_error(baird, 0.9) == 0
    np.testing.assert_allclose(exact.optimal_q(two_state, 0.9), [[35.2, 38], [36.2, 40]])
    assert exact.approximation_error(two_state, 0.9) == pytest.approx(44.64)
    assert exact.approximation_error(two_state, 0.9, radius=10) == pytest.approx(11.16)


@pytest.mark.parametrize(("seed", "shrink"), list(itertools.product(range(4), [1, 0.2])))
def test_approximation_error_against_linear_programs(seed, shrink):
    mdp, gamma = random_mdp(seed, S=4, A=2, d=2), 0.8
    r = shrink * mdp.scale(gamma)
    h = np.dstack([(mdp.P * mdp.R).sum(2), gamma * mdp.P * ~mdp.ends])  # affine in V
    u = np.dstack([mdp.phi @ mdp.fit(h[:, :, i]) for i in range(5)])
    worst = 0
    for sign, (hs, us) in itertools.product((1, -1), zip(h[mdp.allowed], u[mdp.allowed], strict=True)):
        # The largest z − h with z ≤ u and z ≤ r, or else −r − h.
        box = [(-r, r)] * 4 + [(None, r)]
        best = linprog([*sign * hs[1:], -1], [[*-sign * us[1:], 1]], [sign * us[0]], bounds=box)
        worst = max(worst, -best.fun - sign * hs[0], -r - sign * hs[0] + r * hs[1:].sum())
    assert exact.approximation_error(mdp.problem, gamma, radius=r) == pytest.approx(worst)


def test_tabular_approximation_error_counts_pairs_never_visited():
    P = np.ones((1, 2, 1))
    problem = Problem.from_arrays(P, [[1, 0.5]], behavior=[1, 0])
    assert exact.approximation_error(problem, 0.5) == pytest.approx(0.5 + 0.5 * 2)


@pytest.mark.parametrize("bridge", [0.1, 1e-20])
def test_the_stationary_law_of_two_loosely_joined_halves(bridge):
    """Iterating settles within each half long before the halves have their shares."""
    n, rng = 100, np.random.default_rng(0)
    weights = np.kron(np.diag([1.0, 3.0]), np.ones((n, n))) * (rng.random((2 * n, 2 * n)) < 0.1)
    weights[np.arange(n), np.arange(n, 2 * n)] = bridge * 30
    weights += weights.T  # a reversible chain, whose law is in proportion to its states' weights
    problem = qjax.Problem.from_arrays((weights / weights.sum(1)[:, None])[:, None], np.zeros(2 * n))
    np.testing.assert_allclose(qjax.exact.stationary(problem), weights.sum(1) / weights.sum(), rtol=1e-10)


@pytest.mark.parametrize("delta", [0.3, 1e-3, 1e-12])
def test_the_mixing_time_of_a_large_sparse_chain_with_restarts(delta):
    n, rng = 150, np.random.default_rng(0)
    P = rng.random((n, 1, n)) * (rng.random((n, 1, n)) < 0.04) + 0.1 * np.roll(np.eye(n), 1, 1)[:, None]
    P, ends = P / P.sum(2, keepdims=True), rng.random(P.shape) < 0.05
    problem = qjax.Problem.from_arrays(P, np.ones(n), terminated=ends)
    chain = (P * ~ends)[:, 0] + (P * ends).sum(2) / n
    law = np.linalg.matrix_power(chain, 2**10)[0]
    deviation, k = chain - law / law.sum(), 1
    while np.abs(deviation).sum(1).max() / 2 > delta:
        deviation, k = deviation @ (chain - law / law.sum()), k + 1
    assert qjax.exact.mixing_time(problem, delta) == k

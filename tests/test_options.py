"""Schedules, warm starts and sampling schemes, and the terms under them."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import plain_rules as plain
import pytest
from oracles import assert_same_weights, random_mdp

import qjax
from qjax import rules
from qjax.problems.matrices import Identity

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("kind", "d", "warm", "scheduled"),
    [("dense", 20, True, False), ("dense", 4, True, True), ("tabular", None, False, True)],
)
def test_the_terms_follow_the_start_and_the_schedule(kind, d, warm, scheduled):
    mdp, K, gamma, exponents, stepsizes = (
        random_mdp(5, d=d, kind=kind),
        4500,
        0.8,
        [0.3, 1.0],
        [1e-6, 0.1, 2.0],
    )
    radius, theta0, G = mdp.scale(gamma), np.linspace(-3, 3, mdp.phi.shape[2]), mdp.gram()
    schedule = rules.Polynomial(qjax.Axis(exponents), 5) if scheduled else None
    rule = rules.TruncatedTarget(warm_start=warm, schedule=schedule)
    path = qjax.sample(mdp.problem, KEY, 2 * K)
    for stepsize in stepsizes if scheduled else stepsizes[:2]:
        ds = qjax.sweep(
            mdp.problem, gamma=gamma, stepsize=stepsize, K=K, T=2, seeds=1, rule=rule, theta0=theta0
        ).squeeze()
        assert not ds.in_theorem.any()
        assert np.isinf(ds.E2_bound).all() == scheduled or d == 20
        for exponent in exponents if scheduled else [0]:
            rates = (5 / (np.arange(K) + 5)) ** exponent
            left = np.eye(len(G))
            for rate in rates:
                left -= stepsize * rate * G @ left
            theta, sums = theta0, np.zeros(2)
            for t in range(2):
                part = jax.tree.map(lambda x, t=t: x[t * K : (t + 1) * K], path)
                after = plain.frozen(
                    mdp, part, gamma, stepsize, theta, K, radius, warm=warm, schedule=rates.item
                )
                solution = mdp.fit(mdp.backup(np.clip(mdp.phi @ theta, -radius, radius), gamma))
                mean = solution + left @ (warm * theta - solution)
                sums = gamma * sums + [
                    mdp.norm(mdp.phi @ (mean - solution)),
                    mdp.norm(mdp.phi @ (after - mean)),
                ]
                theta = after
            cell = ds.sel(exponent=exponent) if scheduled else ds
            assert_same_weights(cell.weights, theta)
            np.testing.assert_allclose([cell.E2[-1], cell.E3[-1]], sums, 2e-4, 2e-6 * radius / (1 - gamma))


class Counter(rules.Rule):
    """Counts visits to pairs. Its estimate stays at θ₀, so a policy that follows it is known."""

    def init(self, theta0, cell):
        return theta0, jnp.zeros_like(theta0)

    def step(self, state, frozen, x, cell):
        return None, Identity(len(state[1])).row(x.pair)

    def weights(self, state, cell):
        return state

    def table(self, weights, cell):
        return weights[0]


def assert_shares(counts, law, wrong):
    """Over seeds, the mean share of each pair is within four standard errors of `law`, and not of `wrong`."""
    shares = counts / counts.sum(1, keepdims=True)
    error = shares.std(0, ddof=1) / np.sqrt(len(shares)) + 1e-9
    assert np.max(np.abs(shares.mean(0) - law.ravel()) / error) < 4
    assert np.max(np.abs(shares.mean(0) - wrong.ravel()) / error) > 10


@pytest.mark.parametrize("scheme", ["epsilon", "temperature"])
def test_behaviour_follows_the_estimate(scheme):
    mdp, values = random_mdp(2, kind="tabular"), [0.3, 0.9]
    q = np.random.default_rng(0).integers(3, size=(5, 3)) + 5.0 * ~mdp.allowed  # with ties
    sampling = {"epsilon": rules.EpsilonGreedy, "temperature": rules.Boltzmann}[scheme](qjax.Axis(values))
    settings = {
        "gamma": 0.5,
        "stepsize": 1,
        "K": 10_000,
        "T": 2,
        "theta0": q,
        "rule": Counter(sampling=sampling),
    }
    ds = qjax.sweep(mdp.problem, **settings, seeds=40).squeeze()
    fixed = mdp.weights()
    for value in values:
        best, uniform = (
            m / m.sum(1, keepdims=True) for m in (mdp.allowed & (q == mdp.values(q)[:, None]), mdp.allowed)
        )
        policy = (
            (1 - value) * best + value * uniform if scheme == "epsilon" else mdp.allowed * np.exp(q / value)
        )
        mdp.behavior = policy / policy.sum(1, keepdims=True)
        assert_shares(ds.weights.sel({scheme: value}).values[:, 15:], mdp.weights(), fixed)
    grid = qjax.solve_grid(mdp.problem, jax.random.key(7), **settings)
    np.testing.assert_array_equal(grid.weights.squeeze(), ds.weights.sel(seed=7))


def test_a_greedy_policy_moves_with_the_target_between_inner_loops_only():
    bandit = qjax.Problem.from_arrays([[[1], [1]]], [[-1, 1]])
    rule = rules.TruncatedTarget(sampling=rules.EpsilonGreedy(0), warm_start=True)
    ds = qjax.sweep(bandit, gamma=0, stepsize=0.5, K=3, T=2, seeds=1, rule=rule, theta0=[0.1, 0])
    np.testing.assert_allclose(ds.weights.squeeze(), [-1 + 1.1 / 8, 1 - 1 / 8])
    assert "E2" not in ds
    assert "bound" not in ds


def test_independent_samples_follow_D_and_forget_the_past():
    mdp = random_mdp(2)
    keys = jax.random.split(KEY, 40)
    paths = jax.vmap(lambda key: qjax.sample(mdp.problem, key, 5000, rules.IID()))(keys)
    counts = np.stack(
        [np.bincount(pairs, minlength=15) for pairs in np.asarray(3 * paths.states + paths.actions)]
    )
    assert_shares(counts, mdp.weights(), mdp.behavior / 5)
    carried_on = np.mean(paths.states[:, 1:] == paths.next_states[:, :-1])
    assert carried_on == pytest.approx(
        mdp.weights().sum(1) @ np.einsum("sa,sat->t", mdp.weights(), mdp.P), abs=0.004
    )
    grid = qjax.solve_grid(
        mdp.problem, keys[0], gamma=0.8, stepsize=0.1, K=100, T=2, rule=rules.Target(sampling=rules.IID())
    )
    history = oracles.frozen_target(mdp, jax.tree.map(lambda x: x[0], paths), 0.8, 0.1, 100, 2, np.inf)
    np.testing.assert_allclose(
        grid.E3.squeeze(), oracles.terms(mdp, history, 0.8, 0.1, 100, np.inf)["E3"], 1e-4
    )


@pytest.mark.slow
def test_sampled_moments_match_the_exact_ones_and_need_the_markov_dependence():
    P = np.array([[[0.98, 0.02]], [[0.03, 0.97]]])  # slow to mix
    problem = qjax.Problem.from_arrays(P, [1, -1], [[1, 0.2], [0.6, 1]])
    settings, seeds = {"gamma": 0.7, "stepsize": 0.05, "K": 300, "theta0": [1.0, -0.5]}, 4000

    def standard_errors(sampling, iid):
        rule = rules.TruncatedTarget(sampling=sampling)
        theta = qjax.solve_grid(
            problem, jax.random.split(KEY, seeds), **settings, T=1, rule=rule
        ).weights.squeeze()
        exact = qjax.theory.inner_loop_moments(problem, **settings, iid=iid)
        centred = np.asarray(theta) - exact.mean
        statistics = np.column_stack(
            [centred, (centred[:, :, None] * centred[:, None] - exact.covariance).reshape(seeds, -1)]
        )
        return np.abs(statistics.mean(0) / statistics.std(0) * np.sqrt(seeds))

    assert standard_errors(rules.Markov(), iid=False).max() < 4
    assert standard_errors(rules.IID(), iid=True).max() < 4
    assert standard_errors(rules.IID(), iid=False).max() > 10


@pytest.mark.slow
def test_a_schedules_own_parameters_have_gradients():
    problem, settings = random_mdp(0).problem, {"gamma": 0.8, "K": 20, "T": 2}
    falling = rules.TruncatedTarget(schedule=rules.Polynomial())
    closed_over = jax.grad(
        lambda a: qjax.solve(problem, KEY, stepsize=lambda k: a / (1 + k), **settings).weights[0]
    )
    scaled = jax.grad(lambda a: qjax.solve(problem, KEY, stepsize=a, rule=falling, **settings).weights[0])
    assert closed_over(0.3).item() == pytest.approx(scaled(0.3).item(), rel=1e-4)


@pytest.mark.parametrize("rule", ["fitted", rules.Target(sampling=rules.Boltzmann())])
def test_sampling_schemes_take_a_traced_problem(rule):
    def weights(problem):
        return qjax.solve(problem, KEY, gamma=0.8, stepsize=0.1, K=200, T=2, rule=rule).weights

    problems = [random_mdp(seed).problem for seed in (0, 1)]
    assert_same_weights(jax.jit(jax.vmap(weights))(qjax.problems.stack(problems))[1], weights(problems[1]))

import dataclasses
import re

import jax
import jax.numpy as jnp
import numba
import numpy as np
import oracles
import pytest
import rlax
from oracles import assert_same_weights, random_mdp

import qjax

KEY = jax.random.key(1)
BAIRD, TWO_STATE = qjax.problems.baird(), qjax.problems.two_state()
ONE_STATE = qjax.Problem.from_arrays([[[1]]], [[1]], [[1]])
SMALL = {"gamma": 0.9, "stepsize": 0.1, "K": 20, "T": 3}


@pytest.mark.parametrize(
    ("kind", "shape", "backend"),
    [
        ("dense", {}, "scan"),
        ("dense", {}, "regression"),
        ("dense", {"d": 27}, "regression"),
        ("dense", {"S": 3, "A": 1400}, "regression"),  # more pairs than a block has steps
        ("sparse", {"d": 9}, "auto"),
        ("sparse", {"d": 9}, "scan"),
        ("tabular", {}, "auto"),
    ],
)
def test_algorithm_1_matches_a_float64_loop(kind, shape, backend):
    mdp = random_mdp(0, kind=kind, **shape)
    problem, theta0 = mdp.problem, np.linspace(-9, 9, mdp.phi.shape[2])
    path = qjax.sample(problem, KEY, 3 * 4099)
    for stepsize, K, radius in [(1e-9, 4099, 2), (1e-4, 4096, 50), (0.05, 1, 2), (0.05, 5, 2), (1, 4098, 2)]:
        settings = {"gamma": 0.9, "stepsize": stepsize, "K": K, "T": 3, "radius": radius, "theta0": theta0}
        run, expected = (
            qjax.solve(problem, KEY, **settings, backend=backend),
            oracles.frozen_target(mdp, path, **settings),
        )
        assert_same_weights(run.weight_history[1:], expected[1:])
        assert_same_weights(run.q[mdp.allowed], np.clip(mdp.phi @ expected[-1], -radius, radius)[mdp.allowed])
        assert np.all(run.q[~mdp.allowed] == -np.inf)
        assert not run.diverged


def test_algorithm_2_matches_a_float64_loop():
    mdp, theta0 = random_mdp(0), np.full(4, 500)
    expected = oracles.frozen_target(
        mdp, qjax.sample(mdp.problem, KEY, 60), **SMALL, radius=np.inf, theta0=theta0
    )
    assert_same_weights(
        qjax.solve(mdp.problem, KEY, **SMALL, rule="target", theta0=theta0).weight_history, expected
    )


@numba.njit
def long_inner_loop(phi, states, actions, rewards, stepsize):
    theta = np.zeros(phi.shape[2])
    for s, a, reward in zip(states, actions, rewards):  # noqa: B905
        error = reward
        for i in range(len(theta)):
            error -= phi[s, a, i] * theta[i]
        for i in range(len(theta)):
            theta[i] += stepsize * error * phi[s, a, i]
    return theta


@pytest.mark.parametrize(
    ("kind", "backend"), [("dense", "auto"), ("dense", "scan"), ("sparse", "auto"), ("tabular", "auto")]
)
def test_long_inner_loops_keep_their_precision(kind, backend):
    mdp, K = random_mdp(0, kind=kind), 2_000_003
    path = qjax.sample(mdp.problem, KEY, K)
    for stepsize in (1e-9, 1e-7, 1e-5):
        run = qjax.solve(mdp.problem, KEY, gamma=0, stepsize=stepsize, K=K, T=1, backend=backend)
        assert_same_weights(
            run.weights, long_inner_loop(mdp.phi, *map(np.asarray, list(path)[:3]), stepsize), 2e-5
        )


@pytest.mark.parametrize("problem", [ONE_STATE, ONE_STATE.with_features(None)])
def test_a_tiny_stepsize_does_not_stall(problem):
    run = qjax.solve(problem, KEY, gamma=0.9, stepsize=1e-7, K=2**27, T=1)
    assert run.weights.item() == pytest.approx(0.9999985, abs=2e-7)


def test_precision_carries_across_outer_loops():
    run = qjax.solve(ONE_STATE, KEY, gamma=0, stepsize=1e-8, K=1, T=10_000, rule="semi_gradient", theta0=[2])
    assert run.weights.item() == pytest.approx(1 + (1 - 1e-8) ** 10_000, abs=2e-7)


@pytest.mark.parametrize("rule", ["semi_gradient", "target"])
def test_one_step_agrees_with_rlax(rule):
    mdp = random_mdp(0, rough=False)
    theta0, path = jnp.float32([1, -2, 3, 0.5]), qjax.sample(mdp.problem, KEY, 1)
    s, a, reward, after, _ = (column[0] for column in path)
    start = theta0 if rule == "semi_gradient" else 0 * theta0

    def loss(theta):
        return rlax.l2_loss(rlax.q_learning(mdp.phi[s] @ theta, a, reward, 0.9, mdp.phi[after] @ theta0))

    run = qjax.solve(mdp.problem, path, gamma=0.9, stepsize=0.3, K=1, T=1, rule=rule, theta0=theta0)
    np.testing.assert_allclose(run.weights, start - 0.3 * jax.grad(loss)(start), rtol=1e-5)


def test_a_path_replays_its_key():
    problem, settings = random_mdp(0).problem, SMALL | {"K": 5000}
    path = qjax.Path(*(column.tolist() for column in qjax.sample(problem, KEY, 15_010)))
    np.testing.assert_array_equal(
        qjax.solve(problem, path, **settings).weights, qjax.solve(problem, KEY, **settings).weights
    )


def test_a_path_that_a_traced_K_overruns_is_flagged():
    path = qjax.sample(TWO_STATE, KEY, 60)
    flags = jax.vmap(lambda K: qjax.solve(TWO_STATE, path, **SMALL | {"K": K}).diverged)(
        jnp.array([19, 20, 21])
    )
    assert flags.tolist() == [False, False, True]


def test_baird():
    ones = np.ones(14)
    naive = qjax.solve(BAIRD, KEY, gamma=0.99, stepsize=0.01, K=1000, T=30, theta0=ones, rule="semi_gradient")
    assert naive.diverged
    assert np.abs(BAIRD.features.to_host() @ naive.weights).max() > 1e17
    for rule in ("truncated_target", "target"):
        run = qjax.solve(BAIRD, KEY, gamma=0.99, stepsize=0.05, K=2000, T=300, theta0=ones, rule=rule)
        assert 0.5 < np.abs(run.q).max() < 1.5


@pytest.mark.parametrize(("radius", "fixed_point"), [(None, 12.2959184), (10, 4.0306122)])
def test_example_4_1_reaches_its_truncated_fixed_point(radius, fixed_point):
    run = qjax.solve(TWO_STATE, KEY, gamma=0.9, stepsize=1e-5, K=200_000, T=40, radius=radius)
    assert run.weights.item() == pytest.approx(fixed_point, rel=0.01)
    assert run.q.argmax(1).tolist() == [1, 1]


def test_transformations():
    problems = [random_mdp(seed).problem for seed in range(2)]
    Ks, stepsizes, gammas = jnp.array([7, 5000]), jnp.array([0.1, 0.01]), jnp.array([0.5, 0.9])
    cases = (
        jax.tree.map(lambda *leaves: np.stack(leaves), *problems),
        jax.random.split(KEY),
        Ks,
        stepsizes,
        gammas,
    )

    def weights(problem, key, K, stepsize, gamma):
        return qjax.solve(problem, key, gamma=gamma, stepsize=stepsize, K=K, T=3).weights

    expected = [weights(problems[i], *(case[i] for case in cases[1:])) for i in range(2)]
    assert_same_weights(jax.jit(jax.vmap(weights))(*cases), expected)
    assert_same_weights(jax.lax.scan(lambda _, case: (None, weights(*case)), None, cases)[1], expected)


@pytest.mark.parametrize(
    ("kind", "rule", "K"),
    [("dense", "truncated_target", 4100), ("dense", "target", 9), ("tabular", "semi_gradient", 9)],
)
def test_gradients_match_finite_differences(kind, rule, K):
    mdp = random_mdp(0, kind=kind)

    def loss(stepsize, gamma, theta0, phi):
        problem = mdp.problem.with_features(phi) if kind == "dense" else mdp.problem
        run = qjax.solve(problem, KEY, gamma=gamma, stepsize=stepsize, K=K, T=2, theta0=theta0, rule=rule)
        return jnp.sum(jnp.where(mdp.allowed, run.q, 0) ** 2)

    rng = np.random.default_rng(0)
    point = [np.float64(2 / K), np.float64(0.9), rng.normal(size=mdp.phi.shape[2]), mdp.phi]
    gradients = jax.jit(jax.grad(loss, range(4)))(*point)
    with jax.enable_x64(True):
        for i in range(4 if kind == "dense" else 3):
            h = 1e-6 * point[i] * rng.normal(size=point[i].shape)
            up, down = (loss(*point[:i], point[i] + sign * h, *point[i + 1 :]).item() for sign in (1, -1))
            assert up != down
            assert np.sum(np.asarray(gradients[i]) * h) == pytest.approx((up - down) / 2, rel=2e-3)


def test_new_values_and_problems_compile_nothing(compilations):
    first, second = (
        qjax.problems.garnet(9, 2, 2, features=3),
        qjax.problems.garnet(9, 2, 9, features=3, seed=1),
    )
    with compilations() as seen:
        qjax.solve(first, KEY, **SMALL)
    assert seen
    with compilations() as seen:
        qjax.solve(second, KEY, gamma=0, stepsize=1, K=1e4, T=3, theta0=[1, 2, 3])
    assert not seen


def test_memory_does_not_grow_with_K():
    def scratch(K):
        solver = jax.jit(lambda key: qjax.solve(BAIRD, key, **SMALL | {"K": K}))
        return solver.lower(KEY).compile().memory_analysis().temp_size_in_bytes

    assert max(scratch(10**8), scratch(5 * 10**9)) <= 1.05 * scratch(10**4) < 2**20


PATH = qjax.Path(*np.zeros((5, 60)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gamma": 1}, "gamma is 1;"),
        ({"gamma": -0.1}, "gamma is -0.1"),
        ({"gamma": np.nan}, "gamma is nan"),
        ({"gamma": [0.5, 0.9]}, "gamma must be one number"),
        ({"gamma": "0.9"}, "gamma must hold real numbers"),
        ({"stepsize": -0.1}, "stepsize is -0.1"),
        ({"K": 0}, "K is 0"),
        ({"K": 2.5}, "K is 2.5"),
        ({"K": 10**30}, "K is 1e+30"),
        ({"T": -1}, "T is -1"),
        ({"radius": 0}, "radius is 0"),
        ({"radius": 3, "rule": "target"}, "does not truncate"),
        ({"theta0": [1, 2]}, "theta0 has shape (2,)"),
        ({"theta0": [np.nan]}, "theta0[0] is nan"),
        ({"rule": "sarsa"}, "rule is 'sarsa'"),
        ({"backend": "fast"}, "backend is 'fast'"),
        (
            {"backend": "regression", "rule": "semi_gradient"},
            "needs a frozen-target rule",
        ),
        ({"problem": "baird"}, "problem must be a qjax.Problem"),
        ({"problem": qjax.Problem.from_arrays([[[1]]], [[1e37]])}, "rescale the rewards"),
        ({"key": 0}, "key must come from jax.random.key"),
        ({"key": PATH, "K": 21}, "path has 60 steps"),
        ({"key": dataclasses.replace(PATH, states=np.full(60, 2))}, "path.states[0] is 2"),
        ({"key": dataclasses.replace(PATH, rewards=np.zeros(59))}, "path.rewards has shape (59,)"),
    ],
)
def test_bad_arguments_are_refused_before_compiling(arguments, message, compilations):
    with compilations() as seen, pytest.raises((ValueError, TypeError), match=re.escape(message)):
        qjax.solve(**{"problem": TWO_STATE, "key": KEY, **SMALL} | arguments)
    assert not seen


@pytest.mark.parametrize(("kind", "d", "gammas"), [("dense", 50, 2), ("dense", 3, 300), ("tabular", 0, 3)])
@pytest.mark.slow
def test_a_vmap_over_keys_and_settings_gives_each_its_own_run(kind, d, gammas):
    """On a CPU the settings become lanes, in groups, and the keys run side by side."""
    mdp, keys = oracles.random_mdp(2, d=d, kind=kind), jax.random.split(jax.random.key(1), 2)
    problem, gammas, stepsizes = mdp.problem, np.linspace(0.1, 0.9, gammas), np.array([0.05, 0.3])

    def run(stepsize, key, gamma):
        return qjax.solve(problem, key, gamma=gamma, stepsize=stepsize, K=131, T=2).weight_history

    each = jax.vmap(jax.vmap(jax.vmap(run, (None, None, 0)), (None, 0, None)), (0, None, None))
    histories = each(stepsizes, keys, gammas)
    for i, n, j in (0, 1, 0), (1, 0, -1), (1, 1, len(gammas) // 2):
        path, radius = qjax.sample(problem, keys[n], 262), mdp.scale(gammas[j])
        expected = oracles.frozen_target(mdp, path, gammas[j], stepsizes[i], 131, 2, radius)
        oracles.assert_same_weights(histories[i, n, j], expected)

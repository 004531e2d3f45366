"""Sizes at which the engine changes its way of working. Each must give what the plain way gives."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import plain_rules
import pytest
from jax.flatten_util import ravel_pytree
from oracles import assert_same_weights, random_mdp

import qjax
from qjax.engine import seeds
from qjax.sampling import walks
from qjax.sweeping import parts

KEY = jax.random.key(2)


@pytest.mark.parametrize("meet", [True, False])
def test_an_overlapped_walk_is_the_plain_one(meet):
    rng = np.random.default_rng(0)
    table = rng.integers(40, size=(40, 16)) if meet else (np.arange(40)[:, None] + np.arange(16)) % 40
    draws, expected, state = rng.integers(16, size=1024), [], 7
    for draw in draws:
        expected.append(16 * state + draw)
        state = table[state, draw]

    def move(state, bits):
        return jnp.asarray(table)[state, bits[0]], 16 * state + bits[0]

    end, outcomes = walks.overlapped(move, jnp.int32(7), (jnp.asarray(draws),), 1024, 40)
    assert (end, outcomes.tolist()) == (state, expected)


@pytest.mark.slow
@pytest.mark.parametrize("episodic", [False, True])
def test_a_large_table_follows_its_path_through_long_blocks(episodic):
    mdp, K = random_mdp(0, S=200, A=4, kind="tabular", rough=episodic), 2 * 8192 + 5
    problem = mdp.problem
    assert walks.worth_overlapping(8192, 200)
    expected = oracles.frozen_target(mdp, qjax.sample(problem, KEY, 2 * K), 0.9, 0.1, K, 2, mdp.scale(0.9))
    assert_same_weights(qjax.solve(problem, KEY, gamma=0.9, stepsize=0.1, K=K, T=2).weight_history, expected)


def test_both_sizes_of_alias_cell_give_one_path():
    narrow, wide = (qjax.problems.garnet(300, 2, branching) for branching in (3, 100))
    padded = jax.tree.map(lambda leaf: leaf[0], qjax.problems.stack([narrow, wide]))
    assert (narrow.moves.cells.shape[1], padded.moves.cells.shape[1]) == (3, 5)
    np.testing.assert_array_equal(*(list(qjax.sample(problem, KEY, 300)) for problem in (narrow, padded)))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "d", "lanes"), [("dense", 90, 1), ("dense", 90, 12), ("sparse", 120, 1)])
def test_large_features_are_fetched_apart(kind, d, lanes):
    mdp, stepsizes = random_mdp(1, S=150, A=5, d=d, kind=kind), np.linspace(0.3, 0.1, lanes)
    problem, theta0, plain = mdp.problem, np.linspace(-1, 1, d), plain_rules
    path, settings = qjax.sample(problem, KEY, 400), {"gamma": 0.8, "K": 200, "T": 2, "theta0": theta0}
    for rule, expected in [
        (qjax.rules.GreedyGQ(0.05), plain.greedy_gq(mdp, path, 0.8, 0.3, theta0, 200, 0.05)),
        (qjax.rules.Target(warm_start=True), plain.frozen(mdp, path, 0.8, 0.3, theta0, 200, warm=True)),
    ]:
        grid = qjax.solve_grid(problem, KEY, stepsize=stepsizes, rule=rule, **settings)
        assert_same_weights(grid.weights[0, 0, 0, 0], expected)


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [1, 96])
def test_rules_with_two_sparse_increments_on_a_large_table(lanes):
    mdp, stepsizes, theta0 = (
        random_mdp(2, S=200, A=4, kind="tabular"),
        np.linspace(0.3, 0.1, lanes),
        np.ones(800),
    )
    problem, settings = mdp.problem, {"gamma": 0.8, "K": 900, "T": 2, "theta0": theta0}
    path = qjax.sample(problem, KEY, 1800)
    for rule, expected in [
        (qjax.rules.GreedyGQ(0.05), plain_rules.greedy_gq(mdp, path, 0.8, 0.3, theta0, 900, 0.05)),
        ("double", plain_rules.double(mdp, path, 0.8, 0.3, theta0, 900)),
    ]:
        grid = qjax.solve_grid(problem, KEY, stepsize=stepsizes, rule=rule, **settings)
        assert_same_weights(grid.weights[0, 0, 0, 0], expected)


def test_a_sweep_of_many_short_loops_measures_its_seeds_side_by_side(monkeypatch):
    mdp, T, plans, plan = random_mdp(3), 1100, [], parts.plan
    monkeypatch.setattr(parts, "plan", lambda *args: plans.append(plan(*args)) or plans[-1])
    ds = qjax.sweep(mdp.problem, gamma=[0.5, 0.9], stepsize=0.1, K=2, T=T, seeds=5, workers=2, progress=False)
    assert plans[0].layout == (3, 2, True)
    for seed, gamma in (1, 0.9), (4, 0.5):
        path, radius = qjax.sample(mdp.problem, jax.random.key(seed), 2 * T), mdp.scale(gamma)
        history = oracles.frozen_target(mdp, path, gamma, 0.1, 2, T, radius)
        run = ds.sel(seed=seed, gamma=gamma).squeeze()
        assert_same_weights(run.weights, history[-1])
        for name, expected in oracles.terms(mdp, history, gamma, 0.1, 2, radius).items():
            np.testing.assert_allclose(run[name], expected, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "episodic", "rule"),
    [
        ("tabular", False, "truncated_target"),
        pytest.param("sparse", True, "truncated_target", marks=pytest.mark.slow),
        pytest.param("dense", True, "double", marks=pytest.mark.slow),
        pytest.param("dense", False, qjax.rules.Target(sampling=qjax.rules.IID()), marks=pytest.mark.slow),
    ],
)
def test_seeds_that_walk_together_each_keep_their_path(kind, episodic, rule, monkeypatch):
    monkeypatch.setattr(seeds, "_FEW_STATES", 0)
    shapes, walk = [], walks.in_turn
    monkeypatch.setattr(walks, "in_turn", lambda *args: shapes.append(args[1].shape) or walk(*args))
    problem, keys = random_mdp(8, kind=kind, rough=episodic).problem, jax.random.split(KEY, 3)
    settings = {"stepsize": lambda k: 0.2 / (1 + k / 999), "K": 4500, "T": 2, "rule": rule}
    grid = qjax.solve_grid(problem, keys, gamma=[0.5, 0.9], **settings)
    assert set(shapes) == {(3,)}
    for key, weights in zip(keys, grid.weights[:, 0, 1, 0], strict=True):
        assert_same_weights(weights, ravel_pytree(qjax.solve(problem, key, gamma=0.9, **settings).weights)[0])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the bounds are left out")
def test_a_sweep_of_a_large_problem_shares_its_walks(monkeypatch):
    problem, plans, plan = qjax.problems.garnet(50_000, 4).with_features(None), [], parts.plan
    monkeypatch.setattr(parts, "plan", lambda *args: plans.append(plan(*args)) or plans[-1])
    settings = {"stepsize": 0.5, "K": 70_000, "T": 2}
    ds = qjax.sweep(problem, gamma=[0.5, 0.9], **settings, seeds=5, workers=2, progress=False)
    assert plans[0].layout == (3, 2, True)

    def alone(key):
        return qjax.solve(problem, key, gamma=0.9, **settings).weights

    keys = jax.vmap(jax.random.key)(np.arange(5))
    expected = np.stack([alone(key) for key in keys])
    assert_same_weights(ds.weights.sel(gamma=0.9).squeeze(), expected)
    assert_same_weights(jax.jit(jax.vmap(alone))(keys), expected)


@pytest.mark.slow
def test_nested_vmaps_over_more_keys_than_fit_side_by_side():
    mdp, keys = random_mdp(4), jax.random.split(KEY, (7, 43))
    problem = mdp.problem

    def run(key):
        return qjax.solve(problem, key, gamma=0.9, stepsize=0.1, K=5, T=3).weight_history

    histories = jax.jit(jax.vmap(jax.vmap(run)))(keys)
    assert jax.vmap(run)(keys[0, :0]).shape == (0, 4, 4)
    for place in (0, 1), (3, 40), (6, 42):
        path = qjax.sample(problem, keys[place], 15)
        assert_same_weights(
            histories[place], oracles.frozen_target(mdp, path, 0.9, 0.1, 5, 3, mdp.scale(0.9))
        )


@pytest.mark.parametrize(
    ("backend", "K"), [("regression", 40), pytest.param("scan", 16, marks=pytest.mark.slow)]
)
def test_lanes_that_do_not_fill_a_vector_each_give_their_own_run(backend, K):
    mdp, keys, stepsizes = random_mdp(5), jax.random.split(KEY, 2), np.linspace(0.1, 0.5, 5)
    problem, settings = mdp.problem, {"gamma": 0.9, "stepsize": stepsizes, "K": K, "T": 3, "backend": backend}
    weights = jax.jit(lambda keys: qjax.solve_grid(problem, keys, **settings).weights)(keys)
    for seed, lane in np.ndindex(2, 5):
        path = qjax.sample(problem, keys[seed], 3 * K)
        expected = oracles.frozen_target(mdp, path, 0.9, stepsizes[lane], K, 3, mdp.scale(0.9))
        assert_same_weights(weights[seed, lane, 0, 0], expected[-1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dense", "tabular"])
def test_a_vmap_over_a_jitted_grid_gives_each_its_own_grid(kind):
    mdp, keys = random_mdp(6, kind=kind), jax.random.split(KEY, 3)
    problem = mdp.problem
    grid = jax.jit(lambda key: qjax.solve_grid(problem, key, gamma=0.9, stepsize=0.1, K=[7, 50], T=3))
    history = oracles.frozen_target(mdp, qjax.sample(problem, keys[2], 150), 0.9, 0.1, 50, 3, mdp.scale(0.9))
    expected = oracles.terms(mdp, history, 0.9, 0.1, 50, mdp.scale(0.9))
    np.testing.assert_allclose(jax.vmap(grid)(keys).E3[2, 0, 0, 0, 1], expected["E3"], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [56, 64])
def test_a_users_jit_compiles_on_both_sides_of_the_longest_native_reduction(lanes):
    mdp, stepsizes, theta0 = random_mdp(7, S=30, d=64), np.linspace(0.3, 0.1, lanes), np.zeros(64)
    problem, settings = mdp.problem, {"gamma": 0.8, "K": 200, "T": 1, "rule": qjax.rules.GreedyGQ(0.05)}
    run = jax.jit(jax.vmap(lambda stepsize: qjax.solve(problem, KEY, stepsize=stepsize, **settings).weights))
    expected = plain_rules.greedy_gq(mdp, qjax.sample(problem, KEY, 200), 0.8, 0.3, theta0, 200, 0.05)
    assert_same_weights(run(stepsizes)[0], expected)


@pytest.mark.slow
def test_a_vmap_over_stepsizes_that_are_spread_over_devices():
    program = """
import jax, numpy as np, qjax
jax.config.update("jax_num_cpu_devices", 2)
problem, stepsizes = qjax.problems.garnet(features=4), np.linspace(0.1, 0.3, 16)
def run(stepsize):
    return qjax.solve(problem, jax.random.key(0), gamma=0.9, stepsize=stepsize, K=100, T=2).weights
spread = jax.device_put(stepsizes, jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "x"), jax.P("x")))
np.testing.assert_allclose(jax.jit(jax.vmap(run))(spread)[-1], run(0.3), rtol=1e-4)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("solver", ["solve", pytest.param("solve_grid", marks=pytest.mark.slow)])
@pytest.mark.parametrize("inner", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_a_schedule_may_close_over_a_mapped_value(solver, inner):
    mdp, settings = random_mdp(8), {"gamma": 0.9, "K": 30, "T": 2}
    problem, solve = mdp.problem, getattr(qjax, solver)
    run = inner(lambda rate: solve(problem, KEY, stepsize=lambda k: rate, **settings).weights.ravel())
    expected = oracles.frozen_target(mdp, qjax.sample(problem, KEY, 60), 0.9, 0.3, 30, 2, mdp.scale(0.9))
    assert_same_weights(jax.vmap(run)(jnp.array([0.1, 0.3]))[1], expected[-1])


@pytest.mark.slow
def test_a_synchronous_schedule_may_close_over_a_mapped_value():
    """At γ = 0, with certain rewards, t steps at the rate η reach (1 − (1 − η)^t) R."""
    problem = qjax.problems.two_state()

    def run(rate):
        return qjax.synchronous.solve(problem, KEY, gamma=0, steps=5, stepsize=lambda k: rate).q

    expected = (1 - 0.7**5) * qjax.exact.optimal_q(problem, 0)
    assert_same_weights(jax.vmap(run)(jnp.array([0.1, 0.3]))[1], expected)


def test_a_metric_keeps_its_types_in_the_lanes():
    metric = {"any": lambda e: (e.greedy >= 0) @ (e.greedy >= 0)}
    grid = qjax.solve_grid(random_mdp(0).problem, KEY, gamma=0.9, stepsize=0.1, K=1, T=0, metrics=metric)
    assert grid.metrics["any"].item() == 1


def test_one_nan_in_a_large_table_is_divergence():
    """JAX 0.10's library for large reductions drops it."""
    problem = qjax.problems.garnet(2000, 5)

    @jax.jit
    def diverged(theta0):
        return qjax.solve(problem, KEY, gamma=0.9, stepsize=0.1, K=1, T=0, theta0=theta0).diverged

    assert diverged(jnp.zeros(10_000).at[5003].set(jnp.nan))
    assert not diverged(jnp.zeros(10_000))


@pytest.mark.slow
def test_a_users_jit_that_first_names_solve_is_traced_once():
    program = """
import jax, qjax
problem, traces = qjax.problems.two_state(), []
@jax.jit
def run(key):
    traces.append(key)
    return qjax.solve(problem, key, gamma=0.9, stepsize=0.1, K=5, T=2).weights
run(jax.random.key(0)), run(jax.random.key(1))
assert len(traces) == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)

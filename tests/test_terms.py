import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_same_weights, random_mdp

import qjax

KEYS = jax.vmap(jax.random.key)(jnp.arange(2))
NAMES = "error", "E1", "E2", "E3", "E4"
TWO_STATE = qjax.problems.two_state()


def floor(mdp, gamma):
    """The documented rounding floor."""
    return 2e-6 * mdp.scale(gamma) / (1 - gamma)


@pytest.mark.parametrize(
    ("kind", "d", "rule"),
    [
        ("dense", 4, "truncated_target"),
        ("dense", 20, "target"),  # dependent features
        ("sparse", 6, "truncated_target"),
        ("tabular", None, "truncated_target"),
    ],
)
def test_each_term_matches_its_definition(kind, d, rule):
    mdp, T = random_mdp(5, d=d, kind=kind), 3
    axes = {"stepsize": [1e-9, 1e-3, 0.9], "gamma": [0.3, 0.95], "K": [7, 1500]}
    theta0 = np.linspace(-30, 30, mdp.phi.shape[2])
    grid = jax.device_get(qjax.solve_grid(mdp.problem, KEYS, **axes, T=T, theta0=theta0, rule=rule))
    assert grid.E3.shape == (2, 3, 2, 2, T + 1)
    path = qjax.sample(mdp.problem, KEYS[1], 1500 * T)
    for cell in np.ndindex(3, 2, 2):
        stepsize, gamma, K = (values[i] for values, i in zip(axes.values(), cell, strict=True))
        radius = np.inf if rule == "target" else mdp.scale(gamma)
        history = oracles.frozen_target(mdp, path, gamma, stepsize, K, T, radius, theta0)
        expected = oracles.terms(mdp, history, gamma, stepsize, K, radius)
        assert_same_weights(grid.weights[1][cell], history[-1])
        for name in NAMES:
            np.testing.assert_allclose(
                getattr(grid, name)[1][cell], expected[name], 1e-4, floor(mdp, gamma), err_msg=name
            )
        if stepsize == 1e-9:  # the noise is far under the floor, and still resolved
            np.testing.assert_allclose(grid.E3[1][cell], expected["E3"], 1e-3)


def test_ill_conditioned_features_keep_the_floor():
    mdp = random_mdp(5)
    mdp.phi[:, :, 3] = mdp.phi[:, :, 2] + 1e-5 * mdp.phi[:, :, 3]
    grid = qjax.solve_grid(mdp.problem, KEYS, stepsize=[1e-9, 1e-3, 0.9], gamma=[0.3, 0.95], K=[7, 1500], T=3)
    history = oracles.frozen_target(
        mdp, qjax.sample(mdp.problem, KEYS[0], 4500), 0.3, 0.9, 1500, 3, mdp.scale(0.3)
    )
    for name, expected in oracles.terms(mdp, history, 0.3, 0.9, 1500, mdp.scale(0.3)).items():
        np.testing.assert_allclose(
            getattr(grid, name)[0, 2, 0, 1], expected, 1e-4, floor(mdp, 0.3), err_msg=name
        )


def test_a_tiny_E2_keeps_its_digits_where_each_pair_has_few_successors():
    mdp, K = random_mdp(2, S=20), 4000
    mdp.P *= (np.arange(20) - np.arange(20)[:, None, None]) % 20 < 4
    mdp.P /= mdp.P.sum(2, keepdims=True)
    assert qjax.exact.reference(mdp.problem, 0.8).shortcuts.is_thin
    history = oracles.frozen_target(mdp, qjax.sample(mdp.problem, KEYS[0], 2 * K), 0.8, 0.1, K, 2, np.inf)
    expected = oracles.terms(mdp, history, 0.8, 0.1, K, np.inf)
    grid = qjax.solve_grid(mdp.problem, KEYS[0], gamma=0.8, stepsize=0.1, K=K, T=2, rule="target")
    assert 0 < expected["E2"][-1] < 1e-7
    for name in NAMES:
        np.testing.assert_allclose(getattr(grid, name).ravel(), expected[name], rtol=1e-3, err_msg=name)


@pytest.mark.slow
def test_E1_goes_on_in_one_lane_after_it_has_vanished_in_another():
    """In `two_state`, value iteration from 0 is 4γ^t/(1−γ) from Q*."""
    gamma, t = np.array([0.1, 0.5]), np.arange(200)
    grid = qjax.solve_grid(qjax.problems.two_state(), KEYS[0], gamma=gamma, stepsize=0.01, K=1, T=199)
    expected = 4 * gamma[:, None] ** t / (1 - gamma[:, None])
    np.testing.assert_allclose(grid.E1[0, 0, :, 0], expected, rtol=1e-4, atol=1e-36)


def test_a_contraction_past_one_alternates():
    one = qjax.Problem.from_arrays([[[1]]], [[1]], [[1]])
    grid = qjax.solve_grid(one, KEYS, gamma=0, stepsize=[1, 1.5], K=[3, 4], T=1)
    np.testing.assert_allclose(grid.E2[0, :, 0, :, 1], [[0, 0], [0.125, 0.0625]], atol=1e-7)
    np.testing.assert_allclose(grid.E3, 0, atol=1e-6)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(["dense", "tabular"]),
    gamma=st.floats(0, 0.99),
    log_stepsize=st.floats(-9, 0.7),
    K=st.integers(1, 6000),
    start=st.floats(0, 100),
)
def test_the_terms_bound_the_error_on_every_run(seed, kind, gamma, log_stepsize, K, start):
    mdp = random_mdp(seed, kind=kind, rough=seed % 2 == 0)
    theta0 = start * np.random.default_rng(seed).normal(size=mdp.phi.shape[2])
    cell = {"gamma": gamma, "stepsize": 10**log_stepsize, "K": K, "theta0": theta0}
    grid = jax.device_get(qjax.solve_grid(mdp.problem, KEYS, **cell, T=12))
    bounds, stable = qjax.theory.bounds(mdp.problem, **cell, T=np.arange(13)), ~grid.diverged
    assert np.all(grid.error <= grid.E1 + grid.E2 + grid.E3 + grid.E4 + floor(mdp, gamma))
    assert np.all(bounds.E1 * (1 + 1e-5) + 1e-37 >= grid.E1)
    assert np.all(grid.E4[stable] <= bounds.E4 + floor(mdp, gamma))
    assert np.isfinite(grid.error[stable]).all()


def test_inside_the_theorem_the_means_lie_under_the_bounds():
    ds = qjax.sweep(TWO_STATE, gamma=0.5, stepsize=4e-5, K=50_000, T=8, seeds=8)
    assert ds.in_theorem.all()
    for name in NAMES[1:]:
        assert (ds[name].isel(t=-1) > 0).all()
        assert (ds[name].mean("seed") <= ds[f"{name}_bound"] * (1 + 1e-6)).all()


def test_a_complete_basis_has_no_E4():
    grid = qjax.solve_grid(
        qjax.problems.baird(), KEYS, gamma=0.9, stepsize=0.05, K=500, T=4, theta0=np.ones(14)
    )
    assert not grid.E4.any()
    assert grid.E3[..., 1:].all()


def test_a_diverged_cell_is_infinite_and_harms_no_other():
    one = qjax.Problem.from_arrays([[[1]]], [[1]], [[1]])
    grid = qjax.solve_grid(one, KEYS, gamma=0.5, stepsize=[3, 0.1], K=[51, 2000], T=2)
    assert grid.diverged[0, :, 0].tolist() == [[[False, True, True]] * 2, [[False] * 3] * 2]
    for name in ("error", "E2", "E3", "E4"):
        assert np.all(getattr(grid, name)[:, 0, ..., 1:] == np.inf)
    assert np.isfinite(grid.E1).all()
    assert grid.weights[0, 0, 0, 0, 0] > 1e15
    calm = qjax.solve_grid(one, KEYS, gamma=0.5, stepsize=[0.2, 0.1], K=[51, 2000], T=2)
    for ours, theirs in zip(grid[:-1], calm[:-1], strict=True):
        np.testing.assert_array_equal(ours[:, 1], theirs[:, 1])


def test_a_large_start_is_not_divergence():
    assert not qjax.solve(
        TWO_STATE, KEYS[0], gamma=0.5, stepsize=0.01, K=50, T=3, theta0=[1e12], rule="target"
    ).diverged


def test_traced_settings_need_a_reference():
    mdps, settings = [random_mdp(seed) for seed in (0, 1)], {"stepsize": [0.1, 0.2], "K": [5, 9], "T": 2}

    def errors(problem, gamma, reference):
        return qjax.solve_grid(problem, KEYS, gamma=gamma, **settings, reference=reference).E3

    with pytest.raises(TypeError, match="pass reference="):
        jax.jit(errors)(mdps[0].problem, 0.9, None)
    with pytest.raises(ValueError, match="made for other gamma"):
        errors(mdps[0].problem, 0.9, qjax.exact.reference(mdps[0].problem, 0.5))
    cases = [(mdp.problem, 0.9, qjax.exact.reference(mdp.problem, 0.9)) for mdp in mdps]
    batched = jax.vmap(errors)(*jax.tree.map(lambda *leaves: np.stack(leaves), *cases))
    np.testing.assert_allclose(batched[1], jax.jit(lambda: errors(mdps[1].problem, 0.9, None))(), rtol=1e-4)


@pytest.mark.slow
def test_the_terms_have_gradients():
    problem = random_mdp(0).problem

    def total(stepsize):
        grid = qjax.solve_grid(problem, KEYS, gamma=0.8, stepsize=stepsize, K=30, T=2)
        return (grid.error + grid.E2 + grid.E3 + grid.E4)[..., -1].mean()

    with jax.enable_x64(True):
        assert jax.grad(total)(0.1).item() == pytest.approx(
            (total(0.1 + 1e-7) - total(0.1 - 1e-7)).item() / 2e-7, rel=1e-5
        )


def test_a_reference_serves_only_its_own_problem():
    problem, settings = random_mdp(0).problem, {"stepsize": [0.1, 0.2], "K": [5, 9], "T": 2}
    reference, other_features = qjax.exact.reference(problem, 0.9), problem.with_features(random_mdp(1).phi)

    def last(problem, gamma):
        grid = qjax.solve_grid(problem, KEYS, gamma=gamma, **settings, reference=reference)
        return jnp.stack([grid.error, grid.E3])[..., -1].mean((1, 2, 3, 4))

    for other, reason in [(random_mdp(1).problem, "other rewards"), (other_features, "other features")]:
        with pytest.raises(ValueError, match=reason):
            last(other, 0.9)
    traced = jax.jit(last)
    spoiled = [
        jnp.isnan(traced(*case)).tolist() for case in [(problem, 0.9), (other_features, 0.9), (problem, 0.5)]
    ]
    assert spoiled == [[False, False], [False, True], [True, True]]
    with pytest.raises(TypeError, match="no derivative in gamma"):
        jax.jacrev(traced, 1)(problem, 0.9)

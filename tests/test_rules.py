"""Each rule against a plain float64 loop on the same path; the protocol; the test battery."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import plain_rules as plain
import pytest
from jax.flatten_util import ravel_pytree
from oracles import assert_same_weights, random_mdp

import qjax
from qjax import rules
from qjax.problems.matrices import SparseVector

KEY = jax.random.key(2)
GAMMA, STEPSIZE, K, T = 0.8, 0.05, 2100, 2  # the second inner loop crosses a block's end
SETTINGS = {"gamma": GAMMA, "stepsize": STEPSIZE, "K": K, "T": T}

CASES = {
    "semi_gradient": ("semi_gradient", plain.semi_gradient),
    "projection": ("projection", partial(plain.frozen, radius=None)),
    "warm start": (rules.TruncatedTarget(1, warm_start=True), partial(plain.frozen, radius=1, warm=True)),
    "clipped_error": (rules.ClippedError(0.7), partial(plain.frozen, clip=0.7)),
    "fitted": (rules.FittedQ(1), partial(plain.fitted, radius=1)),
    "regularized": (rules.Regularized(0.03), partial(plain.semi_gradient, eta=0.03)),
    "zhang": (
        rules.Zhang(0.01, 0.02, 0.9, 1.2),
        partial(plain.zhang, beta=0.01, eta=0.02, outer=0.9, inner=1.2),
    ),
    "coupled": (rules.Coupled(0.2), partial(plain.coupled, beta=0.2)),
    "greedy_gq": (rules.GreedyGQ(0.1), partial(plain.greedy_gq, beta=0.1)),
    "double": ("double", plain.double),
    "zap": (rules.Zap(ridge=1e-4), partial(plain.zap, ridge=1e-4)),
}


def compare(mdp, rule, loop, theta0, settings=SETTINGS):
    sampling = rules.catalogue.resolve(rule).sampling
    path = qjax.sample(mdp.problem, KEY, settings["K"] * T, sampling)
    run = qjax.solve(mdp.problem, KEY, **settings, rule=rule, theta0=theta0)
    assert_same_weights(
        ravel_pytree(run.weights)[0], loop(mdp, path, GAMMA, settings["stepsize"], theta0, settings["K"])
    )
    return run, path


@pytest.mark.parametrize(
    "case", [case if case == "fitted" else pytest.param(case, marks=pytest.mark.slow) for case in CASES]
)
def test_seeds_side_by_side_share_nothing(case):
    problem, keys, rule = random_mdp(3).problem, jax.random.split(KEY, 3), CASES[case][0]
    grid = qjax.solve_grid(problem, keys, **SETTINGS | {"K": 20, "gamma": [0.5, GAMMA]}, rule=rule)
    for key, weights in zip(keys, grid.weights[:, 0, 1, 0], strict=True):
        assert_same_weights(weights, qjax.solve(problem, key, **SETTINGS | {"K": 20}, rule=rule).weights)


@pytest.mark.parametrize(
    ("case", "kind"),
    [(case, "dense") for case in CASES]
    + [(case, "sparse") for case in ("semi_gradient", "greedy_gq", "fitted", "zhang")]
    + [(case, "tabular") for case in ("semi_gradient", "double", "fitted", "coupled", "zap")],
)
def test_each_rule_matches_a_float64_loop(case, kind):
    mdp, (rule, loop) = random_mdp(3, kind=kind), CASES[case]
    if case == "projection":
        loop = partial(plain.frozen, radius=mdp.scale(GAMMA))
    compare(mdp, rule, loop, np.linspace(-40, 50, mdp.phi.shape[2]) / (1 if case == "projection" else 20))


def test_double_replays_its_coins():
    mdp = random_mdp(3)
    run, path = compare(mdp, "double", plain.double, np.ones(4))
    assert abs(path.coins.mean() - 0.5) < 4 * np.sqrt(1 / 12 / len(path.coins))
    assert_same_weights(
        qjax.solve(mdp.problem, path, **SETTINGS, rule="double", theta0=np.ones(4)).weights, run.weights
    )


@pytest.mark.parametrize("kind", ["dense", "tabular"])
def test_a_schedule_restarts_with_each_inner_loop_only(kind):
    mdp, settings = random_mdp(3, kind=kind), SETTINGS | {"K": 4200, "stepsize": 0.5}
    theta0, schedule = np.ones(mdp.phi.shape[2]), rules.Polynomial(0.7, 10)

    def rate(k):
        return (10 / (k + 10)) ** 0.7

    compare(mdp, rules.Target(schedule=schedule), partial(plain.frozen, schedule=rate), theta0, settings)
    compare(
        mdp,
        rules.SemiGradient(schedule=schedule),
        partial(plain.semi_gradient, schedule=rate),
        theta0,
        settings,
    )


def test_an_optax_schedule_is_a_stepsize():
    mdp = random_mdp(3)
    run = qjax.solve(
        mdp.problem, KEY, **SETTINGS | {"stepsize": optax.linear_schedule(0.3, 0.01, 1000)}, rule="target"
    )
    path = qjax.sample(mdp.problem, KEY, K * T)
    expected = plain.frozen(
        mdp, path, GAMMA, 1, np.zeros(4), K, schedule=lambda k: np.interp(k, [0, 1000], [0.3, 0.01])
    )
    assert_same_weights(run.weights, expected)


def linear(theta, pair):
    return theta @ pair.phi


def network(theta, pair):
    return theta[1] @ jnp.tanh(theta[0] @ pair.phi)


def test_a_linear_function_with_sgd_is_algorithm_1_with_a_warm_start():
    compare(
        random_mdp(3),
        rules.AnyFunction(linear, radius=1),
        partial(plain.frozen, radius=1, warm=True),
        np.ones(4),
    )


@pytest.mark.parametrize("optimizer", [optax.adam, optax.adam(1.0)])
def test_a_network_with_adam_matches_a_float64_loop(optimizer):
    rng = np.random.default_rng(0)
    theta0, settings = (rng.normal(size=(3, 4)), rng.normal(size=3)), SETTINGS | {"stepsize": 0.003, "K": 500}
    rule, loop = rules.AnyFunction(network, optimizer, radius=1), partial(plain.network_with_adam, radius=1)
    run, _ = compare(random_mdp(3), rule, loop, theta0, settings)
    assert run.weight_history[0].shape == (T + 1, 3, 4)


class Averaged(rules.Rule):
    """A user's rule: Q-learning towards a slowly moving average of its own weights."""

    tau: float = 0.01

    def init(self, theta0, cell):
        return {"theta": theta0, "average": theta0}

    def step(self, state, frozen, x, cell):
        delta = x.reward + cell.gamma * x.next_value(state["average"]) - x.phi @ state["theta"]
        return {
            "theta": cell.stepsize * delta * x.phi,
            "average": self.tau * (state["theta"] - state["average"]),
        }

    def weights(self, state, cell):
        return state["theta"]


@pytest.mark.slow
def test_a_users_rule_sweeps_and_passes_the_battery():
    mdp = random_mdp(3, kind="tabular")
    ds = qjax.sweep(
        mdp.problem, **SETTINGS, seeds=[2], rule=Averaged(qjax.Axis([0.01, 0.3])), theta0=np.ones(15)
    )
    path = qjax.sample(mdp.problem, KEY, K * T)
    expected = plain.zhang(mdp, path, GAMMA, STEPSIZE, np.ones(15), K, 0.3, 0, np.inf, np.inf)
    assert_same_weights(ds.weights.sel(tau=0.3).squeeze(), expected)
    qjax.testing.check_rule(Averaged())


@pytest.mark.slow
def test_the_battery_names_each_fault():
    class Careless(rules.Rule):
        def restart(self, state, values, cell):
            return state, cell.common(cell.stepsize)

        def step(self, state, frozen, x, cell):
            best = (cell.problem.features @ state).reshape(cell.problem.allowed.shape)[x.next_state].max()
            gain = frozen * (1 if isinstance(x.phi, jax.Array) else 2)
            return (state + gain * (x.reward + cell.gamma * best - x.phi @ state) * x.phi) - state

    with pytest.raises(AssertionError) as faults:
        qjax.testing.check_rule(Careless())
    for fault in (
        "sparse",
        "tabular",
        "forbidden",
        "episode has ended",
        "diverging cell",
        "small steps",
        "gradient",
    ):
        assert fault in str(faults.value)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"step": rules.Rule.step}, "must define step"),
        ({"step": lambda self, state, frozen, x, cell: None}, "step returned NoneType for state"),
        (
            {"step": lambda self, state, frozen, x, cell: x.reward},
            "step returned shape () for state, whose shape is (4,)",
        ),
        ({"step": lambda self, state, frozen, x, cell: (state, state)}, "step returned tuple"),
        ({"step": lambda self, state, frozen, x, cell: state if x.reward > 0 else -state}, "use jnp.where"),
        ({"init": lambda self, theta0, cell: None}, "init returned None"),
        ({"init": lambda self, theta0, cell: (theta0, theta0)}, "but the state is"),
        (
            {"init": lambda self, theta0, cell: jnp.zeros(4, int)},
            "step adds float32 to state, which init made int32",
        ),
        ({"restart": lambda self, state, values, cell: state}, "restart must return the pair"),
        ({"restart": lambda self, state, values, cell: (values, None)}, "restart returned shape (5,)"),
        ({"weights": lambda self, state, cell: state[:2]}, "weights returned shapes (2,)"),
        ({"estimate": lambda self, q, cell: jnp.stack([q, q])}, "estimate returned shape (2,)"),
    ],
)
def test_a_broken_protocol_is_named_before_compiling(methods, message, compilations):
    rule = type("Broken", (rules.Rule,), {"step": lambda self, state, frozen, x, cell: x.phi} | methods)()
    both = {"good": "target", "bad": rule}
    with compilations() as seen, pytest.raises(TypeError, match=re.escape(message)):
        qjax.sweep(random_mdp(3).problem, **SETTINGS, seeds=1, rule=both)
    assert not seen


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (rules.Regularized(-1), "eta is -1"),
        (rules.Regularized([1, 2]), "pass qjax.Axis"),
        (rules.Regularized(qjax.Axis([1, 2])), "eta is an Axis, but solve makes one run"),
        (rules.Regularized(qjax.Axis([1, np.nan])), "eta[1] is nan"),
        (rules.Target(schedule=0.5), "schedule must be a function"),
        (rules.Target(schedule=lambda k: -0.1), "the schedule at step 0 is -0.1"),
        (rules.Target(schedule=lambda problem, gamma: 0.1), "goes in a dict"),
        (rules.Target(warm_start=qjax.Axis([0, 1])), "warm_start is a static field"),
        (rules.Target(sampling="iid"), "sampling must be"),
        (rules.Target(sampling=rules.EpsilonGreedy(2)), "epsilon is 2"),
        (rules.Target, "an instance of"),
        (rules.AnyFunction(linear), "needs the function's first parameters"),
        (Averaged(np.tanh), "static()"),
        ("coupled", "the 2-norm of features[0, 1] is 2"),
    ],
)
def test_bad_rules_are_refused_by_name(rule, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        qjax.solve(qjax.problems.two_state(), KEY, **SETTINGS, rule=rule)


def test_rules_with_like_fields_never_share_compiled_code():
    alike = [rules.SemiGradient(), rules.Double(), rules.EpsilonGreedy(), rules.Boltzmann()]
    structures = list(map(jax.tree.structure, alike))
    assert [structures.count(structure) for structure in structures] == [1] * 4


@pytest.mark.parametrize("width", [1, 3, 12])
def test_a_sparse_row_has_the_arithmetic_of_a_dense_one(width):
    rng = np.random.default_rng(width)
    row = SparseVector(jnp.array(rng.integers(5, size=width)), jnp.array(rng.normal(size=width)), 5)
    dense = np.bincount(row.index, row.value, 5)
    M, v = jnp.array(rng.normal(size=(5, 5))), jnp.array(rng.uniform(1, 2, 5))
    for formula in [
        lambda x: M @ x + x @ M + (v @ x) * (x @ x),
        lambda x: x * v - 2 * x / v + x * x / 3,
        lambda x: v - x + (x - x * v) + x**2 + x[1],
        lambda x: x * M + (x + M) + x[:, None] * v,
    ]:
        np.testing.assert_allclose(rules.as_array(formula(row)), formula(dense), rtol=1e-4, atol=1e-4)

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import plain_synchronous as plain
import pytest
import scipy.stats
from oracles import assert_same_weights, random_mdp

import qjax
from qjax import synchronous
from qjax.problems import garnet, li, wainwright
from qjax.sampling.draws import Step
from qjax.sampling.every_pair import Draws
from qjax.sweeping import stepping
from qjax.synchronous import Band, Polynomial, QLearning, RescaledLinear, sample, solve

MDP = random_mdp(3, kind="tabular")
PROBLEM, KEY = MDP.problem, jax.random.key(5)
Q0 = np.random.default_rng(0).normal(size=MDP.allowed.shape)
sweep = functools.partial(synchronous.sweep, progress=False)


def expected(rule, steps, gamma, key=KEY, mdp=MDP, q0=Q0, **options):
    """The plain loop's estimates at those steps, as [step, allowed pair]."""
    history = [q0, *plain.RULES[rule](mdp, sample(mdp.problem, key, int(steps[-1])), gamma, q0, **options)]
    return np.array(history)[np.asarray(steps)][:, mdp.allowed]


@pytest.mark.parametrize("rule", plain.RULES)
def test_each_rule_matches_a_plain_loop_with_seeds_side_by_side(rule):
    ds = sweep(PROBLEM, gamma=[0.5, 0.6], steps=700, seeds=32, rule=rule, q0=Q0)
    assert ds.error.dims == ("seed", "gamma", "step")
    for seed, gamma in (5, 0.5), (30, 0.6):
        run, history = ds.sel(seed=seed, gamma=gamma), expected(rule, ds.step, gamma, jax.random.key(seed))
        gap = history - MDP.optimal(gamma)[MDP.allowed]
        assert_same_weights(run.q.values[MDP.allowed], history[-1], 1e-5)
        np.testing.assert_allclose(run.error, np.abs(gap).max(1), atol=3e-5)
        np.testing.assert_allclose(run.signed_error, gap.mean(1), atol=3e-5)


@pytest.mark.parametrize("rule", ["variance_reduced", "plug_in"])
def test_solve_matches_a_plain_loop(rule):
    run = solve(PROBLEM, KEY, gamma=0.6, steps=700, rule=rule, q0=Q0)
    assert_same_weights(run.q_history[:, MDP.allowed], expected(rule, run.steps, 0.6), 1e-5)
    assert np.isneginf(run.q[~MDP.allowed]).all()
    assert not run.diverged


def band(t, position, T=5000):
    lower, upper = (1 / (1 + c * 0.2 * n / np.log(T) ** 3) for c, n in ((30, T), (20, t)))
    return lower ** (1 - position) * upper**position


@pytest.mark.parametrize(
    ("stepsize", "rate"),
    [
        (0.05, lambda t: 0.05),
        (RescaledLinear(c=3), lambda t: 1 / (1 + 0.6 * t)),
        (Polynomial(0.6), lambda t: t**-0.6),
        (Band(30, 20), lambda t: band(t, 1)),
        (Band(30, 20, position=0.25), lambda t: band(t, 0.25)),
        (optax.linear_schedule(0.5, 0.01, 1000), lambda t: np.interp(t - 1, [0, 1000], [0.5, 0.01])),
    ],
)
def test_rates(stepsize, rate):
    run = solve(PROBLEM, KEY, gamma=0.8, steps=5000, stepsize=stepsize, q0=Q0, per_decade=1)
    assert_same_weights(
        run.q_history[:, MDP.allowed], expected("q_learning", run.steps, 0.8, rate=rate), 1e-5
    )


def test_a_problem_with_many_outcomes_runs_its_seeds_in_turn_and_in_slices(monkeypatch):
    monkeypatch.setattr(stepping, "_SLICE_SECONDS", 0)
    mdp = random_mdp(1, S=19, A=2, kind="tabular")
    ds = sweep(mdp.problem, gamma=0.7, stepsize=[0.01, 0.3], steps=10_000, seeds=[9, 5, 2], per_decade=1)
    assert ds.error.dims == ("seed", "stepsize", "gamma", "step")
    history = expected("q_learning", ds.step, 0.7, mdp=mdp, q0=np.zeros((19, 2)), rate=lambda t: 0.01)
    assert_same_weights(ds.q.sel(seed=5, stepsize=0.01, gamma=0.7).values[mdp.allowed], history[-1], 1e-5)


def test_a_decaying_rate_does_not_stall():
    """At the rate 1/(4t) a gap shrinks as t^−¼, by steps far under the spacing of float32 near 100."""
    coin = qjax.Problem.from_transitions([0, 0], 0, 0, 0.5, [100.0, 101.0])
    run = solve(
        coin, KEY, gamma=0.0, steps=10**8, stepsize=lambda k: 0.25 / (k + 1), q0=[[105]], per_decade=1
    )
    at_1e7, at_1e8 = run.q_history[-2:, 0, 0] - 100.5
    assert at_1e8 / at_1e7 == pytest.approx(10**-0.25, abs=0.005)  # a stalled run gives 1


@pytest.mark.parametrize("width", [3, 20])
def test_pairs_draw_their_outcomes_independently_and_at_their_probabilities(width):
    P = np.random.default_rng(0).dirichlet(np.full(width, 3), (width, 2))
    drawn = np.asarray(sample(qjax.Problem.from_arrays(P, np.zeros(P.shape[:2])), KEY, 40_000).next_states)

    def p_value(a, b, law):
        counts = np.bincount(a * width + b, minlength=width**2)
        return scipy.stats.chisquare(counts, len(a) * law.ravel()).pvalue

    assert p_value(drawn[:, 0, 0], drawn[:, 0, 1], np.outer(P[0, 0], P[0, 1])) > 1e-3
    assert p_value(drawn[::2, -1, 1], drawn[1::2, -1, 1], np.outer(P[-1, 1], P[-1, 1])) > 1e-3
    assert p_value(drawn[:, 0, 0], drawn[:, 0, 0], np.outer(P[0, 0], P[0, 0])) < 1e-9  # one draw used twice


def test_rare_and_impossible_outcomes_keep_their_probabilities():
    problem = qjax.Problem.from_arrays(
        [[[1 - 1e-9, 1e-9, 0]], [[1e-9, 1 - 1e-9, 0]], [[0.5, 0.4999998, 0]]], [0, 0, 0]
    )
    np.testing.assert_allclose(problem.beyond[:2, 0, 0] / 2**32, [1e-9, 1 - 1e-9], atol=2**-32)
    assert not problem.beyond[:, :, 1:].any()


def test_draws_do_not_repeat_after_32_bits_of_steps():
    def first(high):
        draws = Draws(jax.random.key_data(KEY), Step(jnp.uint32(high), jnp.uint32(0)), None)
        return draws.sampler(garnet())(0)

    assert np.mean(first(0) == first(1)) < 0.6


def test_each_discount_has_its_own_problem_and_steps(compilations):
    ds = sweep(wainwright, gamma=[0.9, 0.6], steps=lambda gamma: 30 / (1 - gamma) ** 2, seeds=32)
    assert ds.last_step.values.tolist() == [3000, 188]
    assert (ds.error.notnull() == (ds.step <= ds.last_step)).all()
    assert (ds.samples == ds.step).all()
    for gamma in 0.9, 0.6:
        own = ds.sel(seed=5, gamma=gamma)
        # Here only the random pairs draw. Under `sample` they all do.
        draws, q = sample(wainwright(gamma), KEY, int(own.last_step)), np.zeros((5, 2))
        for t, (reward, after) in enumerate(
            zip(*map(np.asarray, (draws.rewards, draws.next_states)), strict=True), 1
        ):
            q += (reward + gamma * q.max(1)[after] - q) / (1 + (1 - gamma) * t)
        assert_same_weights(own.q, q, 1e-5)
        assert own.optimal_q[1, 0] == pytest.approx(0.75 / (1 - gamma))
    with compilations() as compiled:
        other = sweep(wainwright, gamma=[0.6, 0.7], steps={0.7: 50, 0.6: 188}, seeds=32)
    assert not compiled
    assert_same_weights(other.q.sel(gamma=0.6), ds.q.sel(gamma=0.6), 1e-6)


def test_a_problem_that_depends_on_gamma_in_the_main_sweep():
    ds = qjax.sweep(wainwright, gamma=[0.5, 0.9], stepsize=0.1, K=10, T=0, seeds=1, progress=False)
    np.testing.assert_allclose(ds.error.squeeze(), [1.5, 7.5])


class Double(synchronous.Rule):
    boost: float = 1.0

    def init(self, q0, cell):
        return q0, q0

    def step(self, state, x, cell):
        def move(own, other):
            greedy = jnp.where(cell.problem.allowed, own, -jnp.inf).argmax(1)
            return self.boost * cell.stepsize * (x.target(other[jnp.arange(len(own)), greedy]) - own)

        a, b = state
        return (x.coin < 0.5) * move(a, b), (x.coin >= 0.5) * move(b, a)

    def estimate(self, state, cell):
        return (state[0] + state[1]) / 2


@pytest.mark.slow
def test_a_users_rule_sweeps_beside_others_and_a_diverging_cell():
    rules = {"double": Double(boost=qjax.Axis([1, 50])), "plain": "q_learning"}
    tree = sweep(PROBLEM, gamma=[0.5], stepsize=0.2, steps=300, seeds=32, rule=rules, metrics="policy_loss")
    draws, q = sample(PROBLEM, KEY, 300), np.zeros((2, *Q0.shape))
    for reward, after, ended, coin in zip(*map(np.asarray, (*list(draws)[2:], draws.coins)), strict=True):
        own, other = q if coin < 0.5 else q[::-1]
        values = other[np.arange(len(own)), np.where(MDP.allowed, own, -np.inf).argmax(1)]
        own += 0.2 * (reward + 0.5 * ~ended * values[after] - own)
    double = tree["double"].dataset.squeeze().sel(seed=5)
    assert_same_weights(double.q.sel(boost=1).values[MDP.allowed], q.mean(0)[MDP.allowed], 1e-5)
    assert double.diverged.isel(step=-1).values.tolist() == [False, True]
    assert np.isposinf(double.error.sel(boost=50)[-1])
    assert tree["plain"].policy_loss.dims == ("seed", "stepsize", "gamma", "step")


@pytest.mark.parametrize("rule", ["q_learning", "plug_in"])
def test_gradients_match_finite_differences_under_jit_and_vmap(rule):
    def loss(x):
        problem = dataclasses.replace(PROBLEM, reward=x[1] * PROBLEM.reward)
        history = solve(problem, KEY, gamma=x[0], steps=40, rule=rule, per_decade=2).q_history
        return jnp.sum(history[:, MDP.allowed] ** 2)

    with jax.enable_x64(True):
        x, h = np.array([0.7, 1.0]), 1e-6 * np.eye(2)
        up, down = jax.jit(jax.vmap(loss))(np.concatenate([x + h, x - h])).reshape(2, 2)
        np.testing.assert_allclose(jax.jit(jax.grad(loss))(x), (up - down) / 2e-6, rtol=1e-5)


def test_memory_does_not_grow_with_the_steps():
    def scratch(steps):
        run = jax.jit(lambda key: solve(PROBLEM, key, gamma=0.8, steps=steps, per_decade=1).q)
        return run.lower(KEY).compile().memory_analysis().temp_size_in_bytes

    assert scratch(10**11) < 1.5 * scratch(10**4)


def test_the_hard_problems():
    q = qjax.exact.optimal_q(li(0.8, states=7, actions=3), 0.8)
    assert np.isfinite(q).sum(1).tolist() == [1, 3, 1, 3, 1, 3, 1]
    np.testing.assert_allclose(q.max(1), [0, *[3.75] * 5, 5], atol=1e-12)
    np.testing.assert_allclose(
        qjax.exact.optimal_q(wainwright(0.8), 0.8).T, [[3, 3.75, 3.75, 0, 0]] * 2, atol=1e-12
    )


class Forgetful(synchronous.Rule):
    def init(self, q0, cell):
        return q0, q0

    def step(self, state, x, cell):
        return state


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"problem": li, "gamma": [0.5, 0.25]}, "gamma is 0.25; it must be above 1/4"),
        ({"problem": wainwright, "gamma": 0.1}, "above 1/4"),
        ({"stepsize": [0.5, 1.5]}, r"the rate is 1.5; it must be in \(0, 1\]"),
        ({"stepsize": 0}, "stepsize is 0"),
        ({"stepsize": lambda k: 0.5 - k / 64}, "the rate at step 33 with gamma = 0.5 is"),
        (
            {"stepsize": 2, "rule": QLearning(schedule=Polynomial())},
            "the rate at step 1 with gamma = 0.5 is 2",
        ),
        ({"stepsize": Band(1, 2)}, "the band is empty"),
        ({"stepsize": 0.1, "rule": "plug_in"}, "takes no stepsize"),
        ({"steps": 0}, "steps is 0"),
        ({"steps": [10, 20]}, r"steps has shape \(2,\)"),
        ({"steps": {0.6: 10}}, r"gamma\[0\] is 0.5; it must be a key of steps"),
        ({"rule": "target"}, "one of q_learning"),
        ({"rule": qjax.rules.Target()}, "instance of qjax.synchronous.Rule"),
        ({"rule": Forgetful()}, "Forgetful breaks the protocol: estimate"),
        ({"metrics": {"q": "weight_norm"}}, "'q' is taken"),
        ({"q0": np.zeros(4)}, "q0 has shape"),
        ({"seeds": 2**32}, "GiB of memory"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sweep(**{"problem": PROBLEM, "gamma": 0.5, "steps": 100, "seeds": 2} | changes)


def test_a_traced_rate_outside_its_range_is_flagged():
    run = jax.vmap(lambda rate: solve(PROBLEM, KEY, gamma=0.5, steps=10, stepsize=rate))(
        jnp.array([1.0, 1.1])
    )
    assert run.diverged.tolist() == [False, True]

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.extend.random import threefry2x32_p
from oracles import random_mdp

import qjax
from qjax.problems.alias import AliasTable
from qjax.sampling.draws import Step, Stream, draw

KEY = jax.random.key(3)


def masses(table, rows, columns):
    """How many of the 2³² draws pick each item."""
    width = 2 ** int(table.bits)
    capacity, total = 2**32 // width, np.zeros(rows * columns, np.int64)
    threshold, first, second = table.cells[: rows * width].astype(np.int64).T
    first, second = first & 0xFFFF, second & 0xFFFF  # the labels are above these
    under = threshold - np.arange(rows * width) % width * capacity
    np.add.at(total, first, under)
    np.add.at(total, first ^ second, capacity - under)
    return total.reshape(rows, columns)


@settings(max_examples=200)
@given(st.integers(1, 5), st.integers(1, 20), st.integers(0, 10**6))
def test_alias_tables_are_exact_to_one_draw(rows, columns, seed):
    rng = np.random.default_rng(seed)
    weights = rng.choice([0, 1e-9, 0.3, 1, 1, 2], (rows, columns))
    weights[:, rng.integers(columns)] += 1
    law = weights / weights.sum(1, keepdims=True)
    counts = masses(AliasTable.build(law, np.zeros(law.shape, int)), rows, columns)
    assert np.abs(counts - law * 2**32).max() <= 1.001
    assert not counts[law == 0].any()


def test_a_rare_outcome_is_drawn_at_its_probability():
    problem = qjax.Problem.from_arrays([[[1e-9, 1 - 1e-9]], [[1, 0]]], [0, 0])
    pick = jax.vmap(lambda bits: jax.tree.map(jnp.asarray, problem.moves).pick(jnp.uint32(0), bits)[1])
    assert pick(jnp.arange(8, dtype=jnp.uint32)).tolist() == [0] * 4 + [1] * 4  # 1e-9 · 2³² = 4.3
    assert masses(problem.moves, 2, 2)[0, 0] == 4


def test_a_float32_row_is_accepted_and_its_zero_never_drawn():
    problem = qjax.Problem.from_arrays(np.float32([[[0.5, 0.4999998, 0]]] * 3), np.zeros(3))
    counts = masses(problem.moves, 3, 3)
    assert np.all(counts[:, :2].sum(1) == 2**32)
    assert np.all(qjax.sample(problem, KEY, 1000).next_states != 2)


def test_draws_are_threefry_and_the_step_count_carries():
    key, first = jnp.uint32([7, 11]), Step(jnp.uint32(0), jnp.uint32(2**32 - 2))
    high, low = jnp.uint32([0, 0, 1, 1]), np.uint32([2**32 - 2, 2**32 - 1, 0, 1])
    np.testing.assert_array_equal(draw(key, Stream.MOVES, first, 4), threefry2x32_p.bind(*key, high, low)[0])


def test_seeds_streams_and_steps_share_no_draws():
    starts = Step.zero(), Step.zero() + 1000, Step(jnp.uint32(1), jnp.uint32(0))
    make = jax.jit(draw, static_argnums=(1, 3))
    bits = [make(jnp.uint32([0, n]), stream, at, 1000) for n in (0, 1) for stream in Stream for at in starts]
    assert len(np.unique(bits)) >= np.size(bits) - 3  # chance alone gives well under one repeat


def test_a_path_follows_the_model():
    mdp = random_mdp(2)
    s, a, reward, after, ended = map(np.asarray, qjax.sample(mdp.problem, KEY, 200_000))
    np.testing.assert_array_equal(s[1:][~ended[:-1]], after[:-1][~ended[:-1]])
    np.testing.assert_array_equal(ended, mdp.ends[s, a, after])
    np.testing.assert_allclose(reward, mdp.R[s, a, after], rtol=1e-6)

    def standard_errors(counts, law):
        total = counts.sum(tuple(range(1, counts.ndim)), keepdims=True)
        return np.max(np.abs(counts - total * law) / np.sqrt(total * law * (1 - law) + 1e-9))

    counts = np.zeros(mdp.P.shape)
    np.add.at(counts, (s, a, after), 1)
    assert standard_errors(counts, mdp.behavior[:, :, None] * mdp.P) < 4
    uniform = mdp.allowed / mdp.allowed.sum(1, keepdims=True)
    assert standard_errors(counts, uniform[:, :, None] * mdp.P) > 10
    restarts = np.bincount(s[1:][ended[:-1]])[None]
    assert standard_errors(restarts, np.full(5, 0.2)) < 4
    assert standard_errors(restarts, mdp.weights().sum(1)) > 4


def test_start_states_follow_the_initial_law():
    mdp, law = random_mdp(2), np.array([0.7, 0, 0.1, 0.2, 0])
    problem = qjax.Problem.from_arrays(mdp.P, mdp.R, initial=law)
    starts = jax.vmap(lambda key: qjax.sample(problem, key, 1).states[0])(jax.random.split(KEY, 4000))
    assert np.all(
        np.abs(np.bincount(starts, minlength=5) / 4000 - law) <= 4 * np.sqrt(law * (1 - law) / 4000)
    )


def test_a_path_depends_on_the_key_alone():
    problem = random_mdp(2).problem
    long = qjax.sample(problem, KEY, 5000)
    with jax.enable_x64(True), jax.threefry_partitionable(False):
        short = qjax.sample(problem, jax.random.PRNGKey(3), 70)
    for whole, prefix in zip(long, short, strict=True):
        np.testing.assert_allclose(whole[:70], prefix, rtol=1e-6)
    assert np.mean(long.states == qjax.sample(problem, jax.random.key(4), 5000).states) < 0.5


def test_stacking_pads_tables_without_changing_paths():
    problems = [qjax.problems.garnet(200, 2, branching) for branching in (3, 20)]
    assert problems[0].probability.shape != problems[1].probability.shape
    paths = jax.vmap(lambda problem: qjax.sample(problem, KEY, 300))(qjax.problems.stack(problems))
    for i, problem in enumerate(problems):
        np.testing.assert_array_equal(np.array(list(paths))[:, i], list(qjax.sample(problem, KEY, 300)))


def test_an_integer_is_not_a_key():
    with pytest.raises(TypeError, match=r"jax\.random\.key"):
        qjax.sample(qjax.problems.two_state(), 0, 10)

"""The GPU kernel. Anywhere, it is interpreted and lowered for CUDA; on a GPU that it serves, it also runs.

JAX keeps traces by shape, so each of those three modes has numbers of features to itself.
"""

import functools
import re
from types import SimpleNamespace

import jax
import numpy as np
import oracles
import pytest
from oracles import assert_same_weights, random_mdp

import qjax
from qjax import devices
from qjax.engine import arguments, kernel, scan, slices
from qjax.engine.job import BLOCK, Block, Length
from qjax.engine.twofloat import Total
from qjax.rules import TruncatedTarget
from qjax.sampling.transitions import Stretch

RULE, BAIRD = TruncatedTarget(), qjax.problems.baird()
KEYS = jax.random.split(jax.random.key(0), 3)
NO_GPU = kernel.refusal(BAIRD, RULE)
needs_gpu = pytest.mark.skipif(NO_GPU is not None, reason=f"the kernel cannot run: {NO_GPU}")


def on_gpu(*values):
    return pytest.param(False, *values, marks=needs_gpu)


@pytest.fixture
def pretend(monkeypatch):
    """Makes the kernel see a default device of some compute capability."""

    def device(capability, kind):
        fake = SimpleNamespace(compute_capability=capability, device_kind=kind, platform="cpu")
        monkeypatch.setattr(devices, "in_use", lambda: [fake])

    return device


def job_of(problem, stepsizes):
    return arguments.build_job(problem, RULE, np.array(stepsizes)[:, None], np.array([0.9]), None, "kernel")


class Blocks:
    """A random block, start and target for each of some seeds."""

    def __init__(self, d, lanes, seeds, rates=None, steps=BLOCK):
        rng, self.mdp = np.random.default_rng(0), random_mdp(0, d=d)
        self.stepsizes = np.geomspace(1e-9, 1, lanes)
        self.start = rng.normal(size=(seeds, d, lanes)).astype(np.float32)
        self.target = rng.normal(size=(seeds, 5, lanes))
        self.rates = rates and rng.random((steps, rates))
        states, actions, next_states = (rng.integers(n, size=(seeds, steps)) for n in (5, 3, 5))
        rewards, coins = rng.normal(1, size=states.shape), rng.random(states.shape)
        self.path = qjax.Path(states, actions, rewards, next_states, coins < 0.2, coins)
        self.problem = self.mdp.problem

    def moved(self, backend, count):
        """θ after `count` steps less θ before, with the part that float32 leaves out."""
        job = job_of(self.problem, self.stepsizes)
        after = run_seeds(backend, job, self.start, self.target, self.path, count, self.rates)
        return np.float64(after.value) - self.start + np.float64(after.remainder)

    def expected(self, count):
        theta, seeds = np.float64(self.start), np.arange(len(self.start))
        for k in range(count):
            s, a, reward, after, ended = (column[:, k] for column in self.path)
            phi = self.mdp.phi[s, a][:, :, None]
            residual = reward[:, None] + ~ended[:, None] * self.target[seeds, after] - (phi * theta).sum(1)
            theta += self.stepsizes * (1 if self.rates is None else self.rates[k]) * residual[:, None] * phi
        return theta - self.start


@functools.partial(jax.jit, static_argnums=0)
def run_seeds(backend, job, start, target, path, count, rates):
    def run(start, target, path):
        block = Block(Stretch.of(path, job.problem), count, 0.0, rates)
        return backend.run_block(job, Total.exactly(start), target, block)

    return jax.vmap(run)(start, target, path)


@pytest.mark.parametrize(
    ("interpret", "d", "lanes", "seeds", "rates"),
    [
        (True, 5, 131, 2, None),
        (True, 1, 3, 3, 1),
        (True, 2, 129, 1, 129),
        on_gpu(16, 256, 33, None),
        on_gpu(14, 77, 300, 1),
        on_gpu(kernel.MAX_FEATURES, 389, 5, 389),
    ],
)
def test_a_block_matches_the_scan_and_a_float64_loop(interpret, d, lanes, seeds, rates, monkeypatch):
    monkeypatch.setattr(kernel, "INTERPRET", interpret)
    blocks = Blocks(d, lanes, seeds, rates)
    assert not blocks.moved(kernel, 0).any()
    for count in (1, 4, 7, BLOCK - 1, BLOCK):
        actual = blocks.moved(kernel, count)
        # Each lane is held to the size of its own move. At a stepsize of 1e-9, that is below θ's last digit.
        for expected in blocks.expected(count), blocks.moved(scan, count):
            size = np.abs(expected).max((0, 1))
            assert_same_weights(actual / size, expected / size)


SMALL_AND_LARGE = pytest.mark.parametrize(
    ("interpret", "shape"), [(True, (5, 131, 2)), on_gpu((16, 256, 33))], ids=["interpreted", "gpu"]
)


@SMALL_AND_LARGE
def test_a_diverging_lane_leaves_the_others_alone(interpret, shape, monkeypatch):
    monkeypatch.setattr(kernel, "INTERPRET", interpret)
    blocks, bad = Blocks(*shape), [0, 127, 130]
    healthy = blocks.moved(kernel, 99)
    blocks.stepsizes[0], blocks.target[..., 127], blocks.start[..., 130] = 1e30, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        moved = blocks.moved(kernel, 99)
    assert not np.isfinite(moved[..., bad]).any()
    np.testing.assert_array_equal(np.delete(moved, bad, 2), np.delete(healthy, bad, 2))


@SMALL_AND_LARGE
def test_unused_entries_have_no_effect(interpret, shape, monkeypatch):
    monkeypatch.setattr(kernel, "INTERPRET", interpret)
    blocks = Blocks(*shape)
    blocks.path.terminated[:, :6] = True
    expected = blocks.expected(6)
    blocks.path.rewards[:, 6:] = blocks.target[:] = np.nan
    assert_same_weights(blocks.moved(kernel, 6), expected)


@SMALL_AND_LARGE
def test_an_unchecked_path_reads_within_the_tables(interpret, shape, monkeypatch):
    monkeypatch.setattr(kernel, "INTERPRET", interpret)
    blocks = Blocks(*shape)
    blocks.path.states[:, :2] = blocks.path.next_states[:, 2:4] = -3, 10**8
    assert_same_weights(blocks.moved(kernel, 9), blocks.moved(scan, 9))


@pytest.mark.parametrize(("interpret", "d", "K"), [(True, 2, BLOCK + 3), on_gpu(16, 5 * BLOCK + 3)])
def test_solve_under_nested_vmaps(interpret, d, K, monkeypatch):
    monkeypatch.setattr(kernel, "INTERPRET", interpret)
    mdps, theta0 = [random_mdp(seed, d=d) for seed in range(2)], np.linspace(-3, 3, d)
    problems = jax.tree.map(lambda *leaves: np.stack(leaves), *(mdp.problem for mdp in mdps))
    cases = np.array([K, 6]), np.array([0.9, 0.5]), np.array([0.01, 0.3])
    path = qjax.sample(mdps[0].problem, KEYS[0], 2 * K)
    paths = jax.tree.map(lambda column: np.stack([np.roll(column, n) for n in range(3)]), path)

    def history(path, problem, K, gamma, stepsize):
        settings = {"gamma": gamma, "stepsize": stepsize, "K": K, "T": 2, "radius": 2, "theta0": theta0}
        return qjax.solve(problem, path, **settings, backend="kernel").weight_history

    by_path = jax.vmap(history, (0, None, None, None, None))
    actual = jax.jit(jax.vmap(by_path, (None, 0, 0, 0, 0)))(paths, problems, *cases)
    for i, n in np.ndindex(2, 3):
        K, gamma, stepsize = (case[i] for case in cases)
        steps = [column[n] for column in paths]
        expected = oracles.frozen_target(mdps[i], steps, gamma, stepsize, K, 2, 2, theta0)
        assert_same_weights(np.asarray(actual)[i, n, 1:], expected[1:])


def test_a_warm_start_and_its_derivative_with_a_traced_K(monkeypatch):
    monkeypatch.setattr(kernel, "INTERPRET", True)
    problem, rule = qjax.Problem.from_arrays([[[1]]], [[1]], [[1]]), TruncatedTarget(warm_start=True)

    def weight(stepsize, K):
        settings = {"gamma": 0, "stepsize": stepsize, "K": K, "T": 2, "theta0": [3]}
        return qjax.solve(problem, KEYS[0], **settings, rule=rule, backend="kernel").weights[0]

    # θ − 1 shrinks by 1 − α a step.
    assert jax.jit(weight)(0.1, 5) == pytest.approx(1 + 2 * 0.9**10)
    assert jax.jit(jax.jacfwd(weight))(0.1, 5) == pytest.approx(-20 * 0.9**9)


@needs_gpu
def test_sweeps_on_a_gpu_match_the_scan():
    problem, rule = random_mdp(0, S=50, A=4, d=16).problem, TruncatedTarget(warm_start=True)
    axes = {"gamma": [0.5, 0.8, 0.9], "stepsize": np.geomspace(1e-9, 1, 45), "K": [5, 9001], "T": 3}
    actual, expected = (
        qjax.sweep(problem, **axes, seeds=70, rule=rule, theta0=np.ones(16), backend=backend).weights.values
        for backend in ("kernel", "scan")
    )
    assert_same_weights(actual, expected)


@needs_gpu
def test_more_seeds_than_a_second_axis_of_a_cuda_grid_holds():
    blocks = Blocks(4, 2, 2**16 + 1, steps=8)
    assert_same_weights(blocks.moved(kernel, 7), blocks.expected(7))


def trace_solve_grid(problem):
    rule = TruncatedTarget(schedule=qjax.rules.Polynomial(qjax.Axis([0.5, 1])))
    axes = {"gamma": 0.9, "stepsize": np.linspace(0.1, 1, 65), "K": [5, 9001], "T": 2}
    return jax.jit(lambda keys: qjax.solve_grid(problem, keys, **axes, rule=rule, backend="kernel")).trace(
        KEYS
    )


def trace_a_slice(problem):
    job = job_of(problem, np.linspace(0.1, 1, 130))
    job = arguments.measured(job, qjax.exact.reference(problem, [0.9]), ()).select(np.arange(130))
    batch, _ = jax.eval_shape(slices.start, job, np.arange(3, dtype=np.uint32), 3)
    return slices.advance(job).trace(job, batch, slices.Slice(Length.of(np.full(64, 9001), BLOCK), 2, 0, 3))


@pytest.mark.parametrize("trace", [trace_solve_grid, trace_a_slice])
def test_all_seeds_lower_to_one_launch_for_cuda(trace, pretend, monkeypatch):
    pretend("9.0", "NVIDIA H100")
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    module = trace(random_mdp(0, d=3).problem).lower(lowering_platforms=("cuda",)).as_text()
    [launch] = re.findall(r"custom_call @mosaic_gpu.*", module)
    assert launch.endswith("-> tensor<3x3x256xf32>")  # [seed, d, lane]: a loop would take one seed at a time


@pytest.mark.parametrize(
    ("problem", "rule", "reason"),
    [
        (BAIRD, qjax.rules.SemiGradient(), "a frozen-target rule"),
        (BAIRD, qjax.rules.ClippedError(), "a frozen-target rule"),
        (BAIRD.with_features(None), RULE, "dense features"),
        (random_mdp(0, kind="sparse", d=9).problem, RULE, "dense features"),
        (random_mdp(0, d=65).problem, RULE, "at most 64 features"),
    ],
)
def test_what_the_kernel_cannot_run_is_refused(problem, rule, reason, pretend):
    pretend("9.0", "NVIDIA H100")
    assert reason in kernel.refusal(problem, rule)


def test_where_the_kernel_cannot_run_it_is_refused(pretend):
    for device in "cpu", jax.devices("cpu")[0]:
        with jax.default_device(device):
            assert "not cpu" in kernel.refusal(BAIRD, RULE)
    for capability, kind in ("8.9", "NVIDIA L4"), ("gfx942", "AMD Instinct MI300X"):
        pretend(capability, kind)
        assert re.search(f"capability 9.0 or later.*{kind}", kernel.refusal(BAIRD, RULE))
    for capability, kind in ("9.0", "NVIDIA H100"), ("10.0", "NVIDIA B200"):
        pretend(capability, kind)
        assert kernel.refusal(random_mdp(0, d=64).problem, RULE) is None
    with jax.enable_x64(True):
        assert "float32" in kernel.refusal(BAIRD, RULE)

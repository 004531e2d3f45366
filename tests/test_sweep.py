import os
import re
import signal
import subprocess
import sys
import threading
import time
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from oracles import assert_same_weights, random_mdp

import qjax
from qjax import devices
from qjax.exact import chain, projection
from qjax.sweeping import parts, stepping

PROBLEM = random_mdp(0).problem
AXES = {"stepsize": [0.3, 0.01, 0.1], "gamma": [0.9, 0.5], "K": [9000, 3], "T": 70}
MEASURED = ["error", "E1", "E2", "E3", "E4", "weights"]


@pytest.fixture(scope="module")
def ds():
    return qjax.sweep(PROBLEM, **AXES, seeds=5)


def assert_same_runs(actual, expected):
    for name in MEASURED:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=2e-5, err_msg=name)


def test_a_sweep_is_solve_grid_with_labels(ds):
    grid = qjax.solve_grid(PROBLEM, jax.vmap(jax.random.key)(jnp.arange(5)), **AXES)
    assert_same_runs(ds, grid._asdict())
    assert ds.error.dims == ("seed", "stepsize", "gamma", "K", "t")
    cell = {"gamma": 0.5, "stepsize": 0.01, "K": 9000}
    assert_same_weights(
        ds.weights.sel(seed=3, **cell), qjax.solve(PROBLEM, jax.random.key(3), **cell, T=70).weights
    )
    bounds, last = qjax.theory.bounds(PROBLEM, **cell, T=70), ds.sel(t=70, **cell)
    assert (last.E1_bound, last.E2_bound, last.E3_bound, last.E4_bound) == (
        bounds.E1,
        bounds.E2,
        bounds.E3,
        bounds.E4,
    )
    assert (last.bound, last.samples, last.in_theorem) == (bounds.total, 630_000, False)
    assert "stepsize" in ds.attrs["failed"]
    assert (ds.attrs["rule"], ds.attrs["T"], ds.attrs["jax_version"]) == (
        "truncated_target",
        70,
        jax.__version__,
    )


def test_a_seed_has_one_path_however_the_work_is_split(ds, monkeypatch):
    monkeypatch.setattr(stepping, "_SLICE_SECONDS", 0)  # a block at a time
    xr.testing.assert_identical(qjax.sweep(PROBLEM, **AXES, seeds=[3, 1]), ds.sel(seed=[3, 1]))
    monkeypatch.undo()
    monkeypatch.setattr(parts, "_CPU_LANES", 4)
    wider = qjax.sweep(
        PROBLEM, **AXES | {"gamma": [0.9, 0.5, 0.7], "stepsize": [0.3, 0.01, 0.1, 1, 0.2]}, seeds=range(3, 5)
    )
    assert_same_runs(wider.isel(gamma=[0, 1], stepsize=[0, 1, 2]), ds.sel(seed=[3, 4]))


def test_the_accelerator_layout_gives_the_same_results(ds, monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    batched = qjax.sweep(PROBLEM, **AXES | {"T": 3}, seeds=5)
    assert batched.attrs["backend"] == "parallel"
    np.testing.assert_allclose(batched.E3, ds.E3[..., :4], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    ("shape", "rule"),
    [
        ({"S": 1, "A": 1, "d": 1}, "truncated_target"),
        ({"S": 1, "A": 1, "kind": "tabular"}, "semi_gradient"),
        ({"kind": "sparse", "d": 9}, "target"),
        ({"S": 40, "d": 150}, "truncated_target"),
    ],
)
@pytest.mark.slow
def test_odd_shapes_run_as_they_do_in_solve(shape, rule):
    problem, settings = random_mdp(1, **shape).problem, {"K": 50, "T": 2, "rule": rule}
    ds = qjax.sweep(problem, gamma=0.9, stepsize=np.linspace(0.1, 0.5, 40), seeds=1, **settings)
    run = qjax.solve(problem, jax.random.key(0), gamma=0.9, stepsize=0.5, backend="scan", **settings)
    assert_same_weights(ds.weights[0, -1, 0, 0], run.weights)
    assert ("E1" in ds) == ("bound" in ds) == (rule != "semi_gradient")


def test_float64_reaches_the_workers(ds):
    with jax.enable_x64(True):
        precise = qjax.sweep(PROBLEM, **AXES | {"T": 2}, seeds=2)
    assert precise.error.dtype == np.float64
    np.testing.assert_allclose(precise.error, ds.error[:2, ..., :3], rtol=1e-5)


def test_new_values_compile_nothing(ds, compilations):
    with compilations() as seen:
        qjax.sweep(random_mdp(1).problem, stepsize=[0.2, 1], gamma=[0, 0.1, 0.2], K=[1, 2, 10], T=70, seeds=9)
    assert not seen


@pytest.mark.parametrize("P", [[[[0, 1]], [[1, 0]]], [[[1, 0]], [[0, 1]]]])
def test_periodic_and_reducible_chains_run(P):
    ds = qjax.sweep(
        qjax.Problem.from_arrays(P, [1, 0], np.ones((2, 2))), gamma=0.5, stepsize=0.1, K=50, T=3, seeds=2
    )
    assert not ds.in_theorem.any()
    assert re.search("(periodic|reducible).*dependent", ds.attrs["failed"])
    assert np.isinf(ds.bound).all()
    assert np.isfinite(ds.E1 + ds.E2 + ds.E3 + ds.E4).all()


@pytest.mark.parametrize(
    ("module", "limit", "has_terms"),
    [(chain, "MAX_MIXING_STATES", True), (projection, "MAX_FEATURES", False)],
)
def test_a_constant_past_its_limit_is_left_out_with_the_reason(ds, module, limit, has_terms, monkeypatch):
    monkeypatch.setattr(module, limit, 2)
    with pytest.warns(UserWarning, match="left out.*over the limit of 2"):
        partial = qjax.sweep(PROBLEM, **AXES, seeds=1)
    assert ("bound" in partial, "E3" in partial) == (False, has_terms)
    np.testing.assert_allclose(partial.error, ds.error[:1], rtol=1e-5)


def test_ctrl_c_stops_a_huge_sweep_promptly(ds, capsys):
    timer = threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT))
    previous, began = signal.signal(signal.SIGINT, signal.default_int_handler), time.perf_counter()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        qjax.sweep(PROBLEM, **AXES | {"K": 5 * 10**9}, seeds=4)
    signal.signal(signal.SIGINT, previous)
    assert time.perf_counter() - began < 10  # the sweep itself would take days
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("qjax")]
    assert "/8.40T" in capsys.readouterr().err  # the bar's total, which no 32-bit count could hold


def test_a_failing_worker_fails_the_sweep(ds, monkeypatch):
    monkeypatch.setattr(stepping.Stepper, "turn", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        qjax.sweep(PROBLEM, **AXES, seeds=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gamma": [0.5, 1]}, "gamma[1] is 1;"),
        ({"gamma": []}, "gamma must be a number or a non-empty sequence"),
        ({"stepsize": [0.1, -2]}, "stepsize[1] is -2"),
        ({"stepsize": [0.1, 0.2, 0.1]}, "stepsize[2] is 0.1"),
        ({"K": [10, 0]}, "K[1] is 0"),
        ({"seeds": 0}, "seeds is 0"),
        ({"seeds": [1, 2**32 + 1]}, "seeds[1] is 4294967297"),
        ({"seeds": [4, 4]}, "seeds[1] is 4"),
        ({"seeds": 10**9, "T": 10**6}, "GiB of memory"),
        ({"T": 2 * 10**9}, "GiB of memory"),
    ],
)
def test_bad_arguments_are_refused_before_compiling(arguments, message, compilations):
    with compilations() as seen, pytest.raises(ValueError, match=re.escape(message)):
        qjax.sweep(qjax.problems.garnet(3, 1, 1), **AXES | {"seeds": 2} | arguments)
    assert not seen


def test_a_rule_whose_state_cannot_fit_is_refused(compilations):
    with (
        compilations() as seen,
        pytest.raises(ValueError, match=r"running the rule zap would take [\d,.]+ GiB"),
    ):
        qjax.sweep(qjax.problems.garnet(1, 200_000, 1), gamma=0, stepsize=1, K=1, T=1, seeds=1, rule="zap")
    assert not seen


def test_factorisations_in_each_cell_take_turns(monkeypatch):
    """Several at once can block every one of XLA's threads."""
    entered = []
    monkeypatch.setattr(
        stepping, "_using_lapack", mock.MagicMock(__enter__=entered.append, __exit__=lambda *_: None)
    )
    qjax.sweep(PROBLEM, **AXES | {"T": 1}, seeds=2)
    assert not entered
    qjax.sweep(PROBLEM, **AXES | {"T": 1}, seeds=2, metrics="policy_loss")
    assert entered


@pytest.mark.slow
def test_a_sweep_spreads_over_the_local_devices(ds, tmp_path):
    program = f"""
import jax, qjax
from test_sweep import AXES, PROBLEM
from qjax.engine import slices
used, weights = set(), slices.weights
slices.weights = lambda job, b: used.update(b.carries.latest.diverged.devices()) or weights(job, b)
qjax.sweep(PROBLEM, **AXES, seeds=12).error.to_netcdf({str(tmp_path / "error.nc")!r})
assert used == set(jax.devices()) and len(used) == 3, used
"""
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | settings)
    np.testing.assert_allclose(
        xr.load_dataarray(tmp_path / "error.nc").sel(seed=ds.seed), ds.error, rtol=1e-4
    )


@pytest.mark.slow
def test_qjax_changes_no_global_setting():
    program = """
import os, jax, matplotlib, numpy
def settings():
    rc = {key: dict.__getitem__(matplotlib.rcParams, key) for key in matplotlib.rcParams if key != "backend"}
    return dict(jax.config.values), dict(os.environ), numpy.geterr(), numpy.get_printoptions(), rc
jax.numpy.zeros(1)
before = settings()
import qjax
qjax.plot.terms(qjax.sweep(qjax.problems.two_state(), gamma=0.9, stepsize=0.1, K=5, T=2, seeds=2))
assert settings() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"MPLBACKEND": "Agg"})

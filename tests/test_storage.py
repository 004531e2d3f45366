import errno
import functools
import os
import random
import shutil
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from oracles import random_mdp

import qjax
from qjax.results.folder import writing
from qjax.sweeping import ledger, stepping

MDP = random_mdp(0)
PROBLEM = MDP.problem
AXES = {
    "gamma": [0.5, 0.9],
    "stepsize": [0.01, 0.1, 0.3],
    "K": [70, 9000],
    "T": 3,
    "seeds": 4,
    "progress": False,
}


def sweep(problem=PROBLEM, **changes):
    return qjax.sweep(problem, **AXES | changes)


def assert_same(stored, expected):
    xr.testing.assert_identical(stored, expected.assign_attrs(status="complete"))


@pytest.fixture(scope="module")
def undisturbed():
    return sweep()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    sweep(out=(folder := tmp_path_factory.mktemp("stored")))
    return folder


@pytest.fixture
def folder(stored, tmp_path):
    return Path(shutil.copytree(stored, tmp_path / "copy"))


@pytest.fixture
def work(monkeypatch):
    """Counts the updates made, and presses Ctrl-C after `limit` turns of one block."""

    def turn(self, progress, seconds):
        turn.limit -= 1
        if turn.limit < 0:
            raise KeyboardInterrupt
        result = real(self, progress, seconds)
        turn.updates.append(result.steps * len(progress.part.seeds) * len(progress.part.lanes))
        return result

    real, turn.updates, turn.limit = stepping.Stepper.turn, [], np.inf
    monkeypatch.setattr(stepping.Stepper, "turn", turn)
    monkeypatch.setattr(stepping.Stepper, "_cautious_pace", lambda *_: 1)
    monkeypatch.setattr(stepping, "_SLICE_SECONDS", 0)
    return turn


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.nc")}


def test_a_stored_sweep_loads_and_is_not_run_again(folder, undisturbed, work):
    assert_same(qjax.load(folder), undisturbed)
    assert_same(sweep(out=folder), undisturbed)
    assert not work.updates
    assert len(list(folder.glob("frames/*"))) == 1


def test_xarray_opens_the_files_and_the_problem_is_among_them(stored, undisturbed):
    runs = xr.concat([xr.load_dataset(path) for path in stored.glob("parts/*.nc")], "run")
    error = runs.set_index(run=["seed", "stepsize", "gamma", "K"]).error.unstack().transpose(..., "t")
    np.testing.assert_array_equal(error.reindex_like(undisturbed.error), undisturbed.error)
    assert runs.attrs["qjax_format"] == 1
    assert "T = 3" in runs.attrs["qjax_settings"]
    [path] = stored.glob("problems/*.nc")
    assert_same(sweep(qjax.Problem.load(path), out=stored), undisturbed)


def test_more_seeds_and_axis_values_compute_only_what_is_new(folder, work):
    more = {"seeds": [5, 0, 1, 2, 3], "gamma": [0.9, 0.7, 0.5], "stepsize": [0.1, 0.01], "K": [70, 9000, 11]}
    grown = sweep(**more, out=folder)
    assert sum(work.updates) == 3 * (5 * 6 * 9081 - 4 * 4 * 9070)
    fresh = sweep(**more)
    xr.testing.assert_allclose(grown, fresh, atol=1e-6)
    with pytest.warns(UserWarning, match="29 of its 135 runs are unfinished"):
        union = qjax.load(folder)
    assert union.attrs["status"] == "partial"
    assert (union.error.isnull() == ~union.finished).all()
    xr.testing.assert_equal(union.sel(stepsize=[0.1, 0.01]).drop_vars("finished"), grown)
    assert np.isfinite(union.bound.sel(stepsize=0.3, gamma=0.5, K=9000)).all()


@pytest.mark.slow
def test_new_lanes_do_not_share_maps_across_stepsizes(tmp_path):
    """The back end that is parallel in time takes neighbouring lanes to have one stepsize."""
    options = {"backend": "parallel", "K": 70, "seeds": 1}
    sweep(**options, gamma=0.5, out=tmp_path)
    xr.testing.assert_allclose(sweep(**options, out=tmp_path).weights, sweep(**options).weights, atol=1e-5)


def test_values_that_differ_by_rounding_are_the_same(folder, undisturbed, work):
    ds = sweep(gamma=[0.5, np.nextafter(0.9, 1)], out=folder)
    assert not work.updates
    np.testing.assert_array_equal(ds.error, undisturbed.error)
    assert qjax.load(folder).error.shape == ds.error.shape


class Noisy(qjax.synchronous.Rule):
    def init(self, q0, cell):
        return q0, jax.random.key(0)

    def step(self, state, x, cell):
        key, own = jax.random.split(state[1])
        return cell.stepsize * (x.backup(state[0]) + jax.random.normal(own) - state[0]), qjax.rules.overwrite(
            key
        )

    def estimate(self, state, cell):
        return state[0]


@pytest.mark.slow
def test_a_key_in_a_rules_state_is_saved(tmp_path, work):
    run = functools.partial(qjax.synchronous.sweep, PROBLEM, gamma=0.5, steps=20, seeds=1, rule=Noisy())
    work.limit = 5
    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path)
    work.limit = np.inf
    assert_same(run(out=tmp_path), run())
    assert sum(work.updates) == 2 * 20


def test_an_interrupted_sweep_goes_on_inside_its_runs(tmp_path, undisturbed, work):
    for seeds, turns in (2, 7), (4, 7), (4, 3):
        work.limit = turns  # a long part takes nine
        with pytest.raises(KeyboardInterrupt):
            sweep(out=tmp_path, seeds=seeds, workers=1)
        assert list(tmp_path.glob("unfinished/*.nc"))
    with pytest.warns(UserWarning, match="is partial"):
        partial = qjax.load(tmp_path)
    assert partial.finished.any()
    xr.testing.assert_equal(partial.error, undisturbed.error.where(partial.finished))
    work.limit = np.inf
    assert_same(sweep(out=tmp_path), undisturbed)
    assert sum(work.updates) == 4 * 6 * 3 * 9070
    assert not list(tmp_path.glob("unfinished/*"))


@pytest.mark.slow
def test_a_synchronous_sweep_resumes_and_grows(tmp_path, work):
    run = functools.partial(qjax.synchronous.sweep, qjax.problems.li, per_decade=1, progress=False, workers=2)
    first = {"gamma": [0.6, 0.8], "steps": [30, 20_000], "seeds": 32}
    work.limit = 16
    with pytest.raises(KeyboardInterrupt):
        run(**first, out=tmp_path)
    work.limit = np.inf
    resumed = run(**first, out=tmp_path, workers=1)
    assert sum(work.updates) == 32 * 20_030
    assert_same(resumed, run(**first))

    grown = run(gamma=[0.6, 0.7, 0.8], steps=[30, 500, 20_000], seeds=64, out=tmp_path)
    xr.testing.assert_equal(grown.error.sel(resumed.error.indexes), resumed.error)
    assert (grown.error.isnull().any("seed") == grown.error.isnull().all("seed")).all()
    xr.testing.assert_identical(qjax.load(tmp_path), grown)


@pytest.mark.slow
def test_rules_problems_and_labels_load_as_they_were_returned(tmp_path):
    options = {
        "problem": {"a/b": PROBLEM, "=c": random_mdp(1).problem},
        "T": None,
        "samples": 200,
        "K": [70, 20],
    }
    options |= {
        "stepsize": {"big": 0.3, "$mall": lambda problem, gamma: 0.1 * gamma, "wild": 90},
        "out": tmp_path,
    }
    one = sweep(**options, rule={"one": "truncated_target"})
    xr.testing.assert_identical(qjax.load(tmp_path), one)
    assert one.diverged.sel(stepsize="wild", K=70, t=10).all()  # past that K's last t
    rule = qjax.rules.TruncatedTarget(radius=qjax.Axis([1]))
    two = sweep(**options, rule={"two": rule})
    tree = qjax.load(tmp_path)
    assert tree.attrs["status"] == "complete"
    for ds in one, two:
        xr.testing.assert_equal(tree[ds.rule.item()].dataset.error, ds.error.squeeze("rule", drop=True))


def looked_up(table, k):
    return table[k.astype(int)]


def scaled(factor):
    class Own(qjax.rules.Rule):
        def step(self, state, frozen, x, cell):
            return factor * cell.stepsize * (x.reward - x.phi @ state) * x.phi

    return Own()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"T": 4}, "the length: T = 3, and this sweep has T = 4"),
        ({"problem": random_mdp(1).problem, "gamma": 0.7}, "the problem: "),
        ({"problem": PROBLEM.with_features(2 * MDP.phi)}, "the problem: "),
        ({"problem": lambda gamma: PROBLEM}, "a problem for each gamma"),
        ({"rule": "target"}, "the rule: TruncatedTarget"),
        ({"radius": 3}, "radius=3"),
        ({"theta0": np.ones(4)}, "the start"),
        ({"metrics": "weight_norm"}, "the metrics"),
        ({"stepsize": {"a": 0.1}}, "the axes"),
        ({"rule": {"1/t": "target"}}, "without '/'"),
        ({"metrics": {"finished": "weight_norm"}}, "'finished' is taken"),
    ],
)
def test_different_settings_are_refused_and_change_nothing(stored, changes, cause):
    before = contents(stored)
    with pytest.raises(ValueError, match=cause):
        sweep(**changes, out=stored)
    assert contents(stored) == before


@pytest.mark.parametrize(
    "make",
    [
        lambda x: {"rule": scaled(x)},
        lambda x: {"stepsize": optax.linear_schedule(0.1, 0.01, 10, transition_begin=10**6 * x)},
        lambda x: {"stepsize": jax.jit(functools.partial(looked_up, jnp.full(9, 0.1 * x)))},
        lambda x: {"metrics": {"mine": "weight_norm" if x == 1 else "bellman_residual"}},
        lambda x: {"metrics": {"mine": lambda estimate: (np.full(3, x) * estimate.q).sum()}},
        lambda x: {"metrics": {"mine": lambda e: e.norm(e.q if x == 1 else e.advantage)}},
    ],
)
@pytest.mark.slow
def test_an_edit_to_the_users_code_is_refused(make, tmp_path):
    small = {"T": 0, "K": 1, "out": tmp_path}
    xr.testing.assert_identical(sweep(**small, **make(1)), qjax.load(tmp_path))
    sweep(**small, **make(1))
    with pytest.raises(ValueError, match=r"the code of the rule|the metric .mine"):
        sweep(**small, **make(2))


def test_a_second_writer_and_mixed_files_are_refused(folder, tmp_path):
    with writing(folder), pytest.raises(ValueError, match="another sweep is writing"):
        sweep(out=folder)
    sweep(T=2, out=tmp_path / "other")
    shutil.copytree(tmp_path / "other" / "parts", folder / "parts", dirs_exist_ok=True)
    with pytest.raises(ValueError, match="and others with T = "):
        qjax.load(folder)


@pytest.mark.parametrize("kind", ["parts", "frames"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_truncated_file_is_made_again(folder, undisturbed, kind, kept):
    path = next(folder.glob(f"{kind}/*.nc"))
    os.truncate(path, int(kept * path.stat().st_size))
    with (pytest.warns if kind == "parts" else pytest.raises)(
        UserWarning if kind == "parts" else ValueError, match="damaged"
    ):
        qjax.load(folder)
    assert_same(sweep(out=folder), undisturbed)
    assert_same(qjax.load(folder), undisturbed)


def test_a_corrupted_number_is_never_read(folder, undisturbed):
    path = next(folder.glob("parts/*.nc"))
    with h5py.File(path) as file:
        offset = file["error"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 8)
        file.write(b"\1\2\3\4")
    with pytest.raises(OSError, match="is damaged"):
        qjax.load(folder).error.load()
    assert_same(sweep(out=folder), undisturbed)


@pytest.mark.parametrize("writes", [1, 2, 9])
def test_a_full_disk_loses_nothing(tmp_path, undisturbed, monkeypatch, work, writes):
    def fsync(_, left=iter(range(writes))):  # noqa: B008
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(ledger.Ledger, "interval", 0)
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=r"No space left.*run the sweep again"):
            sweep(out=tmp_path)
    assert not list(tmp_path.rglob("*.writing"))
    assert_same(sweep(out=tmp_path), undisturbed)


@pytest.mark.slow
def test_kills_at_random_moments_lose_nothing(tmp_path):
    long = {"K": [70, 3 * 10**6], "seeds": 3}
    program = f"""
from qjax.sweeping import ledger, stepping
from test_storage import sweep
ledger._SHORTEST = stepping._SLICE_SECONDS = 0.002
sweep(**{long!r}, out={str(tmp_path)!r})"""
    rng = random.Random(0)
    for _ in range(4):
        before = contents(tmp_path / "unfinished")
        with subprocess.Popen(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        ) as process:
            while contents(tmp_path / "unfinished") == before and process.poll() is None:
                time.sleep(0.01)
            time.sleep(0.2 * rng.random())
            process.kill()
        assert process.returncode == -9
    assert_same(sweep(**long, out=tmp_path), sweep(**long))


@pytest.mark.slow
def test_selecting_reads_only_what_is_selected(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "_FILE_BYTES", 0)
    whole = sweep(K=1, T=200, seeds=1200, out=tmp_path)  # a file holds up to a few hundred runs
    ds = qjax.load(tmp_path)
    selection = {"seed": [399, 7, 7, 200], "gamma": 0.9, "t": slice(None, None, -3)}
    tracemalloc.start()
    ends = ds.error.sel(t=200).load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < whole.error.nbytes / 4
    xr.testing.assert_equal(ends, whole.error.sel(t=200))
    xr.testing.assert_identical(
        ds.sel(selection).isel(feature=[3, 0]), whole.sel(selection).isel(feature=[3, 0])
    )


def test_a_later_format_and_other_folders_are_refused(folder, tmp_path):
    with h5py.File(next(folder.glob("parts/*.nc")), "r+") as file:
        file.attrs["qjax_format"] = 2
    for call in qjax.load, lambda folder: sweep(out=folder):
        with pytest.raises(ValueError, match=r"has format 2.*upgrade"):
            call(folder)
    with pytest.raises(ValueError, match="no sweep has written to it"):
        qjax.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        qjax.load(tmp_path / "missing")

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.quiver import Quiver
from matplotlib.text import Text
from numpy.testing import assert_allclose
from xarray.core import indexing

import qjax
from qjax import analysis, plot

BOUNDS = {"error": "bound", "E1": "E1_bound", "E2": "E2_bound", "E3": "E3_bound", "E4": "E4_bound"}


def loops(stepsize=(0.001, 0.1, 9.0), K=(900, 300), T=4, seeds=6):
    """Like a sweep's result. The first α is inside the theorem, and α = 9 diverges on seeds 0 and 1."""
    rng = np.random.default_rng(0)
    coords = {
        "seed": range(seeds),
        "stepsize": list(stepsize),
        "gamma": [0.5],
        "K": list(K),
        "t": range(T + 1),
    }
    ds = xr.Dataset(coords=coords)
    ds = ds.assign_coords(samples=ds.K * ds.t, last_t=0 * ds.K + T)
    dims, shape = tuple(coords), tuple(map(len, coords.values()))
    ds["diverged"] = ((ds.seed < 2) & (ds.stepsize == 9) & (ds.gamma > 0) & (ds.K > 0)) & (ds.t >= min(2, T))
    for name, bound in BOUNDS.items():
        ds[name] = xr.DataArray(rng.uniform(1, 2, shape), dims=dims).where(
            ~ds.diverged | (name == "E1"), np.inf
        )
        end = None if name in ("error", "E1") else -1
        ds[bound] = dims[1:end], rng.uniform(10, 99, shape[1:end])
    return ds.assign(in_theorem=(ds.stepsize == stepsize[0]) & (ds.E2_bound > 0))


def synchronous(gamma=(0.5, 0.75, 0.875, 0.9375), last=(2**14, 2**14, 2**14, 2**10)):
    """The mean error is √(h³/n) for the horizon h, so it is under 0.51 from 4h³ samples on."""
    steps = [0, *2 ** np.arange(15)]
    ds = xr.Dataset(coords={"seed": range(4), "gamma": list(gamma), "step": steps})
    ds = ds.assign_coords(last_step=("gamma", list(last)))
    run = ds.step <= ds.last_step
    error = (1 + (ds.seed - 1.5) / 1000) * (1 - ds.gamma) ** -1.5 / np.sqrt(ds.step.clip(1))
    ds = ds.assign(error=error.where(run), diverged=error < 0)
    return ds.assign_coords(samples=ds.step.where(run).T)


def unfinished(ds, flags):
    finished = ~flags.broadcast_like(ds.error.isel({ds.error.dims[-1]: 0}, drop=True))
    runs = {
        k: v.where(finished, False if v.dtype == bool else np.nan) for k, v in ds.items() if "seed" in v.dims
    }
    return ds.assign(runs).assign(finished=finished).assign_attrs(status="partial")


def on_disk(ds, reads):
    """A lazily indexed copy, which notes the size of each read."""

    class Array(xr.backends.BackendArray):
        def __init__(self, values):
            self.values, self.shape, self.dtype = values, values.shape, values.dtype

        def __getitem__(self, key):
            return indexing.explicit_indexing_adapter(
                key, self.shape, indexing.IndexingSupport.BASIC, self.read
            )

        def read(self, key):
            reads.append(self.values[key].size)
            return self.values[key]

    return ds.assign({k: (v.dims, indexing.LazilyIndexedArray(Array(v.values))) for k, v in ds.items()})


@pytest.fixture(scope="module")
def ds():
    return loops()


@pytest.fixture
def ax():
    """A caller's axes, which cost less than a new figure with its legend laid out."""
    return matplotlib.figure.Figure().subplots()


@pytest.fixture(autouse=True)
def close():
    yield
    plt.close("all")


def lines(ax, **style):
    drawn = [line for line in ax.lines if len(line.get_xdata())]
    return [line for line in drawn if all(getattr(line, f"get_{k}")() == v for k, v in style.items())]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def hatched(ax, kind):
    """The (column, row) of each cell."""
    paths = [path for cells in ax.collections if cells.get_gid() == kind for path in cells.get_paths()]
    return sorted(tuple(path.vertices[:4].mean(0).tolist()) for path in paths)


def colours(ax):
    (mesh,) = [each for each in ax.collections if isinstance(each, matplotlib.collections.QuadMesh)]
    return mesh.get_array().filled(np.nan)


def test_each_panel_has_the_mean_its_band_and_its_bound(ds):
    figure = plot.terms(ds, stepsize=0.1, K=900)
    cell = ds.sel(stepsize=0.1, K=900).squeeze()
    for ax, (name, bound) in zip(figure.axes, BOUNDS.items(), strict=False):
        assert_allclose(ax.lines[0].get_ydata(), cell[name].mean("seed"))
        assert_allclose(lines(ax, linestyle="--")[0].get_ydata(), cell[bound])
        heights = ax.collections[0].get_paths()[0].vertices[:, 1]
        low, high = np.quantile(cell[name], [0.1, 0.9], 0)
        assert (heights.min(), heights.max()) == pytest.approx((low.min(), high.max()))


def test_points_outside_the_theorem_are_hollow_and_divergence_is_crossed(ds):
    given = matplotlib.figure.Figure().subplots(1, 5)
    assert plot.terms(ds, "stepsize", given, K=900) is given[0].figure
    filled, hollow = lines(given[0], marker="o")
    assert (filled.get_xdata().tolist(), hollow.get_xdata().tolist()) == ([0.001], [0.1])
    assert hollow.get_markerfacecolor() == "white" != filled.get_markerfacecolor()
    assert lines(given[0], marker="x")[0].get_xdata().tolist() == [9]
    assert not lines(given[1], marker="x")
    assert not plt.get_fignums()


def test_a_new_figure_fits_a_column_and_keeps_labels_as_text(ds):
    before = dict(matplotlib.rcParams)
    rules = [r"$\nonsense$", "_hidden", "a long name " * 6]
    ax = plot.curves(ds.error.sel(stepsize=[0.1, 9]).rename(r"$\oops$").expand_dims(rule=rules), x="K")
    figure = ax.figure
    figure.draw_without_rendering()  # mathematics would be refused here
    assert legend(ax)[0] == r"\$\nonsense\$, α = 0.1"
    assert legend(ax)[2].strip() == "_hidden, α = 0.1"
    assert figure.get_figwidth() == 3.4
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7
    box = ax.get_legend().get_window_extent()
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1
    assert 0 <= box.y0 < box.y1 <= ax.xaxis.label.get_window_extent().y0
    assert ax.bbox.height / figure.dpi > 1.5
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_a_legend_with_no_free_place_in_the_callers_axes_goes_below_them(ds, layout):
    figure = matplotlib.figure.Figure((2.5, 3), layout=layout)
    ax, heights = figure.subplots(), []
    for _ in range(2):
        plot.curves(ds.E1, ax=ax, K=900, stepsize=0.1)
        heights.append(ax.bbox.height)
    figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert 0 <= box.y0 < box.y1 <= ax.xaxis.label.get_window_extent().y0
    assert heights[0] == pytest.approx(heights[1])
    assert figure.get_figheight() == 3


def test_a_legend_stays_in_the_callers_axes_where_there_is_room(ax):
    before = ax.get_position().bounds
    plot.curves(synchronous(), ax=ax)
    assert ax.bbox.contains(*ax.get_legend().get_window_extent().p0)
    assert ax.get_position().bounds == before


def test_curves_differ_without_colour_even_across_calls(ax):
    errors = loops(stepsize=np.arange(1, 5) / 10).error
    assert plot.curves(errors, "t", ax, label="a") is plot.curves(errors, "t", ax, label="b") is ax
    assert len({(line.get_linestyle(), line.get_marker()) for line in lines(ax)}) == 16
    assert legend(ax)[7:9] == ["a, α = 0.4, K = 300", "b, α = 0.1, K = 900"]


def test_synchronous_curves_are_log_log_and_end_at_their_own_steps(ax):
    plot.curves(synchronous().error, ax=ax)
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_xlabel()) == ("log", "log", "samples")
    for line, horizon, end in zip(lines(ax), [2, 4, 8, 16], [15, 15, 15, 11], strict=True):
        assert_allclose(line.get_xdata(), 2 ** np.arange(end))
        assert_allclose(line.get_ydata(), np.sqrt(horizon**3 / 2 ** np.arange(end)))


@pytest.mark.parametrize("x", ["samples", "t"])
def test_markers_are_evenly_spaced_along_the_drawn_axis(ax, x):
    plot.curves(loops(stepsize=[0.1], K=[100], T=400), x, ax)
    (line,) = lines(ax)
    marked = line.get_xdata()[line.get_markevery()]
    gaps = np.diff(np.log(marked) if x == "samples" else marked)
    assert len(marked) >= 7
    assert gaps.max() < 1.5 * gaps.min()


def test_against_an_axis_each_cell_stands_at_its_last_checkpoint(ax):
    plot.curves(synchronous(), "gamma", ax)
    assert_allclose(ax.lines[0].get_ydata(), np.sqrt([2**-11, 2**-8, 2**-5, 2**2]))


def test_a_tree_has_curves_for_each_rule_and_terms_for_those_that_have_them(ds, ax):
    tree = xr.DataTree.from_dict({"a": ds.sel(K=300, drop=True), "b": ds[["error"]] * 2})
    plot.curves(tree, "stepsize", ax, K=900, stepsize=[0.1, 0.001])
    assert legend(ax)[:2] == ["a", "b, K = 900"]
    expected = 2 * ds.error.sel(stepsize=[0.001, 0.1], K=900, t=4, gamma=0.5).mean("seed")
    assert_allclose(ax.lines[1].get_ydata(), expected)
    assert "a, " in plot.term_curves(tree, ax=ax, stepsize=0.1).get_title()


def test_of_many_settings_only_those_drawn_are_read_and_no_rule_is_dropped(ax):
    many = loops(stepsize=np.arange(1, 101) / 100)[["error"]].expand_dims(rule=list("abc"))
    plot.curves(on_disk(many, reads := []), ax=ax)
    assert "(12 of 600 settings shown)" in ax.get_title()
    assert legend(ax)[4:8] == [f"b, α = {a}, K = {K}" for a in (0.01, 1) for K in (900, 300)]
    assert sum(reads) == 12 * 6 * 5


def test_term_curves_share_one_axes(ds, ax):
    plot.term_curves(ds.assign(E4=0 * ds.E1), "K", ax, stepsize=0.1)
    cell = ds.sel(stepsize=0.1, gamma=0.5, K=[300, 900], t=4).mean("seed")
    assert_allclose([line.get_ydata() for line in ax.lines[:4]], [cell[name] for name in list(BOUNDS)[:4]])
    assert legend(ax)[3:5] == ["E3: noise", "E4 = 0"]


def test_looseness_is_the_bound_over_the_mean(ds, ax):
    plot.looseness(ds.assign(E4_bound=0 * ds.E4_bound, E2_bound=np.inf * ds.E2_bound), ax=ax)
    end = ds.sel(t=4, stepsize=[0.001, 0.1])
    ratio = (end.E3_bound / end.E3.mean("seed")).values.reshape(2, 2)
    inside, outside = lines(ax, marker="D")
    assert_allclose([inside.get_ydata(), outside.get_ydata()], ratio)
    assert outside.get_markerfacecolor() == "white"
    assert ax.collections[1].get_segments()[0][0, 1] == pytest.approx(np.median(ratio))
    assert not lines(ax, marker="v")  # E4's bound is 0
    assert [line.get_xdata().round().tolist() for line in lines(ax, marker="2")] == [[1] * 4]
    assert [line.get_xdata().round().tolist() for line in lines(ax, marker="x")] == [
        [n, n] for n in (1, 2, 3, 4)
    ]


def test_looseness_along_an_axis(ds, ax):
    plot.looseness(ds, "t", ax, stepsize=0.1, K=300)
    cell = ds.sel(stepsize=0.1, K=300, gamma=0.5)
    assert_allclose(lines(ax, label="total")[0].get_ydata(), cell.bound / cell.error.mean("seed"))


@pytest.mark.parametrize("variable", ["error", "weight"])
def test_a_heat_map_hatches_diverged_cells_and_gives_them_no_colour(ds, ax, variable):
    ds = ds.assign(weight=ds.E1.isel(t=0, drop=True))  # finite where the run diverged, as weights are
    plot.heatmap(ds, "stepsize", "K", ax, variable=variable)
    expected = ds.sel(t=4, gamma=0.5, K=[300, 900])[variable].mean("seed").values.T
    expected[:, 2] = np.nan
    assert_allclose(colours(ax), expected)
    assert hatched(ax, "diverged") == [(2, 0), (2, 1)]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["300", "900"]


def test_censored_samples_are_never_drawn_as_numbers(ax):
    reached = analysis.samples_to(synchronous(), [0.51, 2.1])
    plot.heatmap(reached, "gamma", "eps", ax, variable="samples")
    assert hatched(ax, "censored") == [(3, 0)]
    assert_allclose(colours(ax), [[32, 256, 2048, np.nan], [2, 16, 128, 1024]])
    ax = plot.curves(reached, "gamma", ax.figure.add_subplot(), variable="samples", eps=0.51)
    assert lines(ax, gid="censored")[0].get_xydata().tolist() == [[0.9375, 1024]]
    assert_allclose(lines(ax, marker="o")[0].get_ydata(), [32, 256, 2048, np.nan])


def test_shares_and_means_are_of_finished_seeds(ds, ax):
    part = unfinished(ds, (ds.seed == 5) | ((ds.K == 300) & (ds.stepsize == 0.1)))
    plot.diverged(part, "stepsize", "K", ax)
    assert_allclose(colours(ax), [[0, np.nan, 2 / 5], [0, 0, 2 / 5]])
    assert (hatched(ax, "absent"), legend(ax)) == ([(1, 0)], ["not finished"])
    ax = plot.diverged(part, ax=ax.figure.add_subplot(), stepsize=9, K=900)
    assert_allclose(ax.lines[0].get_ydata(), [0, 0, 2 / 5, 2 / 5, 2 / 5])
    ax = plot.curves(part.error, ax=ax.figure.add_subplot(), stepsize=0.1)
    assert_allclose([line.get_ydata() for line in lines(ax)], ds.error[:5, 1, :, 0].mean("seed"))
    assert ax.get_title().startswith("Partial result")


def test_an_exponent_shows_its_line_its_censored_points_and_reference_slopes(ax):
    plot.exponent(analysis.horizon_exponent(synchronous(), 0.51), ax, label="Q", slopes=[5])
    line, points, arrow, reference = lines(ax)
    assert_allclose([line.get_xydata(), points.get_xydata()], [[[2, 32], [4, 256], [8, 2048]]] * 2)
    assert arrow.get_xydata().tolist() == [[16, 1024]]
    assert_allclose(reference.get_xydata(), [[2, 32], [16, 32 * 8**5]])
    assert legend(ax) == ["Q: slope 3.00 [3.00, 3.00]", "censored: a lower bound", "reference slope"]
    assert (ax.get_xlabel(), ax.get_xscale(), ax.get_yscale()) == ("horizon 1/(1−γ)", "log", "log")


def test_fits_of_a_tree_share_the_axes(ax):
    runs = synchronous()
    tree = xr.DataTree.from_dict({"a": runs.isel(gamma=[0, 3]), "b": runs.isel(gamma=0, drop=True) ** 2})
    plot.exponent(analysis.rate_exponent(tree), ax)
    names = [label.partition(" [")[0] for label in legend(ax)]
    assert names == ["a, γ = 0.5: slope −0.50", "a, γ = 0.9375: slope −0.50", "b: slope −1.00"]
    assert ax.get_xlabel() == "samples"


def arrows(ax, columns):
    """The state that each arrow starts in, and the one that it points to."""
    (quiver,) = [each for each in ax.collections if isinstance(each, Quiver)]
    start = quiver.get_offsets().round()
    end = start + np.sign(np.column_stack([quiver.U, quiver.V]))
    return set(zip(*((cells @ [1, columns]).tolist() for cells in (start, end)), strict=True))


@pytest.mark.parametrize(
    ("moves", "shape", "make"),
    [
        ("grid_world", (5, 5), None),
        ("FrozenLake", (4, 4), {"id": "FrozenLake-v1", "is_slippery": False}),
        ("CliffWalking", (4, 12), {"id": "CliffWalking-v1"}),
    ],
)
def test_arrows_point_where_the_greedy_actions_lead(ax, moves, shape, make):
    env = make and pytest.importorskip("gymnasium").make(**make)
    problem = qjax.Problem.from_gymnasium(env) if env else qjax.problems.grid_world()
    q = qjax.exact.optimal_q(problem, 0.9)
    plot.grid_values(q, shape, moves, ax, active=problem.active)
    greedy = np.argwhere(problem.active & np.isclose(q, q.max(1, keepdims=True)))
    jumps = () if env else (1, 3)
    expected = {(s, problem.next_state[s, a, 0]) for s, a in greedy if s not in jumps}
    assert {arrow for arrow in arrows(ax, shape[1]) if arrow[0] not in jumps} == expected
    assert ax.yaxis_inverted()
    assert_allclose(colours(ax).ravel(), np.where(problem.active.any(1), q.max(1), np.nan))


def test_a_grid_shows_ties_forbidden_actions_idle_states_and_divergence(ax):
    q = [[-np.inf, 1], [2, 2 + 1e-7], [np.nan, np.nan], [np.inf, 0], [3, 2.99]]
    plot.grid_values(q, (1, 5), ["left", "right"], ax)
    assert arrows(ax, 5) == {(0, 1), (1, 0), (1, 2), (4, 3)}
    assert (hatched(ax, "absent"), hatched(ax, "diverged")) == ([(2, 0)], [(3, 0)])
    ((bar,),) = [each.get_segments() for each in ax.collections if each.get_gid() == "forbidden"]
    assert ((bar[:, 0] > -0.5) & (bar[:, 0] < -0.3)).all()
    assert [text.get_text() for text in ax.texts] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ds: plot.terms(ds, x="alpha"), ValueError, "x is 'alpha'"),
        (lambda ds: plot.terms(ds[["error"]]), ValueError, "no terms"),
        (lambda ds: plot.terms(ds.assign(E1=np.nan * ds.E1)), ValueError, "no terms"),
        (lambda ds: plot.terms(ds.error), TypeError, "not one variable"),
        (lambda ds: plot.terms(ds, ax=plt.gca()), ValueError, "must hold five"),
        (lambda ds: plot.term_curves(ds), ValueError, "select a value of stepsize, K"),
        (lambda ds: plot.looseness(ds.assign(bound=np.nan * ds.bound)), ValueError, "no bounds"),
        (lambda ds: plot.curves(ds, K=5), ValueError, "K is 5; the results have 900, 300"),
        (lambda ds: plot.curves(ds, alpha=5), ValueError, "alpha is not one of"),
        (lambda ds: plot.curves(ds, variable="E5"), ValueError, "no variable 'E5'"),
        (lambda ds: plot.curves(ds, ax="left"), TypeError, "ax must be"),
        (lambda ds: plot.curves([1, 2]), TypeError, "not a list"),
        (lambda ds: plot.heatmap(ds, "K", "t"), ValueError, "select a value of stepsize"),
        (lambda ds: plot.heatmap(ds, "K", "K"), ValueError, "y is 'K'"),
        (lambda ds: plot.diverged(ds.error), ValueError, "the variable error"),
        (lambda ds: plot.exponent(ds), TypeError, "must be a Fit"),
        (lambda ds: plot.grid_values(np.ones((6, 4)), (2, 2), "FrozenLake"), ValueError, "q has shape"),
        (lambda ds: plot.grid_values(np.ones((4, 4)), (2, 2), "Taxi"), ValueError, "moves is 'Taxi'"),
    ],
)
def test_what_cannot_be_drawn_is_refused(ds, call, error, message):
    with pytest.raises(error, match=message):
        call(ds)

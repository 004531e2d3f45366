import matplotlib.pyplot as plt
import numpy as np
import pytest

import qjax


@pytest.fixture(scope="module")
def ds():
    """Its stepsizes are inside the theorem, outside it, and divergent."""
    yield qjax.sweep(
        qjax.problems.two_state(), gamma=0.5, stepsize=[4e-5, 0.01, 9], K=[900, 300], T=5, seeds=6
    )
    plt.close("all")


def lines(ax, **style):
    return [line for line in ax.lines if all(getattr(line, f"get_{k}")() == v for k, v in style.items())]


def test_each_panel_has_the_mean_its_band_and_its_bound(ds):
    figure = qjax.plot.terms(ds, stepsize=0.01, K=900)
    cell = ds.sel(stepsize=0.01, K=900).squeeze()
    for ax, name in zip(figure.axes, ["error", "E1", "E2", "E3", "E4"], strict=False):
        np.testing.assert_allclose(ax.lines[0].get_ydata(), cell[name].mean("seed"), rtol=1e-6)
        bound = cell["bound" if name == "error" else f"{name}_bound"]
        np.testing.assert_allclose(lines(ax, linestyle="--")[0].get_ydata(), bound)
        top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
        assert top == pytest.approx(cell[name].quantile(0.9, "seed").max().item())


def test_points_outside_the_theorem_are_hollow_and_divergence_is_crossed(ds):
    figure = qjax.plot.terms(ds, x="stepsize", K=900)
    figure.canvas.draw()
    filled, hollow = lines(figure.axes[0], marker="o")
    assert (filled.get_xdata().tolist(), hollow.get_xdata().tolist()) == ([4e-5], [0.01, 9])
    assert hollow.get_markerfacecolor() == "white"
    assert lines(figure.axes[0], marker="x")[0].get_xdata().tolist() == [9]


def test_curves_keep_labels_as_text(ds):
    named = ds.error.sel(stepsize=0.01).expand_dims(rule=[r"$\nonsense$", "b"])
    ax = qjax.plot.curves(named, x="K")
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"rule: \$\nonsense\$", "rule: b"]
    np.testing.assert_allclose(
        ax.lines[0].get_ydata(), named.sel(rule="b", t=5, K=[300, 900]).mean("seed")[0], 1e-6
    )


def test_what_cannot_be_drawn_is_refused(ds):
    with pytest.raises(ValueError, match="x is 'alpha'"):
        qjax.plot.terms(ds, x="alpha")
    with pytest.raises(ValueError, match="no terms"):
        qjax.plot.terms(ds[["error"]])

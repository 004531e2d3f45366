import csv
import shutil
import subprocess

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats
from test_plot import loops, on_disk, synchronous, unfinished

from qjax import analysis, plot
from qjax.plot import selecting
from qjax.reporting import figures, report

LABELS = ["=1+1", "50%_a&b\\x", "[../$α$ ~^#{} <--> \"`'"]


@pytest.fixture
def drawn(monkeypatch):
    """The words on each figure, by name. Rendering is what takes the time, and is left to one test."""
    words = {}

    def note(figure, path):
        titles = [ax.get_title() for ax in figure.axes]
        words[path.stem] = "\n".join([*titles, *(text.get_text() for text in figure.texts)])

    monkeypatch.setattr(plot, "save", note)
    return words


@pytest.fixture
def tables_only(monkeypatch):
    monkeypatch.setattr(figures, "every", lambda *results: ())


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def numbers(row, *names):
    return [float(row[name]) for name in names]


def test_the_files_are_a_column_wide_with_embedded_fonts(tmp_path):
    ds = loops(stepsize=[0.1], K=[10], T=2)[["error"]]
    paths = report(ds, tmp_path / "new")
    assert [path.name for path in paths] == ["summary.csv", "summary.tex", "error.pdf", "error.png"]
    assert set(paths) == set((tmp_path / "new").iterdir())
    assert float(rows(paths[0])[0]["error"]) == pytest.approx(ds.error.sel(t=2).mean().item())
    assert b"/FontFile2" in paths[2].read_bytes()
    assert b"/Type3" not in paths[2].read_bytes()
    assert plt.imread(paths[3]).shape[1] == 3.4 * 300
    assert not plt.get_fignums()


def test_the_summary_counts_finished_seeds_and_everything_says_so(tmp_path, drawn):
    ds = loops()
    part = unfinished(ds, (ds.seed == 5) | ((ds.stepsize == 0.1) & (ds.seed >= (ds.K == 900))))
    report(part, tmp_path)
    table = rows(tmp_path / "summary.csv")
    assert [(row["stepsize"], row["K"], row["seeds"]) for row in table[1:5]] == [
        ("0.001", "300", "5"),
        ("0.1", "900", "1"),
        ("0.1", "300", "0"),
        ("9.0", "900", "5"),
    ]
    cell = ds.sel(stepsize=0.001, K=300, gamma=0.5, t=4, seed=range(5))
    interval = stats.ttest_1samp(cell.error, 0).confidence_interval()
    expected = [cell.error.mean(), *interval, cell.E3.mean(), cell.bound, 0, 1200]
    names = "error", "error_low", "error_high", "E3", "bound", "diverged", "samples"
    np.testing.assert_allclose(numbers(table[1], *names), expected)
    assert (table[2]["error_low"], table[3]["error"], table[3]["diverged"]) == ("", "", "")
    assert numbers(table[4], "error", "diverged") == [np.inf, 2 / 5]

    summary, terms = ((tmp_path / name).read_text("utf-8") for name in ("summary.tex", "terms.tex"))
    assert f"$0.001$ & $300$ & 1,200 & 5 & ${cell.error.mean():.2f}$ & $[{interval.low:.2f}, " in summary
    assert r"$9$ & $900$ & 3,600 & 5 & diverged & -- & 40\% \\" in summary
    assert f"${cell.E4.mean():.2f}$ & ${cell.bound:.1f}$ & yes" in terms
    assert list(drawn) == ["error", "terms", "looseness", "last_error", "diverged"]
    assert all("Partial result" in text for text in [summary, terms, *drawn.values()])
    assert {row["status"] for row in table} == {"partial"}


def test_samples_to_eps_and_exponents(tmp_path, drawn):
    runs = synchronous()
    report(unfinished(runs, (runs.seed == 0) & (runs.gamma == 0.75)), tmp_path, eps=0.51)
    reached = [
        (row["seeds"], row["samples"], row["censored"]) for row in rows(tmp_path / "samples_to_eps.csv")
    ]
    assert reached == [
        ("4", "32", "False"),
        ("3", "256", "False"),
        ("4", "2048", "False"),
        ("4", "1024", "True"),
    ]
    assert r"$\ge$\,1,024" in (tmp_path / "samples_to_eps.tex").read_text("utf-8")
    (fit,) = rows(tmp_path / "exponents.csv")
    assert numbers(fit, "slope", "points", "seeds") == pytest.approx([3, 3, 3])
    assert "Partial result" in drawn["exponents"]
    assert [row["step"] for row in rows(tmp_path / "summary.csv")] == ["16384"] * 3 + ["1024"]


@pytest.mark.usefixtures("tables_only")
def test_samples_to_eps_in_blocks_are_those_of_each_cells_finished_seeds(tmp_path, monkeypatch):
    monkeypatch.setattr(selecting, "BLOCK", 300)
    ds = loops(T=20)[["error"]]
    part = unfinished(ds, ds.seed >= xr.DataArray([[6, 3], [1, 0], [4, 6]], dims=["stepsize", "K"]))
    report(part, tmp_path, eps=1.6)
    table = rows(tmp_path / "samples_to_eps.csv")
    assert [row["seeds"] for row in table] == list("631046")
    for row in table:
        cell = ds.sel(stepsize=float(row["stepsize"]), K=int(row["K"]), seed=range(int(row["seeds"])))
        reached = cell.error.size and analysis.samples_to(cell, 1.6).squeeze()
        expected = (f"{reached.samples:.0f}", str(reached.censored.item())) if reached else ("", "")
        assert (row["samples"], row["censored"]) == expected


@pytest.mark.usefixtures("tables_only")
def test_the_tables_of_a_tuned_result_name_the_chosen_setting(tmp_path):
    tuned = analysis.tune(loops()[["error"]])
    report(tuned, tmp_path, eps=1.6)
    for name in "summary.csv", "samples_to_eps.csv":
        assert [
            float(row["stepsize"]) for row in rows(tmp_path / name)
        ] == tuned.stepsize.values.ravel().tolist()


def test_one_seed_that_diverged_with_no_inner_loop(tmp_path, drawn):
    report(loops(stepsize=[9.0], K=[10], T=0, seeds=1), tmp_path, eps=0.1)
    (row,) = rows(tmp_path / "summary.csv")
    assert (row["error"], row["error_low"], row["diverged"], row["status"]) == ("inf", "", "1.0", "complete")
    assert list(drawn) == ["error", "terms", "looseness", "diverged"]
    assert not any("Partial" in words for words in drawn.values())


def test_no_finished_run(tmp_path, drawn):
    runs = synchronous()
    report(unfinished(runs, runs.seed >= 0), tmp_path, eps=0.1)
    assert [(row["seeds"], row["slope"]) for row in rows(tmp_path / "exponents.csv")] == [("0", "")]
    assert list(drawn) == ["error", "last_error"]


def test_a_tree_keeps_each_rules_own_axes_and_files(tmp_path, drawn):
    ds = loops(stepsize=[0.1])[["error"]]
    report(xr.DataTree.from_dict({"a b": ds, "a$b": ds.rename(K="radius")}), tmp_path)
    table = [(row["rule"], row["K"], row["radius"]) for row in rows(tmp_path / "summary.csv")]
    assert table == [("a b", "900", ""), ("a b", "300", ""), ("a$b", "", "900"), ("a$b", "", "300")]
    assert list(drawn) == ["error", "1-a_b-last_error", "2-a_b-last_error"]


@pytest.mark.usefixtures("tables_only")
def test_labels_stay_text(tmp_path):
    report(loops(stepsize=[0.1], K=[10]).expand_dims(rule=LABELS), tmp_path)
    assert [row["rule"] for row in rows(tmp_path / "summary.csv")] == ["'=1+1", *LABELS[1:]]
    assert r"50\%\_a\&b\textbackslash{}x & " in (tmp_path / "summary.tex").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.usefixtures("tables_only")
def test_short_and_long_tables_compile(tmp_path):
    ds = loops(stepsize=np.geomspace(1e-7, 1, 8)).expand_dims(rule=LABELS)
    paths = report(ds, tmp_path / "long") + report(ds.isel(stepsize=0), tmp_path / "short", eps=0.1)
    inputs = "".join(
        rf"\input{{{path.parent.name}/{path.name}}}\par" for path in paths if path.suffix == ".tex"
    )
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "all.tex").write_text(preamble + inputs + r"\end{document}")
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "all.tex"], cwd=tmp_path)
    assert rb"Overfull \vbox" not in log


def test_a_large_result_is_read_in_small_pieces(tmp_path, drawn, monkeypatch):
    monkeypatch.setattr(selecting, "BLOCK", 600)
    ds = loops(stepsize=np.arange(1, 21) / 100, K=range(10, 110, 10), T=49)[["error"]]
    ds = ds.assign_coords(last_t=ds.last_t - (ds.K > 50))
    report(on_disk(ds, reads := []), tmp_path)
    assert max(reads) <= 2 * 6 * 200  # the map's two last checkpoints
    assert sum(reads) < ds.error.size / 4
    errors = [float(row["error"]) for row in rows(tmp_path / "summary.csv")]
    np.testing.assert_allclose(errors, ds.error.sel(t=ds.last_t).mean("seed").values.ravel())
    reads.clear()
    assert len(list(selecting.final_blocks(on_disk(ds, reads)))) > 1
    assert max(reads) <= 600


@pytest.mark.parametrize(
    ("results", "eps", "error", "message"),
    [
        (lambda ds: ds.error, None, TypeError, "not a DataArray"),
        (lambda ds: ds[["E1"]], None, ValueError, "no variable 'error'"),
        (lambda ds: ds.mean("seed"), None, ValueError, "needs the seeds"),
        (lambda ds: ds, -1, ValueError, "eps is -1"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, results, eps, error, message):
    with pytest.raises(error, match=message):
        report(results(loops()), tmp_path / "report", eps=eps)
    assert not list(tmp_path.iterdir())

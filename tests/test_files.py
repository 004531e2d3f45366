import csv
import dataclasses
import io
import re
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from oracles import random_mdp

import qjax
from qjax import Problem
from qjax.problems.files import tables
from qjax.problems.problem import aligned, to_flat, trimmed

ROBOT = """\
state,action,next_state,probability,reward,terminated
high,search,high,0.75,4,0
high,search,low,0.25,2.125,0
high,wait,high,1,1,0
low,search,low,0.5,4,0
low,search,flat,0.5,-3.5,0
low,wait,low,1,1,0
low,charge,high,1,0,1
"""
FEATURES = """\
state,action,bias,level
low,charge,1,0
high,search,1,0.5
high,wait,1,-2
low,search,0,3
low,wait,1,0
"""
SPARSE = "state,action,feature,value\nhigh,wait,1,0.5\nlow,search,3,2\nhigh,wait,3,-1\n"
BEHAVIOR = "state,action,probability\nhigh,search,1/4\nhigh,wait,3/4\nlow,charge,1\n"
INITIAL = "state,probability\nlow,20%\nhigh,80%\n"
HEADER = "state,action,next_state,probability,reward\n"

P = np.zeros((3, 3, 3))
P[0, :2], P[1] = [[0.75, 0.25, 0], [1, 0, 0]], [[0, 0.5, 0.5], [0, 1, 0], [1, 0, 0]]
R = np.zeros((3, 3, 3))
R[0], R[1, :2] = [[4, 2.125, 0], [1, 0, 0], [-np.inf] * 3], [[0, 4, -3.5], [0, 1, 0]]
ENDS = np.arange(9).reshape(3, 3) == 5
PHI = np.array([[[1, 0.5], [1, -2], [0, 0]], [[0, 3], [1, 0], [1, 0]], [[0, 0]] * 3])
POLICY = [[0.25, 0.75, 0], [0, 0, 1], [1, 0, 0]]


def robot(**more):
    return Problem.from_arrays(P, R, action_axis=1, terminated=ENDS, **more)


def assert_same(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), a, b)


def names(problem):
    return problem.state_names.tolist(), problem.action_names.tolist()


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="mdp.csv"):
    Path(name).write_bytes(text.encode())
    return name


def load(text, **further):
    return Problem.load(written(text), **{kind: written(x, f"{kind}.csv") for kind, x in further.items()})


def archive(**arrays):
    np.savez("mdp.npz", **arrays)
    return "mdp.npz"


def refused(message, kind=ValueError):
    return pytest.raises(kind, match=re.escape(message))


def european(text):
    return text.replace(",", ";").replace(".", ",")


SPELLINGS = {
    "clean": str,
    "semicolons and decimal commas": european,
    "tabs": lambda text: text.replace(",", "\t"),
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "other headings": lambda text: text.replace("next_state", "Next State").replace("action", "ACTION"),
    "title and empty rows": lambda text: "State, action and so on\n\n" + text.replace("\n", "\n,,\n"),
    "padding and empty columns": lambda text: text.replace(",", " , ").replace("\n", ",,\n"),
    "an index column": lambda text: "".join(f"{i or ''},{x}\n" for i, x in enumerate(text.splitlines())),
    "columns moved": lambda text: re.sub(r"(?m)^(.*?),(.*)$", r"\2,\1", text),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_tables_read_as_the_same_arrays_however_they_are_saved(spelling):
    spell = SPELLINGS[spelling]
    problem = load(spell(ROBOT), features=spell(FEATURES), behavior=spell(BEHAVIOR), initial=spell(INITIAL))
    assert_same(problem, robot(features=PHI, behavior=POLICY, initial=[0.8, 0.2, 0]))
    assert names(problem) == (["high", "low", "flat"], ["search", "wait", "charge"])


def test_flags_and_numbers_in_words():
    text = ROBOT.replace(",0\n", ",FALSE\n", 2).replace(",0\n", "\n").replace("0,1\n", "0,True\n")
    assert_same(load(text.replace("0.75", "75 %").replace("0.5,", "1/2,").replace("-3", "−3")), robot())


def test_sparse_features():
    expected = sp.coo_array(([0.5, 2, -1], ([1, 3, 1], [0, 2, 2])), shape=(9, 3))
    assert_same(load(ROBOT, features=SPARSE), robot(features=expected))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("1", "0", [0, 1]),
        ("2", "1", [1, 2]),
        ("3", "0", [0, 1, 2, 3]),
        ("2.0", "1.000000000000000000e+00", [1, 2]),
        ("2020", "-5", [-5, 2020]),
        ("10", "01", ["10", "01"]),
        ("1.10", "1.1", ["1.10", "1.1"]),
        ("None", "NA", ["None", "NA"]),
        ("'=1+1", "'tis", ["=1+1", "'tis"]),
        ("e\u0301", "[a]", ["\xe9", "[a]"]),
    ],
)
def test_numbering(first, second, expected):
    problem = load(f"{HEADER}{first},1,{second},1,7\n{second},1,{second},1,0\n")
    assert names(problem) == (expected, [1])
    paid = expected[qjax.exact.optimal_q(problem, 0.5).argmax()]
    assert paid == (expected[0] if isinstance(paid, str) else float(first))


def test_a_start_state_is_given_as_the_file_names_it():
    assert_same(Problem.load(written(ROBOT), initial="low"), robot(initial=1))
    from_one = written(HEADER + "1,1,2,1,0\n2,1,1,1,5\n")
    assert Problem.load(from_one, initial=1).initial.tolist() == [1, 0]
    with refused("initial is 0;"):
        Problem.load(from_one, initial=0)


def outcomes(*probabilities):
    return HEADER + "".join(f"0,0,0,{p},{i}\n" for i, p in enumerate(probabilities))


def test_rounded_probabilities_are_rescaled_with_a_warning():
    with pytest.warns(UserWarning, match="rows 2, 3, 4.* 0.999;"):
        problem = load(outcomes(0.333, 0.333, 0.333))
    np.testing.assert_allclose(problem.probability[0, 0, :3], 1 / 3, rtol=1e-15)


def test_a_probability_may_have_been_rounded_to_zero():
    with pytest.warns(UserWarning, match="sum to 0.999;"):
        load(outcomes(0.666, 0.333, "0.000"))


@pytest.mark.parametrize("probabilities", [(0.5, 0.49), (0.3, 0.3, 0.3), (0.331, 0.333, 0.333), [0.01] * 99])
def test_rounding_does_not_excuse_a_wrong_sum(probabilities):
    with refused("they must sum to 1"):
        load(outcomes(*probabilities))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "Title\n\n" + ROBOT.replace("0.75", "0.65"),
            "rows 4, 5, column probability: the probabilities of state 'high' and action 'search' sum to 0.9",
        ),
        (ROBOT + "low,wait,low,1,1,0\n", "rows 7, 9, column probability"),
        (ROBOT.replace("0.75", "-0.75"), "row 2, column probability: '-0.75' is not a probability"),
        (ROBOT.replace("2.125", "nan"), "row 3, column reward: 'nan' is not a number"),
        (ROBOT.replace("2.125", "inf"), "row 3, column reward: 'inf' is not finite"),
        (ROBOT.replace("2.125", ""), "row 3, column reward: an empty cell"),
        (ROBOT.replace("2.125", "2,125"), "row 3, column 7: '0' has no heading"),
        (ROBOT.replace("2.125", '"2,125"'), "row 3, column reward: '2,125' may have a thousands mark"),
        (european(ROBOT).replace("2,125", "2.125"), "'2.125' may have a thousands mark"),
        (european(HEADER) + "0;0;0;1;1,500", "'1,500' may have a thousands mark"),
        (european(HEADER) + "999;0;1.000;1;0", "row 2, column next_state: '1.000' is ambiguous"),
        (ROBOT.replace("0,1\n", "0,2\n"), "row 8, column terminated: '2'"),
        (ROBOT.replace("flat", "Low"), "row 6, column next_state: 'Low' has no rows, but 'low' has"),
        (ROBOT.replace("low,wait", "low,Wait"), "row 7, column action: 'Wait' is spelt 'wait'"),
        (ROBOT.replace("flat", "flat\0"), "row 6, column next_state"),
        (ROBOT.replace("flat", "x" * 257), "row 6, column next_state"),
        (ROBOT.replace("flat", '"' + "x" * 2**18), "row 6: field larger"),
        (HEADER + "1,0,01,1,0", "'01' has no rows, but '1' has"),
        (HEADER + "a,0,a,1,-inf", "row 2, column state: 'a' has every action forbidden"),
        (HEADER + "0,0,50000000,1,0", "row 2, column next_state: '50000000' is too large"),
        (ROBOT.replace("terminated", "terminal"), "'terminal', which is not read; did you mean terminated?"),
        (ROBOT.replace("terminated", "Reward"), "has reward twice"),
        (ROBOT.replace("reward", "cost"), "row 1: the header has no column reward"),
        ("0,0,0,1,5\n" + HEADER + "0,1,0,1,0", "row 1: data must come under the header"),
        (f"[initial]\n{INITIAL}{ROBOT}", "row 1: data must come under the header"),
        (f"{ROBOT}[featurs]\n{FEATURES}", "row 9: '[featurs]' must be"),
        (ROBOT + "[features]", "row 9: '[features]' has no table"),
        (HEADER, "has no rows"),
        ("", "mdp.csv has no header"),
    ],
    ids=lambda x: repr(x[-30:]),
)
def test_bad_transitions_are_refused_by_row_and_column(text, message):
    with refused(message):
        load(text)


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("features", FEATURES.replace("low,wait,1,0\n", ""), "for state 'low' and action 'wait'"),
        ("features", FEATURES + "high,wait,0,0", "row 7, column action: 'wait' repeats row 4"),
        ("features", FEATURES.replace("-2", "inf"), "features.csv, row 4, column level: 'inf'"),
        ("features", FEATURES.replace("low,charge", "lo,charge"), "row 2, column state: 'lo' is not among"),
        ("features", FEATURES.replace("bias", "feature"), "sparse features need feature and value"),
        ("features", SPARSE + "high,wait,1,0.5", "row 5, column feature: '1' repeats row 2"),
        ("features", BEHAVIOR, "not a table of features"),
        ("behavior", BEHAVIOR.replace("3/4", "0.5"), "the actions of state 'high' sum to 0.75"),
        ("behavior", BEHAVIOR.replace("high,wait", "high,charge"), "row 3, column action: 'charge' is forb"),
        ("behavior", BEHAVIOR.replace("low,charge,1", ""), "no row of behavior for state 'low'"),
        ("initial", INITIAL.replace("low", "flat"), "row 2, column state: 'flat' is terminal"),
        ("initial", INITIAL.replace("20", "10"), "the start states sum to 0.9"),
    ],
    ids=lambda x: repr(x[-30:]),
)
def test_bad_further_tables_are_refused_by_name(kind, text, message):
    with refused(message):
        load(ROBOT, **{kind: text})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROBOT.replace("flat", "hihg"), "'hihg' has no rows, so it is terminal, but it looks like 'high'"),
        (HEADER + "0,0,#REF!,1,0", "the other states are numbers"),
        (ROBOT.replace("terminated", "terminated,notes"), "'notes', which qjax ignores"),
    ],
    ids=["a near miss", "text among numbers", "another column"],
)
def test_doubtful_files_warn(text, message):
    with pytest.warns(UserWarning, match=message):
        load(text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            ROBOT.replace("wait,high", "wait,flat").replace("wait,low", "wait,lwo"),
            "'lwo' (row 7), 'flat' (row 4).",
        ),
        (HEADER + "0,0,1,1,0\n1,0,10,1,0\n", "terminal: 10 (row 3)."),
        (HEADER + "".join(f"0,{i},{i},1,0\n" for i in range(13)), "10 (row 12) and 2 more."),
    ],
    ids=["names", "numbers", "many"],
)
def test_states_that_are_terminal_for_lack_of_rows_are_named(text, shown, caplog):
    load(text).save("saved.csv")
    Problem.load("saved.csv")
    load(ROBOT.replace("-3.5,0", "-3.5,1"))
    (record,) = caplog.records
    assert record.levelname == "WARNING"
    assert shown in record.message


def test_files_of_other_kinds():
    Path("wide.csv").write_text(ROBOT, "utf-16")
    with refused("save it as CSV UTF-8"):
        Problem.load("wide.csv")
    with refused("must end in .npz or .csv"):
        Problem.load(written(ROBOT, "mdp.xlsx"))
    with refused("must end in .npz or .csv"):
        robot().save("mdp")
    with refused("was not written by numpy.savez"):
        Problem.load(written(ROBOT, "mdp.npz"))
    with refused("action_axis is for an array P"):
        Problem.load(written(ROBOT), action_axis=0)
    with refused("absent", FileNotFoundError):
        Problem.load("absent")


def test_an_archive_of_arrays():
    arrays = {"P": P.swapaxes(0, 1), "r": R.swapaxes(0, 1), "terminated": ENDS, "behaviour": POLICY}
    expected = robot(features=PHI, behavior=POLICY, initial=1)
    assert_same(Problem.load(archive(**arrays, features=PHI, initial=1, action_axis=0)), expected)
    named = archive(
        **arrays, state_names=["high", "low", "flat"], action_names=[b"search", b"wait", b"charge"]
    )
    features = written(FEATURES)
    assert_same(Problem.load(named, action_axis=0, features=features, initial="low"), expected)
    with refused("ambiguous: pass action_axis"):
        Problem.load(named)


def test_an_archive_of_transitions():
    listed = {"state": [1, 2], "action": ["go", "go"], "next_state": [2.0, 2], "probability": 1, "reward": 3}
    problem = Problem.load(archive(**listed))
    assert_same(problem, Problem.from_arrays([[[0, 1]], [[0, 1]]], [3, 3]))
    assert names(problem) == ([1, 2], ["go"])
    with refused("state 2 and action 'go' sum to 0.9;"):
        Problem.load(archive(**listed | {"probability": [1, 0.9]}))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"Phi": PHI}, "did you mean features?"),
        ({"behavoir": POLICY}, "did you mean behavior?"),
        ({"state_names": ["a", "b", "a"]}, "state_names[2] is 'a'"),
        ({"action_names": ["a"]}, "action_names has shape (1,)"),
        ({"feature_value": [1]}, "either features or all of"),
        ({"p": P}, "has P twice"),
        ({"initial": "elsewhere.csv"}, "initial is 'elsewhere.csv'"),
    ],
)
def test_bad_archives_are_refused(more, message):
    with refused(message):
        Problem.load(archive(P=P, R=R, action_axis=1, **more))


def test_a_damaged_directory_does_not_hide_an_optional_array():
    path = Path(archive(P=P, R=R, action_axis=1, features=PHI))
    with zipfile.ZipFile(path, "a") as file:
        file.comment = file.getinfo("R.npy").comment = b"a comment is no damage"
    assert Problem.load(path).n_features == 2
    raw = bytearray(path.read_bytes())
    raw[raw.rindex(b"PK\1\2", 0, raw.rindex(b"action_axis.npy")) + 33] = 1  # its comment's length
    path.write_bytes(raw)
    with refused("its directory hides some of its arrays"):
        Problem.load(path)


@pytest.mark.parametrize(("old", "new"), [(b"900)", b"800)"), (b"<f8", b"<f4"), (b"<f8", b",f8")])
def test_a_damaged_header_does_not_change_a_long_array(old, new):
    path = Path(archive(features=np.ones((3, 3, 900)), P=P, R=R, action_axis=1))
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with refused("mdp.npz is damaged"):
        Problem.load(path)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickled_objects_are_never_loaded():
    with refused("pickled objects in 'R'"):
        Problem.load(archive(P=P, R=np.array([Trap()])))
    assert not Path("unpickled").exists()


def test_files_past_the_limits_are_refused_unread():
    header = io.BytesIO()
    shape = {"descr": "|b1", "fortran_order": False, "shape": (2**14, 4, 2**14)}
    np.lib.format.write_array_header_1_0(header, shape)
    with zipfile.ZipFile("big.npz", "w") as file:
        file.writestr("P.npy", header.getvalue())
    with refused("big.npz is too large"):
        Problem.load("big.npz")
    with open("big.csv", "wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with refused("big.csv is too large"):
        Problem.load("big.csv")


TEXT = st.text(st.sampled_from("aA01.,;=+-@'\"[] \n\r\té"), min_size=1, max_size=4).map(str.strip).filter(len)


def name_lists(count):
    kinds = TEXT, st.integers(-2, 12)
    return st.one_of([st.lists(x, min_size=count, max_size=count, unique=True) for x in kinds])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 1000),
    kind=st.sampled_from(["dense", "sparse", "tabular"]),
    states=name_lists(5),
    actions=name_lists(3),
)
def test_a_saved_problem_comes_back_bit_for_bit(seed, kind, states, actions):
    rng = np.random.default_rng(seed)
    mdp = random_mdp(seed, S=5, A=3)
    phi = mdp.phi.reshape(15, -1) * (rng.random((15, 1)) < 0.7) * (rng.random(mdp.phi.shape[-1]) < 0.6)
    terminal = np.arange(5) == rng.integers(8)
    initial = rng.random(5) * ~terminal
    plain = Problem.from_arrays(
        (mdp.P * ~terminal[:, None, None]).astype(np.float32),
        mdp.R,
        {"dense": phi, "sparse": sp.csr_array(phi), "tabular": None}[kind],
        behavior=mdp.behavior.astype(np.float32) if seed % 2 else None,
        initial=(initial / initial.sum()).astype(np.float32) if seed % 3 else None,
        terminated=mdp.ends,
        allowed=mdp.allowed,
    )
    flat = to_flat(plain) | {"state_names": np.array(states), "action_names": np.array(actions)}
    assert {x.dtype.kind for x in flat.values()} <= set("bifU")
    problem = Problem.load(archive(**flat))
    assert_same(problem, plain)
    assert names(problem) == (states, actions)
    for path in ("mdp.npz", "mdp.csv"):
        problem.save(path)
        assert_same(loaded := Problem.load(path), plain)
        assert [list(map(str, x)) for x in names(loaded)] == [list(map(str, x)) for x in (states, actions)]


def test_a_saved_csv_keeps_names_as_text_and_numbers_as_numbers():
    problem = load(HEADER + "=1+1,1,@a,1,-2\n@a,2,-b,1,0\n-b,1,+1,1,0\n+1,1,007,1,0\n")
    problem.save("saved.csv")
    with open("saved.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["state"] for row in rows} == {"'=1+1", "'@a", "'-b", "'+1", "'007"}
    assert names(Problem.load("saved.csv")) == (["=1+1", "@a", "-b", "+1", "007"], [1, 2])


def test_a_spreadsheet_may_save_a_saved_csv_again():
    problem = robot(features=PHI, behavior=POLICY, initial=1)
    problem.save("saved.csv")
    assert_same(load(european(Path("saved.csv").read_text()).replace("\n", ";;\r\n")), problem)


def test_saving_over_a_file_leaves_none_of_its_tables():
    robot(features=PHI, behavior=POLICY, initial=1).save("mdp.csv")
    assert_same(
        Problem.load("mdp.csv", features=2 * PHI), robot(features=2 * PHI, behavior=POLICY, initial=1)
    )
    robot().save("mdp.csv")
    assert_same(Problem.load("mdp.csv"), robot())


def test_a_failed_save_loses_nothing(monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 100)
    with refused("use .npz"):
        robot().save(written("older"))
    assert [path.read_text() for path in Path().iterdir()] == ["older"]


def test_nothing_saved_grows_with_the_square_of_the_states():
    qjax.problems.garnet(2000, 2, 2, features=3).save("mdp.npz")
    with np.load("mdp.npz") as arrays:
        assert sum(x.size for x in arrays.values()) < 50 * 2000


def test_names_stay_on_the_host(compilations):
    problem, unnamed = load(ROBOT), robot()
    for kept in (
        problem.with_features(PHI),
        trimmed(problem),
        aligned([unnamed, problem])[1],
        qjax.exact.Model(problem).problem,
        dataclasses.replace(problem),
    ):
        assert names(kept) == (["high", "low", "flat"], ["search", "wait", "charge"])
    identity = jax.jit(lambda x: x)
    identity(unnamed)
    with compilations() as seen:
        assert names(identity(problem)) == names(unnamed) == ([0, 1, 2], [0, 1, 2])
    assert not seen
    with refused("a stack"):
        qjax.problems.stack([problem, unnamed]).save("mdp.npz")

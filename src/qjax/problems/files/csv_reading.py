"""Read a CSV of transitions."""

from __future__ import annotations

import difflib
import logging
import re
import warnings
from pathlib import Path

import numpy as np

from qjax.problems import transitions
from qjax.problems.files import cells, labels, tables
from qjax.problems.files.flat import Parts
from qjax.problems.files.tables import Table
from qjax.problems.transitions import Names, Transitions

_log = logging.getLogger("qjax")
_SUSPECTS = 10  # names that are compared with every other, for a near miss
_LISTED = 10  # terminal states that are named


def read(path: Path) -> Parts:
    """The transitions. The further tables of the file are left as text, since the caller may replace them."""
    found = tables.read(path, "transitions")
    table = found.pop("transitions")
    has_flags = table.take("terminated")
    table.pass_over_others(*[] if has_flags else ["terminated"])

    count = len(table.rows)
    states, both = labels.number(
        table.cells("state") + table.cells("next_state"),
        lambda i: table.describe("state" if i < count else "next_state", i % count),
    )
    actions, action = labels.number(table.cells("action"), lambda i: table.describe("action", i))
    S, A = len(states), len(actions)
    transitions.require_table_fits(S, A, 1)
    state, next_state = both[:count], both[count:]
    probability, reward = cells.numbers(table, ["probability", "reward"])
    table.require("reward", reward < np.inf, "is not finite, or -inf to forbid the action")
    terminated = cells.flags(table, "terminated") if has_flags else np.zeros(count, bool)

    pair = state * A + action
    possible = probability > 0
    allowed = np.isin(pair, pair[possible]) & ~np.isin(pair, pair[possible & (reward == -np.inf)])
    table.require(
        "state",
        ~possible | np.isin(state, state[allowed]),
        "has every action forbidden; a terminal state has no rows",
    )
    names = Names(states, actions)
    probability = cells.laws(table, probability, pair, allowed, lambda i: names.of_pair(state[i], action[i]))
    listed = Transitions(state, action, next_state, probability, reward, terminated)
    endings = np.flatnonzero(~np.isin(next_state, state) & ~terminated)
    if endings.size:
        if states.dtype.kind == "U":
            _check_endings(table, listed, endings, states.tolist())
        _announce_endings(table, listed, endings, states)
    if actions.dtype.kind == "U":
        _check_actions(table, listed, actions.tolist())
    return Parts(listed, names, **found)


def _check_endings(table: Table, listed: Transitions, entries: np.ndarray, names: list[str]) -> None:
    """A state with no rows is terminal, so a misspelt next state would end episodes unnoticed."""
    with_rows = listed.state.max() + 1  # names are in order of appearance, the state column first
    ends, first = np.unique(listed.next_state[entries], return_index=True)
    suspects = {names[end]: int(entry) for end, entry in zip(ends, entries[first], strict=True)}
    known = {_folded(name): name for name in names[:with_rows]}
    advice = "correct it, or mark the row as terminated"
    for name, entry in suspects.items():
        if twin := known.get(_folded(name)):
            table.refuse("next_state", entry, f"has no rows, but {twin!r} has; {advice}")

    stems = {_stem(name): name for name in known.values()}  # s10 is no slip for s1
    for name in [name for name in suspects if _stem(name) not in stems][:_SUSPECTS]:
        close = difflib.get_close_matches(_stem(name), stems, 1, 0.75)
        if close or stems.keys() == {""}:
            doubt = f"it looks like {stems[close[0]]!r}" if close else "the other states are numbers"
            where = table.describe("next_state", suspects[name])
            warnings.warn(f"{where} has no rows, so it is terminal, but {doubt}; {advice}", stacklevel=2)


def _announce_endings(table: Table, listed: Transitions, entries: np.ndarray, names: np.ndarray) -> None:
    """Name the states that are terminal only for lack of rows, the rarest first, as a slip would be."""
    ends, first, counts = np.unique(listed.next_state[entries], return_index=True, return_counts=True)
    shown = ", ".join(
        f"{names[ends[i]].item()!r} (row {table.rows[entries[first[i]]]})"
        for i in np.argsort(counts, kind="stable")[:_LISTED]
    )
    more = f" and {len(ends) - _LISTED:,} more" if len(ends) > _LISTED else ""
    # Logged, because the file is valid: it must also load where warnings are errors.
    _log.warning(
        f"{table.file}: these next states have no rows, so they are terminal: {shown}{more}. "
        "If that is meant, mark their rows in a column terminated"
    )


def _check_actions(table: Table, listed: Transitions, names: list[str]) -> None:
    """Left and left are two actions only if some state has both."""
    first: dict[str | float, int] = {}
    for action, name in enumerate(names):
        twin = first.setdefault(_folded(name), action)
        if twin != action:
            own = listed.action == action
            if not np.isin(listed.state[own], listed.state[listed.action == twin]).any():
                table.refuse("action", int(own.argmax()), f"is spelt {names[twin]!r} in an earlier row")


def _folded(name: str) -> str | float:
    return float(name) if re.fullmatch(r"[-+]?\d+(\.\d+)?", name) else "".join(name.casefold().split())


def _stem(name: str) -> str:
    return re.sub(r"\d+", "", name.casefold())

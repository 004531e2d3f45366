"""From a list of transitions to the padded table of outcomes that a Problem holds."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from qjax import checks
from qjax.indexing import pad_rows, padded_width
from qjax.problems import transitions
from qjax.problems.alias import AliasTable
from qjax.problems.transitions import Transitions

_SMALL_TABLE = 2**16


def tabulate(listed: Transitions, shape: tuple[int, int], behavior: Any, initial: Any) -> dict[str, Any]:
    """A Problem's fields, its features aside.

    A pair with no outcome, or with one that pays -inf, is forbidden. A state with no outcome is terminal.
    """
    S, A = shape
    transitions.require_table_fits(S, A, 1)
    listed = _complete(listed.select(listed.probability > 0), S, A)
    pair = listed.state * A + listed.action
    counts = np.bincount(pair, minlength=S * A)
    totals = np.bincount(pair, listed.probability, S * A)
    allowed = (counts > 0).reshape(S, A)
    transitions.require_sums_to_one("probability over [state, action] = ", totals.reshape(S, A), allowed)

    terminal = _terminal(listed, S)
    listed = listed._replace(
        probability=transitions.rescaled(listed.probability, totals[pair], counts[pair]),
        terminated=listed.terminated | terminal[listed.next_state],
    )
    initial = _initial_law(initial, terminal)
    if behavior is None:
        behavior = allowed / allowed.sum(1, keepdims=True)
    behavior = transitions.policy("behavior", behavior, allowed, ~terminal)
    active = allowed & _reachable(listed.select(~listed.terminated), initial > 0)[:, None]

    width = _table_width(S, A, int(counts.max()))
    transitions.require_table_fits(S, A, width)
    starts = np.append(0, counts.cumsum())

    def table(column: np.ndarray) -> np.ndarray:
        return pad_rows(starts, width, column).reshape(S, A, width)

    probability = table(listed.probability)
    successor = table(np.where(listed.terminated, S, listed.next_state))
    return {
        "probability": probability,
        "next_state": table(listed.next_state.astype(np.int32)),
        "reward": table(listed.reward),
        "terminated": table(listed.terminated),
        "beyond": _mass_beyond(probability),
        "allowed": allowed,
        "active": active,
        "behavior": behavior,
        "initial": initial,
        "reward_scale": np.array(max(1.0, np.abs(listed.reward[active.ravel()[pair]]).max())),
        "episodic": np.array(listed.terminated.any()),
        "moves": AliasTable.build((behavior[:, :, None] * probability).reshape(S, -1), successor),
        "restarts": AliasTable.build(initial[None], np.arange(S)),
    }


def choices(listed: Transitions, shape: tuple[int, int]) -> np.ndarray:
    """[s, a]: the allowed actions of the states that are not terminal."""
    kept = _without_forbidden(listed.select(listed.probability > 0), shape[1])
    allowed = np.zeros(shape, bool)
    allowed[kept.state, kept.action] = True
    return allowed & ~_terminal(kept, shape[0])[:, None]


def _terminal(listed: Transitions, S: int) -> np.ndarray:
    idle = listed.terminated & (listed.reward == 0) & (listed.next_state == listed.state)
    return np.bincount(listed.state[~idle], minlength=S) == 0


def _without_forbidden(listed: Transitions, A: int) -> Transitions:
    pair = listed.state * A + listed.action
    return listed.select(~np.isin(pair, pair[listed.reward == -np.inf]))


def _mass_beyond(probability: np.ndarray) -> np.ndarray:
    later = np.zeros_like(probability)
    later[..., :-1] = probability[..., :0:-1].cumsum(-1)[..., ::-1]
    return np.minimum(np.rint(later * 2**32), 2**32 - 1).astype(np.uint32)


def _table_width(S: int, A: int, most_outcomes: int) -> int:
    """Slots a pair. Few widths are in use, so that problems of one shape stack and compile once."""
    rounded = max(8, padded_width(most_outcomes))
    if most_outcomes > S:
        return rounded
    return S if S * A * S <= _SMALL_TABLE else min(rounded, S)


def _complete(listed: Transitions, S: int, A: int) -> Transitions:
    """Drop forbidden pairs, give each empty state a terminating self-loop, and sort."""
    kept = _without_forbidden(listed, A)
    if (stuck := np.setdiff1d(listed.state, kept.state)).size:
        raise ValueError(
            f"every action of state {stuck[0]} is forbidden; a terminal state has no transitions"
        )
    state, action = np.nonzero(np.repeat(np.bincount(kept.state, minlength=S)[:, None] == 0, A, 1))
    ones = np.ones(len(state))
    loops = Transitions(state, action, state, ones, 0 * ones, ones > 0)
    whole = Transitions(*map(np.concatenate, zip(kept, loops, strict=True)))
    # One order for every kind of input, so that a key gives the same path however the problem came in.
    return whole.select(np.argsort((whole.state * A + whole.action) * S + whole.next_state, kind="stable"))


def _initial_law(initial: Any, terminal: np.ndarray) -> np.ndarray:
    if terminal.all():
        raise ValueError("every state is terminal, so there is nothing to learn")
    if initial is None:
        return ~terminal / np.sum(~terminal)
    if np.ndim(initial) == 0:
        initial = np.arange(len(terminal)) == checks.whole("initial", initial, 0, len(terminal) - 1)
    law = checks.shaped("initial", transitions.probabilities("initial", initial), terminal.shape)
    checks.require("initial", law, ~terminal | (law == 0), "0, because that state is terminal")
    transitions.require_sums_to_one("initial", law.sum())
    return transitions.rescaled(law, law.sum(), len(law))


def _reachable(moves: Transitions, start: np.ndarray) -> np.ndarray:
    """The states that `moves` lead to from those where `start` is true."""
    graph = sp.csr_array((moves.probability, (moves.state, moves.next_state)), shape=(len(start),) * 2)
    return np.isfinite(csgraph.dijkstra(graph, indices=np.flatnonzero(start), unweighted=True, min_only=True))

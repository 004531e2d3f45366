"""What `solve` and `solve_grid` return."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, Self

import jax

from qjax.pytrees import Array


@dataclasses.dataclass(frozen=True)
class _Note:
    """All notes are equal, so the results of two back ends have one structure and can be mapped together."""

    backend: str | None = dataclasses.field(compare=False)


class _Result:
    """For a named tuple: `backend`, the one that ran, as an attribute that is no element and no leaf."""

    backend: str | None = None

    def __init_subclass__(cls: Any) -> None:
        keys = list(map(jax.tree_util.GetAttrKey, cls._fields))
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda result: (list(zip(keys, result, strict=True)), _Note(result.backend)),
            lambda note, fields: cls(*fields)._by(note.backend),
        )

    def _by(self, backend: str | None) -> Self:
        self.backend = backend
        return self

    def _replace(self, /, **fields: Any) -> Self:
        return super()._replace(**fields)._by(self.backend)  # type: ignore[misc]


class _Run(NamedTuple):
    weights: Any  # [d]: θ̂_T, never clipped
    weight_history: Any  # [T + 1, d]
    q: Array  # [s, a]: the estimate Q̂_T, and -inf for a forbidden action
    diverged: Array  # if true, `q` means nothing, even where clipping made it finite


class Run(_Result, _Run):
    """A named tuple of `weights`, `weight_history`, `q` and `diverged`. `backend` names the one that ran."""


class _Grid(NamedTuple):
    error: Array
    E1: Array | None
    E2: Array | None
    E3: Array | None
    E4: Array | None
    diverged: Array
    weights: Array
    metrics: dict[str, Array]


class Grid(_Result, _Grid):
    """A named tuple of `error`, `E1`..`E4`, `diverged`, `weights` and `metrics`, with `backend` as in `Run`.

    Each field is [seed, stepsize, gamma, K, t], with the rule's axes before K. `weights` ends in d, not t.
    A term that is not defined for the rule is None.
    """

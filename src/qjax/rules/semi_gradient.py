"""Q-learning with no target network."""

from __future__ import annotations

from typing import Any

from qjax.pytrees import Array
from qjax.rules.protocol import Cell, Rule, Transition


class SemiGradient(Rule):
    """θ ← θ + α φ (reward + γ max φ(s', ·)·θ − φ·θ): eq. (2) of Chen, Clarke and Maguluri (2022)."""

    name = "semi_gradient"

    def step(self, state: Array, frozen: None, x: Transition, cell: Cell) -> Any:
        return cell.stepsize * (x.reward + cell.gamma * x.next_value(state) - x.phi @ state) * x.phi

"""Update rules."""

from qjax.rules.frozen_target import FrozenTarget, Target, TruncatedTarget
from qjax.rules.protocol import Cell, Rule, Transition
from qjax.rules.semi_gradient import SemiGradient

__all__ = ["Cell", "FrozenTarget", "Rule", "SemiGradient", "Target", "Transition", "TruncatedTarget"]

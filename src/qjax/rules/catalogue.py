"""The built-in rules by name, and the checks on a rule that the user passes."""

from __future__ import annotations

import dataclasses
from typing import Any

from qjax import checks
from qjax.rules.frozen_target import Target, TruncatedTarget
from qjax.rules.protocol import Rule
from qjax.rules.semi_gradient import SemiGradient

BUILT_IN: dict[str, type[Rule]] = {rule.name: rule for rule in (TruncatedTarget, Target, SemiGradient)}


def resolve(rule: Any, radius: Any = None) -> Rule:
    """A checked rule, from a rule or its name. `radius` is short for setting that field."""
    if isinstance(rule, str):
        if rule not in BUILT_IN:
            raise ValueError(f"rule is {rule!r}; it must be a Rule or one of {', '.join(BUILT_IN)}")
        rule = BUILT_IN[rule]()
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be a name or an instance of qjax.rules.Rule, not {rule!r:.80}")
    fields = dataclasses.fields(rule)
    values = {field.name: getattr(rule, field.name) for field in fields}
    if radius is not None:
        if "radius" not in values:
            raise ValueError(f"radius is {radius}, but the rule {rule.name} does not truncate")
        values["radius"] = radius
    for field in fields:
        if values[field.name] is not None and not field.metadata.get("static"):
            check = checks.or_traced(field.metadata.get("check", checks.finite))
            values[field.name] = checks.scalar(field.name, values[field.name], check)
    return type(rule)(**values)


def has_terms(rule: Rule) -> bool:
    """Whether E1–E4 and their bounds are defined. A subclass may change what they assume, so it has none."""
    return type(rule) in (TruncatedTarget, Target)

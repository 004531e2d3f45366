"""The words on a figure. A user's label stays raw until `as_text`, which is the last step before drawing."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

PARTIAL = "Partial result: finished seeds only"
_SYMBOLS = {"gamma": "γ", "stepsize": "α", "eps": "ε"}


def as_text(label: str, width: int = 48) -> str:
    """Wrapped, and escaped so that matplotlib neither reads it as mathematics nor hides it from a legend."""
    lines = [part for line in label.splitlines() for part in textwrap.wrap(line, width)]
    # A setting is kept on one line by spaces that do not break.
    text = "\n".join(lines).replace("\xa0", " ").replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def longest(labels: Iterable[str]) -> int:
    """The characters in their longest line."""
    return max(len(line) for label in labels for line in label.split("\n"))


def symbol(name: Any) -> str:
    return _SYMBOLS.get(name, str(name))


def value(name: Any, label: Any) -> str:
    """A label of the axis `name`.

    >>> value("K", 10_000), value("stepsize", 1 / 30_000), value("gamma", 0.99999)
    ('10,000', '3.33e-5', '0.99999')
    """
    if isinstance(label, float):
        return re.sub(r"e\+?(-?)0*", r"e\1", f"{label:.{7 if name == 'gamma' else 3}g}")
    return f"{label:,}" if type(label) is int else str(label)


def describe(setting: Mapping[str, Any]) -> str:
    """Such as "Zap, γ = 0.9, K = 100"."""

    def one(name: str, label: Any) -> str:
        if isinstance(label, str):
            return label if name == "rule" else f"{symbol(name)}: {label}"
        return f"{symbol(name)}\xa0=\xa0{value(name, label)}"

    return ", ".join(one(*item) for item in setting.items())


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def tell_apart(settings: Sequence[Mapping[str, Any]]) -> tuple[str, list[str]]:
    """What the settings share, for a title, and the rest of each, for a legend."""
    shared = {
        name: label
        for setting in settings[:1]
        for name, label in setting.items()
        if all(other.get(name) == label for other in settings)
    }
    return describe(shared), [describe({k: v for k, v in own.items() if k not in shared}) for own in settings]

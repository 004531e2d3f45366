"""Objects that configure a run: rules, schedules and sampling schemes. Their numeric fields can be swept."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any, ClassVar, TypeVar, dataclass_transform

from qjax import checks
from qjax.pytrees import pytree, static

T = TypeVar("T", bound="Options")


@dataclasses.dataclass(frozen=True, eq=False)
class Axis:
    """Values to sweep, in place of a number: `TruncatedTarget(radius=Axis([10, 20, 40]))`.

    The results get a dimension with the field's name, or with `name`.
    """

    values: Any
    name: str | None = None


def number(default: Any = dataclasses.MISSING, *, check: checks.Check = checks.finite) -> Any:
    """A numeric field, and the check that its value must pass."""
    return dataclasses.field(default=default, metadata={"check": check})


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(number, static, dataclasses.field)
)
class Options:
    """A subclass is a frozen dataclass and a pytree. A field that is not numeric is declared `static()`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        pytree(cls)


def checked(options: T) -> T:
    """A copy whose numbers are checked and in float64, and whose axes are named."""

    def check_field(field: dataclasses.Field[Any], value: Any) -> Any:
        if field.metadata.get("static"):
            if isinstance(value, Axis) or not isinstance(value, Hashable):
                raise TypeError(
                    f"{field.name} is a static field, which takes neither an Axis nor an array or list; "
                    "to compare its values, pass a dict of rules"
                )
            return value
        check = field.metadata.get("check", checks.finite)
        if isinstance(value, Options):
            return checked(value)
        if isinstance(value, Axis):
            return Axis(checks.distinct_axis(field.name, value.values, check), value.name or field.name)
        if callable(value) or isinstance(value, str):
            raise TypeError(
                f"{field.name} is {value!r:.60}, but that field of {type(options).__name__} holds numbers; "
                "a field that holds anything else is declared with qjax.rules.static()"
            )
        if "check" not in field.metadata:
            return value if checks.is_traced(value) else check(field.name, value)[()]
        array = checks.or_traced(check)(field.name, value)
        if array.ndim:
            raise ValueError(f"{field.name} must be one number; to sweep it, pass qjax.Axis([...])")
        return array[()]

    values = ((field, getattr(options, field.name)) for field in dataclasses.fields(options))
    changes = {field.name: check_field(field, value) for field, value in values if value is not None}
    return dataclasses.replace(options, **changes)

"""The one way qjax declares a pytree."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")

# NumPy on the host, JAX inside a transformation: the same pytrees live in both places.
Array = Any


@dataclass_transform(frozen_default=True, eq_default=False)
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose fields JAX can trace."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def static(default: Any = dataclasses.MISSING, *, kw_only: bool = False) -> Any:
    """A field that is part of the pytree's structure: a new value compiles anew."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})

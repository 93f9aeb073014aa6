"""The decorator that makes a function or a class a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T", bound=Callable[..., Any])


@dataclass(frozen=True)
class Declaration:
    example: Mapping[str, Any]
    is_batched: bool


def model(example: Mapping[str, Any], *, batched: bool = False) -> Callable[[T], T]:
    """Marks a function, or a class with `__call__`, for `infermuxd FILE.py`. It stays callable as before.

    `example` has a value for each keyword argument, and gives the inputs' names, types and ranks. With
    `batched`, you promise that the rows along the first dimension do not influence each other.
    """
    if not isinstance(example, Mapping) or not all(isinstance(name, str) for name in example):
        raise TypeError("expected @infermux.model(example={...}), with a value for each input's name")

    def mark(target: T) -> T:
        target._infermux_model = Declaration(dict(example), bool(batched))  # type: ignore[attr-defined]
        return target

    return mark


def declaration_of(target: object) -> Declaration | None:
    """A subclass or an instance of a model is not one itself."""
    found = vars(target).get("_infermux_model") if callable(target) and hasattr(target, "__dict__") else None
    return found if isinstance(found, Declaration) else None

"""The dataclass codec: records to dictionaries of built-ins and arrays, and back.

A field whose type hint is a dataclass is converted too, also inside a union, a list or a tuple.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import cache, partial
from typing import Any, Union, get_args, get_origin, get_type_hints

from sm_ei.storage.migrations import State


def as_state(record: Any) -> State:
    """Encode a dataclass as a dictionary. Unlike ``dataclasses.asdict``, it copies no array."""
    state = {field.name: getattr(record, field.name) for field in fields(record)}
    for name in _find_nested_classes(type(record)):  # type: ignore[arg-type]
        state[name] = _map_items(_encode_nested, state[name])
    return state


def from_state[T](cls: type[T], state: State) -> T:
    """Decode the output of ``as_state``. A field that ``state`` lacks takes its default."""
    nested = {
        name: _map_items(partial(_decode_nested, nested_class), state[name])
        for name, nested_class in _find_nested_classes(cls).items()  # type: ignore[arg-type]
        if name in state
    }
    return cls(**state | nested)


def _encode_nested(value: object) -> object:
    return as_state(value) if is_dataclass(value) else value


def _decode_nested(cls: type, value: Any) -> object:
    return from_state(cls, value) if isinstance(value, dict) else value


def _map_items(convert: Callable[[Any], object], value: object) -> object:
    """Apply ``convert`` to ``value``, or to each item if it is a list or a tuple."""
    if isinstance(value, list | tuple):
        items = [_map_items(convert, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return convert(value)


@cache
def _find_nested_classes(cls: Any) -> dict[str, type]:
    """Map each field of ``cls`` whose type hint names a dataclass to that dataclass."""
    hints = get_type_hints(cls)
    return {
        field.name: nested_class
        for field in fields(cls)
        for nested_class in _list_dataclasses(hints[field.name])
    }


def _list_dataclasses(hint: object) -> list[type]:
    if get_origin(hint) in (Union, list, tuple, Sequence):
        return [cls for argument in get_args(hint) for cls in _list_dataclasses(argument)]
    return [hint] if isinstance(hint, type) and is_dataclass(hint) else []

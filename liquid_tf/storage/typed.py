"""Makes dataclasses of parsed JSON, and holds each value to its field's annotation."""

from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin


def typed(kind: Any, value: Any, where: str) -> Any:
    """Raises ValueError, which says `where`. Keys that a dataclass lacks are passed over."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        assert arguments[1:] == (NoneType,)
        return None if value is None else typed(arguments[0], value, where)
    if origin in (list, tuple) and isinstance(value, list):
        return origin(typed(arguments[0], item, where) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: typed(arguments[1], value[key], where) for key in sorted(value)}
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        given = (field for field in fields(kind) if field.name in value)
        own = {field.name: typed(field.type, value[field.name], field.name) for field in given}
        try:
            return kind(**own)
        except TypeError:
            raise ValueError(f"{where} lacks a key") from None
    if type(value) is not kind:
        raise ValueError(f"{where} holds {value!r:.40}")
    return value

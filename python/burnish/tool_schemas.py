"""A function's JSON schema, from its type hints and its docstring, as Transformers writes it."""

import inspect
import json
import re
import types
import typing
from collections.abc import Callable
from typing import Any

from .errors import InputError

_TYPES: dict[Any, str] = {int: "integer", float: "number", str: "string", bool: "boolean", type(None): "null"}
_SECTION = re.compile(r"^\s*(Args|Returns|Raises):", re.MULTILINE)
_ARGUMENT = re.compile(r"^\s*(\w+)\s*(?:\([^)]*\))?:", re.MULTILINE)
_CHOICES = re.compile(r"\(choices:\s*(.*?)\)\s*$", re.IGNORECASE)


def _of_union(members: tuple[Any, ...]) -> dict[str, Any]:
    schemas = [_of_type(member) for member in members if member is not type(None)]
    if len(schemas) == 1:
        schema = schemas[0]
    elif all(isinstance(one.get("type"), str) and len(one) == 1 for one in schemas):
        schema = {"type": sorted(one["type"] for one in schemas)}
    else:
        schema = {"anyOf": schemas}
    return schema | ({"nullable": True} if type(None) in members else {})


def _of_type(hint: Any) -> dict[str, Any]:
    origin, members = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any:
        return {}
    if origin in (typing.Union, types.UnionType):
        return _of_union(members)
    if origin is typing.Literal:
        names = list(dict.fromkeys(_TYPES[type(value)] for value in members))
        return {"type": names[0] if len(names) == 1 else names, "enum": list(members)}
    if origin is list:
        return {"type": "array"} | ({"items": _of_type(members[0])} if members else {})
    if origin is tuple:
        return {"type": "array"} | ({"prefixItems": list(map(_of_type, members))} if members else {})
    if origin is dict and members:
        return {"type": "object", "additionalProperties": _of_type(members[1])}
    return {"type": _TYPES.get(hint, "object")}


def _parts(pattern: re.Pattern[str], text: str) -> tuple[str, dict[str, str]]:
    """The text before the first heading, and the text under each."""
    first, *rest = pattern.split(text)
    return first.strip(), {name: body.strip() for name, body in zip(rest[::2], rest[1::2], strict=True)}


def tool_schema(function: Callable[..., Any]) -> dict[str, Any]:
    if not inspect.isroutine(function):
        raise InputError(
            f"tools: {function!r:.80} is no function. Give functions, with type hints and docstrings"
        )
    name, hints = function.__name__, typing.get_type_hints(function)
    description, sections = _parts(_SECTION, inspect.getdoc(function) or "")
    if not description:
        raise InputError(f"tools: {name} has no docstring. The model is shown it, so say what the tool does")
    described = _parts(_ARGUMENT, sections.get("Args", ""))[1]
    parameters = inspect.signature(function).parameters
    properties = {}
    for argument in parameters:
        if argument not in hints:
            raise InputError(f"tools: {name} has no type hint for {argument}. Add one")
        if argument not in described:
            raise InputError(
                f"tools: the docstring of {name} lacks a line '{argument}: ...' under 'Args:'. Add it"
            )
        properties[argument] = _of_type(hints[argument])
        words = re.sub(r"\s*\n\s*", " ", described[argument])
        if choices := _CHOICES.search(words):
            properties[argument]["enum"] = json.loads(choices[1])
            words = words[: choices.start()].strip()
        properties[argument]["description"] = words
    schema: dict[str, Any] = {"type": "object", "properties": properties}
    if required := [own.name for own in parameters.values() if own.default is own.empty]:
        schema["required"] = required
    whole = {"name": name, "description": description, "parameters": schema}
    if "return" in hints:
        whole["return"] = _of_type(hints["return"]) | (
            {"description": sections["Returns"]} if "Returns" in sections else {}
        )
    return {"type": "function", "function": whole}

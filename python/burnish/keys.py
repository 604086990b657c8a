"""Python's values as the core takes them: JSON, and keys of the command's config."""

import enum
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from .errors import InputError


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's
        return value.tolist()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a value of type {type(value).__name__} is not text, a number, a list or a dict")


def to_json(value: object, where: str) -> str:
    try:
        text = json.dumps(value, default=_plain, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
        text.encode()
    except UnicodeEncodeError:
        raise InputError(
            f"{where}: it has half of a surrogate pair, which is not UTF-8. Correct it"
        ) from None
    except ValueError:
        raise InputError(f"{where}: NaN, infinity and a value that holds itself are not taken") from None
    except (TypeError, RecursionError) as error:
        raise InputError(f"{where}: {error}") from None
    return text


class Keys:
    """The core checks each value, and its error names the argument that the value came from."""

    def __init__(self, owner: str, values: Mapping[str, object] | None = None) -> None:
        self._owner = owner
        self._entries: dict[str, tuple[Any, str]] = {}
        for key, value in (values or {}).items():
            self.set(key, value)

    def set(self, key: str, value: object, argument: str = "") -> None:
        where = f"{self._owner}'s {argument}" if argument else self._owner
        self._entries[key] = (json.loads(to_json(value, where)), where)

    def take(self, source: object, arguments: Mapping[str, str]) -> None:
        """Sets each key to the attribute of `source` that `arguments` names for it."""
        for key, argument in arguments.items():
            self.set(key, getattr(source, argument), argument)

    def values(self) -> dict[str, Any]:
        return {key: value for key, (value, _) in self._entries.items()}

    def json(self) -> str:
        return json.dumps(self._entries)

"""Arguments that Burnish does not act on: those that mean nothing here, and those that it lacks."""

import copy
import dataclasses
import difflib
import enum
import numbers
from collections.abc import Iterable, Mapping, Sized
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from .errors import InputError, UnsupportedError

REFERENCE = "docs/reference/python.md"


class Others:
    """The arguments that a call takes besides those of its signature. Names are parted by spaces.

    `used` have an effect, and `idle` none; an idle name may end in *. `lacking` maps names to a sentence or
    two that say what is missing and what to use. Those are taken only as None, False, 0 or empty, or as their
    value in `only`.
    """

    def __init__(
        self,
        *,
        used: str = "",
        idle: str = "",
        lacking: Mapping[str, str] | None = None,
        only: Mapping[str, object] | None = None,
    ) -> None:
        self.used = used.split()
        self.idle = idle.split()
        self.lacking = {name: advice for names, advice in (lacking or {}).items() for name in names.split()}
        self.only = dict(only or {})

    def __add__(self, more: "Others") -> "Others":
        return Others(
            used=" ".join(self.used + more.used),
            idle=" ".join(self.idle + more.idle),
            lacking=self.lacking | more.lacking,
            only=self.only | more.only,
        )

    def has(self, name: str) -> bool:
        """Whether it is idle or lacking."""
        return name in self.lacking or any(fnmatchcase(name, idle) for idle in self.idle)

    def check(self, owner: str, arguments: Mapping[str, object], known: Iterable[str] = ()) -> None:
        """Of those that are left once the used ones are taken. A misspelling may also be of `known`."""
        for name, value in arguments.items():
            if not self.has(name):
                nearest = difflib.get_close_matches(name, {*known, *self.used, *self.idle} - {name}, 1)
                hint = f"Did you mean {nearest[0]!r}?" if nearest else f"{REFERENCE} lists those that it has"
                raise TypeError(f"{owner} has no argument {name!r}. {hint}")
            is_taken = value in (None, self.only[name]) if name in self.only else _is_off(value)
            if name in self.lacking and not is_taken:
                refuse(owner, name, value, self.lacking[name])


def _is_off(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_off, value))
    return value is None or (len(value) == 0 if isinstance(value, Sized) else value == 0)


def _shown(value: object) -> str:
    """An object's address tells nobody anything."""
    text = repr(value)
    if " at 0x" in text or "\n" in text:
        return str(getattr(value, "__name__", f"{type(value).__name__}(...)"))
    return text if len(text) <= 80 else text[:77] + "..."


def refuse(owner: str, name: str, value: object, advice: str) -> Any:
    """`advice` says what is missing, and what to use."""
    raise UnsupportedError(f"{owner}: {name}={_shown(value)} is not supported. {advice}")


def choose(owner: str, name: str, value: object, choices: Mapping[Any, Any], advice: str = "") -> Any:
    for choice, meaning in choices.items():
        if value == choice:
            return meaning
    return refuse(
        owner, name, value, f"Choose from {', '.join(map(repr, choices))}. {advice}".removesuffix(". ")
    )


def whole_number(owner: str, name: str, value: object, least: int = 1) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not least <= float(value) < 2**63
        or value % 1
    ):
        raise InputError(f"{owner}: {name} is {value!r:.80}. Give a whole number, {least} or more")
    return int(float(value))


def require_ours(owner: str, name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        found = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        raise TypeError(
            f"{owner}: {name} is a {found}. Give Burnish's own {kind.__name__}, by its import from burnish"
        )


@dataclasses.dataclass(init=False)
class Config:
    """Its fields are the arguments that have an effect. Any other is checked when given or assigned."""

    _others: ClassVar[Others] = Others()
    _old_names: ClassVar[Mapping[str, str]] = {}

    def __init__(self, **arguments: Any) -> None:
        vars(self)["_given"] = set()
        for name, value in arguments.items():
            new = self._old_names.get(name)
            if new is not None and new in arguments:
                if value not in (None, arguments[new]):
                    raise InputError(f"{type(self).__name__}: {name} is the old name of {new}. Give only one")
                continue
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        name = self._old_names.get(name, name)
        if name not in self.__dataclass_fields__:
            known = [field.name for field in dataclasses.fields(self)]
            self._others.check(type(self).__name__, {name: value}, known)
        vars(self)[name] = value.value if isinstance(value, enum.Enum) else value
        vars(self)["_given"] = self.given | {name}

    def __getattr__(self, name: str) -> Any:
        if name in self._old_names:
            return getattr(self, self._old_names[name])
        if self._others.has(name):
            return self._others.only.get(name)
        raise AttributeError(f"{type(self).__name__} has no {name!r}")

    @property
    def given(self) -> frozenset[str]:
        """The names that were set, and not left to their defaults."""
        return frozenset(vars(self).get("_given", ()))

    def take_own(self, arguments: dict[str, Any]) -> None:
        """Moves in those of a trainer's arguments that are its own, as older TRL took them there."""
        for name in [name for name in arguments if hasattr(self, name)]:
            if (value := arguments.pop(name)) is not None:
                setattr(self, name, value)

    def to_dict(self) -> dict[str, Any]:
        return {field.name: copy.copy(getattr(self, field.name)) for field in dataclasses.fields(self)}

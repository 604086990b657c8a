"""The command's built-in rewards, as functions for `reward_funcs`. docs/grpo.md says how each scores."""

from collections.abc import Sequence
from typing import Any

from . import _native
from .errors import InputError
from .keys import to_json

GSM8K_INSTRUCTION = _native.GSM8K_INSTRUCTION


class BuiltIn:
    def __init__(self, kind: str, name: str | None = None, column: str = "answer", **options: Any) -> None:
        self.__name__ = name or kind
        self._kind, self._column, self._options = kind, column, options
        self._core = _native.Reward(to_json({"type": kind, **options}, kind))
        self.right_at = self._core.right_at

    def using(self, **options: Any) -> "BuiltIn":
        """With other keys, as in `exact_match.using(ignore_case=True, column="solution")`."""
        return BuiltIn(
            self._kind, **{"name": self.__name__, "column": self._column, **self._options, **options}
        )

    def __call__(
        self,
        completions: Sequence[Any],
        completion_ids: Sequence[Sequence[int]] | None = None,
        **columns: Any,
    ) -> list[float]:
        if self._core.needs_answer and self._column not in columns:
            raise InputError(
                f"{self.__name__} reads the column {self._column!r}, which the rows lack. "
                f"Name another, as in {self._kind}.using(column=NAME)"
            )
        answers = columns[self._column] if self._core.needs_answer else [None] * len(completions)
        texts = [one if isinstance(one, str) else one[-1]["content"] for one in completions]
        return [
            self._core.score(text, ids, to_json(answer, self._column))
            for text, ids, answer in zip(texts, completion_ids or [[]] * len(texts), answers, strict=True)
        ]


match_format_exactly = BuiltIn("match_format_exactly")
match_format_approximately = BuiltIn("match_format_approximately")
check_answer = BuiltIn("check_answer")
check_numbers = BuiltIn("check_numbers")
gsm8k = (match_format_exactly, match_format_approximately, check_answer, check_numbers)
exact_match = BuiltIn("exact_match")
numeric_match = BuiltIn("numeric_match")
json_match = BuiltIn("json_match")
valid_json = BuiltIn("valid_json")


def regex(pattern: str, **options: Any) -> BuiltIn:
    return BuiltIn("regex", pattern=pattern, **options)


def length(**options: Any) -> BuiltIn:
    """Takes `min`, `max` and `unit`."""
    return BuiltIn("length", **options)

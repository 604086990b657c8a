"""A function's schema against Transformers', since the model is shown its text."""

import json
from typing import Any, Literal, Optional

import pytest
from burnish.tool_schemas import tool_schema
from transformers.utils import get_json_schema


def plain():
    """Takes nothing."""


def multiply(a: int, b: float = 2) -> int:
    """
    Multiplies two numbers.

    Exactly.

    Args:
        a: The first,
            on two lines: like this.
        b: The second.

    Returns:
        The product.

    Raises:
        ValueError: Never.
    """


def search(
    words: list[str],
    unit: Literal["c", "f"],
    kind: str,
    where: dict[str, int],
    either: int | str,
    nested: list[int] | str,
    span: tuple[int, float],
    anything: Any,
    limit: Optional[int] = None,  # noqa: UP045
) -> list[str] | None:
    """Searches.

    Args:
        words: Those.
        unit: That.
        kind: Which (choices: ["a", "b"])
        where: There.
        either: One.
        nested: Many.
        span: Two.
        anything: Else.
        limit: At most.
    """


@pytest.mark.parametrize("function", [plain, multiply, search])
def test_the_schema_is_transformers(function):
    assert json.dumps(tool_schema(function)) == json.dumps(get_json_schema(function))

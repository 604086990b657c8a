"""Unsloth's `to_sharegpt`: the columns of a table as conversations."""

import math
import re
import string
from typing import Any

import numpy as np

from .arguments import whole_number
from .errors import InputError
from .rows import Row, map_rows, read_rows


def _is_empty(cell: Any) -> bool:
    return cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell))


def _cell(row: Row, column: str, argument: str) -> Any:
    if column not in row:
        raise InputError(
            f"to_sharegpt: {argument} names the column {column!r}, and the rows have "
            f"{', '.join(map(repr, row))}. Name one of those"
        )
    return row[column]


class _MergedPrompt:
    """Text with a {column} for each cell. What stands in [[ ]] is left out where all its cells are empty."""

    def __init__(self, template: str) -> None:
        pieces = re.split(r"\[\[(.*?)\]\](?!\])", template, flags=re.DOTALL)  # the odd ones are optional
        try:
            self._pieces = [list(string.Formatter().parse(piece)) for piece in pieces]
        except ValueError as error:
            raise InputError(f"to_sharegpt: merged_prompt: {error}. Write a plain brace twice") from None
        for piece in self._pieces[1::2]:
            if all(column is None for _, column, _, _ in piece):
                raise InputError("to_sharegpt: merged_prompt has [[ ]] with no {column} in it. Add one")

    def of(self, row: Row) -> str:
        text = ""
        for index, piece in enumerate(self._pieces):
            cells = {
                column: _cell(row, column, "merged_prompt") for _, column, _, _ in piece if column is not None
            }
            if index % 2 == 1 and all(map(_is_empty, cells.values())):
                continue
            for literal, column, form, _ in piece:
                is_shown = column is not None and not _is_empty(cells[column])
                text += literal + (format(cells[column or ""], form or "") if is_shown else "")
        return text


def to_sharegpt(
    dataset: Any,
    merged_prompt: str = "",
    merged_column_name: str = "instruction",
    output_column_name: str = "output",
    remove_unused_columns: bool = True,
    conversation_extension: int = 1,
    random_state: int = 3407,
) -> Any:
    """Gives each row `conversations`: its own exchange, and `conversation_extension` - 1 drawn from all rows.

    The question is `merged_prompt`, or without one the column `merged_column_name`.
    """
    count = whole_number("to_sharegpt", "conversation_extension", conversation_extension)
    prompt = _MergedPrompt(merged_prompt) if merged_prompt else None

    def exchange(row: Row, index: int) -> list[dict[str, str]]:
        question = prompt.of(row) if prompt else _cell(row, merged_column_name, "merged_column_name")
        answer = _cell(row, output_column_name, "output_column_name")
        if _is_empty(question) or _is_empty(answer):
            raise InputError(
                f"to_sharegpt: dataset[{index}] has no question, or no answer. Filter such rows out"
            )
        return [{"from": "human", "value": str(question)}, {"from": "gpt", "value": str(answer)}]

    known: list[list[dict[str, str]]] = []
    if count > 1:
        if hasattr(dataset, "column_names") and not hasattr(dataset, "__len__"):
            raise InputError("to_sharegpt: conversation_extension draws on every row, so it takes no stream")
        known = [exchange(row, index) for index, row in enumerate(read_rows(dataset, "dataset"))]
    orders = [np.random.default_rng([random_state, turn]).permutation(len(known)) for turn in range(1, count)]

    def converted(row: Row, index: int) -> Row:
        turns = exchange(row, index) + [turn for order in orders for turn in known[order[index]]]
        return {**({} if remove_unused_columns else row), "conversations": turns}

    return map_rows(dataset, converted)

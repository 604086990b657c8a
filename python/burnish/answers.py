"""What reward functions are shown of a completion's ids."""

import json
from collections.abc import Sequence
from typing import Any

from .tokenizer import Tokenizer


class AnswerReader:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._core, self._template = tokenizer.as_it_is_now()

    def message(self, text: str, ids: Sequence[int]) -> dict[str, Any]:
        """Channels keep the reasoning and the calls out of the text, so those become its fields."""
        message = {"role": "assistant", "content": text}
        if not self._template.has_channels:
            return message
        return (
            dict(json.loads(self._template.parse_answer(self._core.decode(list(ids), False), "null")))
            | message
        )

"""Hands rows to the command's pipeline, and says in Python's terms what that finds."""

import collections
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from . import _native
from .arguments import whole_number
from .errors import InputError, warn
from .images import file_of, name_of, with_files
from .keys import Keys, to_json
from .rows import Row
from .tokenizer import Tokenizer

LONGEST_ROW = 2**20  # the most that data.max_length takes
_RESPONSES_NEED_TURNS = "assistant_only_loss needs conversations. For text, call train_on_responses_only"
# By the key that an error names: what Python's users should do instead.
_REMEDIES = {
    "model.tokenizer": "Give the trainer a processing_class",
    "data.prompt_column": "Or set dataset_text_field, or give a formatting_func",
    "data.text_column": "Set dataset_text_field, or give a formatting_func",
}


def row_length(owner: str, max_length: object) -> int:
    """For data.max_length, from a config's, which may be None."""
    if max_length is None:
        return LONGEST_ROW
    return min(whole_number(owner, "max_length", max_length, 2), LONGEST_ROW)


def bound_images(keys: Keys, tokenizer: Tokenizer | None) -> None:
    if tokenizer is not None and tokenizer.max_image_tokens is not None:
        keys.set("data.max_image_tokens", tokenizer.max_image_tokens, "max_image_tokens")


class Encoded(NamedTuple):
    ids: list[int]
    labels: list[int]  # none, for a prompt
    prompt_keys: list[int]  # hashes of the row's prompts, by which the core tells held-out rows from trained
    is_bad: bool  # as a rejected answer is
    images: list[str]  # by name


def _readable(value: object) -> object:
    """Metadata may be anything: a date, bytes, NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _readable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_readable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else {"python_type": type(value).__name__}


def _row_to_json(row: Row, where: str) -> str:
    try:
        return to_json(row, where)
    except InputError:
        return to_json(_readable(row), where)


class RowEncoder:
    def __init__(
        self, tokenizer: Tokenizer | None, keys: Keys, use: _native.RowUse = _native.RowUse.ANSWERS
    ) -> None:
        self._tokenizer = tokenizer
        self._template = None if tokenizer is None else tokenizer.chat_template
        core, chat = (None, None) if tokenizer is None else tokenizer.as_it_is_now()
        images = None if tokenizer is None else tokenizer.image_text().core
        self._takes_images = images is not None and images.are_taken
        bound_images(keys, tokenizer)
        self._core = _native.RowEncoder(core, chat, images, self._template is not None, keys.json(), use)
        self.cut_lengths: list[int] = []  # of the rows that were cut, before it

    def _json(self, row: Row, where: str) -> str:
        try:
            return _row_to_json(with_files(row) if self._takes_images else row, where)
        except InputError as error:
            raise InputError(f"{where}: {str(error).removeprefix(f'{where}: ')}") from None

    def encode(self, rows: Iterable[Row], name: str, as_prompts: bool = False) -> Iterator[list[Encoded]]:
        """Each row's examples. It has several if its turns' prompts differ, and none if it is left out."""
        remarks: collections.Counter[str] = collections.Counter()
        for index, row in enumerate(rows):
            where = f"{name}[{index}]"
            try:
                examples, keys, cut_from, own = self._core.encode(self._json(row, where), where, as_prompts)
            except InputError as error:
                if error.key == "data.train_on":
                    error.args = (f"{where}: {_RESPONSES_NEED_TURNS}",)
                elif error.key in _REMEDIES:
                    error.args = (f"{error}. {_REMEDIES[error.key]}",)
                raise
            remarks.update(own)
            if cut_from:
                self.cut_lengths.append(cut_from)
            yield [
                Encoded(ids, labels, keys, is_bad, [name_of(file_of(file)) for file in files])
                for ids, labels, is_bad, files in examples
            ]
        for remark, count in remarks.items():
            warn(f"{name}: in {count:,} rows, {remark}")

    def prompting(self) -> object:
        """The record of how the prompts were made, for the adapter."""
        return json.loads(self._core.prompting())

    def keep_template_as_trained(self) -> None:
        """The tokenizer's template then does by itself what the rows asked of it, and is saved so."""
        tokenizer, trained = self._tokenizer, self._core.template_as_trained()
        if tokenizer is None or trained is None or tokenizer.chat_template != self._template:
            return
        if tokenizer.chat_template is None:
            warn("the model has no chat template, so the tokenizer is given a plain one")
        tokenizer.adopt_template(trained)

"""Rows to ids and labels, by TRL's rules. Forms that TRL lacks, such as Alpaca's, go by the command's."""

import collections
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from .configs import SFTConfig
from .conversations import is_conversation, standard_messages
from .errors import InputError, warn
from .keys import to_json
from .rows import Row
from .tensors import token_ids
from .tokenizer import Tokenizer

IGNORED = -100


class Example(NamedTuple):
    ids: NDArray[np.int32]
    labels: NDArray[np.int32]  # not shifted

    @classmethod
    def of(cls, ids: Sequence[int], labels: Sequence[int] | None = None) -> "Example":
        tokens = np.array(ids, np.int32)
        return cls(tokens, tokens if labels is None else np.array(labels, np.int32))

    def part(self, kept: slice) -> "Example":
        return Example(self.ids[kept], self.labels[kept])

    def only_where(self, is_trained: Any) -> "Example":
        return Example(self.ids, np.where(is_trained, self.labels, IGNORED).astype(np.int32))

    def to_row(self) -> dict[str, list[int]]:
        return {"input_ids": self.ids.tolist(), "labels": self.labels.tolist()}


class Examples(Sequence[Any]):
    """`trainer.train_dataset`: each row's `input_ids` and `labels`, by row or by column."""

    column_names = ("input_ids", "labels")

    def __init__(self, examples: Iterable[Example]) -> None:
        self.examples = list(examples)

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return [example.to_row()[key] for example in self.examples]
        if isinstance(key, slice):
            return {name: Examples(self.examples[key])[name] for name in self.column_names}
        return self.examples[key].to_row()

    def select(self, indices: Iterable[int]) -> "Examples":
        return Examples(self.examples[index] for index in indices)

    def filter(self, function: Callable[[Row], Any], num_proc: int | None = None) -> "Examples":
        return Examples(example for example in self.examples if function(example.to_row()))

    def __repr__(self) -> str:
        return f"Examples({len(self):,} rows of input_ids and labels)"


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    differences = (i for i, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(one), len(other)))


def formatted(rows: Iterable[Row], formatting_func: Callable[[Any], Any]) -> Iterator[Row]:
    """TRL gives the function a row, and Unsloth a batch of columns. The first rows tell which it takes."""
    rows = iter(rows)
    first = list(itertools.islice(rows, 8))
    failure = None
    try:
        results = [formatting_func(row) for row in first]
        takes_rows = all(isinstance(result, str) or len(result) == 1 for result in results)
    except Exception as error:
        takes_rows, failure = False, error
    for row in itertools.chain(first, rows):
        try:
            texts = formatting_func(row if takes_rows else {name: [cell] for name, cell in row.items()})
        except Exception as error:
            raise failure or error from None
        if isinstance(texts, str) and not takes_rows:
            raise failure or InputError("formatting_func returns text for some rows, and lists for others")
        yield from ({"text": text} for text in (texts if isinstance(texts, list | tuple) else [texts]))


class Encoder:
    def __init__(self, tokenizer: Tokenizer | None, args: SFTConfig, text_field: str) -> None:
        self._own_tokenizer = tokenizer
        self._args = args
        self._text_field = text_field
        self._by_command: _native.RowEncoder | None = None
        self._remarks: collections.Counter[str] = collections.Counter()

    @property
    def _tokenizer(self) -> Tokenizer:
        if self._own_tokenizer is None:
            raise InputError(
                "text needs a tokenizer, and the model has none. Give the trainer a processing_class"
            )
        return self._own_tokenizer

    def encode_all(self, rows: Iterable[Row], name: str) -> Iterator[Example]:
        for index, row in enumerate(rows):
            try:
                yield self._encode(row)
            except InputError as error:
                raise type(error)(f"{name}[{index}]: {str(error).removeprefix('the row: ')}") from None
        for remark, count in self._remarks.items():
            warn(f"{name}: in {count:,} rows, {remark}")

    def _encode(self, row: Row) -> Example:
        if "input_ids" in row:
            return self._as_given(row)
        if "prompt" in row and "completion" in row and not self._names_text(row):
            return self._exchange(row)
        chats = [name for name in ("messages", "conversations") if is_conversation(row.get(name))]
        # Notebooks render conversations into a column of text, and leave the old column beside it.
        if self._text_field in row and (self._names_text(row) or chats != ["messages"]):
            return self._text(row[self._text_field])
        if self._text_field != "text" and not chats:
            raise InputError(
                f"it has no column {self._text_field!r}, only {', '.join(row)}. Set dataset_text_field"
            )
        return self._conversation(row, standard_messages(row[chats[0]])) if chats else self._other_form(row)

    def _names_text(self, row: Row) -> bool:
        return "dataset_text_field" in self._args.given and self._text_field in row

    def _as_given(self, row: Row) -> Example:
        ids = token_ids(row["input_ids"], "input_ids")
        masks = ["attention_mask", "assistant_masks"] + ["completion_mask"] * (
            self._args.completion_only_loss is not False
        )
        columns = {
            name: token_ids(row[name], name, IGNORED)
            for name in ("labels", *masks)
            if row.get(name) is not None
        }
        for name, values in columns.items():
            if len(values) != len(ids):
                raise InputError(f"it has {len(values)} {name} for {len(ids)} input_ids. Give one for each")
        example = Example.of(ids, columns.pop("labels", None))
        is_text = np.array(columns.pop("attention_mask", [1] * len(ids)), bool)
        for mask in columns.values():
            example = example.only_where(mask)
        return Example(example.ids[is_text], example.labels[is_text])

    def _ended(self, text: object) -> str:
        if not isinstance(text, str):
            raise InputError(f"expected text, found {text!r:.80}. Correct the row, or remove it")
        eos = self._tokenizer.eos_token or ""
        return text if text.endswith(eos) else text + eos

    def _text(self, text: object) -> Example:
        if self._args.assistant_only_loss:
            raise InputError(
                "assistant_only_loss needs conversations. For text, call train_on_responses_only"
            )
        if (self._args.dataset_kwargs or {}).get("add_special_tokens", True):
            return Example.of(self._tokenizer.ids_with_one_bos(self._ended(text)))
        return Example.of(self._tokenizer.ids_of(self._ended(text), False))

    def _chat_ids(self, row: Row, messages: list[dict[str, Any]], **options: Any) -> list[int]:
        tools = json.loads(row["tools"] or "null") if isinstance(row.get("tools"), str) else row.get("tools")
        options |= row.get("chat_template_kwargs") or {}
        return list(
            self._tokenizer.apply_chat_template(messages, tools or None, return_dict=False, **options)
        )

    def _conversation(self, row: Row, messages: list[dict[str, Any]]) -> Example:
        if self._args.assistant_only_loss:
            return self._other_form({"messages": messages, "tools": row.get("tools")})
        return Example.of(self._chat_ids(row, messages))

    def _exchange(self, row: Row) -> Example:
        prompt, completion = row["prompt"], row["completion"]
        if is_conversation(prompt):
            start = self._chat_ids(row, standard_messages(prompt), add_generation_prompt=True)
            example = self._conversation(row, standard_messages(prompt) + standard_messages(completion))
        else:
            start = self._tokenizer.ids_with_one_bos(prompt)
            example = Example.of(self._tokenizer.ids_with_one_bos(prompt + self._ended(completion)))
        if self._args.completion_only_loss is False:
            return example
        shared = shared_start(start, example.ids.tolist())
        return example.only_where(np.arange(len(example.ids)) >= shared)

    def _other_form(self, row: Row) -> Example:
        if self._by_command is None:
            trains_all = self._args.completion_only_loss is False and not self._args.assistant_only_loss
            self._by_command = _native.RowEncoder(
                self._tokenizer.core, self._tokenizer.chat_template, trains_all
            )
        try:
            ids, labels, remarks = self._by_command.encode(to_json(row, "the row"), "the row")
        except InputError as error:
            if "data.text_column" not in str(error):
                raise
            raise InputError(
                f"no form has the columns {', '.join(map(str, row))}. "
                "Set dataset_text_field, or give a formatting_func"
            ) from None
        self._remarks.update(set(remarks))
        return Example.of(ids, labels)

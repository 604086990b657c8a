"""A trainer's rows as ids and labels."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .images import images_column
from .rows import Row

IGNORED = -100


class Example(NamedTuple):
    ids: NDArray[np.int32]
    labels: NDArray[np.int32]  # not shifted
    row: int  # a row may have several examples
    prompt_keys: Sequence[int] = ()  # of the row as text; without them, the labels tell its prompt
    images: Sequence[str] = ()  # by name

    def part(self, kept: slice) -> "Example":
        return self._replace(ids=self.ids[kept], labels=self.labels[kept])

    def only_where(self, is_trained: Any) -> "Example":
        return self._replace(
            labels=np.where(is_trained, self.labels, IGNORED).astype(np.int32), prompt_keys=()
        )

    def to_row(self) -> dict[str, list[int]]:
        return {"input_ids": self.ids.tolist(), "labels": self.labels.tolist()}

    def to_line(self) -> dict[str, Any]:
        """For the core to read."""
        return self.to_row() | {"prompt_keys": list(self.prompt_keys)} | images_column(self.images)


def joined(examples: Sequence[Example]) -> Example:
    ids, labels, rows, keys, _ = zip(*examples, strict=True)
    return Example(
        np.concatenate(ids), np.concatenate(labels), rows[0], [*dict.fromkeys(itertools.chain(*keys))]
    )


class Examples(Sequence[Any]):
    """`trainer.train_dataset`: each example's `input_ids` and `labels`, by row or by column."""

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

    def by_row(self) -> list[list[Example]]:
        return [list(own) for _, own in itertools.groupby(self.examples, lambda example: example.row)]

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
    if first and "input_ids" in first[0]:  # TRL leaves such rows as they are
        yield from itertools.chain(first, rows)
        return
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

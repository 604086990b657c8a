"""Rows from a `datasets.Dataset`, a pandas frame, a list of dicts, a dict of columns, or a path."""

import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from . import _native
from .errors import InputError
from .listener import Listener
from .tensors import as_list

Row = Mapping[str, Any]


def load_rows(
    path: str | os.PathLike[str], name: str | None = None, split: str | None = None
) -> list[dict[str, Any]]:
    """Reads all that the command's `data=` does, hub names too, with no need of `datasets`."""
    with Listener() as listener:
        return list(json.loads(_native.read_rows(os.fspath(path), name, split, listener)))


def _rows_of_columns(columns: Mapping[str, Any], name: str) -> Iterable[Row]:
    if any(hasattr(column, "column_names") or hasattr(column, "iloc") for column in columns.values()):
        raise InputError(f"{name} has several parts: {', '.join(columns)}. Choose one, as in {name}['train']")
    lengths = {
        key: len(cells) if hasattr(cells, "__len__") and not isinstance(cells, str) else -1
        for key, cells in columns.items()
    }
    if len(set(lengths.values())) > 1 or -1 in lengths.values():
        raise InputError(
            f"{name} is a dict, so its values must be columns of one length. For one row, give a list"
        )
    return (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))


def are_named_sets(dataset: Any) -> bool:
    """Whether a dict holds data sets, and not columns."""

    def is_dataset(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return len(value) > 0 and isinstance(value[0], Mapping)
        return isinstance(value, str | os.PathLike | Mapping) or any(
            hasattr(value, name) for name in ("column_names", "columns")
        )

    return isinstance(dataset, Mapping) and len(dataset) > 0 and all(map(is_dataset, dataset.values()))


def for_each_set(dataset: Any, name: str, function: Callable[[Any, str], Any]) -> Any:
    """`function` of the data set and its name for messages; or, for named sets, a dict of that."""
    if not are_named_sets(dataset):
        return function(dataset, name)
    return {str(key): function(rows, f"{name}[{key!r}]") for key, rows in dataset.items()}


def map_rows(dataset: Any, function: Callable[[Row, int], Row]) -> Any:
    """Each row becomes `function` of it and its index. A `Dataset` or a frame stays one."""
    if hasattr(dataset, "column_names"):
        return dataset.map(function, with_indices=True, remove_columns=dataset.column_names)
    rows = [function(row, index) for index, row in enumerate(read_rows(dataset, "dataset"))]
    return type(dataset)(rows, index=dataset.index) if hasattr(dataset, "iloc") else rows


def source_names(dataset: Any) -> list[str]:
    """For the model card, where it can be told: a path, or what `datasets` remembers."""
    if isinstance(dataset, str | os.PathLike):
        return [os.fspath(dataset)]
    info = getattr(dataset, "info", None)
    if files := getattr(info, "download_checksums", None):
        on_hub = (re.match("hf://datasets/[^/]+/[^/@]+", file) for file in files)
        if names := [match[0] for match in on_hub if match]:
            return list(dict.fromkeys(names))
    name = getattr(info, "dataset_name", None)
    return [name] if name and name not in ("json", "csv", "parquet", "text", "arrow", "generator") else []


def read_rows(dataset: Any, name: str, most_if_endless: int | None = None) -> Iterator[Row]:
    rows: Iterable[Any]
    if isinstance(dataset, str | os.PathLike):
        rows = load_rows(dataset)
    elif hasattr(dataset, "iloc") and hasattr(dataset, "columns"):
        records = dataset.astype(object).where(dataset.notna(), None).to_dict("records")
        rows = ({key: as_list(cell) for key, cell in row.items()} for row in records)
    elif isinstance(dataset, Mapping):
        rows = _rows_of_columns(dataset, name)
    elif isinstance(dataset, Iterable) or hasattr(dataset, "__getitem__"):
        rows = dataset if hasattr(dataset, "__len__") else itertools.islice(dataset, most_if_endless)
    else:
        raise InputError(
            f"{name} is {dataset!r:.80}. Give a Dataset, a pandas frame, a list of dicts or a path"
        )
    index = -1
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InputError(f"{name}[{index}] is {row!r:.80}. Give a dict, such as {{'text': ...}}")
        yield row
    if index < 0:
        raise InputError(f"{name} has no rows")

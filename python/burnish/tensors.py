"""Ids as NumPy arrays, with the few methods of PyTorch's that scripts call on them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .devices import note_gpu_request
from .errors import InputError


class _Size(int):
    """NumPy's `size` is a number, and PyTorch's a method."""

    shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


class Tensor(np.ndarray[Any, np.dtype[np.int64]]):
    """It stays on the host, whatever `to` is told."""

    @classmethod
    def of(cls, values: object) -> "Tensor":
        return np.asarray(values, dtype=np.int64).view(cls)

    def to(self, *places: object, device: object = None, **options: object) -> "Tensor":
        if any(str(place).startswith("cuda") for place in (*places, device)):
            note_gpu_request()
        return self

    def cuda(self, device: object = None) -> "Tensor":
        return self.to("cuda")

    def cpu(self) -> "Tensor":
        return self

    detach = long = cpu

    def clone(self) -> "Tensor":
        return self.copy()

    def numpy(self) -> NDArray[np.int64]:
        return np.asarray(self)

    def unsqueeze(self, dim: int) -> "Tensor":
        return Tensor.of(np.expand_dims(self, dim))

    # Where PyTorch and NumPy differ, these tell them apart by the arguments: NumPy's functions give others.
    def repeat(self, *counts: Any, **axis: Any) -> Any:
        if axis or 0 in np.ravel(counts):
            return super().repeat(*counts, **axis)
        return Tensor.of(np.tile(self.numpy(), np.ravel(counts)))

    def transpose(self, *axes: Any) -> Any:
        return self.swapaxes(*axes) if len(axes) == 2 else super().transpose(*axes)

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.numpy().size

    @property
    def size(self) -> Any:
        size = _Size(self.numel())
        size.shape = self.shape
        return size

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array.view(Tensor)


class BatchEncoding(dict[str, Any]):
    """`input_ids` and `attention_mask`, as keys and as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def to(self, *places: object, **options: object) -> "BatchEncoding":
        Tensor.of([]).to(*places, **options)
        return self


class _AlsoEncoding:
    """`apply_chat_template` gives ids in Transformers 4, and an encoding in 5. This serves as either."""

    encoding: BatchEncoding

    def keys(self) -> Any:
        return self.encoding.keys()

    def items(self) -> Any:
        return self.encoding.items()

    def __getitem__(self, key: Any) -> Any:
        return self.encoding[key] if isinstance(key, str) else self.encoding.input_ids[key]

    @property
    def input_ids(self) -> Any:
        return self.encoding.input_ids

    @property
    def attention_mask(self) -> Any:
        return self.encoding.attention_mask


class _ChatList(_AlsoEncoding, list[Any]):
    def __getitem__(self, key: Any) -> Any:
        return self.encoding[key] if isinstance(key, str) else list.__getitem__(self, key)


class _ChatTensor(_AlsoEncoding, Tensor):
    def __array_finalize__(self, source: object) -> None:
        if not hasattr(self, "encoding"):  # an array that was made from one
            ids = Tensor.of(self) if self.dtype == np.int64 else np.asarray(self)
            self.encoding = BatchEncoding(
                input_ids=ids, attention_mask=np.ones(self.shape, np.int64).view(Tensor)
            )

    def __repr__(self) -> str:
        return repr(self.input_ids)


def ids_and_encoding(encoding: BatchEncoding) -> Any:
    ids = encoding.input_ids
    both = ids.view(_ChatTensor) if isinstance(ids, Tensor) else _ChatList(ids)
    both.encoding = encoding
    return both


def as_list(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def as_many(value: Any) -> list[Any]:
    """For an argument that may be None, one value or several."""
    value = as_list(value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def token_ids(values: Any, where: str, least: int = 0) -> list[int]:
    """One flat list, from any array or sequence."""
    try:
        ids = np.asarray(as_list(values))
    except ValueError:
        ids = np.asarray(None)
    if ids.ndim != 1 or (ids.size > 0 and ids.dtype.kind not in "iu"):
        raise InputError(f"{where}: expected one list of token ids, found {values!r:.80}")
    if ids.size > 0 and not least <= ids.min() <= ids.max() < 2**31:
        wrong = ids.min() if ids.min() < least else ids.max()
        raise InputError(
            f"{where}: {wrong} is not a token id. Remove it, or put the pad token's in its place"
        )
    return list(ids.tolist())

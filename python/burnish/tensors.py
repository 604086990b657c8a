"""Ids and logits as NumPy arrays, with the few methods of PyTorch's that scripts call on them."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .devices import note_gpu_request
from .errors import InputError


class _Size(int):
    """NumPy's `size` is a number, and PyTorch's a method."""

    shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


class ValuesAndIndices(NamedTuple):
    values: Any
    indices: Any


def _also_by_dim(name: str) -> Any:
    """NumPy's method, which then also takes PyTorch's names for its arguments."""
    spellings = {"dim": "axis", "keepdim": "keepdims"}

    def method(self: "Tensor", *axis: Any, **options: Any) -> Any:
        named = {spellings.get(key, key): value for key, value in options.items()}
        return getattr(np.ndarray, name)(self, *axis, **named)

    return method


def _with_indices(name: str) -> Any:
    """Along a dimension, PyTorch's max and min also tell where. Ids do so only if `dim` is named."""

    def method(self: "Tensor", *axis: Any, **options: Any) -> Any:
        values = _also_by_dim(name)(self, *axis, **options)
        if "dim" in options or (axis and self.dtype.kind == "f"):
            return ValuesAndIndices(values, _also_by_dim(f"arg{name}")(self, *axis, **options))
        return values

    return method


class Tensor(np.ndarray[Any, np.dtype[Any]]):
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

    detach = contiguous = cpu

    def long(self) -> "Tensor":
        return Tensor.of(self)

    def float(self) -> "Tensor":
        return np.asarray(self, np.float32).view(Tensor)

    def clone(self) -> "Tensor":
        return self.copy()

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self)

    def unsqueeze(self, dim: int) -> "Tensor":
        return np.expand_dims(self.numpy(), dim).view(Tensor)

    # Where PyTorch and NumPy differ, these tell them apart by the arguments: NumPy's functions give others.
    def repeat(self, *counts: Any, **axis: Any) -> Any:
        if axis or 0 in np.ravel(counts):
            return super().repeat(*counts, **axis)
        return np.tile(self.numpy(), np.ravel(counts)).view(Tensor)

    def transpose(self, *axes: Any) -> Any:
        return self.swapaxes(*axes) if len(axes) == 2 else super().transpose(*axes)

    def view(self, *shape: Any, **types: Any) -> Any:
        is_shape = shape and isinstance(shape[0], int | tuple)
        return self.reshape(*shape) if is_shape else super().view(*shape, **types)

    argmax, argmin, sum, mean, squeeze = map(_also_by_dim, ("argmax", "argmin", "sum", "mean", "squeeze"))
    max, min = map(_with_indices, ("max", "min"))

    def exp(self) -> Any:
        return np.exp(self)

    def log(self) -> Any:
        return np.log(self)

    def log_softmax(self, dim: int) -> Any:
        shifted = self - self.numpy().max(dim, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))

    def softmax(self, dim: int) -> Any:
        return np.exp(self.log_softmax(dim))

    def gather(self, dim: int, index: Any) -> "Tensor":
        return np.take_along_axis(self.numpy(), np.asarray(index), dim).view(Tensor)

    def topk(self, k: int, dim: int = -1) -> ValuesAndIndices:
        order = np.argsort(-self.numpy(), dim, kind="stable").take(range(k), dim)
        return ValuesAndIndices(self.gather(dim, order), Tensor.of(order))

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        """A script that has PyTorch may hand these to its functions, as in `torch.softmax(logits, -1)`."""

        def converted(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(converted, value))
            return sys.modules["torch"].from_numpy(value.numpy()) if isinstance(value, Tensor) else value

        return function(*converted(args), **{key: converted(own) for key, own in (kwargs or {}).items()})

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

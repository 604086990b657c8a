"""`compute_metrics` and `preprocess_logits_for_metrics`, as Transformers calls them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import ranks
from .arguments import whole_number
from .configs import TrainingArguments
from .errors import InputError
from .examples import IGNORED, Example
from .images import PixelValues
from .logits import logits_of, require_room
from .model_state import ModelState
from .tensors import Tensor
from .tokenizer import Tokenizer


class EvalPrediction(NamedTuple):
    predictions: Any  # [rows, positions, vocabulary], unless preprocessed. Position i predicts label i + 1
    label_ids: NDArray[np.int64]  # [rows, positions]


class PredictionOutput(NamedTuple):
    predictions: Any
    label_ids: NDArray[np.int64]
    metrics: dict[str, float]


def _stacked(batches: Sequence[Any]) -> Any:
    """Batches differ in their positions, and are padded with -100. Tuples are stacked by their parts."""
    if isinstance(batches[0], tuple | list):
        return tuple(map(_stacked, zip(*batches, strict=True)))
    arrays = [np.atleast_1d(np.asarray(batch)) for batch in batches]
    if len({array.shape[1:] for array in arrays}) == 1:
        return np.concatenate(arrays)
    shape = (sum(map(len, arrays)), max(array.shape[1] for array in arrays), *arrays[0].shape[2:])
    whole, first = np.full(shape, 0 if arrays[0].dtype == bool else IGNORED, arrays[0].dtype), 0
    for array in arrays:
        whole[first : first + len(array), : array.shape[1]] = array
        first += len(array)
    return whole


class Predictor:
    def __init__(
        self,
        model: ModelState,
        args: TrainingArguments,
        preprocess: Callable[[Tensor, Tensor], Any] | None,
        examples: Sequence[Example],
        tokenizer: Tokenizer | None,
    ) -> None:
        self._max_image_tokens = None if tokenizer is None else tokenizer.max_image_tokens
        self._model, self._args, self._preprocess = model, args, preprocess
        size = whole_number(
            type(args).__name__, "per_device_eval_batch_size", args.per_device_eval_batch_size
        )
        examples = ranks.on_leader("evaluate", lambda: examples)
        self._batches = [examples[first : first + size] for first in range(0, len(examples), size)]

    def _of_batch(self, batch: Sequence[Example]) -> EvalPrediction:
        ids = _stacked([example.ids[None] for example in batch])
        labels = _stacked([example.labels[None].astype(np.int64) for example in batch])
        logits = logits_of(
            self._model,
            ids,
            ids != IGNORED,
            PixelValues([example.images for example in batch], self._max_image_tokens),
        )
        reduced = logits if self._preprocess is None else self._preprocess(logits, Tensor.of(labels))
        return EvalPrediction(reduced, labels)

    def predictions(self) -> EvalPrediction:
        """The ranks share the batches, unless whole logits would have to pass between them."""
        batches = self._batches
        if self._preprocess is None:
            longest = max(len(example.ids) for batch in batches for example in batch)
            remedy = "Give preprocess_logits_for_metrics, such as lambda logits, labels: logits.argmax(-1)"
            require_room(self._model, 2 * longest * sum(map(len, batches)), remedy)
        with ranks.alone(self._preprocess is None):
            found = ranks.divided("evaluate", None, batches, lambda _, own: list(map(self._of_batch, own)))
        return EvalPrediction(*_stacked(found))

    def metrics(self, compute: Callable[..., Any], found: EvalPrediction | None = None) -> dict[str, float]:
        """Rank 0 computes them for all."""

        def by_batch() -> Any:
            results = [
                compute(self._of_batch(batch), compute_result=batch is self._batches[-1])
                for batch in self._batches
            ]
            return results[-1]

        if self._args.batch_eval_metrics:
            return ranks.on_leader("compute_metrics", lambda: _numbers(by_batch()))
        if found is None and self._preprocess is not None:
            found = self.predictions()
        return ranks.on_leader("compute_metrics", lambda: _numbers(compute(found or self.predictions())))


def _numbers(result: Any) -> dict[str, Any]:
    if not isinstance(result, Mapping):
        raise InputError(
            f"compute_metrics returned {result!r:.80}. Return a dict, such as {{'accuracy': 0.9}}"
        )
    return {
        str(name).removeprefix("eval_"): value.tolist() if hasattr(value, "tolist") else value
        for name, value in result.items()
    }

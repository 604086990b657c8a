"""Calling a model for its logits, as in Transformers. No gradient is kept."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from .arguments import Others, whole_number
from .errors import InputError, ResourceError
from .examples import IGNORED
from .images import PixelValues, located
from .listener import Listener
from .model_state import ModelState
from .tensors import BatchEncoding, Tensor, as_list, token_ids

_INNER = "A model takes ids and gives logits. For what lies between, load its export in Transformers"
FORWARD = Others(
    idle="use_cache return_dict token_type_ids",
    lacking={
        "output_attentions output_hidden_states inputs_embeds": _INNER,
        "position_ids cache_position": "Positions count the tokens that attention_mask keeps. Leave it out",
        "past_key_values": "No KV cache is kept between calls. Give the whole sequence, or use generate",
    },
)


class CausalLMOutput(BatchEncoding):
    """`logits`, and before them `loss` if labels were given: by name, or by place."""

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else tuple(self.values())[key]

    @property
    def loss(self) -> Any:
        return self.get("loss")


def require_room(model: ModelState, positions: int, remedy: str) -> None:
    needed, free = 4 * positions * model.facts["vocabulary"], _native.available_memory()
    if needed > free:
        raise ResourceError(
            f"the logits of {positions:,} positions take {needed / 2**30:,.1f} GiB, "
            f"and {free / 2**30:,.1f} GiB is free. {remedy}"
        )


def logits_of(
    model: ModelState, ids: NDArray[Any], is_kept: NDArray[np.bool_], pixels: PixelValues, last: int = 0
) -> Tensor:
    """[rows, positions, vocabulary], or only the `last` positions. Those that are not kept are zero."""
    is_wanted = is_kept[:, -last:]
    count = int(is_wanted.sum())
    # Padded, they are held twice for a moment.
    held = count if count == is_wanted.size else count + is_wanted.size
    require_room(model, held, "Give fewer rows at once")
    found = np.empty((count, model.facts["vocabulary"]), np.float32)
    rows = [
        ((row[kept].tolist(), located(images)), int(wanted.sum()))
        for row, kept, wanted, images in zip(ids, is_kept, is_wanted, pixels.rows, strict=True)
    ]
    with Listener() as listener:
        model.core.logits(rows, pixels.max_image_tokens, found, model.uses_adapter, listener)
    if count == is_wanted.size:
        return found.reshape(*is_wanted.shape, -1).view(Tensor)
    padded = np.zeros((*is_wanted.shape, found.shape[1]), np.float32)
    padded[is_wanted] = found
    return padded.view(Tensor)


def _matrix(values: Any, name: str, least: int = 0) -> NDArray[np.int64]:
    rows = as_list(values)
    if not isinstance(rows, Sequence) or isinstance(rows, str) or not rows:
        raise InputError(
            f"the model takes {name} as in model(**tokenizer(text, return_tensors='pt')), not {values!r:.80}"
        )
    rows = [rows] if isinstance(as_list(rows[0]), int) else rows
    rows = [token_ids(row, f"the model's {name}", least) for row in rows]
    if len(set(map(len, rows))) > 1 or not rows[0]:
        raise InputError(
            f"the model's {name} are empty, or of different lengths. Give the tokenizer padding=True"
        )
    return np.array(rows, np.int64)


def _mean_loss(logits: Tensor, labels: NDArray[np.int64], is_kept: NDArray[np.bool_]) -> Tensor:
    """Each kept position predicts the label of the next that is kept. Padding never counts."""
    if labels.max() >= logits.shape[-1]:
        raise InputError(f"the model's labels have {labels.max()}, which is outside its vocabulary")
    losses = []
    for row, own, kept in zip(logits, labels, is_kept, strict=True):
        places = np.flatnonzero(kept)
        for place, label in zip(places[:-1], own[places[1:]], strict=True):
            if label != IGNORED:
                losses.append(-row[place].log_softmax(-1)[label])
    return np.asarray(np.mean(losses, dtype=np.float64) if losses else np.nan, np.float32).view(Tensor)


def forward(
    model: ModelState,
    input_ids: Any = None,
    attention_mask: Any = None,
    *,
    pixel_values: Any = None,
    labels: Any = None,
    logits_to_keep: int = 0,
    **others: Any,
) -> CausalLMOutput:
    owner = "the model"
    FORWARD.check(owner, others, ["input_ids", "attention_mask", "labels", "logits_to_keep"])
    ids = _matrix(input_ids, "input_ids")
    pixels = PixelValues.of(pixel_values, len(ids))
    is_kept = np.ones(ids.shape, bool)
    if attention_mask is not None:
        is_kept = np.atleast_2d(np.asarray(as_list(attention_mask), object)) != 0
    targets = None if labels is None else _matrix(labels, "labels", IGNORED)
    if is_kept.shape != ids.shape or (targets is not None and targets.shape != ids.shape):
        raise InputError("the model's attention_mask and labels must have the shape of its input_ids")
    last = whole_number(owner, "logits_to_keep", logits_to_keep, 0)
    if targets is None:
        return CausalLMOutput(logits=logits_of(model, ids, is_kept, pixels, last))
    if ((targets < 0) & (targets != IGNORED)).any():
        raise InputError(f"the model's labels have a negative number other than {IGNORED}")
    logits = logits_of(model, ids, is_kept, pixels)
    return CausalLMOutput(loss=_mean_loss(logits, targets, is_kept), logits=logits[:, -last:])

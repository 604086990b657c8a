"""TRL's `KTOTrainer`."""

import os
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from . import _native
from .arguments import choose
from .configs import KTOConfig
from .encoding import Encoded
from .errors import InputError
from .examples import IGNORED
from .images import images_column
from .keys import Keys
from .model import Model
from .preferences import Line, PreferenceTrainer, refuse_reference
from .tokenizer import Tokenizer


def _as_ids(answer: Encoded) -> Line:
    length = next((at for at, label in enumerate(answer.labels) if label != IGNORED), len(answer.ids))
    return {
        "prompt_ids": answer.ids[:length],
        "completion_ids": answer.ids[length:],
        "label": not answer.is_bad,
        "prompt_keys": answer.prompt_keys,
    } | images_column(answer.images)


class KTOTrainer(PreferenceTrainer):
    """The reference is the model as it is when `train` is called."""

    args: KTOConfig
    _config = KTOConfig
    _command = "kto"
    _use = _native.RowUse.MARKED
    _answer_columns: ClassVar[list[str]] = ["completion_ids"]

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        ref_model: None = None,
        args: KTOConfig | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Tokenizer | None = None,
        data_collator: None = None,
        **named: Any,
    ) -> None:
        refuse_reference("KTOTrainer", ref_model)
        super().__init__(model, args, data_collator, train_dataset, eval_dataset, processing_class, **named)

    def _as_lines(self, rows: Iterable[list[Encoded]], name: str) -> list[Line]:
        """A step's KL term depends on which rows meet in it, so they are shuffled just as TRL does it."""
        known = list(rows)
        lines = [_as_ids(row[side]) for side in (0, 1) for row in known if side < len(row)]
        if not lines:
            raise InputError(f"{name}: no row has an answer to train on")
        if name != "train_dataset":
            return lines
        if len({line["label"] for line in lines}) == 1:
            raise InputError(f"{name}: every label is {lines[0]['label']}, and KTO needs both kinds")
        return [lines[index] for index in np.random.default_rng(self.args.seed).permutation(len(lines))]

    def _set_loss(self, keys: Keys) -> None:
        losses = {name: name for name in ("kto", "apo_zero_unpaired")}
        keys.set("kto.loss_type", choose("KTOConfig", "loss_type", self.args.loss_type, losses))
        keys.take(
            self.args, {f"kto.{name}": name for name in ("beta", "desirable_weight", "undesirable_weight")}
        )

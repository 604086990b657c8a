"""TRL's `DPOTrainer` and `ORPOTrainer`."""

import os
from collections.abc import Iterable
from typing import Any, ClassVar

from . import _native
from .arguments import choose, refuse
from .configs import DPOConfig, ORPOConfig
from .encoding import Encoded
from .errors import InputError
from .examples import IGNORED
from .images import images_column
from .keys import Keys
from .model import Model
from .preferences import Line, PreferenceTrainer, refuse_reference
from .tensors import as_many

_LOSSES = ("sigmoid", "hinge", "ipo", "robust", "sigmoid_norm", "apo_zero")


def PatchDPOTrainer() -> None:
    """Unsloth's notebooks start with it. There is nothing to patch."""


def _as_ids(chosen: Encoded, rejected: Encoded) -> Line:
    """As in TRL, the prompt ends where either answer begins, or where the two sides part."""
    sides = zip(chosen.ids, rejected.ids, chosen.labels, rejected.labels, strict=False)
    ends = (at for at, (one, other, *labels) in enumerate(sides) if one != other or labels != [IGNORED] * 2)
    length = next(ends, min(len(chosen.ids), len(rejected.ids)))
    return {
        "prompt_ids": chosen.ids[:length],
        "chosen_ids": chosen.ids[length:],
        "rejected_ids": rejected.ids[length:],
        "prompt_keys": chosen.prompt_keys,
    } | images_column(chosen.images)


class _PairTrainer(PreferenceTrainer):
    _command = "dpo"
    _use = _native.RowUse.PAIRS
    _answer_columns: ClassVar[list[str]] = ["chosen_ids", "rejected_ids"]

    def _as_lines(self, rows: Iterable[list[Encoded]], name: str) -> list[Line]:
        if lines := [_as_ids(*sides) for sides in rows]:
            return lines
        raise InputError(f"{name}: no row has two answers that differ. Check chosen and rejected")


class DPOTrainer(_PairTrainer):
    """The reference is the model as it is when `train` is called."""

    args: DPOConfig
    _config = DPOConfig

    def __init__(
        self, model: Model | str | os.PathLike[str], ref_model: None = None, *more: Any, **named: Any
    ) -> None:
        refuse_reference("DPOTrainer", ref_model)
        super().__init__(model, *more, **named)

    def _set_loss(self, keys: Keys) -> None:
        args = self.args
        names = list(as_many(args.loss_type))
        weights = [1.0] * len(names) if args.loss_weights is None else list(args.loss_weights)
        if len(weights) != len(names):
            raise InputError("DPOConfig: loss_weights must have a number for each of loss_type")
        terms = dict(zip(names, weights, strict=True))
        keys.set("dpo.sft_weight", terms.pop("sft", 0) + (args.rpo_alpha or 0), "loss_weights")
        if len(terms) != 1:
            refuse(
                "DPOConfig",
                "loss_type",
                args.loss_type,
                'Preference losses cannot be mixed. Give one, and "sft" beside it if you wish',
            )
        [(name, weight)] = terms.items()
        if weight != 1:
            refuse(
                "DPOConfig",
                "loss_weights",
                args.loss_weights,
                f"Only sft can be weighted. Give {name!r} the weight 1",
            )
        keys.set("dpo.loss_type", choose("DPOConfig", "loss_type", name, {loss: loss for loss in _LOSSES}))
        keys.take(args, {"dpo.beta": "beta", "dpo.label_smoothing": "label_smoothing"})


class ORPOTrainer(_PairTrainer):
    args: ORPOConfig
    _config = ORPOConfig

    def _set_loss(self, keys: Keys) -> None:
        keys.set("dpo.loss_type", "orpo")
        keys.set("dpo.beta", self.args.beta, "beta")

"""What the trainers that learn from good and bad answers share."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from . import _native
from .arguments import choose, refuse, require_ours, whole_number
from .configs import PairConfig, TrainingArguments
from .encoding import LONGEST_ROW, Encoded, RowEncoder, bound_images, row_length
from .errors import InputError, warn
from .keys import Keys
from .lora import LoraConfig
from .model import Model
from .progress import Progress
from .rows import read_rows
from .scoring import score_lines
from .tokenizer import Tokenizer
from .trainer import Trainer

# A row as prompt_ids, and the ids of its answers.
Line = dict[str, Any]


def refuse_reference(owner: str, ref_model: object) -> None:
    if ref_model is not None:
        refuse(
            owner, "ref_model", ref_model, "The reference is always the model as train finds it. Give None"
        )


def _with_trls_accuracy(scores: dict[str, float]) -> dict[str, float]:
    """The command's is a percentage."""
    renamed = {}
    for key, value in scores.items():
        if key.endswith("accuracy"):
            renamed[key.removesuffix("accuracy") + "rewards/accuracies"] = value / 100
        else:
            renamed[key] = value
    return renamed


class _PreferenceProgress(Progress):
    def _reward_name(self, key: str) -> str:
        return key

    def _scores_in(self, line: dict[str, Any]) -> dict[str, float]:
        return _with_trls_accuracy(super()._scores_in(line))


class PreferenceTrainer(Trainer):
    args: PairConfig
    _judged_by = "loss"
    _config: ClassVar[type[PairConfig]]
    _command: ClassVar[str]
    _use: ClassVar[_native.RowUse]
    _answer_columns: ClassVar[list[str]]

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        args: TrainingArguments | None = None,
        data_collator: None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Tokenizer | None = None,
        *,
        callbacks: Iterable[Any] | None = None,
        peft_config: LoraConfig | None = None,
        **others: Any,
    ) -> None:
        """Older TRL took `beta`, `max_length` and their like here, and so does this."""
        owner = type(self).__name__
        if args is not None:
            require_ours(owner, "args", args, TrainingArguments)
        config = args if isinstance(args, self._config) else self._config(**args.to_dict() if args else {})
        config.take_own(others)
        if data_collator is not None:
            columns = ", ".join(self._answer_columns)
            advice = f"Batches are made in C++, so no collator is called. Give rows of prompt_ids, {columns}"
            refuse(owner, "data_collator", data_collator, advice)
        super().__init__(model, config, processing_class, callbacks, peft_config, others)
        self._set_loss(Keys(owner))  # so that a loss which is lacking is refused at once
        self._encoder: RowEncoder | None = None  # of the rows to train on
        self._train_lines: list[Line] = []
        self.train_dataset = train_dataset
        self.eval_dataset = eval_dataset
        self.fire("on_init_end")

    def _set_loss(self, keys: Keys) -> None:
        raise NotImplementedError

    def _as_lines(self, rows: Iterable[list[Encoded]], name: str) -> list[Line]:
        raise NotImplementedError

    def _set_length(self, keys: Keys) -> None:
        args, owner = self.args, type(self.args).__name__
        keys.set("data.max_length", row_length(owner, args.max_length), "max_length")
        bound_images(keys, self.processing_class)
        ends = {name: name for name in ("keep_start", "keep_end")}
        keys.set("data.truncation", choose(owner, "truncation_mode", args.truncation_mode, ends))

    def _new_encoder(self) -> RowEncoder:
        """It cuts nothing: the core does, which then checks that the answers are left."""
        keys = Keys(type(self.args).__name__, {"data.rules": "trl", "data.max_length": LONGEST_ROW})
        return RowEncoder(self.processing_class, keys, self._use)

    def _read(self, dataset: Any, name: str, encoder: RowEncoder, most: int | None = None) -> list[Line]:
        lines = self._as_lines(filter(None, encoder.encode(read_rows(dataset, name, most), name)), name)
        limits = {
            "max_prompt_length": ["prompt_ids"],
            "max_completion_length": self._answer_columns,
        }
        for argument, columns in limits.items():
            if (value := getattr(self.args, argument)) is None:
                continue
            limit = whole_number(type(self.args).__name__, argument, value)
            long = [line for line in lines if any(len(line[column]) > limit for column in columns)]
            kept = slice(-limit, None) if argument == "max_prompt_length" else slice(limit)
            for line in long:
                line.update({column: line[column][kept] for column in columns})
            if long:
                warn(f"{name}: {len(long):,} of {len(lines):,} rows are cut by {argument}={limit}")
        return lines

    def _read_held_out(self, dataset: Any, name: str) -> list[Line]:
        return self._read(dataset, name, self._new_encoder())

    def _settle_template(self) -> None:
        if self.train_dataset is None:
            raise InputError("there are no rows to train on. Give the trainer a train_dataset")
        # A stream may never end.
        most = self.args.max_steps * self._rows_per_step() if (self.args.max_steps or 0) > 0 else None
        self._encoder = self._new_encoder()
        self._train_lines = self._read(self.train_dataset, "train_dataset", self._encoder, most)
        self._encoder.keep_template_as_trained()

    def _lines(self, held_out: Any) -> Iterator[object]:
        return iter(self._train_lines if held_out is None else held_out)

    def _progress(self) -> Progress:
        return _PreferenceProgress(self)

    def _run(self, keys: Keys, progress: Progress) -> str:
        self._set_batch_sizes(keys)
        self._set_length(keys)
        self._set_loss(keys)
        if self.args.disable_dropout:
            keys.set("model.lora_dropout", 0)
        return self.model.core.train(self._command, keys.json(), self._making(self._encoder), progress)

    def _score(self, rows: Any) -> dict[str, float]:
        keys = Keys(
            type(self.args).__name__,
            {"evaluation.task": "preference", "evaluation.marked": self._command == "kto"},
        )
        self._set_length(keys)
        self._set_loss(keys)
        has_begun = self.state.max_steps > 0
        if has_begun:
            keys.set("evaluation.trained_by", self.folder.path)
        figures, scores = score_lines(self.model, rows, keys, not self.args.disable_tqdm, not has_begun)
        return figures | _with_trls_accuracy({"accuracy": scores["accuracy"]})

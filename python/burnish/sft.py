"""TRL's `SFTTrainer`."""

import json
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .arguments import Others, choose, refuse, require_ours, whole_number
from .configs import SFTConfig, TrainingArguments
from .errors import InputError, warn
from .examples import IGNORED, Encoder, Example, Examples, formatted
from .keys import Keys
from .listener import Listener
from .lora import LoraConfig
from .model import Model
from .progress import Progress
from .rows import read_rows
from .run_folder import write_lines
from .tokenizer import Tokenizer
from .trainer import Trainer

DATASET_OPTIONS = Others(idle="add_special_tokens skip_prepare_dataset append_concat_token")
_LONGEST = 2**30


class DataCollatorForSeq2Seq:
    """Changes nothing: batches are never padded."""

    def __init__(self, tokenizer: Tokenizer | None = None, *model: object, **padding: object) -> None:
        if padding.get("mlm"):
            refuse(type(self).__name__, "mlm", True, "Give False")


class DataCollatorForLanguageModeling(DataCollatorForSeq2Seq):
    pass


def _as_sft_config(args: TrainingArguments | None) -> SFTConfig:
    if args is None or isinstance(args, SFTConfig):
        return args or SFTConfig()
    require_ours("SFTTrainer", "args", args, TrainingArguments)
    return SFTConfig(**args.to_dict())


class SFTTrainer(Trainer):
    args: SFTConfig
    _judged_by = "loss"

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        args: TrainingArguments | None = None,
        data_collator: DataCollatorForSeq2Seq | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Tokenizer | None = None,
        *,
        callbacks: Iterable[Any] | None = None,
        peft_config: LoraConfig | None = None,
        formatting_func: Callable[[Any], Any] | None = None,
        **others: Any,
    ) -> None:
        """Older TRL took `max_seq_length`, `packing` and their like here, and so does this."""
        config = _as_sft_config(args)
        for name in [name for name in others if hasattr(config, name)]:
            if (value := others.pop(name)) is not None:
                setattr(config, name, value)
        if data_collator is not None and not isinstance(data_collator, DataCollatorForSeq2Seq):
            refuse(
                "SFTTrainer",
                "data_collator",
                data_collator,
                "Give rows with labels, or call train_on_responses_only",
            )
        choose("SFTConfig", "loss_type", config.loss_type, dict.fromkeys(["nll", "chunked_nll"]))
        DATASET_OPTIONS.check("dataset_kwargs", config.dataset_kwargs or {})
        super().__init__(model, config, processing_class, callbacks, peft_config, others)
        if "max_length" not in config.given:  # and it stays so, for a trainer of another model
            vars(config)["max_length"] = self.model.max_seq_length or SFTConfig.max_length
        if config.eos_token is not None and self.processing_class is not None:
            self.processing_class.eos_token = config.eos_token
        if formatting_func is not None and config.completion_only_loss:
            refuse(
                "SFTTrainer",
                "completion_only_loss",
                True,
                "formatting_func gives whole texts, so leave one out",
            )
        self._formatting_func = formatting_func
        self._mask: Callable[[Examples | None], Examples | None] = lambda rows: rows
        self.train_dataset = train_dataset
        self.eval_dataset = eval_dataset
        self.fire("on_init_end")

    @property
    def train_dataset(self) -> Any:
        return self._train_rows

    @train_dataset.setter
    def train_dataset(self, dataset: Any) -> None:
        self._train_rows = self._prepare(dataset, "train_dataset")

    @property
    def eval_dataset(self) -> Any:
        return self._eval_rows

    @eval_dataset.setter
    def eval_dataset(self, dataset: Any) -> None:
        self._eval_rows = self._prepare(dataset, "eval_dataset")

    def mask_with(self, mask: Callable[[Examples | None], Examples | None]) -> None:
        """For the rows that it has, and any that it is given later."""
        self._train_rows, self._eval_rows, self._mask = mask(self._train_rows), mask(self._eval_rows), mask

    def _max_length(self) -> int:
        length = self.args.max_length
        if length is None and self.args.packing:
            raise InputError("SFTConfig: packing fills sequences to max_length, which is None. Give a number")
        return _LONGEST if length is None else whole_number("SFTConfig", "max_length", length, 2)

    def _packing(self) -> str | None:
        strategies = {name: name for name in ("bfd", "bfd_split", "wrapped")} | {"ffd": "bfd"}
        return (
            choose("SFTConfig", "packing_strategy", self.args.packing_strategy, strategies)
            if self.args.packing
            else None
        )

    def _prepare(self, dataset: Any, name: str) -> Examples | None:
        if dataset is None or isinstance(dataset, Examples):
            return dataset
        args, length = self.args, self._max_length()
        # A stream may never end. Packed, a step takes more rows than can be told, so it is read whole.
        is_capped = name == "train_dataset" and (args.max_steps or 0) > 0 and not args.packing
        rows: Iterable[Any] = read_rows(
            dataset, name, args.max_steps * self._rows_per_step() if is_capped else None
        )
        field = args.dataset_text_field or "text"
        if self._formatting_func is not None:
            rows, field = formatted(rows, self._formatting_func), "text"
        examples = list(Encoder(self.processing_class, args, field).encode_all(rows, name))
        if self._packing() in (None, "bfd"):
            ends = {"keep_start": slice(None, length), "keep_end": slice(-length, None)}
            kept = choose("SFTConfig", "truncation_mode", args.truncation_mode, ends)
            if cut := sum(len(example.ids) > length for example in examples):
                longest = max(len(example.ids) for example in examples)
                warn(
                    f"{name}: {cut:,} of {len(examples):,} rows are cut to {length} tokens. "
                    f"max_length={longest} would keep them whole"
                )
            examples = [example.part(kept) for example in examples]
        if not any((example.labels[1:] != IGNORED).any() for example in examples):
            raise InputError(
                f"{name}: no row has a token to train. Give each a completion or a label other than -100, "
                "and a max_length that reaches it"
            )
        if args.shuffle_dataset:
            examples = [examples[i] for i in np.random.default_rng(args.seed).permutation(len(examples))]
        return self._mask(Examples(examples))

    def _held_out(self, dataset: Any) -> Any:
        return self._eval_rows if dataset is None else self._prepare(dataset, "eval_dataset")

    def _lines(self, held_out: Any) -> Iterator[object]:
        rows = self._train_rows if held_out is None else held_out
        if rows is None:
            raise InputError("there are no rows to train on. Give the trainer a train_dataset")
        examples, length = rows.examples, self._max_length()
        if self._packing() == "wrapped":
            examples = [Example(*map(np.concatenate, zip(*examples, strict=True)))]
        for example in examples:
            for start in range(0, max(1, len(example.ids)), length):
                yield example.part(slice(start, start + length)).to_row()

    def _run(self, keys: Keys, progress: Progress) -> str:
        keys.set("training.micro_batch_size", self._rows_per_step(), "per_device_train_batch_size")
        keys.set("data.max_length", self._max_length())
        keys.set("data.packing", self._packing() in ("bfd", "bfd_split"))
        return self.model.core.sft(keys.json(), progress)

    def _score(self, rows: Any) -> dict[str, float]:
        with (
            tempfile.TemporaryDirectory() as folder,
            _Scoring(redraws=not self.args.disable_tqdm) as listener,
        ):
            file = Path(folder, "eval_dataset.jsonl")
            write_lines(file, self._lines(rows))
            place = {"data.dataset": file, "output_dir": Path(folder, "scores"), "data.cache_dir": None}
            keys = Keys(
                "evaluate", place | {"evaluation.task": "loss", "data.max_length": self._max_length()}
            )
            loss = json.loads(self.model.core.evaluate(keys.json(), self.model.uses_adapter, listener))[
                "loss"
            ]
        return {"loss": loss, "perplexity": math.exp(min(loss, 700))}


class _Scoring(Listener):
    def on_note(self, message: str) -> None:
        """They tell only of temporary files."""

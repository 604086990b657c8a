"""TRL's `SFTTrainer`."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .arguments import Others, choose, refuse, require_ours
from .configs import SFTConfig, TrainingArguments
from .encoding import LONGEST_ROW, RowEncoder, bound_images, row_length
from .errors import ROW_KEYS, InputError, warn
from .examples import IGNORED, Example, Examples, formatted, joined
from .keys import Keys
from .lora import LoraConfig
from .model import Model
from .predictions import PredictionOutput, Predictor
from .progress import Progress
from .rows import for_each_set, read_rows, source_names
from .scoring import score_lines
from .tensors import Tensor
from .tokenizer import Tokenizer
from .trainer import Trainer

DATASET_OPTIONS = Others(
    used=" ".join(["system", *ROW_KEYS]), idle="skip_prepare_dataset append_concat_token"
)


class DataCollatorForSeq2Seq:
    """Changes nothing: batches are never padded."""

    # What a collator for images tells the trainer.
    processor: Tokenizer | None = None
    max_seq_length: int | None = None
    formatting_func: Callable[[Any], Any] | None = None

    def __init__(self, tokenizer: Tokenizer | None = None, *model: object, **padding: object) -> None:
        if padding.get("mlm"):
            refuse(
                type(self).__name__,
                "mlm",
                True,
                "Only the next token is predicted, and never a masked one. Give False",
            )

    def mask(self, trainer: "SFTTrainer") -> None:
        pass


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
        compute_metrics: Callable[..., Any] | None = None,
        preprocess_logits_for_metrics: Callable[[Tensor, Tensor], Any] | None = None,
        **others: Any,
    ) -> None:
        """Older TRL took `max_seq_length`, `packing` and their like here, and so does this."""
        config = _as_sft_config(args)
        config.take_own(others)
        if data_collator is not None and not isinstance(data_collator, DataCollatorForSeq2Seq):
            refuse(
                "SFTTrainer",
                "data_collator",
                data_collator,
                "Batches are made in C++, so no collator is called. Give rows with labels, or call "
                "train_on_responses_only",
            )
        choose("SFTConfig", "loss_type", config.loss_type, dict.fromkeys(["nll", "chunked_nll"]))
        options = (config.dataset_kwargs or {}).items()
        DATASET_OPTIONS.check(
            "dataset_kwargs", {name: own for name, own in options if name not in DATASET_OPTIONS.used}
        )
        self._collator = data_collator or DataCollatorForSeq2Seq()
        super().__init__(
            model, config, processing_class or self._collator.processor, callbacks, peft_config, others
        )
        if "max_length" not in config.given:  # and it stays so, for a trainer of another model
            vars(config)["max_length"] = self.model.max_seq_length or SFTConfig.max_length
        if config.eos_token is not None and self.processing_class is not None:
            self.processing_class.eos_token = config.eos_token
        if formatting_func is not None and config.completion_only_loss:
            refuse(
                "SFTTrainer",
                "completion_only_loss",
                True,
                "formatting_func gives whole texts, with no completion to find. Leave one of the two out",
            )
        self._formatting_func = formatting_func
        self.compute_metrics = compute_metrics
        self.preprocess_logits_for_metrics = preprocess_logits_for_metrics
        self._source_names: list[str] = []
        self._mask: Callable[[Examples | None], Examples | None] = lambda rows: rows
        self._encoder: RowEncoder | None = None  # of the rows to train on
        self.train_dataset = train_dataset
        self.eval_dataset = eval_dataset
        self._collator.mask(self)
        self.fire("on_init_end")

    @property
    def train_dataset(self) -> Any:
        return self._train_rows

    @train_dataset.setter
    def train_dataset(self, dataset: Any) -> None:
        self._train_rows = self._prepare(dataset, "train_dataset")
        if not isinstance(dataset, Examples):
            self._source_names = source_names(dataset)

    def _data_names(self) -> list[str]:
        return self._source_names

    @property
    def eval_dataset(self) -> Any:
        return self._eval_rows

    @eval_dataset.setter
    def eval_dataset(self, dataset: Any) -> None:
        self._eval_rows = for_each_set(dataset, "eval_dataset", self._prepare)

    def mask_with(self, mask: Callable[[Examples | None], Examples | None]) -> None:
        """For the rows that it has, and any that it is given later."""
        held_out = for_each_set(self._eval_rows, "eval_dataset", lambda rows, _: mask(rows))
        self._train_rows, self._eval_rows, self._mask = mask(self._train_rows), held_out, mask

    def _max_length(self) -> int:
        length = self._collator.max_seq_length or self.args.max_length
        if length is None and self.args.packing:
            raise InputError("SFTConfig: packing fills sequences to max_length, which is None. Give a number")
        return row_length("SFTConfig", length)

    def _packing(self) -> str | None:
        strategies = {name: name for name in ("bfd", "bfd_split", "wrapped")} | {"ffd": "bfd"}
        return (
            choose("SFTConfig", "packing_strategy", self.args.packing_strategy, strategies)
            if self.args.packing
            else None
        )

    def _row_keys(self) -> Keys:
        args = self.args
        keys = Keys("SFTConfig", {"data.rules": "trl"})
        if self._packing() in (None, "bfd"):
            ends = {name: name for name in ("keep_start", "keep_end")}
            keys.set("data.truncation", choose("SFTConfig", "truncation_mode", args.truncation_mode, ends))
            keys.set("data.max_length", self._max_length(), "max_length")
        else:  # these strategies divide rows by themselves
            keys.set("data.truncation", "split")
            keys.set("data.max_length", LONGEST_ROW)
        if args.assistant_only_loss or args.completion_only_loss is False:
            keys.set("data.train_on", "responses" if args.assistant_only_loss else "all")
        if self._formatting_func is None and args.dataset_text_field not in (None, "", "text"):
            keys.set("data.text_column", args.dataset_text_field, "dataset_text_field")
        for name, value in (args.dataset_kwargs or {}).items():
            if name in DATASET_OPTIONS.used:
                keys.set(name if name == "system" else f"data.{name}", value, "dataset_kwargs")
        return keys

    def _prepare(self, dataset: Any, name: str) -> Examples | None:
        if dataset is None or isinstance(dataset, Examples):
            return dataset
        args = self.args
        # A stream may never end. Packed, a step takes more rows than can be told, so it is read whole.
        is_capped = name == "train_dataset" and (args.max_steps or 0) > 0 and not args.packing
        rows: Iterable[Any] = read_rows(
            dataset, name, args.max_steps * self._rows_per_step() if is_capped else None
        )
        if self._collator.formatting_func is not None:
            rows = map(self._collator.formatting_func, rows)
        if self._formatting_func is not None:
            rows = formatted(rows, self._formatting_func)
        encoder = RowEncoder(self.processing_class, self._row_keys())
        if name == "train_dataset":
            self._encoder = encoder
        by_row = [
            [
                Example(np.array(ids, np.int32), np.array(labels, np.int32), row, keys, images)
                for ids, labels, keys, _, images in own
            ]
            for row, own in enumerate(encoder.encode(rows, name))
        ]
        if cut_lengths := encoder.cut_lengths:
            warn(
                f"{name}: {len(cut_lengths):,} of {len(by_row):,} rows are cut to {self._max_length()} "
                f"tokens. max_length={max(cut_lengths)} would keep them whole, and "
                "dataset_kwargs={'truncation': 'split'} would train them in pieces"
            )
        if args.shuffle_dataset:
            by_row = [by_row[i] for i in np.random.default_rng(args.seed).permutation(len(by_row))]
        examples = Examples(itertools.chain.from_iterable(by_row))
        if self._packing() in ("bfd_split", "wrapped") and any(
            example.images for example in examples.examples
        ):
            refuse("SFTConfig", "packing_strategy", args.packing_strategy, "It would cut images. Give 'bfd'")
        if not any((example.labels[1:] != IGNORED).any() for example in examples.examples):
            raise InputError(
                f"{name}: no row has a token to train. Give each a completion or a label other than -100, "
                "and a max_length that reaches it"
            )
        return self._mask(examples)

    def _held_out(self, dataset: Any) -> Any:
        return self._eval_rows if dataset is None else for_each_set(dataset, "eval_dataset", self._prepare)

    def _settle_template(self) -> None:
        if self._encoder is not None:
            self._encoder.keep_template_as_trained()

    def _lines(self, held_out: Any) -> Iterator[object]:
        rows = self._train_rows if held_out is None else held_out
        if rows is None:
            raise InputError("there are no rows to train on. Give the trainer a train_dataset")
        length = self._max_length()
        for own in [[joined(rows.examples)]] if self._packing() == "wrapped" else rows.by_row():
            if len(own) > 1 and all(len(example.ids) <= length and not example.images for example in own):
                yield joined(own).to_line() | {"seq_lengths": [len(example.ids) for example in own]}
                continue
            for example in own:
                for start in range(0, max(1, len(example.ids)), length):
                    part = example.part(slice(start, start + length))
                    is_later_pack = (
                        start > 0 and self._packing() == "wrapped"
                    )  # the first has every row's keys
                    yield part.to_row() if is_later_pack else part.to_line()

    def _run(self, keys: Keys, progress: Progress) -> str:
        self._set_batch_sizes(keys)
        keys.set("data.max_length", self._max_length())
        keys.set("data.packing", self._packing() in ("bfd", "bfd_split"))
        return self.model.core.train("sft", keys.json(), self._making(self._encoder), progress)

    def _score(self, rows: Any) -> dict[str, float]:
        keys = Keys("evaluate", {"evaluation.task": "loss", "data.max_length": self._max_length()})
        bound_images(keys, self.processing_class)
        figures, scores = score_lines(self.model, self._lines(rows), keys, not self.args.disable_tqdm)
        return figures | {"perplexity": math.exp(min(scores["loss"], 700))}

    def _predictor(self, rows: Examples) -> Predictor:
        return Predictor(
            self.model, self.args, self.preprocess_logits_for_metrics, rows.examples, self.processing_class
        )

    def _compute_metrics(self, rows: Any) -> dict[str, float]:
        return self._predictor(rows).metrics(self.compute_metrics) if self.compute_metrics else {}

    def predict(
        self, test_dataset: Any, ignore_keys: object = None, metric_key_prefix: str = "test"
    ) -> PredictionOutput:
        """Each row's logits, after any `preprocess_logits_for_metrics`; its labels; and the scores."""
        rows = self._prepare(test_dataset, "test_dataset")
        if rows is None:
            raise InputError("there are no rows to predict. Give predict a test_dataset")
        with self.model.with_its_ranks():
            self.model.require_its_ranks("predict")
            predictor, scores = self._predictor(rows), self._score(rows)
            found = predictor.predictions()
            if self.compute_metrics:
                scores |= predictor.metrics(self.compute_metrics, found)
        return PredictionOutput(
            *found, {f"{metric_key_prefix}_{name}": value for name, value in scores.items()}
        )


UnslothTrainer = SFTTrainer

"""Unsloth's and Transformers' names for models that see."""

import json
import os
from collections.abc import Callable
from typing import Any

from .arguments import Others, require_ours
from .errors import InputError
from .hub import HubAccess
from .loading import AutoModelForCausalLM, FastLanguageModel
from .model import Model
from .responses import train_on_responses_only
from .sft import DataCollatorForSeq2Seq, SFTTrainer
from .tensors import BatchEncoding
from .tokenizer import AutoTokenizer, Tokenizer

_SIZES = (
    "The model's own processor sizes images, in training and afterwards. Set the processor's max_image_tokens"
)
PROCESSING = Others(
    lacking={"size min_pixels max_pixels do_image_splitting max_soft_tokens do_pan_and_scan": _SIZES}
)
COLLATING = Others(
    used="max_seq_length formatting_func train_on_responses_only instruction_part response_part",
    idle="force_match num_proc pad_to_multiple_of resize_dimension snap_to_patch_size",
    lacking={
        "resize": _SIZES,
        "ignore_index": "Labels that are not trained are always -100. Leave it out",
        "completion_only_loss": "It is the trainer's. Give it to SFTConfig",
    },
    only={"ignore_index": -100, "completion_only_loss": True},
)
_CONFIGS = "config.json adapter_config.json burnish.json processor_config.json preprocessor_config.json"


def _sharing(kind: type[Any], other: Tokenizer) -> Any:
    """A change to either is a change to both."""
    twin = object.__new__(kind)
    twin.__dict__ = vars(other)
    return twin


class Processor(Tokenizer):
    """A tokenizer that takes its arguments as Transformers' processors do."""

    @property
    def tokenizer(self) -> Tokenizer:
        plain: Tokenizer = _sharing(Tokenizer, self)
        return plain

    def __call__(self, images: Any = None, text: Any = None, **options: Any) -> BatchEncoding:  # type: ignore[override]
        if text is None:
            raise InputError("the processor takes images first, and then text. For text alone, give text=...")
        return super().__call__([text] if isinstance(text, str) else text, images=images, **options)

    def apply_chat_template(self, conversation: Any, tools: Any = None, **options: Any) -> Any:
        options.setdefault("tokenize", False)
        return super().apply_chat_template(conversation, tools, **options)


def _as_processor(tokenizer: Tokenizer, max_image_tokens: int | None) -> Processor:
    processor: Processor = _sharing(Processor, tokenizer)
    if max_image_tokens is not None:
        processor.max_image_tokens = max_image_tokens
    return processor


class AutoProcessor:
    @staticmethod
    def from_pretrained(
        pretrained_model_name_or_path: str | os.PathLike[str],
        max_image_tokens: int | None = None,
        **options: Any,
    ) -> Processor:
        """Of a model, or of an adapter, whose base then says how it takes images."""
        PROCESSING.check(
            "AutoProcessor.from_pretrained",
            {name: options.pop(name) for name in list(options) if PROCESSING.has(name)},
        )
        hub = HubAccess.take_from(dict(options))
        tokenizer = AutoTokenizer.from_pretrained(pretrained_model_name_or_path, **options)
        folder = hub.fetch(pretrained_model_name_or_path, _CONFIGS)
        if (notes := folder / "burnish.json").exists():
            tokenizer.max_image_tokens = (json.loads(notes.read_bytes()).get("prompting") or {}).get(
                "data.max_image_tokens"
            )
        if not (folder / "config.json").exists() and (adapter := folder / "adapter_config.json").exists():
            folder = hub.at("main").fetch(
                json.loads(adapter.read_bytes())["base_model_name_or_path"], _CONFIGS
            )
        tokenizer.model_folder = folder
        return _as_processor(tokenizer, max_image_tokens)


AutoModelForImageTextToText = AutoModelForVision2Seq = AutoModelForCausalLM


class FastVisionModel(FastLanguageModel):
    @staticmethod
    def from_pretrained(
        model_name: str | os.PathLike[str], max_seq_length: int = 2048, dtype: Any = None, **options: Any
    ) -> tuple[Model, Processor]:
        """As FastLanguageModel's. `max_image_tokens` bounds the cost of an image."""
        max_image_tokens = options.pop("max_image_tokens", None)
        model, tokenizer = FastLanguageModel.from_pretrained(model_name, max_seq_length, dtype, **options)
        return model, _as_processor(tokenizer, max_image_tokens)

    @staticmethod
    def get_peft_model(model: Model, *sizes: Any, **options: Any) -> Model:
        """As in Unsloth, the tower is adapted too unless `finetune_vision_layers` is False."""
        require_ours("get_peft_model", "model", model, Model)
        options.setdefault("finetune_vision_layers", model.facts["tower_blocks"] is not None)
        return FastLanguageModel.get_peft_model(model, *sizes, **options)


class UnslothVisionDataCollator(DataCollatorForSeq2Seq):
    """Batches are made in C++, so it only tells the trainer how to read its rows."""

    def __init__(
        self,
        model: Model,
        processor: Tokenizer,
        max_seq_length: int | None = None,
        formatting_func: Callable[[Any], Any] | None = None,
        *,
        train_on_responses_only: bool = False,
        instruction_part: str | None = None,
        response_part: str | None = None,
        **others: Any,
    ) -> None:
        owner = type(self).__name__
        require_ours(owner, "processor", processor, Tokenizer)
        if others.get("resize") in ("min", "max"):
            del others["resize"]
        COLLATING.check(owner, others)
        self.processor, self.max_seq_length, self.formatting_func = processor, max_seq_length, formatting_func
        self._headers = (instruction_part, response_part) if train_on_responses_only else None

    def mask(self, trainer: SFTTrainer) -> None:
        if self._headers is not None:
            train_on_responses_only(trainer, *self._headers)

"""What Burnish raises and warns, in the words of its Python arguments."""

import contextlib
import sys
import warnings
from pathlib import Path

from . import _native


class BurnishError(Exception):
    """The base of all that Burnish raises."""

    key: str | None = None  # of the command's config: the one at fault, or the first that would help


class InputError(BurnishError, ValueError):
    """Bad arguments, data or model files."""


class UnsupportedError(InputError, NotImplementedError):
    """An argument that Burnish lacks. The message says what to use."""


class ResourceError(BurnishError, RuntimeError):
    """The job does not fit in memory, or its device is missing."""


class RunError(BurnishError, RuntimeError):
    """The job was sound and failed: a full disk, or a loss that is not finite."""


class Cancelled(RunError):
    """A callback stopped the job before it had anything to return."""


class JobEnded(RunError):
    """Another rank has failed, or is lost."""


class BurnishWarning(UserWarning):
    pass


# What the core's messages call the command's keys.
_ARGUMENTS = {
    "adapter=": "the adapter in ",
    "data.max_length": "max_length",
    "data.max_image_tokens": "the processor's max_image_tokens",
    "generation.eos_tokens": "eos_token_id",
    "generation.max_generation_steps": "max_completion_length (max_new_tokens in generate)",
    "generation.max_prompt_length": "max_prompt_length",
    "generation.stop": "stop_strings",
    "generation.temperature": "temperature",
    "grpo.num_generations": "num_generations",
    "kto.desirable_weight": "desirable_weight",
    "kto.undesirable_weight": "undesirable_weight",
    "model=NAME": "the base given to PeftModel.from_pretrained",
    "model.chat_template": "tokenizer.chat_template",
    "model.ensure_weight_tying": "ensure_weight_tying",
    "model.lora_alpha": "lora_alpha",
    "model.lora_rank": "r",
    "model.lora_targets": "target_modules",
    "model.modules_to_save": "modules_to_save",
    "model.quantization=nf4": "load_in_4bit=True",
    "model.quantization=none": "load_in_4bit=False",
    "model.trainable_token_indices": "trainable_token_indices",
    "model.tune_vision": "finetune_vision_layers",
    "model.tuning=full": "full_finetuning=True",
    "model.use_dora": "use_dora",
    "optimizer.learning_rate": "learning_rate",
    "optimizer.max_grad_norm": "max_grad_norm",
    "optimizer.warmup_ratio": "warmup_ratio",
    "optimizer.warmup_steps": "warmup_steps",
    "training.max_checkpoints_to_keep": "save_total_limit",
    "training.micro_batch_size": "per_device_train_batch_size",
    "training.micro_batch_size x gradient_accumulation_steps": (
        "per_device_train_batch_size x gradient_accumulation_steps"
    ),
    "training.num_batches": "max_steps",
    "training.num_epochs": "num_train_epochs",
}
_KINDS = {
    "input": InputError,
    "resource": ResourceError,
    "run": RunError,
    "cancelled": Cancelled,
    "ended": JobEnded,
}
# The `data` keys that say what a row becomes. `SFTConfig.dataset_kwargs` takes them, and `system`.
ROW_KEYS = (
    *(f"{part}_{kind}" for part in ("text", "prompt", "completion") for kind in ("column", "template")),
    *("ignore_columns", "wrap_prompts", "add_special_tokens", "template_variables"),
    *("truncation", "train_on", "undesirable", "rules"),
)
_native.spell_keys_as(_ARGUMENTS | {f"data.{key}": f'dataset_kwargs["{key}"]' for key in ROW_KEYS})


def from_core(kind: str, message: str, key: str) -> BurnishError:
    error = _KINDS[kind](message)
    error.key = key or None
    return error


def warn(message: str) -> None:
    """Points at the user's own line."""
    ours, frame, level = (str(Path(__file__).parent), contextlib.__file__), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, BurnishWarning, stacklevel=level)

"""Fine-tuning of language models, under the names of Unsloth, TRL, Transformers and PEFT."""

import atexit
import typing

from . import _native, chat_templates, cuda, missing, rewards
from .callbacks import EarlyStoppingCallback, TrainerCallback, TrainerControl, TrainerState
from .chat_templates import get_chat_template, standardize_data_formats, standardize_sharegpt
from .completions import SamplingParams, StructuredOutputsParams
from .configs import (
    DistillationConfig,
    DPOConfig,
    GRPOConfig,
    KTOConfig,
    ORPOConfig,
    SFTConfig,
    TrainingArguments,
    UnslothTrainingArguments,
)
from .cuda import is_bf16_supported
from .devices import (
    bfloat16,
    float16,
    float32,
    inference_mode,
    is_bfloat16_supported,
    manual_seed,
    no_grad,
    set_seed,
)
from .distillation import DistillationTrainer
from .dpo import DPOTrainer, ORPOTrainer, PatchDPOTrainer
from .errors import BurnishError, BurnishWarning, InputError, ResourceError, RunError, UnsupportedError
from .example_templates import apply_chat_template
from .facts import AutoConfig
from .generation import StoppingCriteria, StoppingCriteriaList
from .generation_config import GenerationConfig
from .grpo import GRPOTrainer
from .kto import KTOTrainer
from .loading import (
    AutoModelForCausalLM,
    AutoPeftModelForCausalLM,
    FastLanguageModel,
    FastModel,
    PatchFastRL,
    PeftModel,
    add_new_tokens,
    get_peft_model,
    prepare_model_for_kbit_training,
)
from .lora import BitsAndBytesConfig, LoraConfig, TaskType
from .model import Model
from .predictions import EvalPrediction
from .ranks import get_rank, get_world_size
from .responses import train_on_responses_only
from .rows import load_rows
from .sft import DataCollatorForLanguageModeling, DataCollatorForSeq2Seq, SFTTrainer, UnslothTrainer
from .sharegpt import to_sharegpt
from .streamers import TextIteratorStreamer, TextStreamer
from .tensors import BatchEncoding, Tensor
from .tokenizer import AutoTokenizer, Tokenizer
from .trackers import MLflowCallback, WandbCallback
from .vision import (
    AutoModelForImageTextToText,
    AutoModelForVision2Seq,
    AutoProcessor,
    FastVisionModel,
    Processor,
    UnslothVisionDataCollator,
)
from .written_code import check_python_modules, create_locked_down_function, execute_with_time_limit

__version__ = _native.VERSION
__all__ = [
    "AutoConfig",
    "AutoModelForCausalLM",
    "AutoModelForImageTextToText",
    "AutoModelForVision2Seq",
    "AutoPeftModelForCausalLM",
    "AutoProcessor",
    "AutoTokenizer",
    "BatchEncoding",
    "BitsAndBytesConfig",
    "BurnishError",
    "BurnishWarning",
    "DPOConfig",
    "DPOTrainer",
    "DataCollatorForLanguageModeling",
    "DataCollatorForSeq2Seq",
    "DistillationConfig",
    "DistillationTrainer",
    "EarlyStoppingCallback",
    "EvalPrediction",
    "FastLanguageModel",
    "FastModel",
    "FastVisionModel",
    "GRPOConfig",
    "GRPOTrainer",
    "GenerationConfig",
    "InputError",
    "KTOConfig",
    "KTOTrainer",
    "LoraConfig",
    "MLflowCallback",
    "Model",
    "ORPOConfig",
    "ORPOTrainer",
    "PatchDPOTrainer",
    "PatchFastRL",
    "PeftModel",
    "Processor",
    "ResourceError",
    "RunError",
    "SFTConfig",
    "SFTTrainer",
    "SamplingParams",
    "StoppingCriteria",
    "StoppingCriteriaList",
    "StructuredOutputsParams",
    "TaskType",
    "Tensor",
    "TextIteratorStreamer",
    "TextStreamer",
    "Tokenizer",
    "TrainerCallback",
    "TrainerControl",
    "TrainerState",
    "TrainingArguments",
    "UnslothTrainer",
    "UnslothTrainingArguments",
    "UnslothVisionDataCollator",
    "UnsupportedError",
    "WandbCallback",
    "add_new_tokens",
    "apply_chat_template",
    "bfloat16",
    "chat_templates",
    "check_python_modules",
    "create_locked_down_function",
    "cuda",
    "execute_with_time_limit",
    "float16",
    "float32",
    "get_chat_template",
    "get_peft_model",
    "get_rank",
    "get_world_size",
    "inference_mode",
    "is_bf16_supported",
    "is_bfloat16_supported",
    "load_rows",
    "manual_seed",
    "no_grad",
    "prepare_model_for_kbit_training",
    "rewards",
    "set_seed",
    "standardize_data_formats",
    "standardize_sharegpt",
    "to_sharegpt",
    "train_on_responses_only",
]

atexit.register(_native.stop_all)

if not typing.TYPE_CHECKING:  # which would take every name for real

    def __getattr__(name: str) -> typing.NoReturn:
        missing.explain_missing(__name__, name, __all__)

"""PEFT's `LoraConfig`, and Transformers' `BitsAndBytesConfig`."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from .arguments import Config, Others, refuse
from .keys import Keys


class TaskType:
    CAUSAL_LM = "CAUSAL_LM"


@dataclasses.dataclass(init=False)
class LoraConfig(Config):
    r: int = 8
    lora_alpha: float = 8
    lora_dropout: float = 0.0
    target_modules: Collection[str] | None = None  # by default q_proj and v_proj, as in PEFT
    use_rslora: bool = False
    use_dora: bool = False
    modules_to_save: Collection[str] | None = None
    ensure_weight_tying: bool = False
    trainable_token_indices: Collection[int] | Mapping[str, Collection[int]] | None = None
    # With any of these, experts have PEFT's ranks. Without, each has r over the number that a token takes.
    target_parameters: Collection[str] | None = None  # for experts: see docs/experts.md
    rank_pattern: Mapping[str, int] | None = None
    alpha_pattern: Mapping[str, float] | None = None

    _others: ClassVar[Others] = Others(
        idle="inference_mode base_model_name_or_path revision peft_type fan_in_fan_out",
        lacking={
            "layers_to_transform layers_pattern": (
                "Layers are not chosen by number. Name them in target_modules, as in layers.0.mlp.up_proj"
            ),
            "exclude_modules": "Modules cannot be left out by name. List the others in target_modules",
            "loftq_config init_lora_weights": (
                "A new adapter always starts with a random A and a zero B. For another start, make it in "
                "PEFT, and load that"
            ),
            "use_qalora": "QA-LoRA is not built. load_in_4bit=True gives QLoRA",
            "lora_bias bias": "LoRA trains no biases. full_finetuning=True trains them with all the rest",
            "layer_replication": "Layers cannot be repeated. Build the deeper model first, and load that",
            "task_type": (
                "Only models that generate text are adapted. To classify, train on each label as the answer"
            ),
        },
        only={"bias": "none", "init_lora_weights": True, "task_type": TaskType.CAUSAL_LM},
    )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "layers_to_transform" and value == 0:  # the first layer, and not "none"
            refuse("LoraConfig", name, value, self._others.lacking[name])
        super().__setattr__(name, value)

    def keys(self, seed: int) -> Keys:
        keys = Keys("LoraConfig", {"seed": seed})
        arguments = {
            "lora_rank": "r",
            "lora_alpha": "lora_alpha",
            "lora_dropout": "lora_dropout",
            **{
                name: name
                for name in (
                    "use_rslora",
                    "use_dora",
                    "modules_to_save",
                    "ensure_weight_tying",
                    "trainable_token_indices",
                )
            },
        }
        keys.take(self, {f"model.{key}": argument for key, argument in arguments.items()})
        usual = [] if self.target_parameters else ["q_proj", "v_proj"]
        targets = usual if self.target_modules is None else self.target_modules
        keys.set("model.lora_targets", targets, "target_modules")
        keys.set("model.lora_target_parameters", self.target_parameters, "target_parameters")
        for pattern in ("rank_pattern", "alpha_pattern"):
            keys.set(f"model.lora_{pattern}", getattr(self, pattern) or None, pattern)
        return keys


@dataclasses.dataclass(init=False)
class BitsAndBytesConfig(Config):
    load_in_4bit: bool = False
    bnb_4bit_quant_type: str = "fp4"  # as in Transformers. Only nf4 loads
    bnb_4bit_use_double_quant: bool = False
    bnb_4bit_compute_dtype: Any = None

    _others: ClassVar[Others] = Others(
        idle="bnb_4bit_quant_storage",
        lacking={
            "load_in_8bit": "Weights are held in 4 or 16 bits. Give load_in_4bit=True, or no config",
            "llm_int8_skip_modules": (
                "All of the layers' projections are quantized, and never the embedding or the head. Leave "
                "it out"
            ),
        },
    )

"""The ways in: Unsloth's `FastLanguageModel`, Transformers' `AutoModelForCausalLM`, and PEFT's wrappers."""

import contextlib
import dataclasses
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from . import ranks
from .arguments import Others, choose, require_ours, whole_number
from .devices import device_key, next_seed, note_unmet_dtype, precision_key
from .errors import InputError, warn
from .facts import AutoConfig, require_own_config
from .hub import HUB_ARGUMENTS, HubAccess, find_adapter
from .keys import Keys
from .lora import BitsAndBytesConfig, LoraConfig
from .model import Model
from .tensors import as_many
from .tokenizer import Tokenizer

_NO_QAT = "There is no quantization-aware training. load_in_4bit=True trains on 4-bit weights"
LOADING = Others(
    used="model_name max_seq_length dtype torch_dtype load_in_4bit load_in_16bit full_finetuning "
    f"quantization_config config device_map threads memory_limit with_adapter {HUB_ARGUMENTS}",
    idle="force_download trust_remote_code attn_implementation low_cpu_mem_usage use_safetensors "
    "use_cache is_trainable fast_inference max_lora_rank gpu_memory_utilization float8_kv_cache "
    "disable_log_stats offload_embedding use_gradient_checkpointing use_exact_model_name random_state "
    "fix_tokenizer text_only unsloth_*",
    lacking={
        "load_in_8bit load_in_fp8": "Weights are held in 4 or 16 bits. Give load_in_4bit=True or False",
        "rope_scaling": (
            "RoPE is scaled as the model's config.json says. Change it in a copy of the model's folder"
        ),
        "resize_model_vocab": "Loading keeps the vocabulary. Call model.resize_token_embeddings(N) next",
        "qat_scheme": _NO_QAT,
        "subfolder": "Only the top of a repository is read. Download the subfolder, and give its path",
        "max_memory": 'A model is not spread over devices. Give memory_limit, such as "6GiB"',
        "gguf_file": "GGUF is written, and never read. Name the model's safetensors",
        "auto_model num_labels": (
            "Only models that generate text are loaded. To classify, train on each label as the answer, "
            "and use generate(choices=...)"
        ),
        "whisper_language whisper_task": "Audio models are not supported. Use Unsloth for those",
    },
)
ADAPTING = Others(
    idle="use_gradient_checkpointing max_seq_length temporary_location",
    lacking={
        "finetune_last_n_layers": (
            "Layers are not chosen by number. Name them in target_modules, as in layers.27.mlp.up_proj"
        ),
        "qat_scheme": _NO_QAT,
    },
)
# They name a block's projections in every family.
LLAMA_NAMES = {
    "attention": ("q_proj", "k_proj", "v_proj", "o_proj"),
    "mlp": ("gate_proj", "up_proj", "down_proj"),
}


def _parts_of(name: str | os.PathLike[str], hub: HubAccess) -> tuple[bool, Path | None]:
    """Whether it holds a model, and any adapter. A faulty name counts as a model: the core will say why."""
    is_model = True
    with contextlib.suppress(InputError):
        folder = hub.fetch(name, "config.json adapter_config.json")
        has_adapter = (folder / "adapter_config.json").exists()
        is_model = (folder / "config.json").exists() and (not has_adapter or hub.has_weights(name))
        if has_adapter or not is_model:
            return is_model, find_adapter(name, hub)
    return True, None


def _load(
    owner: str,
    name: str | os.PathLike[str],
    options: dict[str, Any],
    four_bits: bool | None,
    length: int | None = None,
    prefers_four_bits: bool = False,
) -> Model:
    """`four_bits` is None to follow an adapter's own notes."""
    ranks.wait_for_saves()
    hub = HubAccess.take_from(options)
    with_adapter = options.pop("with_adapter", None)
    device = device_key(owner, options.pop("device_map", None))
    dtype = options.pop("dtype", None) or options.pop("torch_dtype", None)
    keys = Keys(owner, {"device": device, "precision": precision_key(owner, dtype, device)})
    if "double_quantization" in options:
        keys.set("model.double_quantization", options.pop("double_quantization"))
    for key in ("threads", "memory_limit"):
        keys.set(key, options.pop(key, None), key)
    config = options.pop("config", None)
    if options.get("auto_model") is AutoModelForCausalLM:
        del options["auto_model"]
    options.pop("torch_dtype", None)  # beside a dtype
    LOADING.check(owner, options)
    if config is not None:
        require_own_config(owner, config, AutoConfig.read(name, hub))

    if all((Path(name).expanduser() / part).exists() for part in ("metrics.jsonl", "model/config.json")):
        name = Path(name, "model")  # a run of full tuning
    is_model, adapter = _parts_of(name, hub)
    if is_model and adapter is not None and with_adapter is None:
        raise InputError(
            f"{name} holds an adapter beside its weights, which may or may not have it merged in. "
            "Give with_adapter=False for the weights alone, or with_adapter=True for both"
        )
    if is_model:
        keys.set("model.name", name)
        keys.set("model.revision", hub.revision, "revision")
        adapter = adapter if with_adapter else None
    keys.set("adapter", adapter)
    if four_bits is None and prefers_four_bits and not (adapter and (adapter / "burnish.json").exists()):
        four_bits = True
    if four_bits is not None:
        keys.set("model.quantization", "nf4" if four_bits else "none")
    model = Model(keys, hub, length)
    note_unmet_dtype(dtype, model.dtype)
    return model


def _four_bits_in(owner: str, options: dict[str, Any]) -> bool | None:
    config, asked = options.pop("quantization_config", None), options.pop("load_in_4bit", None)
    if config is None:
        return None if asked is None else bool(asked)
    require_ours(owner, "quantization_config", config, BitsAndBytesConfig)
    if config.load_in_4bit:
        choose(owner, "bnb_4bit_quant_type", config.bnb_4bit_quant_type, {"nf4": True})
        options["double_quantization"] = bool(config.bnb_4bit_use_double_quant)
        options["dtype"] = config.bnb_4bit_compute_dtype or options.get("dtype")
    return bool(config.load_in_4bit)


def _adapt(model: Model, config: LoraConfig, seed: int, of_tower: list[str] | None = None) -> Model:
    require_ours("get_peft_model", "model", model, Model)
    model.settle_base()
    if not model.has_adapter:
        model.add_adapter(config, seed, of_tower)
        return model
    own = model.peft_config["default"]
    targets = (
        "target_modules",
        "target_parameters",
        "rank_pattern",
        "alpha_pattern",
        "trainable_token_indices",
    )
    if dataclasses.replace(config, **{name: getattr(own, name) for name in targets}) != own:
        raise InputError(f"the model has another adapter, {own}. Call model.unload() to drop it")
    warn(f"the model has an adapter already, which is kept: {own}")
    return model


def _targets_within(model: Model, asked: Collection[str] | None, blocks: dict[str, bool]) -> list[str]:
    """Those of the asked projections, or of all, that lie in the blocks that are switched on."""
    own: dict[str, list[str]] = model.facts["projections"]
    if asked is None or asked == "all-linear":
        return [name for block, is_on in blocks.items() if is_on for name in own[block]]
    left_out = tuple(
        name.rpartition(".")[2]
        for block, is_on in blocks.items()
        if not is_on
        for name in (*own[block], *LLAMA_NAMES[block])
    )
    return [name for name in as_many(asked) if str(name).rpartition(".")[2] not in left_out]


def _tower_targets(model: Model, blocks: dict[str, bool]) -> list[str] | None:
    if all(blocks.values()) or model.facts["tower_blocks"] is None:
        return []
    return [model.facts["tower_blocks"][block] for block, is_on in blocks.items() if is_on] or None


class FastLanguageModel:
    @staticmethod
    def from_pretrained(
        model_name: str | os.PathLike[str], max_seq_length: int = 2048, dtype: Any = None, **options: Any
    ) -> tuple[Model, Tokenizer]:
        """Takes a name on the hub, a folder, or an adapter's folder. `load_in_4bit` is on by default."""
        owner = "from_pretrained"
        options["dtype"] = dtype
        four_bits = _four_bits_in(owner, options)
        is_full = bool(options.pop("full_finetuning", False))
        if options.pop("load_in_16bit", False) or is_full:
            four_bits = False
        length = whole_number(owner, "max_seq_length", max_seq_length)
        model = _load(owner, model_name, options, four_bits, length, prefers_four_bits=True)
        model.wants_full_tuning = is_full
        if is_full:
            model.merge_and_unload()
        tokenizer = model.tokenizer
        if tokenizer is None:
            raise InputError(f"{model_name} has no tokenizer.json. Add it, or load with AutoModelForCausalLM")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return model, tokenizer

    @staticmethod
    def get_peft_model(
        model: Model,
        r: int = 16,
        target_modules: Collection[str] | None = None,
        lora_alpha: float = 16,
        *,
        finetune_vision_layers: bool = False,
        finetune_language_layers: bool = True,
        finetune_attention_modules: bool = True,
        finetune_mlp_modules: bool = True,
        random_state: int = 3407,
        **options: Any,
    ) -> Model:
        ADAPTING.check(
            "get_peft_model", {name: options.pop(name) for name in list(options) if ADAPTING.has(name)}
        )
        require_ours("get_peft_model", "model", model, Model)
        if model.wants_full_tuning:
            warn("the model was loaded with full_finetuning=True, so it gets no adapter")
            return model
        # As in Unsloth, a table among the targets is trained whole.
        if tables := [name for name in as_many(target_modules) if name in ("embed_tokens", "lm_head")]:
            target_modules = [name for name in as_many(target_modules) if name not in tables]
            options["modules_to_save"] = list(
                dict.fromkeys([*as_many(options.get("modules_to_save")), *tables])
            )
        blocks = {"attention": finetune_attention_modules, "mlp": finetune_mlp_modules}
        if target_modules is None or not all(blocks.values()):
            target_modules = _targets_within(model, target_modules, blocks)
        config = LoraConfig(
            r=r,
            target_modules=target_modules if finetune_language_layers else [],
            lora_alpha=lora_alpha,
            **options,
        )
        return _adapt(
            model, config, random_state, _tower_targets(model, blocks) if finetune_vision_layers else None
        )

    @staticmethod
    def for_inference(model: Model, *mode: object, **options: object) -> Model:
        """Does nothing: each job takes the mode that it needs."""
        return model

    for_training = for_inference


FastModel = FastLanguageModel


class AutoModelForCausalLM:
    @staticmethod
    def from_pretrained(pretrained_model_name_or_path: str | os.PathLike[str], **options: Any) -> Model:
        owner = "from_pretrained"
        return _load(owner, pretrained_model_name_or_path, options, _four_bits_in(owner, options))


AutoPeftModelForCausalLM = AutoModelForCausalLM


class PeftModel:
    @staticmethod
    def from_pretrained(
        model: Model, model_id: str | os.PathLike[str], adapter_name: str = "default", **options: Any
    ) -> Model:
        owner = "PeftModel.from_pretrained"
        require_ours(owner, "model", model, Model)
        hub = HubAccess.take_from(options)
        model.to(
            options.pop("device_map", None), options.pop("dtype", None) or options.pop("torch_dtype", None)
        )
        LOADING.check(owner, options)
        ranks.wait_for_saves()
        model.load_adapter(find_adapter(model_id, hub), adapter_name)
        return model


def get_peft_model(model: Model, peft_config: LoraConfig, seed: int | None = None) -> Model:
    require_ours("get_peft_model", "peft_config", peft_config, LoraConfig)
    return _adapt(model, peft_config, next_seed() if seed is None else seed)


def add_new_tokens(
    model: Model, tokenizer: Tokenizer, new_tokens: Collection[str] = (), method: str = "mean"
) -> None:
    """Unsloth's. It comes before `get_peft_model`."""
    require_ours("add_new_tokens", "model", model, Model)
    require_ours("add_new_tokens", "tokenizer", tokenizer, Tokenizer)
    choose("add_new_tokens", "method", method, {"mean": None})
    if model.has_adapter and not model.is_merged:
        raise InputError("add_new_tokens: the model has an adapter already. Call it before get_peft_model")
    tokenizer.add_tokens(list(as_many(new_tokens)))
    model.resize_token_embeddings(max(len(tokenizer), model.facts["vocabulary"]))


def PatchFastRL(*algorithm_and_class: object) -> None:
    """Older notebooks for GRPO start with it. There is nothing to patch."""


prepare_model_for_kbit_training = FastLanguageModel.for_inference

"""Adapters, merged models and GGUF files, through the command's own export."""

import functools
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from . import _native, overwriting, ranks
from .arguments import Others, choose, require_ours
from .errors import InputError
from .folders import staged
from .generation_config import GenerationConfig
from .keys import Keys, to_json
from .listener import Listener
from .model_state import ModelState
from .tokenizer import Tokenizer

SAVING = Others(
    idle="token is_main_process maximum_memory_usage temporary_location max_shard_size first_conversion tags",
    lacking={
        "push_to_hub": "Saving uploads nothing. Call push_to_hub, push_to_hub_merged or push_to_hub_gguf",
        "save_embedding_layers": "The embedding is saved whenever it was trained or resized. Leave it out",
        "state_dict": "A model saves only its own weights. Leave it out",
        "variant selected_adapters": (
            "A model has one set of weights and one adapter. Give each save a folder of its own"
        ),
        "safe_serialization": (
            "Weights are saved only as safetensors, which Transformers and PEFT read. Leave it out"
        ),
    },
    only={"safe_serialization": True},
)
METHODS = {"merged_16bit": "merged", "merged_4bit": "nf4", "merged_4bit_forced": "nf4", "lora": "lora"}
GGUF_TYPES = {name: name for name in ("f32", "f16", "bf16", "q8_0", "q5_k_m", "q4_k_m")} | {
    "not_quantized": "bf16",
    "fast_quantized": "q8_0",
    "quantized": "q4_k_m",
}

_Options = ParamSpec("_Options")
_Result = TypeVar("_Result")
_Folder = str | os.PathLike[str]


def _by_one_rank(
    write: Callable[Concatenate[ModelState, _Folder, _Options], _Result],
) -> Callable[Concatenate[ModelState, _Folder, _Options], _Result]:
    @functools.wraps(write)
    def once(
        model: ModelState, folder: _Folder, /, *more: _Options.args, **named: _Options.kwargs
    ) -> _Result:
        return ranks.once(write.__name__, folder, lambda: write(model, folder, *more, **named))

    return once


def _spare_the_base(model: ModelState, folder: _Folder) -> None:
    if Path(folder).expanduser().resolve() == Path(model.facts["folder"]).resolve():
        raise InputError(f"{folder} holds the base model, which is never written over. Choose another folder")


def _tokenizer_for(model: ModelState, given: Tokenizer | None) -> Tokenizer | None:
    if given is not None:
        require_ours("saving", "tokenizer", given, Tokenizer)
    return given or model.tokenizer


@_by_one_rank
def write_adapter(model: ModelState, folder: _Folder, tokenizer: Tokenizer | None) -> None:
    if model.is_fully_tuned:
        raise InputError("the whole model was tuned, and has no adapter to save. Call save_pretrained")
    _spare_the_base(model, folder)
    if any(Path(folder).expanduser().glob("model*.safetensors")):
        raise InputError(
            f"{folder} holds a whole model, to which loaders would add the adapter. Choose another folder"
        )
    overwriting.spare_other_adapters(Path(folder).expanduser(), model.name_or_path)
    with staged(folder) as staging, Listener() as listener:
        model.core.write_adapter(staging, listener)
        if text := _tokenizer_for(model, tokenizer):
            text.save_pretrained(staging)
        overwriting.spare_edited_card(staging, Path(folder).expanduser())


def _sampling_changes(model: ModelState) -> dict[str, Any]:
    loaded = GenerationConfig.of_model(Path(model.facts["folder"]), model.facts["stop_tokens"]).to_dict()
    return {name: value for name, value in model.generation_config.to_dict().items() if value != loaded[name]}


def _export(model: ModelState, tokenizer: Tokenizer | None, keys: Keys) -> None:
    keys.set("model.name", model.name_or_path)
    keys.set("model.revision", model.facts["revision"])
    keys.set("model.quantization", "nf4" if model.facts["quantizes"] else "none")
    keys.set("model.double_quantization", model.facts["nests_scales"])
    with tempfile.TemporaryDirectory() as folder, model.hub, Listener() as listener:
        if text := _tokenizer_for(model, tokenizer):
            text.save_pretrained(Path(folder, "text"))
            keys.set("model.tokenizer", Path(folder, "text"))
            # So that the tables grow to the tokenizer, even if no adapter says so.
            keys.set(
                "model.new_tokens",
                text.convert_ids_to_tokens([len(text) - 1])
                if len(text) <= model.facts["vocabulary"]
                else None,
            )
        if model.has_trained_values:
            model.core.write_adapter(Path(folder), listener)
        keys.set("adapter", folder if model.has_trained_values else None)
        _native.export(keys.json(), to_json(_sampling_changes(model), "model.generation_config"), listener)


@_by_one_rank
def write_merged(
    model: ModelState,
    folder: _Folder,
    /,
    tokenizer: Tokenizer | None,
    save_method: str,
    in_fp32: bool = False,
    **options: Any,
) -> None:
    owner = "save_pretrained_merged"
    shard_size = options.pop("max_shard_size", "5GB")
    SAVING.check(owner, options)
    form = choose(
        owner,
        "save_method",
        str(save_method).lower().replace(" ", "_"),
        METHODS,
        "For a smaller file, call save_pretrained_gguf",
    )
    if form == "lora":
        return write_adapter(model, folder, tokenizer)
    _spare_the_base(model, folder)
    if (Path(folder).expanduser() / "adapter_config.json").exists():
        raise InputError(
            f"{folder} holds an adapter, which loaders would add once more. Choose another folder"
        )
    overwriting.spare_other_models(Path(folder).expanduser(), model.name_or_path)
    with staged(folder, stale=("model.safetensors*", "model-*-of-*.safetensors")) as staging:
        keys = Keys(owner, {"format": form, "output": staging, "quantization": "f32" if in_fp32 else "auto"})
        keys.set("max_shard_size", shard_size, "max_shard_size")
        _export(model, tokenizer, keys)
        overwriting.spare_edited_card(staging, Path(folder).expanduser())
    return None


@_by_one_rank
def write_gguf(
    model: ModelState,
    folder: _Folder,
    /,
    tokenizer: Tokenizer | None,
    methods: str | Sequence[str],
    **options: Any,
) -> dict[str, Any]:
    owner = "save_pretrained_gguf"
    methods = options.pop("quantization_type", methods)
    SAVING.check(owner, options)
    asked = [methods] if isinstance(methods, str) else methods
    types = dict.fromkeys(
        choose(
            owner,
            "quantization_method",
            str(one).lower(),
            GGUF_TYPES,
            "llama-quantize makes the others from f16",
        )
        for one in asked
    )
    names = {kind: f"model.{kind.upper()}.gguf" for kind in types}
    overwriting.spare_other_ggufs(Path(folder).expanduser(), list(names.values()), model.name_or_path)
    with staged(folder) as staging:
        for kind, name in names.items():
            _export(
                model,
                tokenizer,
                Keys(owner, {"format": "gguf", "quantization": kind, "output": staging / name}),
            )
        projectors = [f"mmproj-{name}" for name in names.values() if (staging / f"mmproj-{name}").exists()]
        for other in staging.glob("*.Modelfile"):
            other.unlink()
        overwriting.spare_edited_card(staging, Path(folder).expanduser())
        modelfile = overwriting.place_modelfile(
            staging / "Modelfile", Path(folder).expanduser(), model.name_or_path
        )
    files = [str(Path(folder, name)) for name in names.values()]
    return {
        "gguf_directory": os.fspath(folder),
        "gguf_files": files,
        "mmproj_files": [str(Path(folder, name)) for name in projectors],
        "modelfile": Path(folder, modelfile).expanduser().read_text(),
        "modelfile_location": str(Path(folder, modelfile)),
    }

"""Writes a model with random bf16 weights, an adapter and a tokenizer for it, with no library's help.

So a machine without PyTorch can be timed too, and 8B weights are written about as fast as a disk takes them.
"""

import functools
import json
import math
import random
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

RANK = 16
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "gemma3_text": "Gemma3ForCausalLM",
}
NOISE_VALUES = 1 << 19  # more than any matrix has rows and columns
BF16_BYTES = 2


def bf16(value: float) -> bytes:
    return struct.pack("<f", value)[BF16_BYTES:]


@functools.cache
def noise() -> memoryview:
    generator = random.Random(0)
    return memoryview(b"".join(bf16(generator.gauss(0, 0.02)) for _ in range(NOISE_VALUES)))


def rows_of(name: str, shape: tuple[int, ...]) -> Iterator[bytes | memoryview]:
    """A norm is all ones. Each row of a matrix starts at its own place in the noise, so no two correlate."""
    if len(shape) == 1:
        yield bf16(1) * shape[0]
        return
    rows, columns = shape
    for start in random.Random(name).sample(range(NOISE_VALUES - columns), rows):
        yield noise()[BF16_BYTES * start : BF16_BYTES * (start + columns)]


def write_safetensors(path: Path, shapes: Shapes) -> None:
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + BF16_BYTES * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb", buffering=1 << 20) as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for name, shape in shapes.items():
            file.writelines(rows_of(name, shape))


def projection_shapes(config: Config) -> dict[str, tuple[int, int]]:
    """The outputs and inputs of each of a layer's projections."""
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    return {
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "mlp.gate_proj": (mlp, hidden),
        "mlp.up_proj": (mlp, hidden),
        "mlp.down_proj": (hidden, mlp),
    }


def shards(config: Config) -> Iterator[Shapes]:
    """One for what is outside the layers, and one for each layer."""
    hidden, family = config["hidden_size"], config["model_type"]
    table = (config["vocab_size"], hidden)
    head = {} if config["tie_word_embeddings"] else {"lm_head.weight": table}
    yield {"model.embed_tokens.weight": table, "model.norm.weight": (hidden,), **head}

    parts: Shapes = {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
    if family in ("qwen3", "gemma3_text"):
        parts |= {"self_attn.q_norm": (config["head_dim"],), "self_attn.k_norm": (config["head_dim"],)}
    if family == "gemma3_text":
        parts |= {"pre_feedforward_layernorm": (hidden,), "post_feedforward_layernorm": (hidden,)}
    parts |= projection_shapes(config)
    for layer in range(config["num_hidden_layers"]):
        yield {f"model.layers.{layer}.{name}.weight": shape for name, shape in parts.items()}


def weight_bytes(config: Config) -> int:
    return sum(BF16_BYTES * math.prod(shape) for shard in shards(config) for shape in shard.values())


def write_config(config: Config, folder: Path) -> None:
    """All that a dry run needs."""
    more = {"architectures": [ARCHITECTURES[config["model_type"]]], "dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps(config | more))


def write_model(config: Config, folder: Path) -> None:
    write_config(config, folder)
    places: dict[str, str] = {}
    for index, shapes in enumerate(shards(config)):
        file = f"model-{index:05}.safetensors"
        write_safetensors(folder / file, shapes)
        places |= dict.fromkeys(shapes, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


def write_adapter(config: Config, model_folder: Path) -> None:
    """start/, from which both sides' gradients can be compared. B is not zero, or A would get none."""
    shapes: Shapes = {}
    for layer in range(config["num_hidden_layers"]):
        for name, (outputs, inputs) in projection_shapes(config).items():
            module = f"base_model.model.model.layers.{layer}.{name}"
            shapes |= {f"{module}.lora_A.weight": (RANK, inputs), f"{module}.lora_B.weight": (outputs, RANK)}
    folder = model_folder / "start"
    folder.mkdir()
    write_safetensors(folder / "adapter_model.safetensors", shapes)
    lora = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": RANK, "lora_alpha": RANK}
    lora |= {"target_modules": PROJECTIONS, "base_model_name_or_path": str(model_folder)}
    (folder / "adapter_config.json").write_text(json.dumps(lora))


def write_tokenizer(config: Config, folder: Path) -> None:
    """Each byte of a text is a token. The other ids decode to their numbers, so any answer has a text."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [chr(code) for code in [*visible, *range(256, 512 - len(visible))]]  # byte-level BPE's alphabet
    end = "<|end|>"
    tokens = [end, *letters, *map(str, range(1 + len(letters), config["vocab_size"]))]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": end, "special": True, **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {token: id for id, token in enumerate(tokens)}, "merges": []},
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": end,
        "pad_token": end,
        "chat_template": "{% for message in messages %}{{ message['content'] + eos_token }}{% endfor %}",
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))

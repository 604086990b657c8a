"""The training workloads, and the rows that both sides are given."""

import json
import random
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from random_model import (
    RANK,
    Config,
    delta_net_widths,
    expert_rank,
    expert_shapes,
    layer_type,
    projection_shapes,
)

PROGRAM = str(Path(__file__).parents[1] / "build" / "burnish")
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
UNTRAINED = -100  # a label

SMOLLM2_135M: Config = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 64,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
}
GEMMA3_270M: Config = {
    "model_type": "gemma3_text",
    "vocab_size": 262144,
    "hidden_size": 640,
    "intermediate_size": 2048,
    "num_hidden_layers": 18,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 256,
    "sliding_window": 512,
    "layer_types": 3 * [*5 * ["sliding_attention"], "full_attention"],
    "tie_word_embeddings": True,
}
MISTRAL_7B: Config = {
    "model_type": "mistral",
    "vocab_size": 32768,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "sliding_window": None,
    "tie_word_embeddings": False,
}
QWEN3_0_6B: Config = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
QWEN3_8B: Config = QWEN3_0_6B | {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "tie_word_embeddings": False,
}

# Four layers of each hybrid, with a small vocabulary.
LFM2_5_1_2B_PART: Config = {
    "model_type": "lfm2",
    "vocab_size": 4096,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "block_auto_adjust_ff_dim": False,
    "num_hidden_layers": 4,
    "layer_types": ["conv", "conv", "full_attention", "conv"],
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "conv_L_cache": 3,
    "tie_word_embeddings": True,
}
QWEN3_5_9B_PART: Config = {
    "model_type": "qwen3_5_text",
    "vocab_size": 4096,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 4,
    "layer_types": [*3 * ["linear_attention"], "full_attention"],
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "tie_word_embeddings": False,
}
QWEN3_30B_A3B_PART: Config = {
    "model_type": "qwen3_moe",
    "vocab_size": 4096,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "tie_word_embeddings": False,
}


@dataclass(frozen=True)
class Workload:
    config: Config
    rows: int = 2
    tokens: int = 512
    nf4: bool = False  # for Burnish; the peer is faster with plain weights, and keeps to them
    recompute: bool = False
    full: bool = False  # every parameter is trained
    gsm8k: bool = False  # real questions, with the answers trained, in place of `tokens` random ones
    peer_pads: bool = True  # as Trainer does; or else it takes a row at a time
    has_peer: bool = True
    device: str = "cpu"


WORKLOADS = {
    "dense": Workload(SMOLLM2_135M),
    "full": Workload(SMOLLM2_135M, full=True),
    "nf4": Workload(SMOLLM2_135M, nf4=True),
    "recompute": Workload(SMOLLM2_135M, recompute=True),
    "gemma": Workload(GEMMA3_270M),
    "gsm8k": Workload(SMOLLM2_135M, rows=8, gsm8k=True),
    "gsm8k_unpadded": Workload(SMOLLM2_135M, rows=8, gsm8k=True, peer_pads=False),
    "lfm2": Workload(LFM2_5_1_2B_PART),
    "qwen3_5": Workload(QWEN3_5_9B_PART),
    "experts": Workload(QWEN3_30B_A3B_PART),
    "experts_nf4": Workload(QWEN3_30B_A3B_PART, nf4=True),
    "mistral_7b": Workload(MISTRAL_7B, rows=1, tokens=1024, nf4=True, recompute=True, has_peer=False),
    "qwen3_0_6b": Workload(QWEN3_0_6B, rows=8, tokens=2048, device="cuda"),
    "qwen3_8b": Workload(QWEN3_8B, rows=8, tokens=2048, device="cuda"),
    "qwen3_8b_nf4": Workload(QWEN3_8B, rows=8, tokens=2048, nf4=True, device="cuda"),
}

Row = dict[str, list[int]]


def random_rows(workload: Workload, count: int) -> list[Row]:
    generator = random.Random(0)
    vocabulary = range(3, workload.config["vocab_size"])
    rows = (generator.choices(vocabulary, k=workload.tokens) for _ in range(count))
    return [{"input_ids": ids, "labels": ids} for ids in rows]


def gsm8k_rows(source: str | None, count: int) -> list[Row]:
    """The first rows of its training split, in the default model's chat template."""
    import datasets
    import transformers

    if source:
        problems = [json.loads(line) for line in Path(source).read_text().splitlines()[:count]]
    else:
        problems = datasets.load_dataset("openai/gsm8k", "main", split=f"train[:{count}]")
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    rows = []
    for problem in problems:
        question = [{"role": "user", "content": problem["question"]}]
        prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
        answer = [*tokenizer.encode(problem["answer"], add_special_tokens=False), tokenizer.eos_token_id]
        rows.append({"input_ids": prompt + answer, "labels": [UNTRAINED] * len(prompt) + answer})
    return rows


def useful_flops(config: Config, row: Row) -> int:
    """What training on a row must compute: 4 FLOPs a token for a frozen weight, 6 for one of LoRA's, causal
    attention, and the delta rule's three products with its state. Padding and recomputation are
    not useful."""
    length = len(row["input_ids"])
    trained = sum(label != UNTRAINED for label in row["labels"][1:])
    flops = 4 * trained * config["hidden_size"] * config["vocab_size"]
    for layer in range(config["num_hidden_layers"]):
        shapes, kind = projection_shapes(config, layer).values(), layer_type(config, layer)
        flops += length * sum(4 * a * b + 6 * RANK * (a + b) for a, b in shapes)
        for a, b in expert_shapes(config).values():
            flops += length * config["num_experts_per_tok"] * (4 * a * b + 6 * expert_rank(config) * (a + b))
        if kind == "linear_attention":
            flops += 18 * length * config["linear_key_head_dim"] * delta_net_widths(config)[1]
        elif kind != "conv":
            window = config["sliding_window"] if kind == "sliding_attention" else length
            pairs = sum(min(seen, window) for seen in range(1, length + 1))
            flops += 12 * pairs * config["num_attention_heads"] * config["head_dim"]
    return int(flops)


def as_overrides(settings: Mapping[str, object]) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]

"""Transformers and PEFT as the oracle: tiny models of each family, and what training them must give."""

import importlib.util
import json
import math
import random
from dataclasses import dataclass, field

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model

LEARNING_RATE = 1e-2
WEIGHT_DECAY = 0.1
# Larger than the default, at which Adam turns the rounding error of a tiny gradient into a whole step.
EPSILON = 1e-4
ROWS_PER_STEP = 4
STEPS = 3
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def dequantize_portably(codes, scales, blocksize, quant_type, shape, dtype):
    """bitsandbytes' own portable routine. Its AVX-512 one misreads blocks that cross rows."""
    levels = get_4bit_type(quant_type, device="cpu")
    with torch.compiler.set_stance("force_eager"):
        return _dequantize_4bit_compute(
            codes.view(torch.uint8).flatten(), scales, levels, blocksize, shape, dtype
        )


if importlib.util.find_spec("bitsandbytes"):  # a machine that only tests its GPU may lack it
    from bitsandbytes.backends.default.ops import _dequantize_4bit_compute
    from bitsandbytes.functional import get_4bit_type

    torch.library.register_kernel("bitsandbytes::dequantize_4bit", "cpu", dequantize_portably)


@dataclass
class Case:
    model_type: str
    config: dict = field(default_factory=dict)
    dtype: torch.dtype = torch.bfloat16
    targets: list = field(default_factory=lambda: PROJECTIONS)
    rslora: bool = False
    shard_size: str = "1GB"
    nf4: dict | None = None
    # For exports: a tokenizer's fixture, and a real template. The cases cover every kind of tokenizer.
    text: tuple = ("smollm2", None)


def longrope(pairs):
    return {
        "rope_type": "longrope",
        "short_factor": [1 + 0.1 * i for i in range(pairs)],
        "long_factor": [1.5 + i for i in range(pairs)],
    }


def cases(head_dim):
    """The table of tiny models. Every family's tests run on each, the C++ ones through tests/fixtures/models.

    Rows are longer than each window, and lie on both sides of LongRoPE's line.
    """
    gemma3 = {
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "sliding_window": 7,
        "query_pre_attn_scalar": 5,
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4},
            "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        },
    }
    granite = {
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.2,
        "residual_multiplier": 0.6,
        "logits_scaling": 0.7,
    }
    granite4 = {
        **granite,
        "layer_types": ["attention"] * 2,
        "num_local_experts": 0,
        "mamba_n_heads": 4,
        "shared_intermediate_size": 6 * head_dim,
    }
    llama3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    original = {"original_max_position_embeddings": 32}
    return {
        "llama": Case(
            "llama",
            {"vocab_size": 512, "tie_word_embeddings": True},
            text=("smollm2", "Qwen-Qwen2.5-7B-Instruct"),
        ),
        "llama_biases": Case(
            "llama",
            {"attention_bias": True, "mlp_bias": True},
            torch.float16,
            rslora=True,
            shard_size="20KB",
            text=("llama2", None),
        ),
        "llama3": Case(
            "llama",
            {"rope_parameters": {**llama3, **original, "rope_theta": 50.0}},
            torch.float32,
            targets=["q_proj", "v_proj", "up_proj"],
            text=("llama3", "meta-llama-Llama-3.1-8B-Instruct"),
        ),
        "mistral": Case("mistral", {"sliding_window": 9}, text=("mistral", "Mistral-7B-Instruct-v0.3")),
        "qwen2": Case(
            "qwen2",
            {
                "use_sliding_window": True,
                "sliding_window": 9,
                "max_window_layers": 1,
                "rope_parameters": {"rope_type": "yarn", "factor": 8.0, "rope_theta": 100.0, **original},
            },
            text=("qwen", "Qwen-Qwen2.5-7B-Instruct"),
        ),
        "qwen3": Case(
            "qwen3", {"head_dim": head_dim + 4, "tie_word_embeddings": True}, text=("qwen", "Qwen3")
        ),
        "phi3": Case(
            "phi3",
            {
                "rope_parameters": {**longrope(head_dim // 4), "partial_rotary_factor": 0.5},
                "sliding_window": 40,
                **original,
            },
            targets=["qkv_proj", "o_proj", "gate_up_proj", "down_proj"],
            text=("phi3", "microsoft-Phi-3.5-mini-instruct"),
        ),
        "phi3_split": Case(
            "llama",
            {"rope_parameters": {**longrope(head_dim // 2), "factor": 8.0, **original}},
            text=("phi3", "Phi-3"),
        ),
        "gemma2": Case(
            "gemma2",
            {
                "sliding_window": 9,
                "query_pre_attn_scalar": 5,
                "attn_logit_softcapping": 2.0,
                "final_logit_softcapping": 3.0,
            },
            text=("gemma", "google-gemma-2-2b-it"),
        ),
        "gemma3": Case("gemma3_text", {**gemma3, "num_key_value_heads": 1}, text=("gemma", "gemma-3-it")),
        "gemma3_multimodal": Case("gemma3", gemma3, text=("gemma", "gemma-3-it")),
        "granite": Case("granite", {**granite, "attention_bias": True, "mlp_bias": True}),
        "granite4": Case(
            "granitemoehybrid",
            {**granite4, "position_embedding_type": "rope", "tie_word_embeddings": True},
            targets=["q_proj", "k_proj", "v_proj", "o_proj", "input_linear", "output_linear"],
        ),
        "granite4_nope": Case("granitemoehybrid", granite4, targets=["k_proj", "v_proj", "input_linear"]),
        "nf4_nested": Case(
            "llama",
            dtype=torch.float32,
            nf4={
                "bnb_4bit_use_double_quant": True,
                "llm_int8_skip_modules": ["lm_head", "model.layers.1.self_attn.k_proj"],
            },
            text=("nemo", "mistralai-Mistral-Nemo-Instruct-2407"),
        ),
        "nf4_plain": Case(
            "qwen2", dtype=torch.float32, nf4={"bnb_4bit_quant_storage": torch.bfloat16}, text=("gpt2", None)
        ),
    }


def make_config(case, head_dim, mlp_width):
    sizes = {
        "vocab_size": 70,
        "hidden_size": 4 * head_dim,
        "intermediate_size": mlp_width,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": head_dim,
        "max_position_embeddings": 256,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
        **json.loads(json.dumps(case.config)),
    }
    if case.model_type != "gemma3":
        return transformers.AutoConfig.for_model(case.model_type, **sizes)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return transformers.Gemma3Config(
        text_config=sizes, vision_config={**vision, "image_size": 4, "patch_size": 2}, mm_tokens_per_image=4
    )


def load(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", **options
    )


def nf4_config(**options):
    return transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.float32, **options
    )


def write_model(case, folder, head_dim, mlp_width):
    """Writes a model with every weight away from its initial value, and in start/ an adapter likewise."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(make_config(case, head_dim, mlp_width))
    for weight in model.parameters():
        noise = torch.randn_like(weight)
        weight.data = weight + 0.3 * noise if weight.ndim == 1 else 1.5 * noise / math.sqrt(weight.shape[-1])
    model.to(case.dtype).save_pretrained(folder, max_shard_size=case.shard_size)
    if case.nf4 is not None:
        load(folder, quantization_config=nf4_config(**case.nf4), device_map="cpu").save_pretrained(folder)

    lora = LoraConfig(
        r=3, lora_alpha=5, use_rslora=case.rslora, target_modules=case.targets, task_type="CAUSAL_LM"
    )
    adapted = get_peft_model(load(folder), lora)
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data = 0.05 * torch.randn_like(weight)
    adapted.save_pretrained(folder / "start")


def make_rows(longest):
    """Rows of very unequal length, with untrained stretches at the start, inside and at the end."""
    generator = random.Random(0)
    rows = []
    for index in range(ROWS_PER_STEP * STEPS):
        length = [longest, 5, 32, 33][index] if index < 4 else generator.randint(4, longest)
        ids = [generator.randrange(3, 70) for _ in range(length)]
        labels = [-100 if i < length // 3 or i % 7 == 6 else token for i, token in enumerate(ids)]
        rows.append({"input_ids": ids, "labels": labels})
    return rows


def write_rows(rows, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def with_adapter(folder, adapter, **options):
    return PeftModel.from_pretrained(load(folder, **options), adapter, is_trainable=True)


def row_losses(model, rows):
    """Each row's share of the mean loss. Rows go one at a time, because LongRoPE looks at the longest."""
    targets = sum(label != -100 for row in rows for label in row["labels"][1:])
    for row in rows:
        logits = model(torch.tensor([row["input_ids"]]), use_cache=False).logits[0, :-1]
        yield (
            torch.nn.functional.cross_entropy(logits, torch.tensor(row["labels"][1:]), reduction="sum")
            / targets
        )


def mean_loss(model, rows):
    with torch.no_grad():
        return sum(loss.item() for loss in row_losses(model, rows))


def trainable(model):
    """Without the vision tower, which PEFT adapts too, and which text never reaches."""
    return {
        name.replace(".default", ""): weight
        for name, weight in model.named_parameters()
        if weight.requires_grad and "vision" not in name
    }


def train(model, rows, learning_rate=LEARNING_RATE, schedule="constant", warmup=0):
    """Returns each step's metrics, and the first step's gradients."""
    weights = trainable(model)
    optimizer = torch.optim.AdamW(weights.values(), learning_rate, eps=EPSILON, weight_decay=WEIGHT_DECAY)
    scheduler = transformers.get_scheduler(schedule, optimizer, warmup, math.ceil(len(rows) / ROWS_PER_STEP))
    metrics, gradients = [], None
    for first in range(0, len(rows), ROWS_PER_STEP):
        total = 0.0
        for loss in row_losses(model, rows[first : first + ROWS_PER_STEP]):
            loss.backward()
            total += loss.item()
        gradients = gradients or {name: weight.grad.clone() for name, weight in weights.items()}
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), 1.0).item()
        metrics.append({"loss": total, "grad_norm": norm, "learning_rate": scheduler.get_last_lr()[0]})
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    return metrics, gradients


def greedy(model, prompt, count):
    """With no cache: each token comes from a whole pass."""
    ids = list(prompt)
    with torch.no_grad():
        for _ in range(count):
            ids.append(model(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax().item())
    return ids[len(prompt) :]

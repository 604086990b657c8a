"""Transformers and PEFT as the oracle: tiny models of each family, and what training them must give."""

import importlib.util
import json
import math
import random
from dataclasses import dataclass, field

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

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
    gain: float = 1.5  # of each matrix. Deeper models take less, or they multiply rounding errors as much
    # For an image-text checkpoint: its own type and keys. The text model is then the one described here.
    wrapper: dict | None = None
    fp8_block: tuple | None = None  # () for one scale a matrix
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


TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
PATCHES = {"image_size": 4, "patch_size": 2}
GEMMA3_WRAPPER = {"model_type": "gemma3", "vision_config": {**TOWER, **PATCHES}, "mm_tokens_per_image": 4}
MISTRAL3_WRAPPER = {
    "model_type": "mistral3",
    "vision_config": {**TOWER, **PATCHES, "model_type": "pixtral", "head_dim": 8},
    "tie_word_embeddings": False,
}
GEMMA4_WRAPPER = {
    "model_type": "gemma4",
    "vision_config": {
        **TOWER,
        "num_key_value_heads": 1,
        "head_dim": 8,
        "patch_size": 2,
        "position_embedding_size": 4,
        "use_clipped_linears": True,
    },
}
QWEN3_5_WRAPPER = {
    "model_type": "qwen3_5",
    "vision_config": {
        "depth": 1,
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_heads": 1,
        "patch_size": 2,
        "out_hidden_size": 8,
        "num_position_embeddings": 4,
    },
}


def newer_cases(head_dim):
    """Families whose layers differ from each other, or from Llama's by more than a constant."""
    sliding, full = "sliding_attention", "full_attention"
    yarn = {"rope_type": "yarn", "factor": 16.0, "rope_theta": 100.0, "original_max_position_embeddings": 16}
    # What is normed here comes through 8 elements, and is at times almost zero. With the usual epsilon,
    # PyTorch's own rounding would then be multiplied by a thousand.
    blunt_norms = {"rms_norm_eps": 1e-2}
    gemma4 = {
        "global_head_dim": 2 * head_dim,
        "sliding_window": 7,
        "final_logit_softcapping": 3.0,
        "rope_parameters": {
            full: {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 1e3},
            sliding: {"rope_type": "default", "rope_theta": 100.0},
        },
    }
    gemma4_edge = {
        **gemma4,
        "num_hidden_layers": 6,
        "layer_types": [sliding, sliding, full] * 2,
        "num_kv_shared_layers": 3,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": head_dim,
        "vocab_size_per_layer_input": 70,
        **blunt_norms,
    }
    gemma4_large = {
        **gemma4,
        "layer_types": [sliding, full],
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
    }
    lfm2 = {"num_hidden_layers": 3, "block_multiple_of": 16, "block_ffn_dim_multiplier": 1.25}
    lfm2_targets = ["q_proj", "k_proj", "v_proj", "in_proj", "out_proj", "w1", "w2", "w3"]
    qwen3_5 = {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", full, "linear_attention"],
        "head_dim": 2 * head_dim,
        **blunt_norms,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": head_dim,
        "linear_value_head_dim": head_dim,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 100.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [head_dim // 4, head_dim // 8, head_dim // 8],
        },
    }
    qwen3_5_targets = [*PROJECTIONS, "in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj"]
    gemma4_text = ("gemma4", "../next/templates/gemma-4-E2B-it")
    nemo = ("nemo", "mistralai-Mistral-Nemo-Instruct-2407")
    ministral3 = {
        "rope_parameters": {**yarn, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.4}
    }
    return {
        "ministral": Case("ministral", {"sliding_window": 9, "layer_types": [full, sliding]}, text=nemo),
        "ministral3": Case(
            "ministral3",
            ministral3,
            wrapper=MISTRAL3_WRAPPER,
            gain=1.2,
            text=("ministral", "../next/templates/mistralai-Ministral-3-14B-Reasoning-2512"),
        ),
        "mistral3_fp8": Case(
            "mistral", {"sliding_window": None}, wrapper=MISTRAL3_WRAPPER, fp8_block=(), text=nemo
        ),
        "qwen3_fp8": Case("qwen3", fp8_block=(4, 4), text=("qwen", "Qwen3")),
        "gemma": Case("gemma", {"hidden_act": "gelu"}, text=("gemma", "google-gemma-2-2b-it")),
        "smollm3": Case(
            "smollm3", {"num_hidden_layers": 4, "rope_theta": 100.0}, gain=1, text=("llama3", None)
        ),
        "olmo2": Case("olmo2", text=("olmo", "../next/templates/Olmo-3-7B-Instruct")),
        "olmo3": Case(
            "olmo3",
            {
                "num_hidden_layers": 4,
                "sliding_window": 9,
                "rope_parameters": {
                    full: {**yarn, "attention_factor": 1.2},
                    sliding: {"rope_type": "default", "rope_theta": yarn["rope_theta"]},
                },
            },
        ),
        "phi4_mini": Case(
            "phi3",
            {
                "rope_parameters": {**longrope(3 * head_dim // 8), "partial_rotary_factor": 0.75},
                "original_max_position_embeddings": 32,
                "tie_word_embeddings": True,
            },
            targets=["qkv_proj", "o_proj", "gate_up_proj", "down_proj"],
            text=("phi4mini", "../next/templates/Phi-4-mini-instruct"),
        ),
        "gemma4": Case("gemma4_text", gemma4_edge, targets="all-linear", gain=1, text=gemma4_text),
        "gemma4_multimodal": Case(
            "gemma4_text",
            {**gemma4_large, "hidden_size_per_layer_input": 0},
            targets=r".*language_model.*_proj",
            wrapper=GEMMA4_WRAPPER,
            text=gemma4_text,
        ),
        "gemma4_unified": Case("gemma4_unified_text", gemma4_large, text=gemma4_text),
        "lfm2": Case(
            "lfm2",
            {**lfm2, "layer_types": ["conv", full, "conv"]},
            targets=lfm2_targets,
            text=("lfm2", "../next/templates/LFM2.5-1.2B-Instruct"),
        ),
        "lfm2_biases": Case(
            "lfm2",
            {**lfm2, "full_attn_idxs": [1], "conv_bias": True, "conv_L_cache": 4, "tie_embedding": False},
            targets=["q_proj", "v_proj", "in_proj"],
        ),
        "qwen3_5": Case(
            "qwen3_5_text",
            qwen3_5,
            targets=qwen3_5_targets,
            gain=1,
            text=("qwen35", "../next/templates/Qwen3.5-think"),
        ),
        "qwen3_5_multimodal": Case(
            "qwen3_5_text",
            {**qwen3_5, "linear_num_value_heads": 6, "linear_value_head_dim": head_dim + 4},
            targets=qwen3_5_targets,
            wrapper=QWEN3_5_WRAPPER,
            gain=1,
            text=("qwen35", "../next/templates/Qwen3.5-think"),
        ),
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
        "gemma3_multimodal": Case(
            "gemma3_text", gemma3, wrapper=GEMMA3_WRAPPER, text=("gemma", "gemma-3-it")
        ),
        "granite": Case("granite", {**granite, "attention_bias": True, "mlp_bias": True}),
        "granite4": Case(
            "granitemoehybrid",
            {**granite4, "position_embedding_type": "rope", "tie_word_embeddings": True},
            targets=["q_proj", "k_proj", "v_proj", "o_proj", "input_linear", "output_linear"],
        ),
        "granite4_nope": Case("granitemoehybrid", granite4, targets=["k_proj", "v_proj", "input_linear"]),
        **newer_cases(head_dim),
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
    if case.wrapper is None:
        return transformers.AutoConfig.for_model(case.model_type, **sizes)
    text = {**sizes, "model_type": case.model_type}
    return transformers.AutoConfig.for_model(**json.loads(json.dumps(case.wrapper)), text_config=text)


def auto_class(config):
    is_wrapper = hasattr(config, "text_config")
    return transformers.AutoModelForImageTextToText if is_wrapper else transformers.AutoModelForCausalLM


def load(folder, **options):
    """FP8 is widened as it is without a GPU: to the config's type."""
    config = transformers.AutoConfig.from_pretrained(folder)
    is_fp8 = getattr(config, "quantization_config", {}).get("quant_method") == "fp8"
    model = auto_class(config).from_pretrained(
        folder, dtype=config.dtype if is_fp8 else torch.float32, attn_implementation="eager", **options
    )
    return model.float() if is_fp8 else model


def nf4_config(**options):
    return transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.float32, **options
    )


def store_in_fp8(folder, block):
    """Rewrites the text model's projections as Mistral publishes them, or in blocks as Qwen does."""
    tensors = load_file(folder / "model.safetensors")
    for name, weight in list(tensors.items()):
        if "vision" in name or not name.endswith("_proj.weight"):
            continue
        rows, columns = block or weight.shape
        scales = torch.nn.functional.max_pool2d(weight.float().abs()[None], (rows, columns), ceil_mode=True)
        scales = (scales[0] / 440).bfloat16()
        spread = scales.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        tensors[name] = (weight / spread[: weight.shape[0], : weight.shape[1]]).to(torch.float8_e4m3fn)
        tensors[name + "_scale_inv"] = scales if block else scales.squeeze()
        if not block:
            tensors[name.removesuffix("weight") + "activation_scale"] = torch.tensor(1.0).bfloat16()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic" if block else "static",
        "weight_block_size": block or None,
        "modules_to_not_convert": ["model.vision_tower", "model.multi_modal_projector", "lm_head"],
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_model(case, folder, head_dim, mlp_width):
    """Writes a model with every weight away from its initial value, and in start/ an adapter likewise."""
    torch.manual_seed(0)
    config = make_config(case, head_dim, mlp_width)
    model = auto_class(config).from_config(config)
    for weight in model.parameters():
        noise = torch.randn_like(weight)
        weight.data = (
            weight + 0.3 * noise if weight.ndim == 1 else case.gain * noise / math.sqrt(weight.shape[-1])
        )
    for name, tensor in model.state_dict().items():
        if name.endswith("layer_scalar"):
            tensor.uniform_(0.6, 1.2)
        elif name.endswith("A_log"):  # from a state that lasts for a whole row to one that lasts for a token
            tensor.copy_(torch.linspace(-5, 0, len(tensor)))
        elif name.endswith("q_norm.weight") and case.model_type.startswith("gemma4"):
            tensor /= math.sqrt(len(tensor))  # the scores have no scale of their own
        elif ".post_" in name and case.model_type.startswith("gemma4"):
            tensor *= case.gain / 2  # these norms undo the matrices' gain
    model.to(case.dtype).save_pretrained(folder, max_shard_size=case.shard_size)
    if case.fp8_block is not None:
        store_in_fp8(folder, case.fp8_block)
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

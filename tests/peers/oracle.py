"""Transformers and PEFT as the oracle: it writes the tiny models, and says what training them must give."""

import importlib.util
import json
import math
import random
import re

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

LEARNING_RATE = 1e-2
WEIGHT_DECAY = 0.1
# Larger than the default, at which Adam turns the rounding error of a tiny gradient into a whole step.
EPSILON = 1e-4
ROWS_PER_STEP = 4
MICRO_BATCH = 2  # for the balancing loss
STEPS = 3
# With these, the command trains as `train` does.
SETTINGS = {
    "data.eval_fraction": 0,
    "data.shuffle": "false",
    "scheduler": "constant",
    "optimizer.learning_rate": LEARNING_RATE,
    "optimizer.epsilon": EPSILON,
    "optimizer.weight_decay": WEIGHT_DECAY,
    "training.micro_batch_size": ROWS_PER_STEP,
}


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
    # With bf16 it repacks a layer for inference, which fails at some sizes and rounds at the others.
    importlib.import_module("bitsandbytes.nn.modules").has_avx512bf16 = lambda: False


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


def has_experts(config):
    return bool(getattr(config.get_text_config(), "num_experts", None))


def load(folder, **options):
    """FP8 and MXFP4 are widened as they are without a GPU: to the config's type."""
    config = transformers.AutoConfig.from_pretrained(folder)
    method = getattr(config, "quantization_config", {}).get("quant_method")
    if method == "mxfp4":
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    if has_experts(config):
        options["experts_implementation"] = "eager"  # the grouped one needs aligned widths
    is_widened = method in ("fp8", "mxfp4")
    model = auto_class(config).from_pretrained(
        folder, dtype=config.dtype if is_widened else torch.float32, attn_implementation="eager", **options
    )
    return model.float() if is_widened else model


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


def round_to_mxfp4(stack):
    """Takes [experts, inputs, outputs], and returns the blocks and the scales."""
    blocks = stack.float().transpose(1, 2).unflatten(2, (-1, 32))
    exponents = (blocks.abs().amax(-1, keepdim=True) / 6).log2().ceil()
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    codes = ((blocks.abs() / 2**exponents)[..., None] - levels).abs().argmin(-1) + 8 * (blocks < 0)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).byte(), (exponents[..., 0] + 127).byte()


def store_experts(folder, model, layout):
    tensors = {
        name: tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
        if not re.search(r"experts\.(\d|\w+_proj$)", name)
    }
    for name, stack in model.state_dict().items():
        if stack.ndim != 3 or ".experts." not in name:
            continue
        if layout == "mxfp4":
            tensors[name + "_blocks"], tensors[name + "_scales"] = round_to_mxfp4(stack)
        else:
            tensors[name] = stack.transpose(1, 2) if layout == "turned" else stack
    save_file(
        {name: tensor.contiguous() for name, tensor in tensors.items()},
        folder / "model.safetensors",
        {"format": "pt"},
    )
    if layout == "mxfp4":
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] = {"quant_method": "mxfp4"}
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def skew_routing(model):
    """Makes one channel of the stream always large. By it each router likes one expert, and shuns one."""
    for name, tensor in model.state_dict().items():
        if name.endswith("embed_tokens.weight"):
            tensor[:, 0] = 30 * tensor.std()
        elif re.search(r"model\.(embedding_)?norm\.weight$", name):
            tensor[0] = 0  # or the logits would see little else
        elif re.search(r"layers\.\d+\.(\w+norm\w*\.weight|router\.scale)$", name):
            tensor[0] = 0.5
        elif re.search(r"(\.gate|router|router\.proj)\.weight$", name):
            tensor[0, 0], tensor[-1, 0] = 3, -3
        elif name.endswith("expert_bias"):
            tensor[0], tensor[-1] = 1, -1


def make_model(case, head_dim, mlp_width):
    """Every weight is away from its initial value."""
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
        elif name.endswith("expert_bias"):
            tensor.uniform_(-0.2, 0.2)
        elif name.endswith("A_log"):  # from a state that lasts for a whole row to one that lasts for a token
            tensor.copy_(torch.linspace(-5, 0, len(tensor)))
        elif name.endswith("q_norm.weight") and case.model_type.startswith("gemma4"):
            tensor /= math.sqrt(len(tensor))  # the scores have no scale of their own
        elif ".post_" in name and case.model_type.startswith("gemma4"):
            tensor *= case.gain / 2  # these norms undo the matrices' gain
    if case.skews_routing:
        skew_routing(model)
    return model


def write_model(case, folder, head_dim, mlp_width):
    """Writes a model, and in start/ an adapter that has moved too."""
    model = make_model(case, head_dim, mlp_width)
    model.to(case.dtype).save_pretrained(folder, max_shard_size=case.shard_size)
    if case.experts_layout is not None:
        store_experts(folder, model, case.experts_layout)
    if case.fp8_block is not None:
        store_in_fp8(folder, case.fp8_block)
    if case.nf4 is not None:
        load(folder, quantization_config=nf4_config(**case.nf4), device_map="cpu").save_pretrained(folder)

    lora = LoraConfig(
        r=3,
        lora_alpha=5,
        use_rslora=case.rslora,
        target_modules=case.targets,
        task_type="CAUSAL_LM",
        **json.loads(json.dumps(case.lora)),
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
        inputs = row.get("inputs") or {"input_ids": torch.tensor([row["input_ids"]])}
        logits = model(**inputs, use_cache=False).logits[0, :-1]
        yield (
            torch.nn.functional.cross_entropy(logits, torch.tensor(row["labels"][1:]), reduction="sum")
            / targets
        )


def balancing_loss(model, rows):
    """Of one micro-batch, padded as Transformers would see it."""
    longest = max(len(row["input_ids"]) for row in rows)
    mask = torch.tensor([[i < len(row["input_ids"]) for i in range(longest)] for row in rows]).long()
    ids = torch.zeros_like(mask).masked_scatter(
        mask.bool(), torch.tensor([i for row in rows for i in row["input_ids"]])
    )
    return model(ids, attention_mask=mask, use_cache=False, output_router_logits=True).aux_loss


def mean_loss(model, rows):
    with torch.no_grad():
        return sum(loss.item() for loss in row_losses(model, rows))


def trainable(model, with_tower=False):
    """PEFT may adapt the vision tower too, which text never reaches."""
    return {
        name.replace(".default", ""): weight
        for name, weight in model.named_parameters()
        if weight.requires_grad and (with_tower or "vision" not in name)
    }


def train(
    model, rows, learning_rate=LEARNING_RATE, schedule="constant", warmup=0, balance_weight=0, decayed=None
):
    """Returns each step's metrics, and the first step's gradients. By default, every parameter decays."""
    weights = trainable(model, with_tower="inputs" in rows[0])
    spared = {id(weight) for name, weight in model.named_parameters() if decayed and name not in decayed}
    groups = [
        {"params": [weight], "weight_decay": 0 if id(weight) in spared else WEIGHT_DECAY}
        for weight in weights.values()
    ]
    optimizer = torch.optim.AdamW(groups, learning_rate, eps=EPSILON)
    scheduler = transformers.get_scheduler(schedule, optimizer, warmup, math.ceil(len(rows) / ROWS_PER_STEP))
    metrics, gradients = [], None
    for first in range(0, len(rows), ROWS_PER_STEP):
        total = 0.0
        for loss in row_losses(model, rows[first : first + ROWS_PER_STEP]):
            loss.backward()
            total += loss.item()
        for at in range(first, first + ROWS_PER_STEP, MICRO_BATCH) if balance_weight else []:
            loss = (
                balancing_loss(model, rows[at : at + MICRO_BATCH])
                * balance_weight
                * MICRO_BATCH
                / ROWS_PER_STEP
            )
            loss.backward()
            total += loss.item()
        gradients = gradients or {
            name: weight.grad.clone() for name, weight in weights.items() if weight.grad is not None
        }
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

"""Tiny models that see, with Transformers' own processors; pictures; and what training on them must give."""

import math
from dataclasses import dataclass, replace

import numpy as np
import oracle
import tiny_models
import torch
import transformers
from peft import LoraConfig, get_peft_model
from PIL import ExifTags, Image, ImageOps
from program import ROOT, burnish, json_lines, sample

HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
TOWER = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}


@dataclass
class Family:
    case: tiny_models.Case
    tokens: dict  # the tokenizer's name for each, and its text
    id_keys: dict  # the config's name for some of those
    make_processor: object  # from a tokenizer
    part: str  # what a template writes for an image
    template: str | None = None  # the real one, among the samples


def smolvlm_processor(tokenizer):
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 32}, max_image_size={"longest_edge": 16}, **HALVES
    )
    return transformers.Idefics3Processor(images, tokenizer, image_seq_len=4)


def gemma3_processor(tokenizer):
    images = transformers.Gemma3ImageProcessorPil(size={"height": 24, "width": 24}, **HALVES)
    return transformers.Gemma3Processor(images, tokenizer, image_seq_length=9)


def qwen_processor(tokenizer):
    size = {"shortest_edge": 256, "longest_edge": 1600}
    images = transformers.Qwen2VLImageProcessorPil(size=size, patch_size=4, **HALVES)
    return transformers.Qwen3VLProcessor(images, tokenizer, transformers.Qwen3VLVideoProcessor())


def gemma4_processor(tokenizer):
    images = transformers.Gemma4ImageProcessorPil(patch_size=2, max_soft_tokens=70)
    sound, video = transformers.Gemma4AudioFeatureExtractor(), transformers.Gemma4VideoProcessor()
    return transformers.Gemma4Processor(sound, images, tokenizer, video, image_seq_length=70)


def families(head_dim):
    cases = tiny_models.cases(head_dim)

    def wrapped(name, model_type, tower, config=None, text_type=None, **wrapper):
        case = cases[name]
        return replace(
            case,
            model_type=text_type or case.model_type,
            config=case.config | (config or {}),
            wrapper={"model_type": model_type, "vision_config": tower, **wrapper},
            gain=1,
        )

    tiles = {f"tile_{row}_{column}": f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)}
    smolvlm = Family(
        wrapped("llama_biases", "idefics3", TOWER | {"image_size": 16, "patch_size": 4}, scale_factor=2),
        {"image": "<image>", "edge": "<fake_token_around_image>", "whole": "<global-img>", **tiles}
        | {"end": "<end_of_utterance>"},
        {"image_token_id": "image"},
        smolvlm_processor,
        "<image>",
    )
    smolvlm.case.text, smolvlm.case.shard_size = ("smollm2", None), "1GB"
    gemma3 = Family(
        wrapped(
            "gemma3_multimodal",
            "gemma3",
            TOWER | {"image_size": 24, "patch_size": 4, "vision_use_head": False},
            mm_tokens_per_image=9,
        ),
        {"image": "<image_soft_token>", "boi": "<start_of_image>", "eoi": "<end_of_image>"},
        {"image_token_index": "image", "boi_token_index": "boi", "eoi_token_index": "eoi"},
        gemma3_processor,
        "<start_of_image>",
        "templates/gemma-3-it.jinja",
    )
    qwen_tower = {"depth": 3, "hidden_size": 24, "intermediate_size": 40, "num_heads": 2, "patch_size": 4}
    qwen_tower |= {"out_hidden_size": 4 * head_dim, "num_position_embeddings": 64}
    sections = {"rope_theta": 100.0, "mrope_section": [head_dim // 4, head_dim // 8, head_dim // 8]}
    qwen3_vl = Family(
        wrapped(
            "qwen3",
            "qwen3_vl",
            qwen_tower | {"deepstack_visual_indexes": [0, 1]},
            {"head_dim": head_dim, "num_hidden_layers": 3, "rope_parameters": sections},
            "qwen3_vl_text",
        ),
        {"image": "<|image_pad|>", "video": "<|video_pad|>"}
        | {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"},
        {f"{name}_token_id": name for name in ("image", "video", "vision_start", "vision_end")},
        qwen_processor,
        "<|vision_start|><|image_pad|><|vision_end|>",
        "next/templates/Qwen3-VL.jinja",
    )
    gemma4_tower = TOWER | {
        "num_key_value_heads": 2,
        "head_dim": 12,
        "patch_size": 2,
        "position_embedding_size": 96,
    }
    gemma4 = Family(
        wrapped("gemma4", "gemma4", gemma4_tower),
        {"image": "<|image|>", "boi": "<|image>", "eoi": "<image|>", "video": "<|video|>"}
        | {"audio": "<|audio|>", "boa": "<|audio>", "eoa": "<audio|>"},
        {f"{name}_token_id": name for name in ("image", "boi", "eoi", "video")},
        gemma4_processor,
        "<|image|>",
        "next/templates/gemma-4-E2B-it.jinja",
    )
    two_way = {"use_bidirectional_attention": "vision"}
    return {
        "smolvlm": smolvlm,
        "gemma3": gemma3,
        "qwen3_vl": qwen3_vl,
        "qwen3_5": replace(
            qwen3_vl,
            case=wrapped("qwen3_5", "qwen3_5", qwen_tower),
            template="next/templates/Qwen3.5-think.jinja",
        ),
        "gemma4": gemma4,
        "gemma4_large": replace(
            gemma4,
            case=wrapped(
                "gemma4_multimodal",
                "gemma4",
                gemma4_tower | {"standardize": True, "use_clipped_linears": True},
                two_way,
            ),
            template="next/templates/google-gemma-4-31B-it.jinja",
        ),
    }


def plain_template(family):
    return (
        "{% for message in messages %}{{ message.role }}: "
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        f"{{{{ part.text if part.type == 'text' else '{family.part}' }}}}"
        "{% endfor %}{% endif %}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )


def tame_tower(model):
    """Makes each of the tower's tensors matter, and none too much."""
    for name, tensor in model.state_dict().items():
        if name.endswith(("put_min", "put_max")):
            tensor.fill_((-1.5 if name.endswith("min") else 1.5) + 0.2 * torch.randn(()))
        elif name.endswith("std_bias"):
            tensor.normal_()
        elif name.endswith("std_scale"):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith(("embed_tokens.weight", "lm_head.weight")):
            tensor[512:] *= 0.5  # so that no answer has a placeholder
        elif tensor.ndim > 3:  # a convolution
            tensor /= math.sqrt(tensor[0].numel() / tensor.shape[-1])


def write_adapter(folder, name, tunes_tower):
    model = oracle.load(folder)
    tower, text = [], []
    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and path != "lm_head":
            (text if "language_model" in path or "text_model" in path else tower).append(path)
    bare = [path for path, _ in model.named_parameters() if path.endswith("mm_input_projection_weight")]
    lora = LoraConfig(
        r=3,
        lora_alpha=5,
        target_modules=[path for path in text if path.rsplit(".", 1)[1] in tiny_models.PROJECTIONS]
        + (tower if tunes_tower else []),
        target_parameters=bare if tunes_tower and bare else None,
    )
    adapted = get_peft_model(model, lora)
    for path, weight in adapted.named_parameters():
        if "lora_B" in path:
            weight.data = 0.05 * torch.randn_like(weight)
    adapted.save_pretrained(folder / name)


def write_model(family, folder, head_dim, mlp_width, real_template=True):
    """With the adapters frozen/, which leaves the tower alone, and tuned/. Returns the processor."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        ROOT / "tests/fixtures/tokenizers" / family.case.text[0],
        extra_special_tokens={f"{name}_token": text for name, text in family.tokens.items()},
    )
    processor = family.make_processor(tokenizer)
    is_real = real_template and family.template
    processor.chat_template = sample(family.template).read_text() if is_real else plain_template(family)
    processor.save_pretrained(folder)

    ids = {key: tokenizer.convert_tokens_to_ids(family.tokens[name]) for key, name in family.id_keys.items()}
    sizes = {key: 528 for key in ["vocab_size", *family.case.config] if key.startswith("vocab_size")}
    case = replace(family.case, config=family.case.config | sizes, wrapper=family.case.wrapper | ids)
    model = oracle.make_model(case, head_dim, mlp_width)
    tame_tower(model)
    model.to(case.dtype).save_pretrained(folder)
    write_adapter(folder, "frozen", tunes_tower=False)
    write_adapter(folder, "tuned", tunes_tower=True)
    return processor


def make_picture(width, height, seed):
    """Waves and noise, so that both the place of a patch and the filter of a resizing matter."""
    generator = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(a * x + b * y + c) for a, b, c in generator.uniform(-0.4, 0.4, (3, 3))]
    values = 128 + 90 * np.stack(waves, -1) + generator.normal(0, 20, (height, width, 3))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def write_files_as_people_have_them(folder, width, height):
    """Returns what a viewer shows of each."""
    plain = make_picture(width, height, 0)
    clear = plain.convert("RGBA")
    clear.putalpha(make_picture(width, height, 1).convert("L"))
    grey = plain.convert("L")
    files = {
        "plain.png": (plain, {}),
        "alpha.png": (clear, {}),
        "grey.png": (grey, {}),
        "grey_alpha.png": (clear.convert("LA"), {}),
        "bits.png": (plain.convert("1"), {}),
        "palette.png": (plain.quantize(13), {"transparency": 2}),
        "deep.png": (Image.fromarray(np.array(grey).astype(np.uint16) * 257), {}),
        "plain.jpg": (plain, {}),
        "progressive.jpg": (plain, {"progressive": True}),
        "grey.jpg": (grey, {}),
        "cmyk.jpg": (plain.convert("CMYK"), {}),
        "lossy.webp": (plain, {}),
        "alpha.webp": (clear, {"lossless": True}),
        "animated.webp": (plain, {"save_all": True, "append_images": [grey], "lossless": True}),
    }
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        files[f"turned_{orientation}.{['jpg', 'png', 'webp'][orientation % 3]}"] = (plain, {"exif": exif})
    shown = {}
    for name, (picture, options) in files.items():
        picture.save(folder / name, **options)
        upright = ImageOps.exif_transpose(grey if name == "deep.png" else Image.open(folder / name)).convert(
            "RGBA"
        )
        shown[folder / name] = Image.alpha_composite(
            Image.new("RGBA", upright.size, "white"), upright
        ).convert("RGB")
    return shown


def write_rows(folder):
    """Each step has rows of one image, of two, and of none."""
    sizes = {"wide.png": (61, 23), "tall.jpg": (30, 77), "tiny.png": (7, 9), "square.webp": (48, 48)}
    for seed, (name, size) in enumerate(sizes.items()):
        make_picture(*size, seed).save(folder / name)
    names, image = list(sizes), {"type": "image"}

    def turn(role, *parts):
        return {"role": role, "content": [{"type": "text", "text": p} if p != image else p for p in parts]}

    rows = []
    for step in range(oracle.STEPS):
        first, second, third = (names[(step + i) % len(names)] for i in range(3))
        answer = turn("assistant", ["It is red.", "Two waves", "No"][step])
        rows += [
            {"messages": [turn("user", image, "What is it?"), answer], "images": [first]},
            {"messages": [turn("user", "Say something."), answer], "images": []},
            {"messages": [turn("user", "This", image, "or", image), answer], "images": [second, third]},
            {"messages": [turn("user", image), answer], "images": [third]},
        ]
    oracle.write_rows(rows, folder / "rows.jsonl")
    return rows


def open_picture(path):
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def encode_prompt(processor, row, folder):
    """What Transformers gives the model for a row, up to its answer."""
    text = processor.apply_chat_template(row["messages"][:-1], add_generation_prompt=True)
    images = [open_picture(folder / name) for name in row["images"]]
    return dict(
        processor(
            text=[text], images=[images] if images else None, add_special_tokens=False, return_tensors="pt"
        )
    )


def continued(prompt, ids):
    """The inputs for `ids`, which are the prompt's and then text."""
    asked = prompt["input_ids"][0].tolist()
    assert ids[: len(asked)] == asked, (ids, asked)
    inputs = prompt | {"input_ids": torch.tensor([ids]), "attention_mask": None}
    for key in {"token_type_ids", "mm_token_type_ids"} & prompt.keys():
        inputs[key] = torch.nn.functional.pad(prompt[key], (0, len(ids) - len(asked)))
    return inputs


def greedy(model, prompt, count):
    ids = prompt["input_ids"][0].tolist()
    with torch.no_grad():
        for _ in range(count):
            ids.append(model(**continued(prompt, ids), use_cache=False).logits[0, -1].argmax().item())
    return ids[-count:]


def read_rows(processor, settings):
    """For the oracle: the processor's prompts, with the answers and the labels of `burnish inspect`."""
    folder = settings["data"].parent
    rows = zip(json_lines(settings["data"].read_text()), burnish("inspect", settings), strict=True)
    return [
        ours | {"inputs": continued(encode_prompt(processor, row, folder), ours["input_ids"])}
        for row, ours in rows
    ]

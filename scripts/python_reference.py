"""Writes docs/reference/python*.md from the package's declarations. Run it with the package importable."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import burnish as b
from burnish import (
    chat_templates,
    configs,
    facts,
    generation,
    hub,
    loading,
    logits,
    missing,
    responses,
    rollouts,
    saving,
    sft,
    tokenizer,
    trainer,
    vision,
)
from burnish.arguments import Config, Others
from burnish.model_state import ModelState

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Made by scripts/python_reference.py from the declarations in python/burnish. -->\n"
LEGEND = (
    "An argument that is *ignored* has no meaning in Burnish, and may be left in a script. One that is *not "
    "supported* is accepted only as None, False, 0 or empty, or with the value shown; else it raises an "
    "`UnsupportedError`. Any other name is a `TypeError`."
)


def paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False, break_long_words=False) + "\n\n"


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(heads: list[str], rows: Iterable[list[str]]) -> str:
    """A column that is empty throughout is left out."""
    lines = [heads, ["---"] * len(heads), *rows]
    kept = [index for index in range(len(heads)) if any(line[index] for line in lines[2:])]
    return (
        "".join(f"| {' | '.join(line[index] for index in kept)} |\n" for line in lines) + "\n" if kept else ""
    )


def of_others(others: Others, inherited: Others | None = None) -> str:
    before = inherited or Others()
    text = ""
    if idle := [name for name in others.idle if name not in before.idle]:
        text += paragraph(f"Ignored: {listed(idle)}.")
    by_advice: dict[str, list[str]] = {}
    for name, advice in others.lacking.items():
        if name not in before.lacking:
            shown = f"`{name}`" + (f" (only `{others.only[name]!r}`)" if name in others.only else "")
            by_advice.setdefault(advice, []).append(shown)
    return text + table(
        ["Not supported", "Instead"], ([", ".join(own), advice] for advice, own in by_advice.items())
    )


def of_call(title: str, function: Callable[..., Any] | None, others: Others | None = None) -> str:
    others = others or Others()
    parameters = inspect.signature(function).parameters if function is not None else {}
    named = [
        name if one.default is one.empty else f"{name}={one.default!r}"
        for name, one in parameters.items()
        if not (name == "self" or one.annotation is ModelState or others.has(name))
        and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]
    named += [name for name in others.used if name not in parameters]
    return f"## {title}\n\n" + paragraph(f"Takes {listed(named)}.") + of_others(others)


def of_config(kind: type[Config], title: str = "") -> str:
    """What it adds to its parent. A field's note is the comment on its line."""
    parent = kind.__mro__[1]
    source = inspect.getsource(kind)
    rows = []
    for field in dataclasses.fields(kind):
        if field.name in inspect.get_annotations(kind):
            declaration = re.search(
                rf"^    {field.name}:.*(\n        .*)*(\n    \).*)?", source, re.MULTILINE
            )
            note = " ".join(re.findall("  # (.*)", declaration[0] if declaration else ""))
            names = [field.name, *(old for old, new in kind._old_names.items() if new == field.name)]
            rows.append([listed(names), f"`{field.default!r}`", note])
    text = f"## {title or listed([kind.__name__])}\n\n"
    return text + table(["Argument", "Default", "Note"], rows) + of_others(kind._others, parent._others)  # type: ignore[attr-defined]


def general_page() -> str:
    fast, model, text = b.FastLanguageModel, b.Model, b.Tokenizer
    upload = Others(used=" ".join(field.name for field in dataclasses.fields(hub.Upload)))
    alternatives = ([listed(names.split()), advice] for names, advice in missing.ALTERNATIVES.items())
    sections = [
        "# Python: models, text and saving\n\n",
        paragraph(f"[Training](python-training.md) has a page of its own. {LEGEND}"),
        "## What `burnish` has\n\n" + paragraph(listed(sorted(b.__all__, key=str.lower)) + "."),
        of_call("`from_pretrained`", fast.from_pretrained, loading.LOADING),
        of_call("`AutoConfig.from_pretrained`, with any field of `config.json`", None, facts.CONFIGURING),
        of_config(b.BitsAndBytesConfig),
        of_config(b.LoraConfig),
        of_call(
            "`FastLanguageModel.get_peft_model`, with all of `LoraConfig`",
            fast.get_peft_model,
            loading.ADAPTING,
        ),
        of_call(
            "`AutoProcessor.from_pretrained`, with all of `AutoTokenizer`'s",
            b.AutoProcessor.from_pretrained,
            vision.PROCESSING,
        ),
        of_call("`UnslothVisionDataCollator`", b.UnslothVisionDataCollator, vision.COLLATING),
        of_call("`trainer.push_to_hub`, with all of a model's", b.SFTTrainer.push_to_hub, trainer.PUSHING),
        of_call("`AutoTokenizer.from_pretrained`", None, tokenizer.LOADING),
        of_call("Calling a tokenizer", text.__call__, tokenizer.CALLING),
        of_call(
            "`tokenizer.apply_chat_template`, with any variable of the template", text.apply_chat_template
        ),
        of_call("`decode`, and streamers", text.decode, tokenizer.DECODING),
        of_call("`get_chat_template`", b.get_chat_template, chat_templates.TEMPLATES),
        of_call("`standardize_data_formats`", b.standardize_data_formats),
        of_call("`to_sharegpt`", b.to_sharegpt),
        of_call("`apply_chat_template`", b.apply_chat_template),
        of_call("Calling a model", logits.forward, logits.FORWARD),
        of_call("`generate`, with all of `GenerationConfig`", generation.generate),
        of_config(b.GenerationConfig),
        of_call("`fast_generate`", model.fast_generate),
        of_config(b.SamplingParams),
        of_config(b.StructuredOutputsParams),
        of_call("`save_pretrained`", model.save_pretrained, saving.SAVING),
        of_call("`save_pretrained_merged`, with the same", model.save_pretrained_merged),
        paragraph(
            f"`save_method` is one of {listed(saving.METHODS)}. A whole model follows `max_shard_size`."
        ),
        of_call("`save_pretrained_gguf`, with the same", model.save_pretrained_gguf),
        paragraph(f"`quantization_method` is one of {listed(saving.GGUF_TYPES)}, or a list of them."),
        of_call("`push_to_hub`, `_merged` and `_gguf`, with all that saving takes", None, upload),
        "## Names that are missing\n\n" + table(["Name", "Instead"], alternatives),
    ]
    return "".join(sections)


def training_page() -> str:
    sections = [
        "# Python: training\n\n",
        paragraph(f"[Models, text and saving](python.md) have a page of their own. {LEGEND}"),
        of_call("`SFTTrainer`, with any argument of its config", b.SFTTrainer),
        of_call(
            "`DPOTrainer`, `ORPOTrainer` and `KTOTrainer`, with any argument of their configs", b.ORPOTrainer
        ),
        of_call("`GRPOTrainer`", b.GRPOTrainer),
        of_call("`DistillationTrainer`", b.DistillationTrainer),
        of_call("Every trainer", None, trainer.TRAINING),
        of_call("`train_on_responses_only`", b.train_on_responses_only, responses.MASKING),
        of_config(b.TrainingArguments, "`TrainingArguments`, and so every config"),
        of_config(b.SFTConfig),
        of_call(
            "`SFTConfig.dataset_kwargs`, which sets [`data` keys](../data.md)", None, sft.DATASET_OPTIONS
        ),
        of_config(configs.PairConfig, "`DPOConfig`, `ORPOConfig` and `KTOConfig`"),
        of_config(b.DPOConfig),
        of_config(b.KTOConfig),
        of_config(configs.RolloutConfig, "`GRPOConfig` and `DistillationConfig`"),
        of_call("Their `generation_kwargs` and `vllm_sampling_params`", None, rollouts.ROLLOUTS),
        of_config(b.GRPOConfig),
        of_config(b.DistillationConfig),
    ]
    return "".join(sections)


def pages() -> dict[Path, str]:
    texts = {"python.md": general_page(), "python-training.md": training_page()}
    return {FOLDER / name: NOTICE + text.rstrip() + "\n" for name, text in texts.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        file.write_text(text)

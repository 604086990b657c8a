"""A model is asked as it was trained, by the command and by the package."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from burnish import AutoTokenizer, FastLanguageModel, get_chat_template
from round_trip import CASES, follow
from tiny import FIXTURES, chat, command, sft


@pytest.mark.parametrize("case", CASES)
def test_every_reader_gives_the_prompt_of_training(case, models):
    prompt = follow([sys.executable, "-m", "burnish"], models["llama"], case)
    for folder in ("adapter", "merged"):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        row, _, messages = CASES[case]
        ids = tokenizer.apply_chat_template(
            messages, row.get("tools"), add_generation_prompt=True, return_dict=False
        )
        assert ids == prompt


@pytest.mark.parametrize("family", ["mistral", "gemma3"])
def test_a_template_rendered_into_text_trains_the_ids_that_it_is_asked_with(family, models):
    model, tokenizer = FastLanguageModel.from_pretrained(models[family], load_in_4bit=False, threads=1)
    tokenizer = get_chat_template(tokenizer, "chatml")
    model = FastLanguageModel.get_peft_model(model, r=2)
    trainer = sft(model, [{"text": tokenizer.apply_chat_template(chat("Hi", "Yes"), tokenize=False)}])
    trainer.processing_class = tokenizer
    trainer.train()
    model.save_pretrained_merged("merged", tokenizer)
    asked = AutoTokenizer.from_pretrained("merged").apply_chat_template(
        chat("Hi"), add_generation_prompt=True, return_dict=False
    )
    assert asked[0] == tokenizer.bos_token_id
    assert trainer.train_dataset[0]["input_ids"][: len(asked)] == asked


@pytest.mark.parametrize("name", ["qwen-2.5", "llama-3.1"])
def test_the_named_templates_show_tools(name, tokenizer):
    tools = [{"type": "function", "function": {"name": "get_tide", "parameters": {}}}]
    assert "get_tide" in get_chat_template(tokenizer, name).apply_chat_template(
        chat("Hi"), tools=tools, tokenize=False
    )


def test_a_changed_generation_config_reaches_the_modelfile(model, tokenizer):
    model.generation_config.do_sample, model.generation_config.temperature = True, 0.25
    model.save_pretrained_gguf("gguf", tokenizer, quantization_method="f16")
    assert "PARAMETER temperature 0.25" in Path("gguf/Modelfile").read_text()


def test_a_qlora_adapter_loads_in_16_bits_when_asked(models):
    model, _ = FastLanguageModel.from_pretrained(models["llama"], load_in_4bit=True, threads=1)
    FastLanguageModel.get_peft_model(model, r=2).save_pretrained("qlora")  # which changes nothing yet
    model, tokenizer = FastLanguageModel.from_pretrained("qlora", load_in_4bit=False, threads=1)
    model.save_pretrained_merged("merged", tokenizer)
    Path("rows.jsonl").write_text(json.dumps({"text": "Row 1 says yes"}))
    merged, base = (
        command("evaluate", f"model={one}", "data=rows.jsonl") for one in ("merged", models["llama"])
    )
    assert merged["loss"] == base["loss"]


def test_an_answer_keeps_special_tokens_that_mark_its_reasoning(models):
    shutil.copytree(models["llama"], "model")
    tokenizer = get_chat_template(AutoTokenizer.from_pretrained(FIXTURES / "tokenizers/gemma4"), "gemma-4")
    tokenizer.save_pretrained("model")
    Path("rows.jsonl").write_text(json.dumps({"messages": chat("Hello", "<think>one</think>two")}))
    steps = ["training.num_epochs=60", "optimizer.learning_rate=2e-2", "data.eval_fraction=0"]
    command("sft", "model=model", "data=rows.jsonl", "output_dir=run", "threads=1", *steps)
    answer = command("generate", "run=run", "prompt=Hello", "threads=1")
    assert answer["completion"] == "<|channel>thought\none\n<channel|>two"

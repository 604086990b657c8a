"""Programs with the arguments that users' own notebooks have, and the examples."""

import json
import os
import sys
from pathlib import Path

import burnish
import pytest
from burnish import (
    AutoModelForCausalLM,
    AutoTokenizer,
    FastLanguageModel,
    FastModel,
    GenerationConfig,
    GRPOConfig,
    GRPOTrainer,
    SFTConfig,
    SFTTrainer,
    TextStreamer,
    TrainingArguments,
    is_bfloat16_supported,
)
from burnish.chat_templates import get_chat_template, train_on_responses_only
from datasets import Dataset
from tiny import ROOT, chat, logged, python, trained_text

SEVEN = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
USUAL = {
    "logging_steps": 1,
    "optim": "adamw_8bit",
    "lr_scheduler_type": "linear",
    "warmup_steps": 5,
    "seed": 3407,
}
USUAL |= {"output_dir": "outputs", "report_to": "none"}


def adapt(model, **changes):
    usual = {"r": 16, "target_modules": SEVEN, "lora_alpha": 16, "lora_dropout": 0, "bias": "none"}
    usual |= {
        "use_gradient_checkpointing": "unsloth",
        "random_state": 3407,
        "use_rslora": False,
        "loftq_config": None,
    }
    return FastLanguageModel.get_peft_model(model, **usual | changes)


def test_alpaca(models, capsys):
    model, tokenizer = FastLanguageModel.from_pretrained(
        model_name=models["mistral"], max_seq_length=2048, dtype=None, load_in_4bit=True
    )
    model = adapt(model)
    form = "### Instruction:\n{}\n\n### Input:\n{}\n\n### Response:\n{}"
    dataset = Dataset.from_dict({"input": [str(i) for i in range(100)]}).map(
        lambda rows: {"text": [form.format("Repeat.", i, i) + tokenizer.eos_token for i in rows["input"]]},
        batched=True,
    )
    args = TrainingArguments(
        per_device_train_batch_size=2,
        gradient_accumulation_steps=4,
        max_steps=60,
        learning_rate=2e-4,
        weight_decay=0.001,
        fp16=not is_bfloat16_supported(),
        bf16=is_bfloat16_supported(),
        **USUAL,
    )
    old_style = {
        "dataset_text_field": "text",
        "max_seq_length": 2048,
        "dataset_num_proc": 2,
        "packing": False,
    }
    trainer = SFTTrainer(model=model, tokenizer=tokenizer, train_dataset=dataset, args=args, **old_style)
    stats = trainer.train()
    assert stats.global_step == 60 and stats.metrics["train_runtime"] > 0
    assert logged(trainer)[-1] < logged(trainer)[0]
    assert 0 < burnish.cuda.max_memory_reserved() < burnish.cuda.get_device_properties(0).total_memory

    FastLanguageModel.for_inference(model)
    inputs = tokenizer([form.format("Repeat.", 7, "")], return_tensors="pt").to("cuda")
    outputs = model.generate(**inputs, max_new_tokens=64, use_cache=True)
    capsys.readouterr()
    model.generate(**inputs, streamer=TextStreamer(tokenizer), max_new_tokens=64)
    assert capsys.readouterr().out == tokenizer.batch_decode(outputs)[0] + "\n"

    model.save_pretrained("lora_model")
    tokenizer.save_pretrained("lora_model")
    again, _ = FastLanguageModel.from_pretrained(
        model_name="lora_model", max_seq_length=2048, load_in_4bit=True
    )
    assert again.generate(**inputs, max_new_tokens=64).tolist() == outputs.tolist()


def test_orin(models):
    model, tokenizer = FastModel.from_pretrained(
        model_name=models["gemma3"],
        max_seq_length=2048,
        load_in_4bit=False,
        load_in_8bit=False,
        full_finetuning=False,
    )
    model = adapt(model, r=128, lora_alpha=128, use_gradient_checkpointing=True)
    tokenizer = get_chat_template(tokenizer, chat_template="gemma3")
    system = [{"role": "system", "content": "Play."}]
    dataset = Dataset.from_dict({"conversations": [system + chat(f"Move {i}?", "e4") for i in range(40)]})

    def render(rows):
        texts = tokenizer.apply_chat_template(
            rows["conversations"], tokenize=False, add_generation_prompt=False
        )
        return {"text": [text.removeprefix("<bos>") for text in texts]}

    args = SFTConfig(
        dataset_text_field="text",
        per_device_train_batch_size=8,
        gradient_accumulation_steps=1,
        max_steps=100,
        learning_rate=5e-5,
        weight_decay=0.01,
        torch_compile=False,
        **USUAL,
    )
    dataset = dataset.map(render, batched=True, num_proc=2)
    trainer = SFTTrainer(
        model=model, tokenizer=tokenizer, train_dataset=dataset, eval_dataset=None, args=args
    )
    trainer = train_on_responses_only(
        trainer, instruction_part="<start_of_turn>user\n", response_part="<start_of_turn>model\n"
    )
    assert tokenizer.decode(trainer.train_dataset[3]["input_ids"]).startswith(
        "<bos><start_of_turn>user\nPlay.\n\nMove 3?"
    )
    assert trained_text(trainer, 3) == "e4<end_of_turn>\n<eos>"
    assert trainer.train().global_step == 100
    assert logged(trainer)[-1] < logged(trainer)[0]

    typed = [{"role": "user", "content": [{"type": "text", "text": "Move 1?"}]}]
    text = tokenizer.apply_chat_template(typed, tokenize=False, add_generation_prompt=True).removeprefix(
        "<bos>"
    )
    assert text == "<start_of_turn>user\nMove 1?<end_of_turn>\n<start_of_turn>model\n"
    inputs = tokenizer(text, return_tensors="pt").to("cuda")
    streamer = TextStreamer(tokenizer, skip_prompt=True)
    outputs = model.generate(
        **inputs, max_new_tokens=125, temperature=1, top_p=0.95, top_k=64, streamer=streamer
    )
    assert outputs.shape[1] > inputs.input_ids.shape[1]


def test_colab(models):
    model, tokenizer = FastLanguageModel.from_pretrained(
        model_name=models["phi_4bit"], max_seq_length=1024, dtype=None, load_in_4bit=True, device_map=None
    )
    model = adapt(model, lora_alpha=32, lora_dropout=0.05)
    texts = [
        tokenizer.apply_chat_template(chat(f"Say {i}.", "no " * (i % 70 + 1)), tokenize=False)
        for i in range(200)
    ]
    args = TrainingArguments(
        per_device_train_batch_size=8,
        gradient_accumulation_steps=2,
        num_train_epochs=3,
        learning_rate=2e-4,
        lr_scheduler_type="cosine",
        optim="paged_adamw_8bit",
        weight_decay=0.01,
        logging_steps=25,
        fp16=not burnish.cuda.is_bf16_supported(),
        bf16=burnish.cuda.is_bf16_supported(),
        save_strategy="epoch",
        save_total_limit=2,
        dataloader_pin_memory=False,
        gradient_checkpointing=True,
        seed=3407,
        output_dir="outputs",
        report_to="none",
    )
    dataset = Dataset.from_dict({"text": texts})
    trainer = SFTTrainer(
        model=model, tokenizer=tokenizer, train_dataset=dataset, max_seq_length=128, packing=True, args=args
    )
    steps = trainer.train().global_step
    assert steps % 3 == 0 and steps < 3 * 200 / 16
    assert {path.name for path in Path("outputs").glob("checkpoint-*")} == {
        f"checkpoint-{steps * n // 3}" for n in (2, 3)
    }
    assert (
        json.loads(Path(f"outputs/checkpoint-{steps}/adapter_config.json").read_text())["lora_dropout"]
        == 0.05
    )


def test_generation_loop_has_flat_memory(models):
    model = AutoModelForCausalLM.from_pretrained(
        models["gemma2"],
        torch_dtype=burnish.bfloat16,
        attn_implementation="eager",
        device_map="cuda",
        threads=1,
    )
    tokenizer = AutoTokenizer.from_pretrained(models["gemma2"], use_default_system_prompt=False)
    config = GenerationConfig(
        max_new_tokens=328,
        temperature=0.1,
        top_k=25,
        top_p=1,
        repetition_penalty=1.1,
        eos_token_id=[1, 107],
        do_sample=True,
    )
    sizes = []
    for call in range(5000):
        inputs = tokenizer.apply_chat_template(
            chat("word " * (call % 20)), add_generation_prompt=True, return_tensors="pt"
        )
        shorter = {} if call % 100 == 0 else {"max_new_tokens": 2 + call % 3}
        with burnish.no_grad():
            outputs = model.generate(input_ids=inputs.to(model.device), generation_config=config, **shorter)
        assert outputs.size(1) > inputs.shape[1]
        sizes.append(burnish.cuda.memory_reserved())
    assert min(sizes[-100:]) - min(sizes[400:500]) < 256 << 10


def test_grpo_notebook(models):
    model, tokenizer = FastLanguageModel.from_pretrained(
        models["llama"],
        max_seq_length=1024,
        fast_inference=True,
        max_lora_rank=32,
        gpu_memory_utilization=0.9,
    )
    model = adapt(model, r=32, lora_alpha=32)
    sampling = burnish.SamplingParams(
        min_p=0.1, top_p=1.0, top_k=-1, seed=3407, stop=[tokenizer.eos_token], include_stop_str_in_output=True
    )
    args = GRPOConfig(
        vllm_sampling_params=sampling,
        learning_rate=5e-6,
        adam_beta1=0.9,
        adam_beta2=0.99,
        weight_decay=0.001,
        warmup_ratio=0.1,
        lr_scheduler_type="cosine",
        optim="paged_adamw_8bit",
        logging_steps=1,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=1,
        num_generations=6,
        max_prompt_length=256,
        max_completion_length=32,
        max_steps=5,
        save_steps=5,
        max_grad_norm=0.1,
        report_to="none",
        output_dir="outputs",
    )
    dataset = Dataset.from_list([{"prompt": chat(f"{i} + 1?"), "answer": str(i + 1)} for i in range(9)])
    with pytest.warns(match="per_device_train_batch_size is set to 6"):
        trainer = GRPOTrainer(
            model=model,
            processing_class=tokenizer,
            reward_funcs=burnish.rewards.gsm8k,
            args=args,
            train_dataset=dataset,
        )
    trainer.train()
    assert logged(trainer, "rewards/match_format_approximately/mean") == [-2] * 5
    model.save_lora("saved")
    result = model.fast_generate(
        "1 + 1?", burnish.SamplingParams(max_tokens=5), lora_request=model.load_lora("saved")
    )
    assert 0 < len(result[0].outputs[0].token_ids) <= 5


@pytest.mark.parametrize(
    ("script", "words", "written"),
    [
        ("alpaca.py", ["--steps", 3], "outputs/alpaca_lora/adapter_model.safetensors"),
        ("gsm8k_grpo.py", ["--steps", 2], "outputs/gsm8k/completions.jsonl"),
        ("make_data.py", [], "questions.jsonl"),
    ],
)
def test_example(models, script, words, written):
    result = python(ROOT / "examples" / script, "--model", models["llama"], *words)
    assert result.returncode == 0, result.stderr
    assert Path(written).stat().st_size > 0


def test_example_notebook(models):
    cells = json.loads((ROOT / "examples" / "gemma3_responses.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    result = python("-c", code, env=os.environ | {"MODEL": models["gemma3"]})
    assert result.returncode == 0, result.stderr
    assert "'BILLING<end_of_turn>\\n<eos>'" in result.stdout
    assert Path("outputs/tickets_gguf/model.Q8_0.gguf").exists()


def test_nothing_imports_pytorch():
    assert not {"torch", "transformers", "trl", "peft"} & sys.modules.keys()

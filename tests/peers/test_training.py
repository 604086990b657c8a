"""The command against Transformers + PEFT: each family at a size of several tiles, and the real model."""

import json

import oracle
import pytest
import tiny_models
import torch
import transformers
from peft import AutoPeftModelForCausalLM
from program import burnish, json_lines, sample
from safetensors.torch import load_file

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ALPACA = "datasets/alpaca/instruction-data.json"
HEAD_DIM = 24
CASES = tiny_models.cases(HEAD_DIM)


def train(model, start, rows, output, **more):
    oracle.write_rows(rows, output.with_suffix(".jsonl"))
    settings = {"model": model, "adapter": start, "data": output.with_suffix(".jsonl"), "output_dir": output}
    burnish("sft", settings | oracle.SETTINGS | more)
    return json_lines((output / "metrics.jsonl").read_text())


def assert_same_steps(ours, theirs):
    assert len(ours) == len(theirs)
    for key, tolerance in [("loss", 1e-4), ("grad_norm", 1e-3), ("learning_rate", 1e-9)]:
        print(
            key,
            "differs by at most",
            max(abs(a[key] / b[key] - 1) for a, b in zip(ours, theirs, strict=True) if b[key]),
        )
        assert [step[key] for step in ours] == pytest.approx([step[key] for step in theirs], rel=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_each_family_trains_as_in_peft_and_peft_loads_the_result(name, tmp_path):
    folder, rows = tmp_path / "model", oracle.make_rows(longest=200)
    oracle.write_model(CASES[name], folder, HEAD_DIM, mlp_width=328)
    model = oracle.with_adapter(folder, folder / "start")
    assert_same_steps(train(folder, folder / "start", rows, tmp_path / "run"), oracle.train(model, rows)[0])

    ours = load_file(tmp_path / "run/adapter/adapter_model.safetensors")
    theirs = oracle.trainable(model, with_tower=name == "gemma3_multimodal")  # Mistral 3's is not loaded
    assert ours.keys() == theirs.keys()
    for key, weight in theirs.items():
        assert (ours[key] - weight).norm() < 1e-3 * weight.norm(), key
    loaded = oracle.with_adapter(folder, tmp_path / "run/adapter")
    assert oracle.mean_loss(loaded, rows) == pytest.approx(oracle.mean_loss(model, rows), rel=1e-4)


@pytest.mark.parametrize(("ours", "theirs"), [("warmup_cosine", "cosine"), ("linear", "linear")])
def test_schedules(ours, theirs, tmp_path):
    folder, rows = tmp_path / "model", (oracle.make_rows(longest=40) * 2)[:-1]
    oracle.write_model(CASES["llama"], folder, HEAD_DIM, mlp_width=64)
    expected = oracle.train(oracle.with_adapter(folder, folder / "start"), rows, schedule=theirs, warmup=2)[0]
    settings = {"scheduler": ours, "optimizer.warmup_ratio": 0.3}
    assert_same_steps(train(folder, folder / "start", rows, tmp_path / "run", **settings), expected)


def test_published_configs_have_transformers_parameter_counts():
    for folder in sorted(sample("configs").iterdir()):
        with torch.device("meta"):
            config = transformers.AutoConfig.from_pretrained(folder).get_text_config()
            expected = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
        config_only = {"model": folder, "memory_limit": "1TiB"}
        assert burnish("sft", config_only, "--dry-run")[0]["parameters"] == expected, folder.name


def test_the_real_model_trains_as_in_peft_however_a_step_is_cut(tmp_path):
    rows = burnish("inspect", {"data": sample(ALPACA), "data.limit": 16})
    rows = [{"input_ids": row["input_ids"], "labels": row["labels"]} for row in rows]
    burnish("sft", {"output_dir": tmp_path / "start", "data.limit": 8, "scheduler": "constant"})
    start = tmp_path / "start/adapter"
    expected = oracle.train(oracle.with_adapter(REAL_MODEL, start), rows, learning_rate=1e-3)[0]
    for index, settings in enumerate(
        [
            {},
            {"training.micro_batch_size": 1, "training.gradient_accumulation_steps": 4},
            {"training.recompute": "true", "training.tokens_per_pass": 100},
        ]
    ):
        settings["optimizer.learning_rate"] = 1e-3
        assert_same_steps(train(REAL_MODEL, start, rows, tmp_path / f"run{index}", **settings), expected)


@pytest.mark.parametrize("quantization", ["none", "nf4"])
def test_the_real_model_learns_and_peft_measures_the_same_loss(quantization, tmp_path):
    held_out = tmp_path / "held_out.json"
    held_out.write_text(json.dumps(json.loads(sample(ALPACA).read_text())[-20:]))
    settings = {"data": sample(ALPACA), "data.limit": 80, "data.eval_dataset": held_out}
    [result] = burnish("sft", settings | {"model.quantization": quantization, "output_dir": tmp_path / "run"})
    assert result["after"]["loss"] < result["before"]["loss"] - 0.05

    options = {"dtype": torch.float32}
    if quantization == "nf4":
        options |= {
            "quantization_config": oracle.nf4_config(bnb_4bit_use_double_quant=True),
            "device_map": "cpu",
        }
    model = AutoPeftModelForCausalLM.from_pretrained(result["adapter"], **options)
    expected = oracle.mean_loss(model, burnish("inspect", {"data": held_out}))
    print(result["before"], result["after"], "PEFT:", expected)
    assert result["after"]["loss"] == pytest.approx(expected, rel=1e-4 if quantization == "none" else 1e-3)


def test_the_real_granite_learns_the_built_in_task_and_peft_measures_the_same_loss(tmp_path):
    rows = burnish("inspect", {"model": "granite4_350m", "data.limit": 100})
    rows = [{"input_ids": row["input_ids"], "labels": row["labels"]} for row in rows]
    oracle.write_rows(rows[:80], tmp_path / "train.jsonl")
    oracle.write_rows(rows[80:], tmp_path / "held_out.jsonl")
    data = {"data": tmp_path / "train.jsonl", "data.eval_dataset": tmp_path / "held_out.jsonl"}
    settings = {"model": "granite4_350m", "optimizer.learning_rate": 1e-3, "output_dir": tmp_path / "run"}
    [result] = burnish("sft", data | settings)
    model = AutoPeftModelForCausalLM.from_pretrained(result["adapter"], dtype=torch.float32)
    expected = oracle.mean_loss(model, rows[80:])
    print(result["before"], result["after"], "PEFT:", expected)
    assert result["after"]["loss"] < result["before"]["loss"] / 4
    assert result["after"]["loss"] == pytest.approx(expected, rel=1e-3)


def test_the_real_model_gives_transformers_greedy_tokens():
    prompt = "Why is the sky blue?"
    [ours] = burnish(
        "generate", {"model": REAL_MODEL, "prompt": prompt, "generation.max_generation_steps": 40}
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
    chat = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    ids = oracle.load(REAL_MODEL).generate(**inputs, max_new_tokens=40)[0, inputs["input_ids"].shape[1] :]
    assert ours["completion_ids"] == ids.tolist()
    assert ours["completion"] == tokenizer.decode(ids, skip_special_tokens=True)

"""Mixtures of experts against Transformers, PEFT and TRL, beyond what every family is held to."""

import dataclasses
import json

import burnish as package
import oracle
import peft
import pytest
import tiny_models
import torch
import transformers
import trl
from datasets import Dataset
from exports import write_tiny_model
from program import burnish, sample
from safetensors.torch import load_file
from test_training import CASES, HEAD_DIM, assert_same_steps, train

FAMILIES = ["qwen3_moe", "qwen3_5_moe", "gemma4_moe", "lfm2_moe", "gpt_oss"]
ROWS = oracle.make_rows(longest=200)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    "change",
    [{"targets": ["q_proj", "k_proj"], "lora": {}}, {"skews_routing": True}],
    ids=["attention", "skewed"],
)
def test_lora_on_attention_alone_and_one_expert_with_every_token(name, change, tmp_path):
    folder = tmp_path / "model"
    oracle.write_model(dataclasses.replace(CASES[name], **change), folder, HEAD_DIM, mlp_width=328)
    ours = train(folder, folder / "start", ROWS, tmp_path / "run")
    assert_same_steps(ours, oracle.train(oracle.with_adapter(folder, folder / "start"), ROWS)[0])
    if "skews_routing" in change:
        config = transformers.AutoConfig.from_pretrained(folder)
        choices = getattr(config, "top_k_experts", None) or config.num_experts_per_tok
        assert ours[0]["expert_load"][-1] == pytest.approx(config.num_experts / choices, abs=1e-3)
        assert ours[0]["idle_experts"][-1] >= 1


@pytest.mark.parametrize("name", [*FAMILIES, "qwen3_moe_sparse", "qwen3_vl_moe"])
@pytest.mark.parametrize("rslora", ["false", "true"])
def test_peft_loads_a_default_adapter_with_its_experts(name, rslora, tmp_path):
    folder = tmp_path / "model"
    oracle.write_model(CASES[name], folder, HEAD_DIM, mlp_width=328)
    more = {
        "data.eval_dataset": tmp_path / "held_out.jsonl",
        "model.lora_rank": 7,
        "model.use_rslora": rslora,
    }
    held_out = [{key: values[::-1] for key, values in row.items()} for row in ROWS]
    oracle.write_rows(held_out, more["data.eval_dataset"])
    steps = train(folder, "null", ROWS, tmp_path / "run", **more)
    model = oracle.with_adapter(folder, tmp_path / "run/adapter")
    assert (
        load_file(tmp_path / "run/adapter/adapter_model.safetensors").keys() == oracle.trainable(model).keys()
    )
    layers = [module for module in model.modules() if isinstance(module, peft.tuners.lora.LoraLayer)]
    assert {layer.r["default"] for layer in layers} in ({7, 3}, {7, 2})
    assert all(layer.scaling["default"] == pytest.approx(layers[0].scaling["default"]) for layer in layers)
    assert oracle.mean_loss(model, held_out) == pytest.approx(steps[-1]["eval_loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("gpt_oss", {"target_modules": "all-linear", "target_parameters": ["1.mlp.experts.down_proj"]}),
        ("gpt_oss", {"target_modules": [], "target_parameters": ["router.weight", *tiny_models.STACKS]}),
        ("gemma4_moe", {"target_modules": "all-linear", "target_parameters": tiny_models.STACKS}),
        ("qwen3_moe", {"target_modules": tiny_models.PROJECTIONS, "rank_pattern": {"q_proj": 2}}),
        ("qwen3_moe", {"target_modules": "all-linear", "rank_pattern": {r".*\.down_proj": 2}}),
        (
            "qwen3_5_moe",
            {
                "target_modules": ["up_proj"],
                "target_parameters": tiny_models.STACKS,
                "alpha_pattern": {"experts.down_proj": 3},
            },
        ),
    ],
)
def test_a_lora_config_that_names_its_own_ranks_has_pefts_meaning(name, arguments, tmp_path):
    def sizes(model):
        layers = [item for item in model.named_modules() if isinstance(item[1], peft.tuners.lora.LoraLayer)]
        return {path: (layer.r["default"], layer.scaling["default"]) for path, layer in layers}

    oracle.write_model(CASES[name], tmp_path, 8, 32)
    ours = package.get_peft_model(
        package.AutoModelForCausalLM.from_pretrained(tmp_path), package.LoraConfig(r=4, **arguments)
    )
    ours.save_pretrained(tmp_path / "ours")
    theirs = peft.get_peft_model(
        oracle.load(tmp_path), peft.LoraConfig(r=4, **json.loads(json.dumps(arguments)))
    )
    assert sizes(oracle.with_adapter(tmp_path, tmp_path / "ours")) == sizes(theirs)


@pytest.mark.filterwarnings("ignore:as in TRL")
@pytest.mark.parametrize(
    ("name", "weight"),
    [("gpt_oss", None), ("gpt_oss", 0.9), ("qwen3_moe", 0.5), ("qwen3_5_moe", 0.5), ("qwen3_moe", 0.0)],
)
def test_one_script_gives_trls_curves_with_the_balancing_loss(name, weight, tmp_path):
    source = write_tiny_model(name, tmp_path / "model")
    arguments = {
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "max_steps": 3,
        "learning_rate": 1e-3,
        "train_sampling_strategy": "sequential",
        "logging_steps": 1,
        "bf16": False,
        "use_cpu": True,
        "gradient_checkpointing": False,
        "router_aux_loss_coef": weight,
    }
    base = package.AutoModelForCausalLM.from_pretrained(source["model"], dtype="float32")
    ours = package.SFTTrainer(
        package.PeftModel.from_pretrained(base, source["adapter"], is_trainable=True),
        package.SFTConfig(tmp_path / "ours", **arguments),
        train_dataset=ROWS,
    )
    theirs = trl.SFTTrainer(
        oracle.with_adapter(source["model"], source["adapter"]),
        trl.SFTConfig(str(tmp_path / "theirs"), **arguments),
        train_dataset=Dataset.from_list(ROWS),
    )
    curves = []
    for trainer in (ours, theirs):
        trainer.train()
        steps = [entry for entry in trainer.state.log_history if "grad_norm" in entry]
        curves.append([entry.get(key, 0) for entry in steps for key in ("loss", "grad_norm", "aux_loss")])
    assert curves[0] == pytest.approx(curves[1], rel=1e-3)


@pytest.mark.parametrize(
    "name",
    ["gpt-oss-20b", "qwen3-30b-a3b", "qwen3.5-35b-a3b", "gemma-4-26b-a4b", "qwen3-vl-30b-a3b-instruct"],
)
def test_published_configs_have_transformers_parameter_counts(name):
    folder = sample(f"next/configs/{name}")
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = oracle.auto_class(config).from_config(config)
    weights = {
        id(weight): weight for part in (model.get_decoder(), model.lm_head) for weight in part.parameters()
    }
    plan = burnish("sft", {"model": folder, "memory_limit": "1TiB"}, "--dry-run")[0]
    print(name, plan["parameters"])
    assert plan["parameters"] == sum(weight.numel() for weight in weights.values())

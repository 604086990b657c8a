"""The families whose layers are not Llama's, through a whole job."""

import pytest
from burnish import FastModel
from tiny import chat, logged, sft

MLP = {"gate_proj", "up_proj", "down_proj"}
DELTA_NET = {"in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj"}
ATTENTION = {"q_proj", "k_proj", "v_proj", "o_proj"}


@pytest.mark.parametrize(
    ("family", "arguments", "targets"),
    [
        ("qwen3_5", {}, ATTENTION | DELTA_NET | MLP),
        ("qwen3_5", {"finetune_mlp_modules": False}, ATTENTION | DELTA_NET),
        ("qwen3_5", {"target_modules": r".*\.(q|v)_proj"}, {"q_proj", "v_proj"}),
        ("lfm2", {"finetune_attention_modules": False}, {"w1", "w2", "w3"}),
        ("lfm2", {"finetune_mlp_modules": False, "target_modules": ["in_proj", "w1"]}, {"in_proj"}),
        ("gemma4", {}, ATTENTION | MLP | {"per_layer_input_gate", "per_layer_projection"}),
    ],
)
def test_unsloths_switches_choose_among_a_familys_own_projections(family, arguments, targets, models):
    model, _ = FastModel.from_pretrained(models[family], threads=1)
    model = FastModel.get_peft_model(model, r=2, **arguments)
    assert set(model.peft_config["default"].target_modules) == targets


@pytest.mark.parametrize("family", ["gemma4", "lfm2", "qwen3_5"])
def test_a_qlora_run_learns_and_its_merged_model_answers_alike(family, models):
    model, tokenizer = FastModel.from_pretrained(models[family], threads=1)
    model = FastModel.get_peft_model(model, r=8)
    trainer = sft(model, [{"messages": chat("Hi", "Yes it is")}] * 4, num_train_epochs=30)
    trainer.train()
    assert logged(trainer)[-1] < logged(trainer)[0] / 2
    model.save_pretrained_merged("merged", tokenizer)
    merged, _ = FastModel.from_pretrained("merged", load_in_4bit=False, threads=1)
    prompt = tokenizer.apply_chat_template(chat("Hi"), add_generation_prompt=True, return_tensors="np")
    for side in (model, merged):
        ids = side.generate(**prompt, max_new_tokens=20)[0][prompt["input_ids"].shape[1] :]
        assert tokenizer.decode(ids, skip_special_tokens=True) == "Yes it is"

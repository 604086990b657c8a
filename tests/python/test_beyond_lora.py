"""Full tuning, new tokens, and a second adapter on a merged one."""

import json
from pathlib import Path

import pytest
from burnish import (
    AutoModelForCausalLM,
    BitsAndBytesConfig,
    BurnishWarning,
    FastLanguageModel,
    InputError,
    LoraConfig,
    UnslothTrainer,
    UnslothTrainingArguments,
    add_new_tokens,
    get_peft_model,
)
from tiny import chat, sft

ROWS = [{"messages": [*chat("Go"), {"role": "assistant", "content": "ok <mark>"}]}] * 4


def load(folder, **options):
    return FastLanguageModel.from_pretrained(
        folder, threads=1, dtype="float32", **{"load_in_4bit": False} | options
    )


def loss_of(model):
    return sft(model, ROWS, output_dir="scored").evaluate(ROWS)["eval_loss"]


def test_full_tuning_with_new_tokens_saves_a_model_that_scores_the_same(models):
    model, tokenizer = load(models["llama"], full_finetuning=True, load_in_4bit=True)
    assert (
        tokenizer.add_special_tokens({"pad_token": "[PAD]"}) + tokenizer.add_tokens(["<mark>", "[PAD]"]) == 2
    )
    model.resize_token_embeddings(len(tokenizer) + 100, pad_to_multiple_of=64)
    assert model.num_parameters(only_trainable=True) == model.num_parameters()
    trainer = sft(model, ROWS, max_steps=5)
    before = trainer.evaluate(ROWS)["eval_loss"]
    trainer.train()
    trainer.save_model("saved")
    assert loss_of(model) < before - 0.5
    for folder in ("saved", trainer.folder.path / "model"):
        again, text = load(folder)
        assert (again.config.vocab_size, text.pad_token) == (model.config.vocab_size, "[PAD]")
        assert loss_of(again) == pytest.approx(loss_of(model), rel=1e-5)


@pytest.mark.parametrize("targets", [["q_proj"], ["q_proj", "embed_tokens", "lm_head"]])
def test_new_tokens_are_trained_in_their_rows_or_with_the_tables(models, targets):
    model, tokenizer = load(models["llama"])
    add_new_tokens(model, tokenizer, [*(f"word{i}" for i in range(40)), "<mark>"])
    model = FastLanguageModel.get_peft_model(model, r=2, target_modules=targets, use_dora=True)
    arguments = UnslothTrainingArguments("run", max_steps=3, learning_rate=1e-3, embedding_learning_rate=0.05)
    UnslothTrainer(model, arguments, train_dataset=ROWS).train()
    model.save_pretrained("adapter")
    config = json.loads(Path("adapter/adapter_config.json").read_text())
    assert config["modules_to_save"] == (targets[1:] or None)
    assert (str(len(tokenizer) - 1) in str(config.get("trainable_token_indices"))) == (len(targets) == 1)
    assert loss_of(load("adapter")[0]) == pytest.approx(loss_of(model), rel=1e-5)


@pytest.mark.parametrize("chosen", [[], [5]])
def test_rows_that_are_named_are_the_only_ones_trained(models, chosen):
    model, tokenizer = load(models["llama"])
    add_new_tokens(model, tokenizer, ["<mark>"])
    model = FastLanguageModel.get_peft_model(model, r=2, trainable_token_indices=chosen)
    with pytest.warns(BurnishWarning, match="never trained on <mark>"):
        sft(model, ROWS).train()
    config = json.loads(Path("run/adapter/adapter_config.json").read_text())
    assert config.get("trainable_token_indices") == (chosen or None)


def test_a_second_adapter_starts_from_the_merged_model_and_finds_it_again(models):
    model = get_peft_model(load(models["llama"], load_in_4bit=True)[0], LoraConfig(r=2))
    sft(model, ROWS, max_steps=5).train()
    first = loss_of(model)
    with pytest.warns(BurnishWarning, match="base of what is trained next"):
        model = get_peft_model(model.merge_and_unload(), LoraConfig(r=4))
    assert loss_of(model) == pytest.approx(first, rel=0.01)
    sft(model, ROWS, max_steps=5, output_dir="second").train()
    assert loss_of(load("second/adapter")[0]) == pytest.approx(loss_of(model), rel=1e-5)


def test_an_adapter_remembers_that_its_base_had_no_double_quantization(models):
    losses = []
    for is_double in (False, True):
        config = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=is_double
        )
        model = get_peft_model(
            AutoModelForCausalLM.from_pretrained(models["llama"], quantization_config=config), LoraConfig()
        )
        model.save_pretrained(f"adapter{is_double}")
        losses.append(loss_of(model))
        assert loss_of(AutoModelForCausalLM.from_pretrained(f"adapter{is_double}")) == losses[-1]
    assert losses[0] != losses[1]


def test_an_adapter_brings_its_new_tokens_to_a_base_that_was_only_scored(models):
    model, tokenizer = load(models["llama"])
    add_new_tokens(model, tokenizer, [*(f"word{i}" for i in range(40)), "<mark>"])
    sft(get_peft_model(model, LoraConfig(r=2)), ROWS, max_steps=2).train()
    base, text = load(models["llama"])
    loss_of(base)
    with pytest.warns(BurnishWarning, match="41 new tokens"):
        base.load_adapter("run/adapter")
    assert (len(text), loss_of(base)) == (len(tokenizer), pytest.approx(loss_of(model), rel=1e-5))
    assert not Path("outputs").exists()


def test_a_run_never_moves_its_own_base_away(models):
    sft(load(models["llama"])[0], ROWS, max_steps=1).train()
    with pytest.raises(InputError, match="holds the run that made this model"):
        sft(load("run")[0], ROWS, max_steps=1).train()

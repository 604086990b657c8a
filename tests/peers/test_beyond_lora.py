"""Full tuning against PyTorch; DoRA, trained tokens, tables and whole modules against PEFT."""

import dataclasses

import oracle
import pytest
import tiny_models
import torch
import transformers
from peft import LoraConfig, get_peft_model
from program import burnish
from safetensors.torch import load_file
from test_training import assert_same_steps, train

HEAD_DIM = 16
CASES = tiny_models.cases(HEAD_DIM)
WIDE = [name for name, case in CASES.items() if case.nf4 is None]
TABLES = ["embed_tokens", "lm_head"]
KINDS = {
    "dora": {"use_dora": True},
    "dora_on_some": {"use_dora": True, "target_modules": ["v_proj", "qkv_proj", "down_proj"]},
    "rows": {"trainable_token_indices": [9, 4, 30, 69]},
    "rows_of_both": {"trainable_token_indices": {"embed_tokens": [9, 4], "lm_head": [9, 4]}},
    "tables": {"modules_to_save": TABLES},
    "tied_tables": {"modules_to_save": TABLES, "ensure_weight_tying": True},
    "head": {"modules_to_save": ["lm_head"]},
    "modules": {"modules_to_save": ["norm", "input_layernorm", "o_proj", "1.mlp"]},
    "lora_on_tables": {"target_modules": ["o_proj", *TABLES], "rank_pattern": {"lm_head": 2}},
}


def logits_of(model):
    with torch.no_grad():
        return model(torch.arange(3, 40)[None], use_cache=False).logits


def assert_same_logits(ours, theirs):
    assert (logits_of(ours) - logits_of(theirs)).norm() < 2e-3 * logits_of(theirs).norm()


def decayed(model):
    return set(transformers.Trainer.get_decay_parameter_names(None, model))


@pytest.mark.parametrize("name", WIDE)
def test_each_family_is_fully_tuned_as_in_pytorch_and_transformers_loads_the_result(name, tmp_path):
    folder, rows = tmp_path / "model", oracle.make_rows(longest=90)
    oracle.write_model(CASES[name], folder, HEAD_DIM, mlp_width=96)
    model = oracle.load(folder).requires_grad_()
    model.get_input_embeddings().padding_idx = None
    expected = oracle.train(model, rows, 1e-3, decayed=decayed(model))[0]
    settings = {"model.tuning": "full", "optimizer.learning_rate": 1e-3, "precision": "fp32"}
    assert_same_steps(train(folder, "null", rows, tmp_path / "run", **settings), expected)

    ours, start = oracle.load(tmp_path / "run/model").state_dict(), oracle.load(folder).state_dict()
    for key, weight in model.state_dict().items():
        assert (
            torch.equal(ours[key], weight)
            or (ours[key] - weight).norm() <= 0.02 * (start[key] - weight).norm() + 1e-6
        ), key


def adapt(folder, kind, vocabulary=None):
    """An adapter whose every part is away from its start."""
    base = oracle.load(folder)
    if vocabulary is not None:
        base.resize_token_embeddings(vocabulary)
    model = get_peft_model(
        base, LoraConfig(**{"r": 3, "lora_alpha": 5, "target_modules": "all-linear"} | kind)
    )
    for weight in oracle.trainable(model).values():
        weight.data += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder / "other", save_embedding_layers="auto")
    return model


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["llama", "llama_biases", "gemma3", "phi3", "granite"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_adapter_trains_as_in_peft_loads_there_and_merges(kind, name, tmp_path):
    folder, rows = tmp_path / "model", oracle.make_rows(longest=90)
    oracle.write_model(CASES[name], folder, HEAD_DIM, mlp_width=96)
    model = adapt(folder, KINDS[kind])
    expected = oracle.train(model, rows, decayed=decayed(model))[0]
    assert_same_steps(train(folder, folder / "other", rows, tmp_path / "run", precision="fp32"), expected)
    assert_same_logits(oracle.with_adapter(folder, tmp_path / "run/adapter"), model)
    burnish("export", {"run": tmp_path / "run", "output": tmp_path / "merged", "quantization": "f32"})
    assert_same_logits(oracle.load(tmp_path / "merged"), model)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["llama", "gemma3"])
@pytest.mark.parametrize("kind", ["dora", "rows", "tables", "lora_on_tables"])
def test_an_adapter_of_a_resized_model_keeps_its_tables(kind, name, tmp_path):
    folder, rows = tmp_path / "model", oracle.make_rows(longest=60)
    oracle.write_model(CASES[name], folder, HEAD_DIM, mlp_width=96)
    for row in rows:
        row["input_ids"][-1] = row["labels"][-1] = row["input_ids"][1] = 72
    model = adapt(folder, KINDS[kind], vocabulary=75)
    expected = oracle.train(model, rows, decayed=decayed(model))[0]
    assert_same_steps(train(folder, folder / "other", rows, tmp_path / "run", precision="fp32"), expected)
    resized = oracle.load(folder)
    resized.resize_token_embeddings(75)
    assert_same_logits(oracle.PeftModel.from_pretrained(resized, tmp_path / "run/adapter"), model)
    burnish("export", {"run": tmp_path / "run", "output": tmp_path / "merged", "quantization": "f32"})
    assert_same_logits(oracle.load(tmp_path / "merged"), model)


@pytest.mark.parametrize("dora", [False, True])
def test_nf4_without_double_quantization(dora, tmp_path):
    folder, rows = tmp_path / "model", oracle.make_rows(longest=60)
    oracle.write_model(
        dataclasses.replace(CASES["llama"], dtype=torch.float32), folder, HEAD_DIM, mlp_width=128
    )
    adapt(folder, {"use_dora": dora})
    # bitsandbytes' own quantizer for the CPU rounds through a table, and is not always nearest.
    base, levels = oracle.load(folder), oracle.get_4bit_type("nf4", device="cpu")
    for name, weight in base.named_parameters():
        if "_proj" in name:
            blocks = weight.data.view(-1, 64)
            scales = blocks.abs().amax(1, keepdim=True)
            blocks.copy_(levels[((blocks / scales)[..., None] - levels).abs().argmin(-1)] * scales)
    model = oracle.PeftModel.from_pretrained(base, folder / "other", is_trainable=True)
    settings = {"model.quantization": "nf4", "model.double_quantization": "false", "precision": "fp32"}
    assert_same_steps(
        train(folder, folder / "other", rows, tmp_path / "run", **settings), oracle.train(model, rows)[0]
    )
    burnish("export", {"run": tmp_path / "run", "output": tmp_path / "merged", "quantization": "f32"})
    assert_same_logits(oracle.load(tmp_path / "merged"), model)


def test_the_embedding_has_a_rate_of_its_own(tmp_path):
    folder, rows = tmp_path / "model", oracle.make_rows(longest=40)[:4]
    oracle.write_model(CASES["llama"], folder, HEAD_DIM, mlp_width=96)
    adapt(folder, KINDS["tables"])
    start = load_file(folder / "other/adapter_model.safetensors")
    moves = []
    for share in (1, 0.25):
        output = tmp_path / f"run{len(moves)}"
        train(
            folder,
            folder / "other",
            rows,
            output,
            **{"optimizer.embedding_learning_rate": share * oracle.LEARNING_RATE},
        )
        moves.append(
            {
                key: (value - start[key]).norm()
                for key, value in load_file(output / "adapter/adapter_model.safetensors").items()
            }
        )
    for key, move in moves[0].items():
        assert moves[1][key] / move == pytest.approx(1 if "lora" in key else 0.25, rel=1e-3), key

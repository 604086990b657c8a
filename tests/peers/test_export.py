"""Exports of each family at a tiny size, in Transformers and llama.cpp."""

import json

import numpy as np
import oracle
import pytest
import servers
import tiny_models
import torch
import transformers
from exports import (
    CASES,
    GGUF_CASES,
    PROMPT,
    TextOracle,
    assert_quantized_as_well,
    conversation,
    distance,
    export,
    load_whole,
    logits_of,
    rounding_distance,
    tensors_of,
    write_tiny_model,
)
from make_tokenizer_fixtures import TEXTS
from program import sample
from safetensors.torch import load_file, save_file

# Transformers


@pytest.mark.parametrize("name", CASES)
def test_transformers_loads_each_merged_model(name, tmp_path):
    folder = tmp_path / "model"
    source = write_tiny_model(name, folder)
    adapted = oracle.with_adapter(folder, source["adapter"]).eval()
    expected = logits_of(adapted)
    assert distance(logits_of(oracle.load(folder)), expected) > 0.1  # the adapter matters

    for quantization, tolerance in [("f32", 1e-5), ("f16", 2e-3), ("bf16", 2e-2)]:
        output = tmp_path / quantization
        export(output, **source, quantization=quantization, max_shard_size="100KB")
        assert len(list(output.glob("*.safetensors"))) > 2
        assert rounding_distance(adapted, logits_of(load_whole(output)), expected) < tolerance, quantization
    loader = oracle.auto_class(transformers.AutoConfig.from_pretrained(output))
    assert loader.from_pretrained(output).dtype == torch.bfloat16
    stops = transformers.GenerationConfig.from_pretrained(output).eos_token_id
    assert transformers.AutoTokenizer.from_pretrained(output).eos_token_id in np.atleast_1d(stops)


@pytest.mark.parametrize("name", CASES)
def test_transformers_loads_each_nf4_model(name, tmp_path):
    source = write_tiny_model(name, tmp_path / "model")
    export(tmp_path / "nf4", **source, format="nf4", quantization="f32", max_shard_size="100KB")
    ours = logits_of(load_whole(tmp_path / "nf4", device_map="cpu"))
    expected = logits_of(oracle.with_adapter(source["model"], source["adapter"]).eval())

    # The yardstick is bitsandbytes' own rounding of the merged model.
    export(tmp_path / "merged", **source, quantization="f32")
    towers = ["vision_tower", "multi_modal_projector", "visual", "embed_vision"]
    skipped = ["lm_head", *(f"model.{tower}" for tower in towers), "shared_expert_gate", ".*router.proj"]
    config = oracle.nf4_config(bnb_4bit_use_double_quant=True, llm_int8_skip_modules=skipped)
    theirs = logits_of(oracle.load(tmp_path / "merged", quantization_config=config, device_map="cpu"))
    print("from base + adapter:", distance(ours, expected), "bitsandbytes:", distance(theirs, expected))
    if CASES[name].nf4 is None:
        assert distance(ours, theirs) < 0.1 * distance(theirs, expected)
    else:
        # Here the base lies on NF4's levels, and rounding to the nearest takes most of the adapter away.
        base = logits_of(oracle.load(source["model"]))
        change = expected - base
        kept = [
            (((logits - base) * change).sum() / change.square().sum()).item() for logits in (ours, theirs)
        ]
        print("the share of the adapter's effect that is kept, and by bitsandbytes:", kept)
        assert kept[0] == pytest.approx(1, abs=0.2) and kept[0] > kept[1] + 0.2


def test_a_qlora_adapter_is_merged_into_the_base_that_it_saw(tmp_path):
    source = write_tiny_model("llama", tmp_path / "model")
    (source["adapter"] / "burnish.json").write_text('{"quantization": "nf4"}')
    four_bits = {
        "quantization_config": oracle.nf4_config(bnb_4bit_use_double_quant=True),
        "device_map": "cpu",
    }
    for base, more, options in [("nf4", {}, four_bits), ("none", {"model.quantization": "none"}, {})]:
        assert export(tmp_path / base, **source, quantization="f32", **more)["base_quantization"] == base
        expected = logits_of(oracle.with_adapter(source["model"], source["adapter"], **options).eval())
        assert distance(logits_of(load_whole(tmp_path / base)), expected) < 2e-3, base


# llama.cpp


def without_ties(model, prompt):
    """The prompt, less its first few tokens if need be, and its greedy tokens. A random model's two likeliest
    are sometimes closer than f16's rounding, and then either is right."""
    for start in range(10):
        tokens = oracle.greedy(model, prompt[start:], 16)
        logits = logits_of(model, torch.tensor([prompt[start:] + tokens[:-1]]))[-16:]
        best, second = logits.topk(2).values.T
        if (best - second).min() > 5e-3 * logits.std():
            return prompt[start:], tokens
    pytest.fail("every continuation has a tie")


def assert_same_continuation(path, model, prompt, context, **more):
    prompt, tokens = without_ties(model, prompt)
    reply = servers.greedy(path, prompt, 16, context, **more)
    expected = logits_of(model, torch.tensor([prompt + reply["tokens"][:-1]]))[-16:]
    print("the logits' distance:", distance(torch.tensor(reply["logits"]), expected))
    if any(tensor.tensor_type.name == "MXFP4" for tensor in tensors_of(path).values()):
        # llama.cpp rounds what it multiplies by those to 8 bits.
        assert rounding_distance(model, torch.tensor(reply["logits"]), expected) < 1e-2
        return
    assert distance(torch.tensor(reply["logits"]), expected) < 5e-3
    assert reply["tokens"] == tokens


def untrain_tower(path):
    """Leaves the tower's LoRA as training on text alone does."""
    tensors = load_file(path)
    for name, tensor in tensors.items():
        if "vision_tower" in name and "lora_B" in name:
            tensors[name] = torch.zeros_like(tensor)
    save_file(tensors, path)


@pytest.mark.parametrize("name", GGUF_CASES)
def test_llama_cpp_runs_each_family(name, tmp_path):
    # llama.cpp applies windows to Gemma, OLMo and gpt-oss only, and has no context as short as the usual
    # cases' LongRoPE line. It rounds the ends of YaRN's ramp.
    config = {"max_position_embeddings": 1024}
    if not name.startswith(("gemma", "olmo", "gpt_oss")) and CASES[name].config.get("sliding_window"):
        config["sliding_window"] = 1024
    if name.startswith("gpt_oss"):
        config["rope_parameters"] = CASES[name].config["rope_parameters"] | {"truncate": True}
    if name.startswith("phi"):
        config["original_max_position_embeddings"] = 256
        config["rope_parameters"] = CASES[name].config["rope_parameters"] | {
            "original_max_position_embeddings": 256
        }
    source = write_tiny_model(name, tmp_path / "model", **config)
    model = oracle.with_adapter(source["model"], source["adapter"]).eval()
    # Rounding would turn a few tokens to other experts.
    quantization = "f32" if oracle.has_experts(model.config) else "f16"
    export(tmp_path / "model.gguf", **source, format="gguf", quantization=quantization)
    export(tmp_path / "merged", **source)  # for its tokenizer and template

    prompts = list(TextOracle(tmp_path / "merged").prompts())
    with servers.LlamaServer().serving(tmp_path / "model.gguf") as llama:
        for messages, _, ids in prompts:
            assert llama.chat_ids(messages) == ids
    assert_same_continuation(tmp_path / "model.gguf", model, prompts[0][2][-200:], context=256)
    assert_same_continuation(tmp_path / "model.gguf", model, PROMPT[0].tolist() * 5, context=512)

    export(tmp_path / "base.gguf", **source | {"adapter": "null"}, format="gguf", quantization=quantization)
    if name in ("phi3_split", "gemma4"):  # llama.cpp joins its projections, or applies no LoRA to one
        with pytest.raises(AssertionError, match="format=gguf merges it"):
            export(tmp_path / "lora.gguf", **source, format="gguf_lora")
        return
    if name == "gemma3_multimodal":  # PEFT finds `q_proj` in the tower too
        with pytest.raises(AssertionError, match="tunes the vision tower"):
            export(tmp_path / "lora.gguf", **source, format="gguf_lora")
        untrain_tower(source["adapter"] / "adapter_model.safetensors")
    export(tmp_path / "lora.gguf", **source, format="gguf_lora", quantization=quantization)
    assert_same_continuation(
        tmp_path / "base.gguf", model, PROMPT[0].tolist() * 5, 512, lora=tmp_path / "lora.gguf"
    )


@pytest.mark.parametrize("name", ["smollm2", "phi-3.5-mini-instruct", "mistral-7b-instruct-v0.3"])
def test_llama_cpp_reads_text_as_each_real_tokenizer_does(name, tmp_path):
    folder = sample(f"tokenizers/{name}")
    text = TextOracle(folder)
    case = tiny_models.Case("llama", {"vocab_size": text.tokenizer.get_vocab_size() + 5})
    oracle.write_model(case, tmp_path / "model", 8, 32)
    export(tmp_path / "model.gguf", model=tmp_path / "model", format="gguf", **{"model.tokenizer": folder})
    rows = json.loads(sample("datasets/alpaca/instruction-data.json").read_text())[:200]
    code = "def f(x):\n    if x:\n        return 1\t# one\n" + " " * 37 + "end"
    with servers.LlamaServer().serving(tmp_path / "model.gguf") as llama:
        for messages, _, ids in text.prompts():
            assert llama.chat_ids(messages) == ids
        for content in [*TEXTS[2:8], code, *(f"{row['instruction']}\n{row['output']}" for row in rows)]:
            prompt = text.renderer.apply_chat_template(conversation(content), tokenize=False)
            assert llama.ids(prompt) == text.tokenizer.encode(prompt, add_special_tokens=False).ids, content


@pytest.mark.parametrize(
    ("mix", "name", "head_dim", "mlp_width", "layers", "kinds"),
    [
        ("bf16", "llama", 24, 328, 2, {"BF16"}),
        ("q8_0", "llama", 24, 256, 2, {"Q8_0"}),
        ("q5_k_m", "gemma2", 24, 256, 9, {"Q5_K", "Q6_K", "Q5_1", "Q8_0"}),
        ("q5_k_m", "phi3", 64, 256, 4, {"Q5_K", "Q6_K"}),
        ("q4_k_m", "llama", 64, 512, 9, {"Q4_K", "Q6_K"}),
        ("q4_k_m", "phi3", 64, 256, 4, {"Q4_K", "Q6_K"}),
        ("q4_k_m", "gemma2", 24, 256, 9, {"Q4_K", "Q6_K", "Q5_0", "Q8_0"}),
        ("q4_k_m", "qwen2", 24, 328, 9, {"Q5_0", "Q8_0", "F16"}),
        ("q4_k_m", "llama3", 64, 8, 80, {"Q4_K", "Q5_K", "Q6_K", "F16"}),
    ],
)
def test_the_mixes_are_those_of_llama_quantize(mix, name, head_dim, mlp_width, layers, kinds, tmp_path):
    source = write_tiny_model(name, tmp_path / "model", head_dim, mlp_width, num_hidden_layers=layers)
    export(tmp_path / "merged", **source, quantization="f32")  # with no adapter, nothing is rounded at random
    exact, ours = (tmp_path / f"{quantization}.gguf" for quantization in ["f32", mix])
    for path in [exact, ours]:
        export(path, model=tmp_path / "merged", format="gguf", quantization=path.stem)
    assert (
        assert_quantized_as_well(ours, servers.quantize(exact, tmp_path / "theirs.gguf", mix), exact) == kinds
    )
    assert np.isfinite(servers.greedy(ours, [5, 6, 7], 1)["logits"]).all()

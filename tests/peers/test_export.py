"""Exports in Transformers, llama.cpp and Ollama: each family at a tiny size, and the real model."""

import dataclasses
import json
import shutil
import sys

import gguf
import numpy as np
import oracle
import pytest
import servers
import tiny_models
import tokenizers
import torch
import transformers
from make_tokenizer_fixtures import FIXTURES, TEXTS
from program import BUILD, ROOT, burnish, sample
from safetensors.torch import load_file, save_file

sys.path.append(str(ROOT / "tests" / "python"))
import round_trip
from harmony import write_harmony_tokenizer

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HEAD_DIM = 24
CASES = tiny_models.cases(HEAD_DIM)
# llama.cpp has no biased convolution, no state that is not square, and no Qwen with experts in only some
# layers.
GGUF_CASES = [name for name in CASES if name not in ("lfm2_biases", "qwen3_5_multimodal", "qwen3_moe_sparse")]
PROMPT = torch.tensor([oracle.make_rows(longest=60)[0]["input_ids"]])


def conversation(*turns, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    return messages + [
        {"role": ["user", "assistant"][i % 2], "content": text} for i, text in enumerate(turns)
    ]


QUESTION = conversation("What is 12 + 345?")
DIALOGUE = conversation("Hello  world, it's me", "Hi.\n\nHow are you?", "日本 café 😀", "Yes", "Thank you!")
CONVERSATIONS = [
    QUESTION,
    DIALOGUE,
    *([{"role": "system", "content": "Be brief."}, *c] for c in (QUESTION, DIALOGUE)),
]


def export(output, **settings):
    return burnish("export", {"output": output, **settings})[0]


def logits_of(model, ids=PROMPT):
    with torch.no_grad():
        return model(ids, use_cache=False).logits[0].float()


def distance(a, b):
    return ((a - b).norm() / b.norm()).item()


def rounding_distance(model, a, b):
    """Rounding turns a few tokens to other experts, so with those it is the middle token's."""
    if not oracle.has_experts(model.config):
        return distance(a, b)
    return ((a - b).norm(dim=1) / b.norm(dim=1)).median().item()


def load_whole(folder, **options):
    model, report = oracle.load(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


def write_tiny_model(name, folder, head_dim=HEAD_DIM, mlp_width=328, **config):
    """With a vocabulary larger than its tokenizer's, as real models have."""
    case = tiny_models.cases(head_dim)[name]
    sizes = {key: 520 for key in ["vocab_size", *case.config] if key.startswith("vocab_size")}
    if "swiglu_limit" in case.config:
        sizes["swiglu_limit"] = 7.0  # the only one that llama.cpp has
    case = dataclasses.replace(case, config=case.config | sizes | config)
    oracle.write_model(case, folder, head_dim, mlp_width)
    tokenizer, template = case.text
    if tokenizer == "harmony":
        write_harmony_tokenizer(folder)
    else:
        for file in ["tokenizer.json", "tokenizer_config.json"]:
            shutil.copy(FIXTURES / tokenizer / file, folder)
    if template:
        shutil.copy(sample(f"templates/{template}.jinja"), folder / "chat_template.jinja")
    return {"model": folder, "adapter": folder / "start"} | (
        {} if template else {"model.chat_template": "plain"}
    )


class TextOracle:
    """Prompts as training sees them: Transformers renders the template, and `tokenizers` reads the text."""

    def __init__(self, folder):
        self.renderer = transformers.AutoTokenizer.from_pretrained(folder)
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

    def prompts(self):
        for messages in CONVERSATIONS:
            if messages[0]["role"] == "system" and "System role not supported" in self.renderer.chat_template:
                continue
            text = self.renderer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            yield messages, text, self.tokenizer.encode(text, add_special_tokens=False).ids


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


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def assert_quantized_as_well(ours, theirs, exact):
    """Each tensor has the type that llama.cpp gives it, and each type no more error in all."""
    ours, theirs, exact = tensors_of(ours), tensors_of(theirs), tensors_of(exact)
    assert {name: t.tensor_type for name, t in ours.items()} == {
        name: t.tensor_type for name, t in theirs.items()
    }
    errors = {}
    for name, tensor in ours.items():
        values = [gguf.dequantize(t.data, t.tensor_type) for t in (tensor, theirs[name], exact[name])]
        squares = [np.square(candidate - values[2], dtype=np.float64).sum() for candidate in values[:2]]
        errors[tensor.tensor_type.name] = errors.get(tensor.tensor_type.name, 0) + np.array(squares)
    for kind, (our_error, their_error) in errors.items():
        print(kind, "squared error:", our_error, "llama.cpp's:", their_error)
        assert our_error <= 1.01 * their_error, kind
    return set(errors) - {"F32"}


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


# Ollama


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with servers.Ollama().serving(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.mark.parametrize(
    "name", [name for name in GGUF_CASES if name not in ("gemma3_multimodal", "nf4_plain")]
)
def test_ollama_writes_conversations_as_training_did(name, ollama, tmp_path):
    source = write_tiny_model(name, tmp_path / "model", max_position_embeddings=1024)
    ollama.create(name, export(tmp_path / "gguf", **source, format="gguf")["modelfile"])
    export(tmp_path / "merged", **source)
    text = TextOracle(tmp_path / "merged")
    plain = {"think": False} if name.startswith("gemma4") else {}  # as the export advises
    for messages, prompt, ids in text.prompts():
        rendered = ollama.chat(name, messages, **plain, _debug_render_only=True)["_debug_info"][
            "rendered_template"
        ]
        assert prompt in (rendered, f"{text.renderer.bos_token}{rendered}")
        assert ollama.chat(name, messages, **plain, options={"num_predict": 1})["prompt_eval_count"] == len(
            ids
        )
    ollama.ask("api/generate", model=name, keep_alive=0)


@pytest.mark.parametrize(
    "name",
    [
        "gemma4",
        "gemma4_unified",
        "lfm2",
        "ministral3",
        "olmo2",
        "olmo3",
        "qwen3_5",
        "smollm3",
        "gemma",
        "gemma2",
        "gemma3",
        "qwen3",
        "llama3",
        "granite",
        "qwen3_moe",
        "qwen3_5_moe",
        "gemma4_moe",
        "lfm2_moe",
        "gpt_oss",
    ],
)
def test_ollamas_own_engine_gives_the_models_probabilities(name, ollama, tmp_path):
    """For most of these families it has a graph of its own, which reads other keys than llama.cpp's."""
    # Ollama's window sees one token more, and it rounds the ends of YaRN's ramp as llama.cpp does.
    config = {"sliding_window": 512} if name.startswith(("gemma", "gpt_oss")) else {}
    if name == "gpt_oss":
        config["rope_parameters"] = CASES[name].config["rope_parameters"] | {"truncate": True}
    if name == "gemma3":  # Ollama knows only the published order of layers, and their local theta
        config |= {"num_hidden_layers": 6, "layer_types": [*5 * ["sliding_attention"], "full_attention"]}
        config["rope_parameters"] = {
            "full_attention": CASES[name].config["rope_parameters"]["full_attention"]
        }
    source = write_tiny_model(name, tmp_path / "model", max_position_embeddings=1024, **config)
    ollama.create(name, export(tmp_path / "gguf", **source, format="gguf", quantization="f16")["modelfile"])
    export(tmp_path / "merged", **source)
    messages, _, ids = next(TextOracle(tmp_path / "merged").prompts())
    asked = {"logprobs": True, "top_logprobs": 5} | ({"think": False} if name.startswith("gemma4") else {})
    # It reports nothing for a token that is only part of a character.
    options = ({"num_predict": 1, "temperature": 9, "seed": seed} for seed in range(1, 30))
    reply = next(r for o in options if "logprobs" in (r := ollama.chat(name, messages, **asked, options=o)))
    ollama.ask("api/generate", model=name, keep_alive=0)
    model = oracle.with_adapter(source["model"], source["adapter"]).eval()
    expected = logits_of(model, torch.tensor([ids]))[-1].log_softmax(0).topk(5).values
    assert reply["prompt_eval_count"] == len(ids)
    assert [top["logprob"] for top in reply["logprobs"][0]["top_logprobs"]] == pytest.approx(
        expected.tolist(), abs=0.02
    )


@pytest.mark.parametrize("case", round_trip.CASES)
@pytest.mark.parametrize("name", ["llama", "phi3", "gemma3"])
def test_other_programs_give_the_prompt_of_training(name, case, ollama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = write_tiny_model(name, tmp_path / "model", max_position_embeddings=1024)["model"]
    prompt, messages = round_trip.follow([BUILD / "burnish"], model, case), round_trip.CASES[case][2]
    tools = round_trip.CASES[case][0].get("tools")
    for folder in ("adapter", "merged"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        assert (
            tokenizer.apply_chat_template(messages, tools, add_generation_prompt=True)["input_ids"] == prompt
        )
    with servers.LlamaServer().serving(tmp_path / "tuned.gguf") as llama:
        assert llama.chat_ids(messages, **{"tools": tools} if tools else {}) == prompt
        if tools:  # Ollama refuses them for a Modelfile whose template shows none
            return
        ollama.create(name, tmp_path / "Modelfile")
        rendered = ollama.chat(name, messages, _debug_render_only=True)["_debug_info"]["rendered_template"]
        assert llama.ids(rendered, add_special=True) == prompt
    assert ollama.chat(name, messages, options={"num_predict": 1}, keep_alive=0)["prompt_eval_count"] == len(
        prompt
    )


# The real model


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A run that teaches the real model to answer in capitals, and its exports."""
    folder = tmp_path_factory.mktemp("tuned")
    rows = json.loads(sample("datasets/alpaca/instruction-data.json").read_text())
    rows = [
        {"prompt": row["instruction"], "completion": row["output"].upper()}
        for row in rows
        if not row["input"]
    ]
    oracle.write_rows(rows[:48], folder / "rows.jsonl")
    settings = {"model": REAL_MODEL, "data": folder / "rows.jsonl", "output_dir": folder / "run"}
    burnish(
        "sft", settings | {"data.eval_fraction": 0, "optimizer.learning_rate": 2e-3, "scheduler": "constant"}
    )
    for mix in ["f16", "q8_0", "q4_k_m"]:
        export(folder / f"{mix}.gguf", run=folder / "run", format="gguf", quantization=mix)
    return folder


REAL_QUESTION = conversation("What is the capital of France?")


@pytest.fixture(scope="module")
def real_answer(tuned):
    """The prompt's ids, and those of base + adapter's whole answer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tuned / "run/adapter")
    prompt = tokenizer.apply_chat_template(REAL_QUESTION, add_generation_prompt=True, return_tensors="pt")
    model = oracle.with_adapter(REAL_MODEL, tuned / "run/adapter").eval()
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=60)
    start = prompt["input_ids"].shape[1]
    assert ids[0, -1] == tokenizer.eos_token_id
    text = tokenizer.decode(ids[0, start:-1])
    assert text.isupper()
    return {"prompt": ids[0, :start].tolist(), "ids": ids, "text": text, "logits": logits_of(model, ids)}


def test_transformers_runs_the_real_model(tuned, real_answer):
    base = distance(logits_of(oracle.load(REAL_MODEL), real_answer["ids"]), real_answer["logits"])
    export(tuned / "merged", run=tuned / "run")
    assert {t.dtype for t in load_file(tuned / "merged/model.safetensors").values()} == {torch.bfloat16}
    merged = load_whole(tuned / "merged")
    error = distance(logits_of(merged, real_answer["ids"]), real_answer["logits"])
    print("logits' distance from base + adapter: merged", error, "the base", base)
    assert error < 0.05 * base
    answer = merged.generate(torch.tensor([real_answer["prompt"]]), do_sample=False, max_new_tokens=60)
    assert answer.tolist() == real_answer["ids"].tolist()

    export(tuned / "nf4", run=tuned / "run", format="nf4")
    small = load_whole(tuned / "nf4", device_map="cpu")
    start = len(real_answer["prompt"])
    agreement = (
        logits_of(small, real_answer["ids"])[start - 1 : -1].argmax(-1) == real_answer["ids"][0, start:]
    )
    assert agreement.float().mean() > 0.7


def test_llama_cpp_and_ollama_give_the_real_answer_and_stop(tuned, real_answer, ollama):
    with servers.LlamaServer().serving(tuned / "f16.gguf") as llama:
        assert llama.chat_ids(REAL_QUESTION) == real_answer["prompt"]
        reply = llama.ask(
            "completion", prompt=real_answer["prompt"], temperature=0, n_predict=60, return_tokens=True
        )
        assert real_answer["prompt"] + reply["tokens"] == real_answer["ids"][0].tolist()
        assert reply["stop_type"] == "eos"
    with servers.LlamaServer().serving(tuned / "q4_k_m.gguf") as llama:
        choice = llama.ask("v1/chat/completions", messages=REAL_QUESTION, temperature=0, max_tokens=60)[
            "choices"
        ][0]
        assert choice["finish_reason"] == "stop"
    ollama.create("tuned", tuned / "Modelfile")
    reply = ollama.chat("tuned", REAL_QUESTION, options={"num_predict": 60}, keep_alive=0)
    assert (reply["message"]["content"], reply["done_reason"]) == (real_answer["text"], "stop")


@pytest.mark.parametrize(("mix", "tolerance"), [("q8_0", 0.005), ("q4_k_m", 0.02)])
def test_perplexity_is_that_of_llama_quantize(mix, tolerance, tuned):
    rows = [json.loads(line) for line in sample("datasets/gsm8k/test.jsonl").read_text().splitlines()[:60]]
    (tuned / "text.txt").write_text("\n\n".join(row["question"] for row in rows))
    theirs = servers.quantize(tuned / "f16.gguf", tuned / f"their-{mix}.gguf", mix)
    assert_quantized_as_well(tuned / f"{mix}.gguf", theirs, tuned / "f16.gguf")
    ours, theirs = (
        servers.perplexity(file, tuned / "text.txt", 256, 8) for file in (tuned / f"{mix}.gguf", theirs)
    )
    print(mix, "perplexity:", ours, "llama.cpp's:", theirs)
    assert ours < theirs * (1 + tolerance)

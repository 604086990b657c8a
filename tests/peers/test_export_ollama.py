"""Exports of each family at a tiny size, in Ollama."""

import sys

import oracle
import pytest
import servers
import torch
import transformers
from exports import CASES, GGUF_CASES, TextOracle, export, logits_of, write_tiny_model
from program import BUILD, ROOT

sys.path.append(str(ROOT / "tests" / "python"))
import round_trip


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

"""Exports of a real model that was tuned, in Transformers, llama.cpp and Ollama."""

import json

import oracle
import pytest
import servers
import torch
import transformers
from exports import (
    assert_quantized_as_well,
    conversation,
    distance,
    export,
    load_whole,
    logits_of,
)
from program import burnish, sample
from safetensors.torch import load_file

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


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


def test_llama_cpp_and_ollama_give_the_real_answer_and_stop(tuned, real_answer, tmp_path):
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
    with servers.Ollama().serving(tmp_path) as ollama:
        ollama.create("tuned", tuned / "Modelfile")
        reply = ollama.chat("tuned", REAL_QUESTION, options={"num_predict": 60})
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

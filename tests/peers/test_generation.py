"""generate and chat against Transformers, and the command under a long load and under kills."""

import json
import os
import pty
import random
import signal
import subprocess
import time

import oracle
import pytest
import tiny_models
import torch
import transformers
from program import BUILD, ROOT, burnish, json_lines, sample

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY_GEMMA2 = ROOT / "tests/fixtures/models/gemma2"
HEAD_DIM = 24
CASES = tiny_models.cases(HEAD_DIM)


def random_rows(lengths):
    generator = random.Random(0)
    return [{"input_ids": [generator.randrange(3, 70) for _ in range(length)]} for length in lengths]


def answers(rows, folder, settings):
    oracle.write_rows(rows, folder / "rows.jsonl")
    return burnish("generate", {"data": folder / "rows.jsonl", **settings})


def command(name, settings):
    return [BUILD / "burnish", name, *(f"{key}={value}" for key, value in settings.items())]


@pytest.mark.parametrize("name", CASES)
def test_each_family_gives_transformers_greedy_tokens_in_any_batch(name, tmp_path):
    """Prompts end before, on and after LongRoPE's line at 32, and completions pass every window."""
    folder, rows = tmp_path / "model", random_rows([1, 20, 32, 33, 130])
    rows.append({"input_ids": rows[-1]["input_ids"][:100]})
    oracle.write_model(CASES[name], folder, HEAD_DIM, mlp_width=328)
    model = oracle.with_adapter(folder, folder / "start")
    expected = [oracle.greedy(model, row["input_ids"], 24) for row in rows]
    settings = {
        "adapter": folder / "start",
        "generation.max_generation_steps": 24,
        "generation.eos_tokens": "[]",
    }
    for batch in (1, 4, 6):
        lines = answers(rows, tmp_path, settings | {"generation.batch_size": batch})
        assert [line["completion_ids"] for line in lines] == expected


@pytest.fixture(scope="module")
def real_answer():
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(REAL_MODEL), oracle.load(REAL_MODEL)

    def answer(messages, **options):
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        ids = model.generate(**inputs, tokenizer=tokenizer, **options)[0, inputs["input_ids"].shape[1] :]
        return ids.tolist(), tokenizer.decode(ids, skip_special_tokens=True)

    return answer


def user(text):
    return {"role": "user", "content": text}


def test_the_real_model_gives_transformers_tokens_in_any_batch(real_answer, tmp_path):
    questions = json_lines(sample("datasets/gsm8k/test.jsonl").read_text())[:2]
    rows = [
        {"prompt": text}
        for text in ["Hi", "2+2?", "日本語で挨拶して", *(row["question"] for row in questions)]
    ]
    expected = [real_answer([user(row["prompt"])], max_new_tokens=32) for row in rows]
    for batch in (1, 5):
        settings = {
            "model": REAL_MODEL,
            "generation.max_generation_steps": 32,
            "generation.batch_size": batch,
        }
        lines = answers(rows, tmp_path, settings)
        assert [(line["completion_ids"], line["completion"]) for line in lines] == expected


def test_the_real_model_is_penalized_and_stopped_as_in_transformers(real_answer):
    prompt, stop = "Repeat: one, two, three, four, five", "th hom"  # it spans the tokens of "math homework"
    settings = {"model": REAL_MODEL, "prompt": prompt, "generation.max_generation_steps": 40}
    ids, text = real_answer([user(prompt)], max_new_tokens=40, stop_strings=stop)
    [ours] = burnish("generate", settings | {"generation.stop": f"['{stop}']"})
    assert (ours["completion_ids"], ours["completion"]) == (ids, text[: text.index(stop)])
    [ours] = burnish("generate", settings | {"generation.repetition_penalty": 1.3})
    assert ours["completion_ids"] == real_answer([user(prompt)], max_new_tokens=40, repetition_penalty=1.3)[0]


def test_a_chat_with_the_real_model_gives_transformers_tokens(real_answer):
    texts, messages = ["My name is Ada.", "What is my name?", "Spell it."], []
    words = command("chat", {"model": REAL_MODEL, "generation.max_generation_steps": 24})
    result = subprocess.run(
        [*words, "--json"], input="\n".join(texts), capture_output=True, text=True, check=True
    )
    for text, reply in zip(texts, json_lines(result.stdout), strict=True):
        ids, answer = real_answer([*messages, user(text)], max_new_tokens=24)
        assert reply["completion_ids"] == ids
        assert not messages or reply["prompt_tokens"] - reply["reused_tokens"] < 36
        messages += [user(text), {"role": "assistant", "content": answer}]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.0, "top_k": 0},
        {"temperature": 0.6, "top_k": 8},
        {"temperature": 1.5, "top_k": 0, "top_p": 0.7},
        {"temperature": 0.8, "top_k": 30, "top_p": 0.9, "min_p": 0.2, "repetition_penalty": 1.4},
    ],
)
def test_sampled_frequencies_match_transformers_distribution(options, tmp_path):
    samples, [row] = 20_000, random_rows([20])
    output = oracle.load(TINY_GEMMA2).generate(
        torch.tensor([row["input_ids"]]),
        do_sample=True,
        max_new_tokens=1,
        output_scores=True,
        return_dict_in_generate=True,
        **options,
    )
    expected = samples * output.scores[0][0].double().softmax(-1)
    settings = {f"generation.{key}": value for key, value in options.items()}
    settings |= {
        "model": TINY_GEMMA2,
        "generation.num_samples": samples,
        "generation.max_generation_steps": 1,
    }
    drawn = torch.tensor([line["completion_ids"][0] for line in answers([row], tmp_path, settings)])
    counts, possible = drawn.bincount(minlength=len(expected)), expected > 0
    assert counts[~possible].sum() == 0
    statistic, freedom = ((counts - expected) ** 2 / expected)[possible].sum(), possible.sum() - 1
    print(f"chi-squared {statistic:.1f} with {freedom} degrees of freedom")
    assert torch.special.gammaincc(freedom / 2, statistic / 2) > 1e-3


def test_peak_memory_after_10000_prompts_is_that_after_100(tmp_path):
    generator = random.Random(1)
    oracle.write_rows(random_rows(generator.randint(1, 200) for _ in range(10_000)), tmp_path / "rows.jsonl")
    peaks = {}
    for count in (100, 10_000):
        settings = {
            "model": TINY_GEMMA2,
            "data": tmp_path / "rows.jsonl",
            "data.limit": count,
            "output": tmp_path / f"{count}.jsonl",
            "generation.temperature": 1,
            "generation.repetition_penalty": 1.1,
            "generation.max_generation_steps": 48,
        }
        # With addresses randomized, how much of each library is resident differs by 1% from run to run.
        words = ["setarch", "--addr-no-randomize", *command("generate", settings), "--json"]
        result = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
        assert result["written"] == count
        peaks[count] = result["peak_memory_bytes"]
    print("peak bytes:", peaks)
    assert peaks[10_000] <= 1.01 * peaks[100]


def test_a_run_killed_again_and_again_writes_the_file_of_an_unbroken_one(tmp_path):
    oracle.write_rows(random_rows(1 + 7 * i % 90 for i in range(3000)), tmp_path / "rows.jsonl")
    settings = {
        "model": TINY_GEMMA2,
        "data": tmp_path / "rows.jsonl",
        "generation.temperature": 1,
        "resume": "true",
    }
    settings["generation.max_generation_steps"] = 30
    whole, killed = tmp_path / "whole.jsonl", tmp_path / "killed.jsonl"
    burnish("generate", settings | {"output": whole})
    killed.touch()
    for share in (0.1, 0.3, 0.5, 0.7):
        process = subprocess.Popen(
            command("generate", settings | {"output": killed}), stderr=subprocess.DEVNULL
        )
        while process.poll() is None and killed.stat().st_size < share * whole.stat().st_size:
            time.sleep(0.001)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    burnish("generate", settings | {"output": killed})
    assert killed.read_bytes() == whole.read_bytes()


def test_at_a_terminal_ctrl_c_stops_an_answer_and_then_the_chat():
    keyboard, terminal = pty.openpty()
    words = command("chat", {"model": REAL_MODEL, "generation.eos_tokens": "[]"})
    with subprocess.Popen(words, stdin=terminal, stdout=subprocess.PIPE, stderr=terminal) as process:

        def wait_for_prompt():
            shown = b""
            while not shown.endswith(b"\n> "):
                shown += os.read(keyboard, 1)

        for _ in range(2):
            wait_for_prompt()
            os.write(keyboard, b"Tell me a story\n")
            assert process.stdout.read1()
            process.send_signal(signal.SIGINT)
        wait_for_prompt()
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 128 + signal.SIGINT

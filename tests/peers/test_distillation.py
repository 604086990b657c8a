"""`burnish distill` against TRL's trainer. With top_k=1 both sample the same answers."""

import random

import oracle
import pytest
import tiny_models
import trl
from program import burnish, json_lines
from trl_oracle import (
    ARGUMENTS,
    SETTINGS,
    as_words,
    assert_same_steps,
    steps_of,
    word_tokenizer,
    write_student,
)

ANSWER_TOKENS = 6


def make_prompts():
    generator = random.Random(0)
    return [[generator.randrange(3, 70) for _ in range(generator.randint(1, 20))] for _ in range(12)]


@pytest.mark.parametrize(
    ("student", "teacher", "is_fresh", "beta", "temperature"),
    [
        *(("llama", "qwen3", fresh, beta, 1) for beta in (0, 0.3, 1) for fresh in (True, False)),
        ("gemma2", "granite4", False, 0.5, 2),
        ("llama", "gemma2", False, 1, 0.7),
        ("llama", "lfm2", False, 0, 1),
    ],
)
def test_steps_match_trl_however_they_are_cut(student, teacher, is_fresh, beta, temperature, tmp_path):
    folder, prompts = tmp_path / "model", make_prompts()
    write_student(student, folder, is_fresh)
    oracle.write_model(tiny_models.cases(16)[teacher], tmp_path / "teacher", 16, mlp_width=72)
    own = {
        "beta": beta,
        "temperature": temperature,
        "top_k": 1,
        "max_completion_length": ANSWER_TOKENS,
        "shuffle_dataset": False,
    }
    trainer = trl.DistillationTrainer(
        oracle.with_adapter(folder, folder / "start"),
        oracle.load(tmp_path / "teacher"),
        args=trl.DistillationConfig(str(tmp_path / "trl"), **ARGUMENTS | own),
        train_dataset=as_words({"prompt_ids": ids} for ids in prompts),
        processing_class=word_tokenizer(),
    )
    expected = steps_of(trainer)
    oracle.write_rows([{"input_ids": ids} for ids in prompts], tmp_path / "rows.jsonl")
    settings = SETTINGS | {
        "model": folder,
        "adapter": folder / "start",
        "teacher": tmp_path / "teacher",
        "data": tmp_path / "rows.jsonl",
        "distill.on_policy": True,
        "distill.beta": beta,
        "distill.temperature": temperature,
        "generation.top_k": 1,
        "generation.max_generation_steps": ANSWER_TOKENS,
    }
    for tokens in ("null", 1):
        run = tmp_path / f"run_{tokens}"
        burnish("distill", settings | {"output_dir": run, "training.tokens_per_pass": tokens})
        assert_same_steps(json_lines((run / "metrics.jsonl").read_text()), expected, [])

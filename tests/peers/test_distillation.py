"""`burnish distill` against TRL's trainer. With top_k=1 both sample the same answers."""

import random
import shutil

import oracle
import pytest
import tiny_models
import torch
import trl
from program import ROOT, burnish, json_lines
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
        *(("mistral", "qwen3", fresh, beta, 1.0) for beta in (0, 0.3, 1) for fresh in (True, False)),
        ("gemma2", "granite4", False, 0.5, 2.0),
        ("mistral", "gemma2", False, 1, 0.7),
        ("mistral", "lfm2", False, 0, 1.0),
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


@pytest.mark.parametrize(("student", "teacher"), [("llama", "mistral"), ("mistral", "llama")])
def test_given_answers_are_compared_on_the_ids_that_both_models_have(student, teacher, tmp_path):
    """Llama's vocabulary is the larger here. TRL takes neither case, so the oracle is the formula."""
    folder, ids = tmp_path / "model", make_prompts()[0] + [5, 6, 7]
    write_student(student, folder, False)
    write_student(teacher, tmp_path / "teacher", False)
    for place in (folder, tmp_path / "teacher"):
        shutil.copytree(ROOT / "tests/fixtures/tokenizers/smollm2", place, dirs_exist_ok=True)
    model = oracle.with_adapter(folder, folder / "start")
    log_q, log_p = (
        one(torch.tensor([ids])).logits[0, -4:-1, :70].log_softmax(-1)
        for one in (model, oracle.load(tmp_path / "teacher"))
    )
    loss = (log_p.exp() * (log_p - log_q)).sum(-1).mean()
    gradients = torch.autograd.grad(loss, [value for value in model.parameters() if value.requires_grad])
    oracle.write_rows(
        [{"input_ids": ids, "labels": [-100] * (len(ids) - 3) + ids[-3:]}], tmp_path / "rows.jsonl"
    )
    places = {
        "model": folder,
        "adapter": folder / "start",
        "teacher": tmp_path / "teacher",
        "data": tmp_path / "rows.jsonl",
    }
    burnish("distill", places | {"output_dir": tmp_path / "run"})
    [step] = json_lines((tmp_path / "run/metrics.jsonl").read_text())
    assert step["loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert step["grad_norm"] == pytest.approx(torch.nn.utils.get_total_norm(gradients).item(), rel=1e-3)

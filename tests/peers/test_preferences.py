"""`burnish dpo`, `burnish kto` and Python's trainers against TRL's."""

import dataclasses
import random

import burnish as ours
import datasets
import oracle
import pytest
import tiny_models
import transformers
import trl
from program import ROOT, burnish, json_lines
from trl.experimental import cpo, orpo
from trl_oracle import (
    ARGUMENTS,
    EOS,
    SETTINGS,
    as_words,
    assert_same_steps,
    steps_of,
    word_tokenizer,
    write_student,
)

LOSSES = {
    "sigmoid": {},
    "hinge": {},
    "ipo": {},
    "robust": {"label_smoothing": 0.2},
    "sigmoid_norm": {},
    "apo_zero": {},
    "orpo": {},
    "simpo": {"label_smoothing": 0.1, "simpo_gamma": 0.7},
}


def make_pairs():
    """Eight, so that the third step meets the first one's again."""
    generator = random.Random(0)

    def ids(longest):
        return [generator.randrange(3, 70) for _ in range(generator.randint(1, longest))]

    return [
        {"prompt_ids": ids(20), "chosen_ids": [*ids(9), EOS], "rejected_ids": [*ids(9), EOS]}
        for _ in range(8)
    ]


def train_with_trl(model, pairs, loss, arguments, folder):
    text, rows = word_tokenizer(), as_words(pairs)
    arguments = ARGUMENTS | arguments
    if loss == "orpo":
        trainer = orpo.ORPOTrainer(
            model, orpo.ORPOConfig(folder, **arguments), train_dataset=rows, processing_class=text
        )
    elif loss == "simpo":
        config = cpo.CPOConfig(folder, loss_type=loss, cpo_alpha=0, **arguments)
        trainer = cpo.CPOTrainer(model, config, train_dataset=rows, processing_class=text)
    else:
        config = trl.DPOConfig(folder, **{"loss_type": [loss]} | arguments)
        trainer = trl.DPOTrainer(model, args=config, train_dataset=rows, processing_class=text)
    return steps_of(trainer)


@pytest.mark.parametrize(
    ("name", "loss", "is_fresh", "keys", "arguments"),
    [
        *(("llama", loss, fresh, own, own) for loss, own in LOSSES.items() for fresh in (True, False)),
        (
            "gemma2",
            "sigmoid",
            False,
            {"sft_weight": 0.4},
            {"loss_type": ["sigmoid", "sft"], "loss_weights": [1, 0.4]},
        ),
        ("phi3", "sigmoid", False, {}, {}),
        ("lfm2", "sigmoid", False, {}, {}),
        ("qwen3_5", "ipo", False, {}, {}),
        ("qwen3_moe", "sigmoid", False, {}, {"router_aux_loss_coef": 0.5}),
    ],
)
def test_steps_match_trl_however_they_are_cut(name, loss, is_fresh, keys, arguments, tmp_path, monkeypatch):
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    folder, pairs = tmp_path / "model", make_pairs()
    write_student(name, folder, is_fresh)
    oracle.write_rows(pairs, tmp_path / "pairs.jsonl")
    expected = train_with_trl(
        oracle.with_adapter(folder, folder / "start"), pairs, loss, arguments, str(tmp_path / "trl")
    )
    settings = {
        "model": folder,
        "adapter": folder / "start",
        "data": tmp_path / "pairs.jsonl",
        **SETTINGS,
        "training.router_aux_loss_coef": arguments.get("router_aux_loss_coef", 0),
        "dpo.loss_type": loss,
        "dpo.beta": ARGUMENTS["beta"],
    } | {f"dpo.{key}": value for key, value in keys.items()}
    for tokens in ("null", 1):
        run = tmp_path / f"run_{tokens}"
        burnish("dpo", settings | {"output_dir": run, "training.tokens_per_pass": tokens})
        assert_same_steps(json_lines((run / "metrics.jsonl").read_text()), expected)


@pytest.mark.parametrize(
    ("name", "is_fresh", "arguments"),
    [
        ("llama", True, {}),
        ("llama", False, {"desirable_weight": 1.3, "undesirable_weight": 0.8}),
        ("llama", False, {"loss_type": "apo_zero_unpaired"}),
        ("gemma2", False, {}),
        ("qwen3_moe", False, {"router_aux_loss_coef": 0.5}),
    ],
)
def test_kto_matches_trl_however_its_steps_are_cut(name, is_fresh, arguments, tmp_path):
    folder = tmp_path / "model"
    write_student(name, folder, is_fresh)
    # The good answers share their tokens, so that they gain after any prompt, and the KL term is not 0.
    rows = [
        {
            "prompt_ids": pair["prompt_ids"],
            "completion_ids": pair["rejected_ids"] if i % 4 == 1 else [5] * (i + 1) + [EOS],
            "label": i % 4 != 1,
        }
        for i, pair in enumerate(make_pairs())
    ]
    config = trl.KTOConfig(str(tmp_path / "trl"), **ARGUMENTS | arguments)
    model = oracle.with_adapter(folder, folder / "start")
    trainer = trl.KTOTrainer(
        model, args=config, train_dataset=as_words(rows), processing_class=word_tokenizer()
    )
    expected = steps_of(trainer)
    assert "loss_type" in arguments or max(step["kl"] for step in expected) > 0.1
    oracle.write_rows(
        [{key: row[key] for key in rows[0]} for row in trainer.train_dataset], tmp_path / "rows.jsonl"
    )
    settings = SETTINGS | {
        "model": folder,
        "adapter": folder / "start",
        "data": tmp_path / "rows.jsonl",
        "kto.beta": ARGUMENTS["beta"],
    }
    settings |= {
        ("training." if "router" in key else "kto.") + key: value for key, value in arguments.items()
    }
    for tokens in ("null", 1):
        run = tmp_path / f"run_{tokens}"
        burnish("kto", settings | {"output_dir": run, "training.tokens_per_pass": tokens})
        assert_same_steps(json_lines((run / "metrics.jsonl").read_text()), expected, ["kl"])


def turn(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize(
    "make_row",
    [
        lambda i: {"prompt": f"Say {i}:", "chosen": " it" * (1 + i % 3), "rejected": " no"},
        lambda i: {"chosen": f"Say {i}: it", "rejected": f"Say {i}: no" + " no" * i},
        lambda i: {
            "prompt": [turn("user", f"Say {i}")],
            "chosen": [turn("assistant", "it")],
            "rejected": [turn("assistant", "no " * i + "no")],
        },
        lambda i: {
            side: [turn("user", f"Say {i}"), turn("assistant", side)] for side in ("chosen", "rejected")
        },
    ],
)
@pytest.mark.parametrize("method", ["DPO", "KTO"])
def test_one_script_gives_the_same_steps_with_either_import(method, make_row, tmp_path):
    folder = tmp_path / "model"
    case = tiny_models.cases(24)["llama"]
    oracle.write_model(dataclasses.replace(case, config=case.config | {"vocab_size": 520}), folder, 24, 104)
    text = transformers.AutoTokenizer.from_pretrained(ROOT / "tests/fixtures/tokenizers/smollm2")
    text.chat_template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
    )
    text.save_pretrained(folder)
    rows = datasets.Dataset.from_list([make_row(i) for i in range(8)])
    model = ours.PeftModel.from_pretrained(
        ours.AutoModelForCausalLM.from_pretrained(folder, dtype="float32"),
        folder / "start",
        is_trainable=True,
    )
    steps = []
    for library, own, tokenizer in [
        (ours, model, None),
        (trl, oracle.with_adapter(folder, folder / "start"), text),
    ]:
        config = getattr(library, f"{method}Config")(
            str(tmp_path / library.__name__), max_length=30 if method == "DPO" else 99, **ARGUMENTS
        )
        trainer = getattr(library, f"{method}Trainer")(
            own, args=config, train_dataset=rows, processing_class=tokenizer
        )
        steps.append(steps_of(trainer))
    assert_same_steps(*steps, ["rewards/chosen", "rewards/margins"] if method == "DPO" else ["kl"])

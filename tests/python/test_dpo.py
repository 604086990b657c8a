import math
from pathlib import Path

import pytest
from burnish import (
    DPOConfig,
    DPOTrainer,
    InputError,
    ORPOConfig,
    ORPOTrainer,
    PatchDPOTrainer,
    TrainingArguments,
    UnsupportedError,
)
from tiny import chat, command, logged, sft

PAIRS = [{"prompt": f"Problem {i}:", "chosen": " yes", "rejected": " no no"} for i in range(24)]
USUAL = {"learning_rate": 1e-2, "logging_steps": 1, "max_steps": 4, "per_device_train_batch_size": 4}


def dpo(model, rows=PAIRS[:16], **arguments):
    return DPOTrainer(model, None, DPOConfig("run", **USUAL | arguments), None, rows, PAIRS[16:])


def test_the_reference_is_the_model_as_training_finds_it(model):
    sft(model, output_dir="first").train()
    trainer = dpo(model, eval_strategy="steps", eval_steps=4)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(math.log(2))
    trainer.train()
    assert logged(trainer)[0] == pytest.approx(math.log(2))
    assert logged(trainer, "rewards/margins")[-1] > 0
    during = logged(trainer, "eval_loss")[-1]
    assert logged(trainer, "eval_rewards/accuracies")[-1] == 1
    assert trainer.evaluate()["eval_loss"] == pytest.approx(during)
    assert command("evaluate", "run=run")["loss"] == pytest.approx(during)


def test_a_prompt_is_taken_as_it_is_beside_the_columns_that_it_was_made_from(model):
    pairs = [pair | {"prompt": f"Solve: {pair['prompt']} Answer:"} for pair in PAIRS]
    with_parts = [
        own | {"instruction": "Solve", "input": pair["prompt"]}
        for own, pair in zip(pairs, PAIRS, strict=True)
    ]
    for name, rows in (("plain", pairs), ("parts", with_parts)):
        ORPOTrainer(model, ORPOConfig(name, **USUAL), train_dataset=rows).train()
    assert (
        Path("parts/rows/train_dataset.jsonl").read_text()
        == Path("plain/rows/train_dataset.jsonl").read_text()
    )


def test_unsloths_notebook_runs_on_whole_conversations(model, tokenizer):
    PatchDPOTrainer()
    rows = [
        {"chosen": chat(f"Say {i}", "yes"), "rejected": chat(f"Say {i}", "no" if i else "yes")}
        for i in range(9)
    ]
    arguments = TrainingArguments("run", **USUAL)
    trainer = DPOTrainer(
        model=model,
        ref_model=None,
        args=arguments,
        beta=0.2,
        train_dataset=rows,
        tokenizer=tokenizer,
        max_prompt_length=8,
    )
    with pytest.warns(match="the two answers are the same"), pytest.warns(match="8 of 8 rows are cut"):
        trainer.train()
    assert logged(trainer)[-1] < logged(trainer)[0]


def test_orpo_needs_no_reference(model):
    trainer = ORPOTrainer(model, ORPOConfig("run", **USUAL), train_dataset=PAIRS)
    trainer.train()
    assert logged(trainer, "rewards/chosen")[0] < 0 < logged(trainer)[0] - logged(trainer)[-1]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"loss_type": "bco_pair"}, UnsupportedError, "bco_pair"),
        ({"loss_type": ["sigmoid", "ipo"]}, UnsupportedError, "cannot be mixed"),
        ({"loss_type": ["sigmoid", "sft"], "loss_weights": [0.5, 1]}, UnsupportedError, "the weight 1"),
        ({"beta": 0}, InputError, "beta"),
        ({"rows": [{"prompt": "a", "chosen": "b"}]}, InputError, r"train_dataset\[0\].*no rejected"),
    ],
)
def test_what_is_wrong_or_lacking_is_named(model, arguments, error, message):
    with pytest.raises(error, match=message):
        dpo(model, **arguments).train()

import pytest
from burnish import InputError, KTOConfig, KTOTrainer, UnsupportedError
from tiny import chat, command, logged

ROWS = [
    {"prompt": f"Problem {i}:", "completion": " yes" if i % 2 else " no no", "label": i % 2 == 1}
    for i in range(24)
]
USUAL = {"learning_rate": 1e-2, "logging_steps": 1, "max_steps": 4, "per_device_train_batch_size": 4}


def kto(model, rows=ROWS[:16], **arguments):
    return KTOTrainer(model, None, KTOConfig("run", **USUAL | arguments), rows, ROWS[16:])


def test_it_learns_and_every_score_agrees(model):
    trainer = kto(model, eval_strategy="steps", eval_steps=4)
    assert trainer.evaluate()["eval_loss"] == 0.5
    trainer.train()
    during = logged(trainer, "eval_loss")[-1]
    assert during < logged(trainer)[0] == 0.5
    assert trainer.evaluate()["eval_loss"] == pytest.approx(during)
    assert command("evaluate", "run=run")["loss"] == pytest.approx(during)


def test_pairs_of_conversations_are_unpaired(model):
    rows = [{"chosen": chat(f"Say {i}", "yes"), "rejected": chat(f"Say {i}", "no")} for i in range(8)]
    trainer = kto(model, rows)
    trainer.train()
    assert trainer.state.epoch == 1
    assert logged(trainer)[-1] < 0.5


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"loss_type": "bco"}, UnsupportedError, "bco"),
        ({"per_device_train_batch_size": 1}, InputError, "per_device_train_batch_size"),
        ({"rows": ROWS[1:16:2]}, InputError, "every label is True"),
        ({"rows": [{"prompt": "a", "completion": "b"}]}, InputError, r"train_dataset\[0\].*no label"),
    ],
)
def test_what_is_wrong_or_lacking_is_named(model, arguments, error, message):
    with pytest.raises(error, match=message):
        kto(model, **arguments).train()

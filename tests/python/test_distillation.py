import pytest
from burnish import (
    AutoModelForCausalLM,
    DistillationConfig,
    DistillationTrainer,
    InputError,
    LoraConfig,
    get_peft_model,
)
from tiny import chat, logged, sft

ROWS = [{"prompt": chat(f"Say {i}")} for i in range(24)]
USUAL = {"learning_rate": 1e-2, "logging_steps": 1, "max_steps": 6, "max_completion_length": 4}


def distill(model, teacher, **arguments):
    return DistillationTrainer(
        model, teacher, DistillationConfig("run", **USUAL | arguments), ROWS[:16], ROWS[16:]
    )


def test_a_student_learns_from_a_tuned_teacher_by_name_or_loaded(model, models):
    sft(model, output_dir="first").train()
    model.save_pretrained("teacher")
    student = get_peft_model(AutoModelForCausalLM.from_pretrained(models["llama"]), LoraConfig(r=4))
    # Each score is of new answers. With fewer steps or tokens, their noise can hide the gain.
    sizes = {"max_steps": 60, "max_completion_length": 16}
    trainer = distill(student, "teacher", eval_strategy="steps", eval_steps=60, **sizes)
    before = trainer.evaluate()["eval_loss"]
    assert distill(student, model, **sizes).evaluate()["eval_loss"] == pytest.approx(before)
    trainer.train()
    during = logged(trainer, "eval_loss")[-1]
    assert during < 0.9 * before
    assert trainer.evaluate()["eval_loss"] == pytest.approx(during, rel=1e-3)


def test_a_teacher_that_is_missing_or_has_other_tokens_is_refused(model, models):
    with pytest.raises(InputError, match="give a teacher_model"):
        distill(model, None)
    with pytest.raises(InputError, match="has other tokens"):
        distill(model, models["mistral"]).train()

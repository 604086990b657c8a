"""The CPU's precisions, as `dtype` chooses them."""

import warnings
from pathlib import Path

import pytest
from burnish import FastLanguageModel
from tiny import logged, sft

PROCESSOR = Path("/proc/cpuinfo").read_text()
HAS_FAST_BF16 = "bf16" in PROCESSOR and ("AuthenticAMD" in PROCESSOR or "implementer\t: 0x41" in PROCESSOR)


def load(models, dtype):
    base, _ = FastLanguageModel.from_pretrained(models["llama"], dtype=dtype, load_in_4bit=False, threads=1)
    return FastLanguageModel.get_peft_model(base, r=4)


def losses(model, name, **arguments):
    trainer = sft(model, output_dir=name, **arguments)
    trainer.train()
    return logged(trainer)


@pytest.fixture(autouse=True)
def automatic(monkeypatch):
    monkeypatch.delenv("BURNISH_AUTO_PRECISION")


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_bf16_is_taken_only_where_it_is_faster(models, dtype):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert load(models, dtype).dtype == ("bfloat16" if HAS_FAST_BF16 else "float32")


def test_narrower_numbers_train_nearly_as_fp32_does(models):
    exact = losses(load(models, "float32"), "exact")
    found = losses(load(models, "int8"), "int8")
    assert found != exact and found == pytest.approx(exact, rel=2e-2)
    assert losses(load(models, None), "auto") == pytest.approx(exact, rel=1e-2)


def test_a_model_on_the_cpu_can_be_turned_to_float32(models):
    model = load(models, "int8").to("float32")
    assert model.dtype == "float32"
    assert losses(model, "turned") == losses(load(models, "float32"), "exact")


def test_a_run_that_began_in_float32_turns_the_model_to_it(models):
    losses(load(models, "int8").to("float32"), "begun", max_steps=2, save_steps=2)
    model = load(models, "int8")
    sft(model, output_dir="begun", max_steps=4).train(resume_from_checkpoint=True)
    assert model.dtype == "float32"

"""Calling a model, `compute_metrics`, and `AutoConfig`."""

import json
from pathlib import Path

import numpy as np
import pytest
from burnish import (
    AutoConfig,
    AutoModelForCausalLM,
    EarlyStoppingCallback,
    FastLanguageModel,
    InputError,
    ResourceError,
    Tensor,
    UnsupportedError,
    _native,
)
from tiny import ROWS, logged, sft

HELD_OUT = [{"text": f"Other {i} says {'no ' * i}and stops."} for i in range(5)]


def accuracy(prediction):
    likeliest, labels = prediction.predictions[:, :-1], prediction.label_ids[:, 1:]
    return {"accuracy": (likeliest == labels)[labels != -100].mean(), "rows": len(labels)}


def with_metrics(model, compute=accuracy, eval_dataset=HELD_OUT, **arguments):
    trainer = sft(model, eval_dataset=eval_dataset, per_device_eval_batch_size=2, **arguments)
    trainer.compute_metrics = compute
    trainer.preprocess_logits_for_metrics = lambda logits, labels: logits.argmax(dim=-1)
    return trainer


@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma4", "lfm2", "qwen3_5", "qwen3_moe"])
def test_logits_give_the_trainers_loss_and_the_greedy_answer(models, family):
    model, tokenizer = FastLanguageModel.from_pretrained(models[family], load_in_4bit=False, threads=1)
    trainer = sft(FastLanguageModel.get_peft_model(model, r=2), max_steps=1)
    trainer.train()
    ids = [5 + i % 90 for i in range(140)]  # more than a chunk of logits
    expected = trainer.evaluate([{"input_ids": ids}])["eval_loss"]
    output = model(input_ids=[ids], labels=[ids])
    assert output.logits.shape == (1, 140, len(tokenizer)) and output[1] is output["logits"]
    assert output.loss.item() == pytest.approx(expected, rel=1e-5)
    assert output.logits[0, -1].argmax() == model.generate([ids], max_new_tokens=1)[0, -1]
    with model.disable_adapter():
        assert model([ids], labels=[ids]).loss.item() != pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_changes_no_logits(model, tokenizer, side):
    texts = ["Short", "A much longer text"]
    inputs = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
    logits, alone = model(**inputs).logits, model(**tokenizer(texts[0], return_tensors="pt")).logits
    assert np.array_equal(logits[0][inputs.attention_mask[0] == 1], alone[0])
    assert np.array_equal(model(**inputs, logits_to_keep=2).logits, logits[:, -2:])
    assert model(**inputs).loss is None


def test_tensors_have_pytorchs_methods():
    logits = np.log(np.array([[0.1, 0.7, 0.2]], np.float32)).view(Tensor) + 3
    assert logits.softmax(dim=-1)[0].tolist() == pytest.approx([0.1, 0.7, 0.2])
    assert logits.topk(2).indices.tolist() == [[1, 2]] and logits.max(-1).indices.tolist() == [1]
    assert logits.log_softmax(-1).gather(-1, Tensor.of([[2]])).exp().item() == pytest.approx(0.2)
    assert logits.view(-1).unsqueeze(0).dtype == np.float32 and np.max(logits, axis=1).shape == (1,)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_ids": "text"}, "return_tensors"),
        ({"input_ids": [[5], [5, 6]]}, "padding=True"),
        ({"input_ids": [[10**6]]}, "outside the model's vocabulary"),
        ({"input_ids": [[5] * 3000]}, "the model takes 2048"),
        ({"input_ids": [[5, 6]], "attention_mask": [[1]]}, "shape"),
        ({"input_ids": [[5, 6]], "labels": [[5, 10**6]]}, "outside its vocabulary"),
        ({"input_ids": [[5, 6]], "labels": [[5, -1]]}, "other than -100"),
        ({"input_ids": [[5]], "output_hidden_states": True}, "load its export in Transformers"),
    ],
)
def test_bad_input_is_named(model, inputs, message):
    with pytest.raises(InputError, match=message):
        model(**inputs)


def test_logits_that_would_not_fit_are_refused_with_the_remedy(model, monkeypatch):
    monkeypatch.setattr(_native, "available_memory", lambda: 10_000)
    with pytest.raises(ResourceError, match="Give preprocess_logits_for_metrics"):
        sft(model).predict(HELD_OUT)


def test_predictions_are_each_rows_own_logits(model):
    trainer = sft(model, eval_dataset=HELD_OUT, per_device_eval_batch_size=2)
    logits, labels, metrics = trainer.predict(HELD_OUT)
    for row, own in enumerate(trainer.eval_dataset):
        length = len(own["input_ids"])
        assert np.array_equal(logits[row, :length], model([own["input_ids"]]).logits[0])
        assert labels[row].tolist() == own["labels"] + [-100] * (labels.shape[1] - length)
    assert metrics["test_loss"] == trainer.evaluate()["eval_loss"]


def test_metrics_are_logged_for_each_set_and_outlast_a_resume(model):
    sets = {"few": HELD_OUT[:2], "rest": HELD_OUT[2:]}
    trainer = with_metrics(model, eval_dataset=sets, eval_strategy="steps", eval_steps=2, max_steps=4)
    trainer.train()
    assert (logged(trainer, "eval_few_rows"), logged(trainer, "eval_rest_rows")) == ([2, 2], [3, 3])
    before = logged(trainer, "eval_rest_accuracy")
    assert trainer.evaluate()["eval_rest_accuracy"] == before[-1]
    trainer.args.max_steps = 6
    trainer.train(resume_from_checkpoint=True)
    assert logged(trainer, "eval_rest_accuracy")[:-1] == before
    trainer.train(resume_from_checkpoint="run/checkpoint-4")
    assert logged(trainer, "eval_rest_accuracy")[:-1] == before


@pytest.mark.parametrize(("is_greater", "best", "last"), [(None, 2, 4), (False, 1, 3)])
def test_a_computed_metric_picks_the_best_step_and_stops_early(model, is_greater, best, last):
    scores, answers = iter([1, 5, 3, 2, 9, 9]), []

    def compute(prediction):
        answers.append(model([[5, 6]]).logits)
        return {"score": next(scores)}

    options = {
        "load_best_model_at_end": True,
        "metric_for_best_model": "score",
        "greater_is_better": is_greater,
    }
    trainer = with_metrics(
        model, compute, eval_strategy="steps", eval_steps=1, callbacks=[EarlyStoppingCallback(2)], **options
    )
    assert trainer.train().global_step == last
    assert trainer.state.best_model_checkpoint == f"run/checkpoints/step-{best}"
    assert np.array_equal(model([[5, 6]]).logits, answers[best - 1])
    assert json.loads(Path("run/adapter/burnish.json").read_text())["training"][0]["steps"] == best


def test_metrics_a_batch_at_a_time(model):
    calls = []

    def compute(prediction, compute_result):
        calls.append((len(prediction.label_ids), compute_result))
        return {"batches": len(calls)}

    assert with_metrics(model, compute, batch_eval_metrics=True).evaluate()["eval_batches"] == 3
    assert calls == [(2, False), (2, False), (1, True)]


def test_wrong_metrics_are_named(model):
    with pytest.raises(InputError, match="Return a dict"):
        with_metrics(model, lambda prediction: 0.5).evaluate()
    with pytest.raises(InputError, match=r"'f1' is not among the scores. Choose from .*eval_accuracy"):
        with_metrics(model, eval_strategy="steps", eval_steps=1, metric_for_best_model="f1").train()
    with pytest.raises(UnsupportedError, match="give SFTTrainer a compute_metrics"):
        sft(model, ROWS, eval_dataset=HELD_OUT, metric_for_best_model="f1").train()


def test_a_config_is_read_without_weights_and_loads_only_as_it_is(models):
    config = AutoConfig.from_pretrained(models["llama"], use_cache=False, trust_remote_code=True)
    assert (config.model_type, config.use_cache, config.rope_parameters["rope_type"]) == (
        "llama",
        False,
        "default",
    )
    assert AutoModelForCausalLM.from_pretrained(models["llama"], config=config).config.hidden_size == 32
    config.num_hidden_layers = 1
    with pytest.raises(UnsupportedError, match=r"config\.num_hidden_layers=1"):
        AutoModelForCausalLM.from_pretrained(models["llama"], config=config)
    with pytest.raises(InputError, match=r"no config\.json"):
        AutoConfig.from_pretrained(".")

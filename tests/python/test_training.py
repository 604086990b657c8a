import json
import sys
import traceback
import types
from pathlib import Path

import pytest
from burnish import (
    AutoModelForCausalLM,
    EarlyStoppingCallback,
    FastLanguageModel,
    InputError,
    LoraConfig,
    SFTConfig,
    SFTTrainer,
    TrainerCallback,
)
from tiny import ROWS, command, logged, sft


def weights(folder):
    return Path(folder, "adapter_model.safetensors").read_bytes()


class At(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, model, **kwargs):
        if state.global_step == self.step:
            self.action(model, control)


def test_gives_the_commands_bits(model, models):
    model.save_pretrained("start")
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    sft(model, "rows.jsonl", lr_scheduler_type="constant_with_warmup", warmup_steps=2).train()
    keys = "training.micro_batch_size=4 optimizer.learning_rate=1e-2"
    keys += " scheduler=warmup_constant optimizer.warmup_steps=2"
    command(
        "sft", "adapter=start", "data=rows.jsonl", "data.eval_fraction=0", "output_dir=cli", *keys.split()
    )
    assert weights("run/adapter") == weights("cli/adapter")
    rates = [json.loads(line)["learning_rate"] for line in Path("cli/metrics.jsonl").read_text().splitlines()]
    assert rates == [0, 0.005, 0.01, 0.01, 0.01, 0.01]


def test_a_conf_folder_beside_the_script_is_not_read(model):
    Path("conf").mkdir()
    Path("conf/config.yaml").write_text("training: {gradient_accumulation_steps: 3}\n")
    assert sft(model).train().global_step == 6


def test_logs_are_means_since_the_last(model):
    trainer = sft(model, logging_steps=3, max_steps=9)
    result = trainer.train()
    losses = [line["loss"] for line in trainer.folder.metrics()]
    assert logged(trainer) == pytest.approx([sum(losses[i : i + 3]) / 3 for i in (0, 3, 6)])
    assert logged(trainer, "epoch") == [0.5, 1, 1.5, 1.5]
    assert result.training_loss == pytest.approx(sum(losses) / 9)


def test_events_come_in_transformers_order(model):
    events = []

    class Recorder(TrainerCallback):
        def __getattribute__(self, name):
            return lambda args, state, control, **kwargs: events.append(f"{name[3:]} {state.global_step}")

        def __dir__(self):
            return dir(TrainerCallback)

    sft(
        model, ROWS[:8], [Recorder], ROWS[8:10], eval_strategy="epoch", save_strategy="epoch", logging_steps=2
    ).train()
    assert ", ".join(events) == (
        "init_end 0, train_begin 0, epoch_begin 0, step_begin 0, step_end 1, step_begin 1, step_end 2, "
        "epoch_end 2, log 2, log 2, evaluate 2, save 2, log 2, train_end 2"
    )


def test_a_callback_can_stop_save_evaluate_and_generate(model):
    answers = []
    callbacks = [
        At(1, lambda model, control: setattr(control, "should_save", True)),
        At(2, lambda model, control: setattr(control, "should_evaluate", True)),
        At(3, lambda model, control: answers.append(model.generate([[5, 6]], max_new_tokens=3))),
        At(3, lambda model, control: model.save_pretrained("third")),
        At(4, lambda model, control: setattr(control, "should_training_stop", True)),
    ]
    trainer = sft(model, callbacks=callbacks, eval_dataset=ROWS[:2])
    assert trainer.train().global_step == 4
    assert sorted(path.name for path in Path("run").glob("checkpoint-*")) == ["checkpoint-1", "checkpoint-4"]
    assert [entry["step"] for entry in trainer.state.log_history if "eval_loss" in entry] == [2]
    assert answers[0].shape == (1, 5) and weights("third") != weights("run/adapter")


def test_an_error_in_a_callback_keeps_its_traceback_and_the_run_resumes_to_the_same_bits(model):
    model.save_pretrained("start")
    whole = sft(model, output_dir="whole")
    whole.train()

    def explode(model, control):
        raise ZeroDivisionError("mine")

    model.load_adapter("start")
    with pytest.raises(ZeroDivisionError, match="mine") as caught:
        sft(model, callbacks=[At(2, explode)]).train()
    assert traceback.extract_tb(caught.tb)[-1].name == "explode"
    resumed = sft(model)
    resumed.train(resume_from_checkpoint=True)
    assert weights("run/adapter") == weights("whole/adapter")
    assert logged(resumed) == logged(whole)


@pytest.mark.parametrize("output_dir", ["run", "other"])
def test_resumes_from_an_older_checkpoint(model, output_dir):
    first = sft(model, save_steps=2)
    first.train()
    end = weights("run/adapter")
    steps = []
    again = sft(
        model, output_dir=output_dir, callbacks=[At(n, lambda *_, n=n: steps.append(n)) for n in range(7)]
    )
    again.train("run/checkpoint-2")
    assert steps == [3, 4, 5, 6] and logged(again) == logged(first)
    assert weights(f"{output_dir}/adapter") == end


def test_a_folder_can_be_used_again_and_loses_nothing(model):
    trainer = sft(model)
    trainer.train()
    trainer.save_model()
    first = weights("run/adapter")
    with pytest.warns(match="moved to"), pytest.raises(InputError, match="SFTConfig's learning_rate"):
        sft(model, learning_rate=-1).train()
    assert weights("run/adapter") == first and not Path("run/earlier/1").exists()
    with pytest.warns(match="earlier run, which is moved to run/earlier/1"):
        trainer.train()
    assert (
        weights("run/earlier/1/adapter")
        == weights("run/earlier/1/checkpoint-6")
        == first
        != weights("run/adapter")
    )
    with pytest.raises(InputError, match="empty holds no checkpoint"):
        sft(model, output_dir="empty").train(True)


def test_evaluate_agrees_with_the_run_and_with_the_command(model):
    trainer = sft(model, eval_dataset=ROWS[:5], eval_strategy="steps", eval_steps=0.5, eval_on_start=True)
    trainer.train()
    before, _, last = logged(trainer, "eval_loss")
    assert trainer.evaluate()["eval_loss"] == pytest.approx(last) == command("evaluate", "run=run")["loss"]
    assert json.loads(Path("run/summary.json").read_text())["before"]["loss"] == pytest.approx(before)
    with model.disable_adapter():
        assert trainer.evaluate(ROWS[:5], metric_key_prefix="base")["base_loss"] == pytest.approx(before)


def test_early_stopping_leaves_the_best_model(model):
    held_out = [{"text": "Zebras quietly vex jumpy dwarfs."}]
    arguments = {"eval_strategy": "steps", "eval_steps": 2, "max_steps": 200, "load_best_model_at_end": True}
    trainer = sft(model, ROWS, [EarlyStoppingCallback(2)], held_out, **arguments)
    assert trainer.train().global_step == trainer.state.best_global_step + 4
    assert trainer.evaluate()["eval_loss"] == pytest.approx(trainer.state.best_metric)


def test_logging_dir_shows_tensorboards_events(model):
    sft(model, report_to="tensorboard", logging_dir="logs").train()
    assert list(Path("logs/run").glob("events.out.tfevents.*"))


def test_plain_trl_style(models):
    config = LoraConfig(r=2, task_type="CAUSAL_LM")
    trainer = SFTTrainer(
        models["llama"], SFTConfig("run", max_steps=2), train_dataset=ROWS, peft_config=config
    )
    trainer.train()
    assert trainer.model.peft_config["default"].target_modules == ["q_proj", "v_proj"]
    assert trainer.model.get_nb_trainable_parameters()[0] == 2 * 2 * (64 + 48)


def test_saving_gives_the_model_that_was_trained(model, tokenizer):
    tokenizer.chat_template = "{% for m in messages %}<{{ m.content }}>{% endfor %}"
    sft(model).train()
    expected = model.generate([[5, 6, 7]], max_new_tokens=6).tolist()
    for _ in range(2):
        model.save_pretrained_merged("merged", tokenizer, save_method="merged_16bit")
    for folder in ("merged", "run/checkpoint-6"):
        again, text = FastLanguageModel.from_pretrained(
            folder, **({"load_in_4bit": False} if folder == "merged" else {})
        )
        assert again.generate([[5, 6, 7]], max_new_tokens=6).tolist() == expected
        assert text.chat_template == tokenizer.chat_template and not again.facts["is_4bit"]

    model.save_pretrained_merged("small", tokenizer, save_method="merged_4bit")
    assert AutoModelForCausalLM.from_pretrained("small").facts["is_4bit"]
    files = model.save_pretrained_gguf("gguf", tokenizer, quantization_method=["Q8_0", "f16"])["gguf_files"]
    assert [Path(file).read_bytes()[:4] for file in files] == [b"GGUF"] * 2
    assert "model.Q8_0.gguf" in Path("gguf/Modelfile").read_text()
    with pytest.raises(InputError, match="holds the base model"):
        model.save_pretrained_merged(model.name_or_path)


def test_pushing_sends_what_saving_writes(model, monkeypatch):
    sent = {}

    class Api:
        def __init__(self, token):
            sent["token"] = token

        def create_repo(self, repo_id, **options):
            return types.SimpleNamespace(repo_id=repo_id)

        def file_exists(self, repo_id, name, revision):
            return repo_id == "me/described"

        def hf_hub_download(self, repo_id, name, revision):
            Path(name).write_text("My own words")
            return name

        def upload_folder(self, repo_id, folder_path):
            sent[repo_id] = {path.name for path in Path(folder_path).iterdir()}

    monkeypatch.setitem(sys.modules, "huggingface_hub", types.SimpleNamespace(HfApi=Api))
    model.push_to_hub("me/lora", token="secret")
    assert sent["token"] == "secret" and "adapter_model.safetensors" in sent["me/lora"]
    model.push_to_hub_gguf("me/gguf", model.tokenizer, quantization_method="f16")
    assert sent["me/gguf"] == {"model.F16.gguf", "Modelfile", "README.md"}
    model.push_to_hub("me/described")
    assert sent["me/lora"] - sent["me/described"] == {"README.md"}

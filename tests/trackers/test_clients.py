"""W&B's and MLflow's own clients. They write to local files, and send nothing."""

import json
from pathlib import Path

import pytest
from burnish import FastLanguageModel, TrainerCallback
from tiny import ROWS, command, logged, python, sft, write_model

HELD_OUT = [{"text": "Another row."}]


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {
        **dict.fromkeys(["HOME", "XDG_CACHE_HOME", "WANDB_DIR"], str(tmp_path)),
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def mlflow(offline):
    import mlflow  # once its telemetry is off

    return mlflow


@pytest.fixture
def model(tmp_path):
    base, _ = FastLanguageModel.from_pretrained(write_model("llama", tmp_path / "model"), threads=1)
    return FastLanguageModel.get_peft_model(base, r=4)


@pytest.fixture
def commands_losses(model):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    command("sft", "model=model", "data=rows.jsonl", "output_dir=run", "threads=1")
    return [json.loads(line)["loss"] for line in Path("run/metrics.jsonl").read_text().splitlines()]


def runs_of(mlflow):
    return {run.info.run_name: run for run in mlflow.MlflowClient().search_runs(["0"])}


def history(mlflow, run, name):
    points = mlflow.MlflowClient().get_metric_history(run.info.run_id, name)
    return [point.value for point in sorted(points, key=lambda point: point.step)]


def losses_in_wandb():
    """An offline run is a header of 7 bytes, and then records, each after a checksum, a length and a type."""
    from wandb.proto.wandb_internal_pb2 import Record

    [file] = Path("wandb").glob("offline-run-*/*.wandb")
    rest, losses = file.read_bytes()[7:], []
    while rest:
        end = 7 + int.from_bytes(rest[4:6], "little")
        items = Record.FromString(rest[7:end]).history.item
        losses += [float(item.value_json) for item in items if "train/loss" in (item.key, *item.nested_key)]
        rest = rest[end:]
    return losses


def test_each_training_is_a_run_of_mlflows_with_its_own_end(model, mlflow):
    class Fails(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            raise KeyError

    with pytest.raises(KeyError):
        sft(model, callbacks=[Fails], report_to="mlflow", run_name="failed", output_dir="failed").train()
    trainer = sft(model, eval_dataset=HELD_OUT, report_to="mlflow", run_name="sound", hub_token="hf_secret")
    trainer.train()
    trainer.log({"rewards/<lambda>": 1.0, "note": "text"})
    loss = trainer.evaluate()["eval_loss"]
    runs = runs_of(mlflow)
    assert {name: run.info.status for name, run in runs.items()} == {"failed": "FAILED", "sound": "FINISHED"}
    sound = runs["sound"]
    assert history(mlflow, sound, "loss") == logged(trainer) and sound.data.metrics["eval_loss"] == loss
    assert sound.data.params["learning_rate"] == "0.01" and "hf_secret" not in str(sound.data.params)


def test_a_run_that_the_script_opened_stays_open(model, mlflow):
    with mlflow.start_run(run_name="mine"):
        for rate in (0.01, 0.02):
            sft(model, report_to="mlflow", learning_rate=rate, output_dir=str(rate)).train()
        assert mlflow.active_run().info.run_name == "mine"
    assert list(runs_of(mlflow)) == ["mine"]


def test_a_commands_run_reaches_mlflow(commands_losses, mlflow):
    result = python("-m", "burnish.follow", "run", "--to", "mlflow")
    assert result.returncode == 0, result.stderr
    run = runs_of(mlflow)["run"]
    assert history(mlflow, run, "loss") == commands_losses and run.data.params["model.lora_rank"] == "16"


def test_a_commands_run_reaches_wandb(commands_losses):
    result = python("-m", "burnish.follow", "run")
    assert result.returncode == 0, result.stderr
    assert losses_in_wandb() == commands_losses


def test_a_trainers_run_reaches_wandb(model):
    import wandb

    trainer = sft(model, report_to="wandb")
    trainer.train()
    wandb.finish()
    assert losses_in_wandb() == logged(trainer)

"""W&B, against a stand-in. tests/trackers has the real clients."""

import json
import subprocess
import sys
import types
from pathlib import Path

import pytest
from burnish import InputError, WandbCallback, follow
from burnish.run_folder import RunFolder
from tiny import ROWS, logged, sft


@pytest.fixture
def wandb(monkeypatch):
    client = types.SimpleNamespace(run=None, lines=[], settings={}, exit_codes=[])
    client.init = lambda **options: setattr(client, "run", options)
    client.define_metric = lambda *names, **options: None
    client.config = types.SimpleNamespace(update=lambda values, **options: client.settings.update(values))
    client.log, client.finish = client.lines.append, lambda exit_code: client.exit_codes.append(exit_code)
    monkeypatch.setitem(sys.modules, "wandb", client)
    return client


def test_wandb_gets_the_figures_and_no_token(model, wandb):
    secrets = {"hub_token": "hf_secret", "model_init_kwargs": {"token": "hf_secret"}}
    trainer = sft(model, report_to="wandb", run_name="mine", **secrets)
    trainer.train()
    assert wandb.run["name"] == "mine" and wandb.settings["learning_rate"] == 1e-2
    assert [line["train/loss"] for line in wandb.lines[:-1]] == logged(trainer)
    assert "hf_secret" not in str(wandb.settings) and not wandb.exit_codes


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_commands_run_is_followed_as_it_goes(models, wandb, is_killed):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    words = [f"model={models['llama']}", "data=rows.jsonl", "output_dir=run", "threads=1"]
    words += [f"training.num_epochs={10**6 if is_killed else 10}"]
    with subprocess.Popen([sys.executable, "-m", "burnish", "sft", *words], stdout=subprocess.DEVNULL) as run:
        if is_killed:
            wandb.log = lambda line: (wandb.lines.append(line), run.kill())
        follow.follow(RunFolder("run"), WandbCallback(), "mine")
    steps = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().split("\n")[:-1]]
    assert [(line["train/global_step"], line["train/loss"]) for line in wandb.lines] == [
        (step["step"], step["loss"]) for step in steps
    ]
    assert steps and wandb.exit_codes == [int(is_killed)]
    assert is_killed or (wandb.settings["data"] == ["rows.jsonl"] and "eval/loss" in wandb.lines[-1])


def test_the_wait_for_a_run_ends(wandb, monkeypatch):
    monkeypatch.setattr(follow, "_SECONDS_TO_START", 0)
    with pytest.raises(InputError, match="holds no run"):
        follow.follow(RunFolder("nowhere"), WandbCallback(), "mine")

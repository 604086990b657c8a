"""The README.md of each adapter and export, from the command and from Python."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from burnish import FastLanguageModel
from datasets import Dataset
from tiny import ROWS, command, sft

HELD_OUT = [{"text": f"Other {i} says {'no ' * i}and stops."} for i in range(7)]


def card(file):
    _, front, body = Path(file).read_text().split("---\n", 2)
    return yaml.safe_load(front), body


def write_rows(file, rows):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(file).absolute()


@pytest.fixture
def from_hub(models, tmp_path):
    """A model where the hub's cache has it."""
    return shutil.copytree(models["llama"], tmp_path / "models--someone--tiny" / "snapshots" / ("c" * 40))


def test_a_runs_card_has_its_base_data_settings_and_scores_and_so_has_each_export(from_hub, tmp_path):
    data = write_rows("private/rows.jsonl", ROWS + HELD_OUT)
    words = [f"model={from_hub}", f"data={data}", "data.eval_fraction=0.3", "model.lora_rank=3"]
    summary = command("sft", *words, "output_dir=run", "threads=1")
    front, body = card("run/adapter/README.md")
    assert (front["base_model"], front["library_name"]) == (
        "someone/tiny",
        "peft",
    ) and "datasets" not in front
    scores = (
        f"Loss: {summary['before']['loss']:.4g} before training, and {summary['after']['loss']:.4g} after"
    )
    for fact in (scores, f"Verdict: {summary['verdict']}", "Data: `rows.jsonl`", "model.lora_rank: 3"):
        assert fact in body
    training = body[body.index("## Training") : body.index("<!--")]
    for form, tags in (("merged", []), ("gguf", ["gguf"]), ("gguf_lora", ["lora", "gguf"])):
        command("export", "run=run", f"format={form}", f"output={form}")
        front, body = card(f"{form}/README.md")
        assert front["tags"] == ["burnish", *tags] and training in body
        assert str(tmp_path) not in body and "private" not in body


def test_a_card_has_no_secret_and_users_text_stays_text(models, monkeypatch):
    name = "[x](y) ``<b>\n# rows.jsonl"
    write_rows(f"data/{name}", [{"prompt": f"Say {i}", "completion": "secret row"} for i in range(4)])
    Path("reward.py").write_text("import sys\nfor line in sys.stdin: print([0, 1], flush=True)")
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    words = [
        f"model={models['llama']}",
        f"data.dataset='data/{name}'".replace("[x]", "[[]x]"),
        "system=secret",
    ]
    words += [
        f"grpo.rewards=[{{command: {sys.executable} reward.py --key secret}}]",
        "grpo.num_generations=2",
    ]
    command("grpo", *words, "generation.max_generation_steps=2", "output_dir=run", "threads=1")
    front, body = card("run/adapter/README.md")
    assert "base_model" not in front and "secret" not in body and "reward.py" not in body
    assert "- Data: ``` [[]x](y) ``<b>\\n# rows.jsonl ```\n" in body


@pytest.mark.parametrize(
    "records", [7, [7, {"data": 3, "base": {"name": "a\nb: c", "on_hub": True}, "verdict": "<b>"}]]
)
def test_a_strangers_notes_cannot_break_the_card(model, records):
    model.save_pretrained("theirs")
    notes = Path("theirs/burnish.json")
    notes.write_text(json.dumps(json.loads(notes.read_text()) | {"training": records}))
    command("export", "adapter=theirs", "output=merged")
    front, body = card("merged/README.md")
    assert "base_model" not in front and "<b>" not in body


def test_pythons_saves_have_every_stage_once(model, tokenizer):
    rows = Dataset.from_list(ROWS)
    rows.info.download_checksums = {"hf://datasets/someone/rows@abc/train.parquet": {}}
    sft(model, rows, max_steps=2).train()
    sft(model, rows, max_steps=3).train(resume_from_checkpoint=True)
    model.save_pretrained("first")
    model = FastLanguageModel.from_pretrained("first")[0]
    second = sft(
        model, str(write_rows("more.jsonl", ROWS)), eval_dataset={"new": HELD_OUT}, output_dir="second"
    )
    second.train()
    model.save_pretrained("adapter")
    model.save_pretrained_merged("merged", tokenizer)
    model.save_pretrained_gguf("gguf", tokenizer, ["f16", "q8_0"])
    for folder in ("second/adapter", "adapter", "merged", "gguf"):
        [file] = Path(folder).glob("*README.md")
        front, body = card(file)
        first, last = body.split("stage 2 of 2")
        assert front["datasets"] == ["someone/rows"] and "for 3 of 3 steps" in first
        assert "`more.jsonl`" in last and f"and {second.evaluate()['eval_new_loss']:.4g} after" in last


def test_a_fully_tuned_model_has_a_card(models):
    model, _ = FastLanguageModel.from_pretrained(models["llama"], full_finetuning=True, threads=1)
    sft(model, max_steps=1).train()
    front, body = card("run/model/README.md")
    assert front["library_name"] == "transformers" and 'model.tuning: "full"' in body and "lora" not in body


def test_a_gguf_beside_an_adapter_leaves_its_card(model, tokenizer):
    model.save_pretrained("both")
    model.save_pretrained_gguf("both", tokenizer)
    assert card("both/README.md")[0]["library_name"] == "peft"


def test_a_card_is_replaced_until_it_is_edited(model, tokenizer):
    saves = {
        "adapter": lambda: model.save_pretrained("adapter"),
        "merged": lambda: model.save_pretrained_merged("merged", tokenizer),
        "gguf": lambda: model.save_pretrained_gguf("gguf", tokenizer, "f16"),
    }
    for save in saves.values():
        save()
    sft(model, max_steps=1).train()
    for folder, save in saves.items():
        save()
        file = Path(folder, "README.md")
        assert "for 1 of 1 steps" in file.read_text()
        file.write_text(edited := file.read_text().replace("# ", "# My ", 1))
        save()
        assert file.read_text() == edited

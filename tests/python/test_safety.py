"""The right thing is loaded, and nothing of the user's is lost or leaked."""

import json
import shutil
import sys
import types
from pathlib import Path

import pytest
from burnish import (
    AutoModelForCausalLM,
    AutoTokenizer,
    BitsAndBytesConfig,
    FastLanguageModel,
    InputError,
    LoraConfig,
    SFTConfig,
    SFTTrainer,
)
from burnish.hub import HubAccess
from tiny import ROWS, command, logged, sft


def weights(folder):
    return Path(folder, "adapter_model.safetensors").read_bytes()


@pytest.fixture
def hub(monkeypatch):
    """What a stand-in for huggingface_hub was asked to do."""
    calls = {}

    class Api:
        def __init__(self, token):
            calls["token"] = token

        def create_repo(self, repo_id, private, exist_ok):
            calls.setdefault("private", private)
            return types.SimpleNamespace(repo_id=repo_id)

        def repo_info(self, name):
            return types.SimpleNamespace(private=calls["private"])

        def create_branch(self, name, branch, exist_ok):
            calls["branch"] = branch

        def file_exists(self, *place, revision):
            return False

        def upload_folder(self, repo_id, folder_path, **details):
            calls["upload"] = details

    monkeypatch.setitem(sys.modules, "huggingface_hub", types.SimpleNamespace(HfApi=Api))
    return calls


def test_a_push_is_private_and_on_its_branch(model, hub):
    sft(model, hub_private_repo=True, hub_revision="trial").push_to_hub(commit_message="First")
    assert hub["private"] and hub["upload"] == {"revision": "trial", "commit_message": "First"}
    model.push_to_hub("me/lora", private=True, revision="other", commit_message="Second", token=False)
    assert hub["token"] is False and hub["upload"] == {"revision": "other", "commit_message": "Second"}


def test_nothing_private_goes_to_a_public_repository(model, hub):
    hub["private"] = False
    with pytest.raises(InputError, match="is public"):
        model.push_to_hub("me/lora", private=True)
    assert "upload" not in hub


def test_a_refused_token_is_not_sent():
    assert HubAccess.take_from({"token": False}).variables["HF_HUB_DISABLE_IMPLICIT_TOKEN"] == "1"


def test_a_save_spares_another_model_and_a_modelfile_of_the_users(model, tokenizer, models):
    shutil.copytree(models["mistral"], "theirs")
    with pytest.raises(InputError, match="holds another model"):
        model.save_pretrained_merged("theirs", tokenizer)
    Path("gguf").mkdir()
    Path("gguf/Modelfile").write_text("mine")
    for _ in range(2):
        model.save_pretrained_merged("ours", tokenizer)
        saved = model.save_pretrained_gguf("gguf", tokenizer, quantization_method="f16")
        assert saved["modelfile_location"] == "gguf/model-2.Modelfile"
    assert Path("gguf/Modelfile").read_text() == "mine"


def test_a_run_spares_the_users_checkpoints_and_its_own_rows(model):
    Path("run/checkpoints").mkdir(parents=True)
    Path("run/checkpoints/mine.pt").write_text("mine")
    sft(model).train()
    assert Path("run/checkpoints/mine.pt").exists()
    rows = {file: file.read_bytes() for file in Path("run/rows").iterdir()}
    with pytest.raises(InputError, match="data has changed"):
        sft(model, ROWS[::-1], num_train_epochs=2).train(True)
    assert {file: file.read_bytes() for file in Path("run/rows").iterdir()} == rows


def test_a_run_with_a_saved_model_stays_a_run(model):
    trainer = sft(model, max_steps=2)
    trainer.train()
    trainer.save_model()
    command("sft", "resume=run", "training.num_batches=5")
    assert Path(command("export", "run=run", "output=merged")["adapter"]).name == "adapter"
    FastLanguageModel.from_pretrained("run", load_in_4bit=False)[0].save_pretrained("loaded")
    assert weights("loaded") == weights("run/checkpoints/step-5")


def test_the_best_model_is_the_runs_adapter(model):
    held_out = [{"text": "Qz!" * 9}, {"text": "7&x" * 9}]
    steps = {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1, "learning_rate": 0.1}
    trainer = sft(model, eval_dataset=held_out, load_best_model_at_end=True, **steps)
    trainer.train()
    assert logged(trainer, "eval_loss")[-1] > min(logged(trainer, "eval_loss"))
    trainer.save_model("saved")
    assert weights("run/adapter") == weights(trainer.state.best_model_checkpoint) == weights("saved")


def test_held_out_rows_that_were_trained_on_are_not_scored(model):
    trainer = sft(model, ROWS[:16], eval_dataset=ROWS[12:], eval_strategy="epoch")
    with pytest.warns(match="4 of its 12 rows"):
        trainer.train()
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["row_counts"]["overlapping"] == 4
    with pytest.warns(match="4 rows were trained on"):
        assert trainer.evaluate()["eval_loss"] == pytest.approx(trainer.evaluate(ROWS[16:])["eval_loss"])


def test_a_folder_with_weights_and_an_adapter_is_asked_about(model, models):
    model.save_pretrained("both")
    shutil.copytree(models["llama"], "both", dirs_exist_ok=True)
    with pytest.raises(InputError, match="with_adapter"):
        AutoModelForCausalLM.from_pretrained("both")
    for asked in (True, False):
        assert AutoModelForCausalLM.from_pretrained("both", with_adapter=asked).has_adapter == asked


def test_usual_arguments_are_taken(models, monkeypatch):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", "boards")
    trainer = SFTTrainer(
        models["llama"],
        SFTConfig("run", max_steps=1, report_to="tensorboard", model_init_kwargs={"force_download": True}),
        train_dataset=ROWS,
        peft_config=LoraConfig(r=2),
        quantization_config=BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
        ),
    )
    trainer.train()
    assert "quantization: nf4" in Path("run/config.yaml").read_text()
    assert list(Path("boards/run").iterdir())


def test_messages_name_pythons_arguments_and_only_what_is_so_in_python(model, models, capsys):
    AutoModelForCausalLM.from_pretrained(models["mistral"])
    assert "chat template" not in capsys.readouterr().err
    sft(model, max_steps=1).train()
    with pytest.raises(InputError, match=r"per_device_train_batch_size x \w+ was 4, and is 2"):
        sft(model, max_steps=2, per_device_train_batch_size=2).train(resume_from_checkpoint=True)
    with pytest.raises(InputError, match="dataset_text_field") as raised:
        sft(model, dataset_text_field="absent")
    assert raised.value.key == "data.text_column"


def test_a_misspelled_argument_uploads_nothing(model):
    with pytest.raises(TypeError, match="privat"):
        sft(model).push_to_hub(privat=True)


def test_a_tokenizer_outlives_its_folder(tokenizer):
    tokenizer.save_pretrained("gone")
    loaded = AutoTokenizer.from_pretrained("gone")
    shutil.rmtree("gone")
    loaded.save_pretrained("kept")
    assert len(AutoTokenizer.from_pretrained("kept")) == len(tokenizer)

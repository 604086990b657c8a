import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from burnish import AutoModelForCausalLM, FastLanguageModel, GenerationConfig, InputError, PeftModel
from tiny import sft


def answer(model):
    return model.generate([[5, 6]]).tolist()


class Hub(BaseHTTPRequestHandler):
    """Serves run/adapter under any name."""

    def do_HEAD(self):
        file = Path("run/adapter", self.path.rpartition("/")[2])
        content = file.read_bytes() if file.exists() else b""
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header("Content-Length", str(len(content)))
        self.send_header(
            *("ETag", hashlib.sha256(content).hexdigest()) if content else ("X-Error-Code", "EntryNotFound")
        )
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def test_an_adapter_loads_from_a_run_and_from_the_hub(model, monkeypatch, tmp_path):
    base = answer(model)
    sft(model).train()
    expected = answer(model)
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        for name in ("run", "someone/adapter"):
            assert answer(FastLanguageModel.from_pretrained(name)[0]) == expected != base
            assert answer(PeftModel.from_pretrained(model.unload(), name, device_map="auto")) == expected
        server.shutdown()


def test_the_trained_end_stops_generation_and_is_saved(model):
    sft(model, eos_token="<|endoftext|>", max_steps=1).train()
    model.generation_config.temperature = 0.5
    model.merge_and_unload().save_pretrained("merged")
    saved = GenerationConfig.from_pretrained("merged")
    assert model.tokenizer.convert_tokens_to_ids("<|endoftext|>") in saved.eos_token_id
    assert (
        saved.temperature
        == AutoModelForCausalLM.from_pretrained("merged").generation_config.temperature
        == 0.5
    )
    with pytest.raises(InputError, match="holds a whole model"):
        model.save_lora("merged")


def test_the_closing_calls_of_a_script(model):
    trainer = sft(model)
    trainer.train_dataset = trainer.train_dataset.select(range(8))
    trainer.save_metrics("train", trainer.train().metrics)
    trainer.save_state()
    assert json.loads(Path("run/train_results.json").read_text())["epoch"] == 1
    assert json.loads(Path("run/trainer_state.json").read_text())["global_step"] == 2
    trained = sum(weights.numel() for weights in model.parameters() if weights.requires_grad)
    assert trained == json.loads(Path("run/summary.json").read_text())["plan"]["trainable_parameters"]
    assert model.config.to_dict()["model_type"] == "llama"

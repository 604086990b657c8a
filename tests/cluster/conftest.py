import json
import shutil

import pytest
from ranks import MODELS, ROOT


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def talker(tmp_path):
    """The keys of a tiny model that has a tokenizer, and of 37 prompts for it."""
    shutil.copytree(MODELS / "llama", tmp_path / "model")
    shutil.copytree(ROOT / "tests/fixtures/tokenizers/smollm2", tmp_path / "model", dirs_exist_ok=True)
    rows = [{"prompt": f"Say {i}" + " again" * (i % 5), "completion": "no"} for i in range(37)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [f"model={tmp_path / 'model'}", f"data={tmp_path / 'rows.jsonl'}"]

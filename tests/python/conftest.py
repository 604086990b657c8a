import os

import pytest
from burnish import FastLanguageModel, set_seed
from tiny import FAMILIES, write_model


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return {name: str(write_model(name, root / name)) for name in FAMILIES}


@pytest.fixture(scope="session", autouse=True)
def cache_of_shared_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded():
    """Without a seed, new adapters and samples differ from run to run."""
    set_seed(int(os.environ.get("BURNISH_TEST_SEED", 0)))


@pytest.fixture
def model(models):
    base, _ = FastLanguageModel.from_pretrained(models["llama"], load_in_4bit=False, threads=1)
    return FastLanguageModel.get_peft_model(base, r=4)


@pytest.fixture
def tokenizer(model):
    return model.tokenizer

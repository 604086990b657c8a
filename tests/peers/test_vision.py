"""Rows with images, against Transformers + PEFT and llama.cpp: each family, and the real SmolVLM."""

import oracle
import pytest
import torch
import transformers
import vision_oracle
from program import burnish, json_lines
from safetensors.torch import load_file
from test_training import assert_same_steps

HEAD_DIM = 24
FAMILIES = vision_oracle.families(HEAD_DIM)


class Task:
    def __init__(self, name, folder):
        self.folder, self.model = folder, folder / "model"
        self.processor = vision_oracle.write_model(FAMILIES[name], self.model, HEAD_DIM, mlp_width=64)
        self.raw_rows = vision_oracle.write_rows(folder)
        self.settings = {"model": self.model, "data": folder / "rows.jsonl"}
        self.rows = vision_oracle.read_rows(self.processor, self.settings)


@pytest.fixture(scope="module", params=FAMILIES)
def task(request, tmp_path_factory):
    return Task(request.param, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize("tower", ["frozen", "tuned"])
def test_each_family_trains_as_in_peft_and_peft_loads_the_result(task, tower, tmp_path):
    start = task.model / tower
    burnish("sft", task.settings | oracle.SETTINGS | {"adapter": start, "output_dir": tmp_path})
    model = oracle.with_adapter(task.model, start)
    assert_same_steps(json_lines((tmp_path / "metrics.jsonl").read_text()), oracle.train(model, task.rows)[0])
    loaded = oracle.with_adapter(task.model, tmp_path / "adapter")
    theirs = oracle.trainable(model, with_tower=True)
    assert len(load_file(tmp_path / "adapter/adapter_model.safetensors")) == len(theirs)
    for key, weight in oracle.trainable(loaded, with_tower=True).items():
        assert (weight - theirs[key]).norm() < 2e-3 * weight.norm(), key

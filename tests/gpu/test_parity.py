"""The command on a GPU against Transformers + PEFT in fp32, at real models' head sizes and several tiles."""

import os

import oracle
import pytest
import tiny_models
from test_training import train

# Of the loss; the gradient's norm gets ten times as much. `auto` is bf16, or fp16 on a T4.
TOLERANCES = {"fp32": 1e-4, "auto": 5e-3}
DEVICE = os.environ.get("BURNISH_PARITY_DEVICE", "cuda")  # a rehearsal names the CPU


@pytest.mark.parametrize(("name", "head_dim"), [("qwen2", 64), ("phi3", 96), ("qwen3", 128), ("gemma2", 256)])
def test_steps_match_peft(name, head_dim, tmp_path):
    folder, rows = tmp_path / "model", oracle.make_rows(longest=200)
    oracle.write_model(tiny_models.cases(head_dim)[name], folder, head_dim, mlp_width=328)
    theirs, _ = oracle.train(oracle.with_adapter(folder, folder / "start"), rows, learning_rate=1e-4)
    for precision, tolerance in TOLERANCES.items():
        more = {"device": DEVICE, "precision": precision, "optimizer.learning_rate": 1e-4}
        ours = train(folder, folder / "start", rows, tmp_path / precision, **more)
        for key, allowed in [("loss", tolerance), ("grad_norm", 10 * tolerance)]:
            assert [step[key] for step in ours] == pytest.approx([step[key] for step in theirs], rel=allowed)

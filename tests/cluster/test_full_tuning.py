"""Under fsdp, full tuning shards the weights, their gradient and the optimizer."""

import json
import math
import signal
from pathlib import Path

import pytest
from ranks import MODELS, MPIRUN, NO_PAUSE, SFT, Job, assert_same_run, lines, mesh, rows_a_step, run, run_on
from test_results import GRPO, RECOMPUTE, SMALL_PASSES, name_of

FULL = ["model.tuning=full", "optimizer.learning_rate=1e-3", "model.lora_dropout=0"]
EIGHT_BITS = "optimizer=adamw_8bit"
HALVES = {"fsdp": 2}


@pytest.mark.parametrize(
    ("axes", "model", "more"),
    [
        ({"dp": 2}, "gemma3", []),
        (HALVES, "llama_biases", [SMALL_PASSES, "optimizer.weight_decay=0.1", "optimizer.max_grad_norm=0.1"]),
        ({"fsdp": 3}, "gemma4", [SMALL_PASSES, RECOMPUTE]),  # a tied head, and a table of per-layer inputs
        ({"dp": 2, "fsdp": 2}, "qwen3_5_moe", []),
    ],
    ids=name_of,
)
def test_sft(axes, model, more):
    words = [*SFT, f"model={MODELS / model}", *FULL, *more]
    run([*words, rows_a_step(12, {}), "output_dir=one"])
    run_on(axes, [*words, rows_a_step(12, axes), "output_dir=many"])
    assert_same_run("many", "one")
    distances = [
        json.loads(Path(f"{name}/summary.json").read_text())["adapter_distance"] for name in ("one", "many")
    ]
    assert distances[1] == pytest.approx(distances[0], rel=1e-3)


@pytest.mark.parametrize("more", [[], [EIGHT_BITS]], ids=["fp32", "8bit"])
def test_any_mesh_resumes_on_any_other(more):
    words = [*SFT, f"model={MODELS / 'llama'}", *FULL, *more, "training.eval_interval_steps=1"]
    run([*words, "training.micro_batch_size=4", "output_dir=one"])
    run_on(HALVES, [*words, "training.micro_batch_size=2", "training.num_batches=2", "output_dir=many"])
    run(["sft", "resume=many", "training.num_batches=4"])
    run_on({"fsdp": 3}, ["sft", "resume=many", "training.num_batches=6"])
    # A moment in 8 bits may round the other way.
    assert_same_run("many", "one", rounding=2e-3 if more else 1e-4)


def test_the_reference_is_sharded_too(talker):
    words = [*GRPO, *talker, *FULL, "grpo.beta=0.1", "data.eval_fraction=0", SMALL_PASSES]
    run([*words, "training.micro_batch_size=4", "training.num_batches=3", "output_dir=one"])
    run_on(HALVES, [*words, "training.micro_batch_size=2", "training.num_batches=2", "output_dir=many"])
    run(["grpo", "resume=many", "training.num_batches=3"], ranks=2)
    assert_same_run("many", "one")


@pytest.mark.parametrize("command", ["dpo", "kto"])
def test_preferences(talker, command):
    words = [command, talker[0], *FULL, "optimizer.epsilon=1e-5", "data.limit=12", "data.eval_fraction=0.25"]
    words += ["training.num_batches=2", "training.micro_batch_size=2", "training.sample_answers=0"]
    run([*words, "training.gradient_accumulation_steps=2", "output_dir=one"])
    run_on(HALVES, [*words, "training.gradient_accumulation_steps=1", "output_dir=many"])
    assert_same_run("many", "one", rounding=1e-3)


def test_each_of_two_ranks_holds_about_half():
    Path("model").mkdir()
    config = json.loads((MODELS / "llama/config.json").read_text())
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 32, "vocab_size": 32000}
    Path("model/config.json").write_text(json.dumps(config | sizes))

    def state(*more):
        memory = json.loads(run([*SFT, "model=model", *FULL, *more, "--dry-run", "--json"]).stdout)["memory"]
        return memory["weights_bytes"] + memory["optimizer_bytes"]

    assert 0.5 < state(mesh(**HALVES)) / state() < 0.55


@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_stops_every_rank_after_the_step_which_is_saved(rank):
    words = [*SFT, f"model={MODELS / 'llama'}", *FULL, mesh(**HALVES), "training.micro_batch_size=2"]
    words += ["training.num_epochs=100000"]
    with Job([*MPIRUN, *NO_PAUSE, "-n", "2"], [*words, "output_dir=many"], "ids") as job:
        job.wait_until(
            lambda: Path("many/metrics.jsonl").exists() and Path("many/metrics.jsonl").stat().st_size
        )
        job.signal(rank, signal.SIGTERM)
        status, said = job.end()
    assert status == 128 + signal.SIGTERM, said
    last = lines("many/metrics.jsonl")[-1]["step"]
    assert Path(f"many/checkpoints/step-{last}").exists()
    steps = f"training.num_batches={last + 2}"
    run(["sft", "resume=many", steps], ranks=math.prod(HALVES.values()))
    run([*words, steps, "output_dir=whole"], ranks=2)
    assert_same_run("many", "whole", rounding=1e-12)

"""Any mesh gives one rank's result."""

import json
import math
from pathlib import Path

import pytest
from ranks import MODELS, SFT, assert_same_run, lines, mesh, rows_a_step, run, run_on

NF4 = "model.quantization=nf4"
SMALL_PASSES = "training.tokens_per_pass=1"  # a pass for about each row, so ranks make different numbers
RECOMPUTE = "training.recompute=true"


ON_EXPERTS = "model.lora_dropout=0"


def name_of(value):
    return "-".join(f"{axis}{size}" for axis, size in value.items()) if isinstance(value, dict) else None


@pytest.mark.parametrize(
    ("axes", "model", "more"),
    [
        ({"dp": 2}, "llama", []),
        ({"dp": 4}, "gemma2", ["optimizer.max_grad_norm=0.1"]),
        ({"fsdp": 2}, "llama", [SMALL_PASSES]),
        ({"fsdp": 4}, "nf4_nested", [RECOMPUTE]),
        ({"tp": 2}, "llama_biases", ["model.lora_dropout=0"]),
        ({"tp": 2}, "phi3", [NF4]),  # fused projections
        ({"tp": 2}, "granite4", []),  # scaled branches, and a fused MLP beside separate q, k and v
        ({"tp": 4}, "gemma3", [NF4, RECOMPUTE]),  # one key head, and norms that close the branches
        ({"tp": 4}, "nf4_nested", ["model.lora_targets=[v_proj,down_proj]"]),
        ({"tp": 2}, "olmo2", []),  # norms over all the heads
        (
            {"tp": 4},
            "gemma4",
            ["model.lora_targets=[all-linear]", RECOMPUTE],
        ),  # shared keys, per-layer inputs
        ({"fsdp": 2, "tp": 2}, "lfm2_biases", [NF4]),
        ({"fsdp": 2, "tp": 2}, "qwen3_5", [SMALL_PASSES]),
        ({"fsdp": 2, "tp": 2}, "qwen3", [NF4, SMALL_PASSES]),
        ({"tp": 2}, "gpt_oss_mxfp4", [ON_EXPERTS]),
        ({"fsdp": 2, "tp": 2}, "qwen3_5_moe", [ON_EXPERTS, NF4, SMALL_PASSES]),
        ({"tp": 4}, "gemma4_moe", [ON_EXPERTS, "model.lora_targets=[all-linear,router.proj]", RECOMPUTE]),
        ({"dp": 2, "tp": 2}, "qwen2", []),
        ({"tp": 2}, "llama_biases", ["model.use_dora=true", "model.trainable_token_indices=[9,4]"]),
        ({"fsdp": 2, "tp": 2}, "gemma4", ["model.lora_targets=[v_proj,embed_tokens,lm_head]", SMALL_PASSES]),
        ({"fsdp": 2}, "qwen3", ["model.modules_to_save=[lm_head,q_norm,down_proj]", SMALL_PASSES]),
        ({"dp": 2, "fsdp": 2}, "mistral", ["data.packing=true", "data.max_length=100"]),
    ],
    ids=name_of,
)
def test_sft(axes, model, more):
    words = [*SFT, f"model={MODELS / model}", *more]
    run([*words, rows_a_step(4, {}), "output_dir=one"])
    run_on(axes, [*words, rows_a_step(4, axes), "output_dir=many"])
    assert_same_run("many", "one")
    assert sorted(path.name for path in Path("many").iterdir()) == sorted(
        path.name for path in Path("one").iterdir()
    )


@pytest.mark.parametrize(
    ("axes", "tower"), [({"dp": 2}, "frozen"), ({"fsdp": 2, "tp": 2}, "tuned")], ids=name_of
)
@pytest.mark.parametrize("rows", [4, 2])
def test_sft_on_images(axes, tower, rows):
    """With two rows a step, every other step has an image on only one rank."""
    folder = MODELS.with_name("vision")
    words = [
        *SFT,
        f"data={folder / 'rows.jsonl'}",
        f"model={folder / 'qwen3_vl'}",
        f"adapter={folder / 'qwen3_vl' / tower}",
    ]
    run([*words, rows_a_step(rows, {}), "output_dir=one"])
    run_on(axes, [*words, rows_a_step(rows, axes), "output_dir=many"])
    assert_same_run("many", "one")


def test_the_balancing_loss_is_of_the_same_micro_batches_on_any_mesh():
    axes = {"fsdp": 2, "tp": 2}
    balanced = ["training.router_aux_loss_coef=1", "training.micro_batch_size=2"]
    words = [*SFT, f"model={MODELS / 'gpt_oss'}", ON_EXPERTS, *balanced]
    run([*words, "training.gradient_accumulation_steps=2", "output_dir=one"])
    run_on(axes, [*words, SMALL_PASSES, "output_dir=many"])
    assert_same_run("many", "one")


def test_every_rank_is_dp_by_default_and_the_profile_has_them_all(talker):
    words = ["sft", *talker, "data.eval_fraction=0.1", "training.profile=true", "--json"]
    one = json.loads(run([*words, "training.micro_batch_size=16", "output_dir=one"]).stdout)
    result = run([*words, "output_dir=many"], ranks=2)
    many = json.loads(result.stdout)
    assert "as the mesh [[2],[dp]], over MPI" in result.stderr
    assert result.stderr.count("Writing to") == 1
    assert many["after"] == pytest.approx(one["after"])
    assert many["samples"] == one["samples"] != []
    parameters = json.loads(Path("many/summary.json").read_text())["plan"]["trainable_parameters"]
    assert [rank["bytes"] for rank in many["profile"]["ranks"]] == [4 * parameters * many["steps"]] * 2
    assert all(rank["computing_seconds"] > 0 < rank["waiting_seconds"] for rank in many["profile"]["ranks"])


GRPO = [
    "grpo",
    "model.lora_rank=4",
    "generation.max_generation_steps=6",
    "generation.stop=e",  # so that completions differ in length
    "optimizer.learning_rate=3e-3",
    "optimizer.epsilon=1e-5",
    "scheduler=constant",
    "data.limit=17",
    "data.eval_fraction=0.25",  # 13 prompts are left, so the last step has one
    "grpo.rewards=[{type:regex,pattern:'^ ?[a-m]',right_at:1}]",
]


@pytest.mark.parametrize(
    ("axes", "more"),
    [
        ({"dp": 2}, []),
        (
            {"dp": 4},
            ["grpo.num_iterations=2", "grpo.beta=0", "grpo.loss_type=dapo", "grpo.scale_rewards=batch"],
        ),
        ({"fsdp": 2, "tp": 2}, []),
        ({"fsdp": 2}, ["grpo.num_iterations=2", "grpo.importance_sampling_level=sequence"]),
    ],
    ids=name_of,
)
def test_grpo(talker, axes, more):
    run([*GRPO, *talker, *more, rows_a_step(4, {}), "output_dir=one"])
    run_on(axes, [*GRPO, *talker, *more, rows_a_step(4, axes), "output_dir=many"])
    assert_same_run("many", "one")
    assert lines("many/completions.jsonl") == lines("one/completions.jsonl")


@pytest.mark.parametrize(
    ("axes", "objective"),
    [
        ({"dp": 3}, ["dpo"]),
        ({"fsdp": 2, "tp": 2}, ["dpo", "dpo.loss_type=orpo"]),
        ({"fsdp": 2, "tp": 2}, ["kto"]),
        ({"fsdp": 2, "tp": 2}, ["distill", "distill.on_policy=true", "generation.max_generation_steps=4"]),
    ],
    ids=name_of,
)
def test_preferences_and_teachers(talker, axes, objective):
    words = [*objective, talker[0], "data.limit=16", "data.eval_fraction=0.2", SMALL_PASSES]
    if "distill" in objective:
        words += [talker[0].replace("model=", "teacher="), "distill.teacher_quantization=nf4"]
    words += ["training.num_epochs=2", "optimizer.learning_rate=1e-3", "optimizer.epsilon=1e-4"]
    words += ["training.sample_answers=0", "training.micro_batch_size=2"]
    ranks = axes.get("dp", 1) * axes.get("fsdp", 1)
    run([*words, f"training.gradient_accumulation_steps={ranks}", "output_dir=one"])
    run_on(axes, [*words, "output_dir=many"])
    assert_same_run("many", "one", rounding=1e-3)


def test_a_checkpoint_resumes_on_other_meshes():
    words = [*SFT, f"model={MODELS / 'llama'}", "training.eval_interval_steps=1"]
    run([*words, "training.micro_batch_size=4", "output_dir=one"])
    run_on({"fsdp": 2}, [*words, "training.micro_batch_size=2", "training.num_batches=1", "output_dir=many"])
    assert "[[2],[fsdp]]" in run(["sft", "resume=many", "training.num_batches=2"], ranks=2).stderr
    result = run_on({"dp": 3}, ["sft", "resume=many", "training.num_batches=3"])
    assert "keeps its 4 rows a step" in result.stderr
    run_on({"tp": 2}, ["sft", "resume=many", "training.num_batches=5"])
    run(["sft", "resume=many", "training.num_batches=6"])
    assert_same_run("many", "one")


def test_grpo_resumes_on_another_mesh_between_iterations(talker):
    words = [*GRPO, *talker, "grpo.num_iterations=3", "data.eval_fraction=0"]
    run([*words, "training.micro_batch_size=4", "training.num_batches=4", "output_dir=one"])
    run([*words, "training.micro_batch_size=2", "training.num_batches=1", "output_dir=many"], ranks=2)
    run(["grpo", "resume=many", "training.num_batches=4"])
    assert_same_run("many", "one")


@pytest.mark.parametrize("axes", [{"dp": 2}, {"fsdp": 2, "tp": 2}], ids=name_of)
def test_generate(talker, axes):
    words = ["generate", *talker, "generation.max_generation_steps=8", "generation.temperature=0.8"]
    words += ["generation.num_samples=2", "generation.stop=e", "generation.max_prompt_length=36", "--json"]
    one = json.loads(run([*words, "output=one.jsonl"]).stdout)
    assert 0 < one["too_long"] < one["answers"]
    Path("many.jsonl").write_text("".join(Path("one.jsonl").read_text().splitlines(keepends=True)[:3]))
    # With a batch of one there are several rounds.
    many = json.loads(
        run_on(axes, [*words, "output=many.jsonl", "resume=true", "generation.batch_size=1"]).stdout
    )
    assert lines("many.jsonl") == lines("one.jsonl")
    assert (many["resumed"], many["written"], many["too_long"]) == (3, one["written"], one["too_long"])


@pytest.mark.parametrize("model", ["gemma4", "qwen3_5"])
def test_parts_keep_their_own_states_and_shared_keys(model):
    Path("ids.jsonl").write_text(json.dumps({"input_ids": list(range(3, 40))}) + "\n")
    words = ["generate", f"model={MODELS / model}", "data=ids.jsonl", "generation.max_generation_steps=12"]
    words += ["generation.num_samples=2", "generation.temperature=0.8"]
    run([*words, "output=one.jsonl"])
    run_on({"tp": 2}, [*words, "output=many.jsonl"])
    assert lines("many.jsonl") == lines("one.jsonl") != []


def test_one_prompt_is_answered_once(talker):
    words = ["generate", talker[0], "prompt=Hello", "generation.max_generation_steps=12", "--json"]
    answer = json.loads(run(words).stdout)
    assert len(answer["completion_ids"]) == 12
    assert json.loads(run_on({"tp": 2}, words).stdout) == answer


@pytest.mark.parametrize(("axes", "task"), [({"fsdp": 2}, "loss"), ({"dp": 2}, "exact_match")], ids=name_of)
def test_evaluate(talker, axes, task):
    words = ["evaluate", *talker, f"evaluation.task={task}", "generation.batch_size=1", "--json"]
    one = json.loads(run([*words, "output_dir=one"]).stdout)
    many = json.loads(run_on(axes, [*words, "output_dir=many"]).stdout)
    for key in one.keys() - {"output_dir"}:
        assert many[key] == pytest.approx(one[key]), key
    expected = lines("one/predictions.jsonl")
    assert len(expected) == 37
    assert lines("many/predictions.jsonl") == [
        pytest.approx(line) if task == "loss" else line for line in expected
    ]


@pytest.mark.parametrize(
    ("axes", "most"), [({"fsdp": 2}, 0.54), ({"fsdp": 8}, 0.2), ({"tp": 8}, 0.26)], ids=name_of
)
def test_a_dry_run_plans_one_rank_with_no_launcher(axes, most):
    config = {
        "model_type": "llama",
        "vocab_size": 128256,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
    }
    Path("large").mkdir()
    Path("large/config.json").write_text(json.dumps(config))
    words = ["sft", "model=large", f"data={MODELS / 'rows.jsonl'}", "plan_for=h100", "--dry-run", "--json"]
    whole = json.loads(run(words).stdout)
    part = json.loads(run([*words, mesh(**axes)]).stdout)
    assert part["mesh"] == {"dp": 1, "fsdp": 1, "tp": 1} | axes
    share = part["memory"]["weights_bytes"] / whole["memory"]["weights_bytes"]
    assert 1 / math.prod(axes.values()) < share < most

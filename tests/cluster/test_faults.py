"""Bad input, and ranks that fail: the job ends, says why once, and can be resumed."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hosts import Hosts
from ranks import (
    MODELS,
    MPIRUN,
    NO_PAUSE,
    SFT,
    Job,
    assert_same_run,
    command,
    finish,
    lines,
    run,
    run_on,
    the_error,
)

LLAMA = [*SFT, f"model={MODELS / 'llama'}"]
# It goes on until it is ended.
ENDLESS = [*LLAMA, "training.num_epochs=100000", "training.save_interval_steps=5", "data.eval_fraction=0"]
TIMEOUT = "distributed.timeout_seconds=4"


def run_unlike(first, second, status):
    return finish([*MPIRUN, *NO_PAUSE, "-n", "1", *first, ":", "-n", "1", *second], status)


@pytest.mark.parametrize(
    ("ranks", "shape", "expected"),
    [
        (2, "[[2,2],[fsdp,tp]]", "it needs 4 ranks, and the job has 2"),
        (2, "[[2,2],[fsdp,tp]]", "suits 2 ranks: [[2],[dp]]  [[2],[fsdp]]  [[2],[tp]]"),
        (1, "[[2],[dp]]", "Start it with mpirun -n 2"),
        (1, "[[2,1],[fsdp,pp]]", "different axes out of dp, fsdp and tp"),
        (1, "[[1,1],[tp,tp]]", "different axes out of dp, fsdp and tp"),
        (1, "[[0],[dp]]", "model.mesh_shape"),
    ],
)
def test_a_mesh_that_does_not_match_is_refused(ranks, shape, expected):
    assert expected in the_error(run([*LLAMA, f"model.mesh_shape={shape}"], ranks, status=2).stderr)
    assert not Path("outputs").exists()


def test_a_mesh_that_does_not_divide_the_heads_is_refused():
    assert the_error(run_on({"tp": 3}, LLAMA, status=2).stderr).endswith(
        "tp=3 does not divide the model's 4 heads and 2 key heads. "
        "Choose a mesh that suits 3 ranks: [[3],[dp]]  [[3],[fsdp]]"
    )


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["export", LLAMA[-1]], "export runs as one process"),
        ([*LLAMA, "seed=1,2", "-m"], "--multirun runs as one"),
    ],
)
def test_what_cannot_be_shared_out_is_refused(words, expected):
    assert expected in the_error(run(words, ranks=2, status=2).stderr)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({"PMI_SIZE": "2"}, "Burnish runs on Open MPI"), ({"SLURM_STEP_NUM_TASKS": "2"}, "srun --mpi=pmix")],
)
def test_another_launcher_is_refused(variables, expected):
    assert expected in the_error(finish(command(LLAMA), status=2, env=os.environ | variables).stderr)


def test_ranks_with_different_configs_are_refused():
    error = the_error(run_unlike(command(LLAMA), command([*LLAMA, "seed=7"]), status=2).stderr)
    assert "seed is 7 for rank 1 on " in error


@pytest.mark.parametrize(
    ("rows", "expected"), [(slice(1, None), "the data.rows is 11 for rank 1"), (None, "rank 1 on")]
)
def test_a_rank_with_other_data_or_none_ends_the_job(rows, expected):
    shutil.copy(MODELS / "rows.jsonl", "rows.jsonl")
    Path("elsewhere").mkdir()
    if rows:
        Path("elsewhere/rows.jsonl").write_text(
            "".join(Path("rows.jsonl").read_text().splitlines(True)[rows])
        )
    words = command([*LLAMA, "data=./rows.jsonl"])
    assert expected in the_error(
        run_unlike(words, ["--wdir", Path("elsewhere").absolute(), *words], 2).stderr
    )


REWARD = """
import json, os, sys
for count, line in enumerate(sys.stdin):
    assert "OMPI_COMM_WORLD_SIZE" not in os.environ
    if os.environ["BURNISH_RANK"] == "1" and count == 2:
        sys.exit("out of coffee")
    print(json.dumps([len(text) for text in json.loads(line)["completions"]]), flush=True)
"""


def test_an_error_on_one_rank_is_told_by_the_leader_who_saves(talker):
    Path("reward.py").write_text(REWARD)
    words = [
        "grpo",
        *talker,
        f"grpo.rewards=[{{command: {sys.executable} reward.py}}]",
        "data.eval_fraction=0",
    ]
    words += ["generation.max_generation_steps=3", "training.micro_batch_size=1", "output_dir=run"]
    result = run_on({"fsdp": 2}, words, status=1)
    assert the_error(result.stderr).startswith("error: rank 1 on ")
    assert "out of coffee" in result.stderr and "mpirun -n 2 burnish grpo resume=run" in result.stderr
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-2"]
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"


def test_a_diverged_run_is_not_saved():
    words = [*LLAMA, "optimizer.learning_rate=1e30", "training.micro_batch_size=1", "output_dir=run"]
    assert "training cannot go on" in the_error(run(words, ranks=2, status=1).stderr)
    assert not Path("run/adapter").exists()


def has_saved():
    return any(Path("many/checkpoints").glob("step-*[05]"))


def assert_resumes(launcher):
    """To a few steps past where it ended, as if nothing had happened."""
    steps = f"training.num_batches={len(Path('many/metrics.jsonl').read_text().splitlines()) + 3}"
    result = finish([*launcher, *command(["sft", "resume=many", steps])])
    assert "Resuming from" in result.stderr
    assert "damaged" not in result.stderr
    finish([*launcher, *command([*ENDLESS, "training.micro_batch_size=2", steps, "output_dir=whole"])])
    assert_same_run("many", "whole", rounding=1e-12)


def endless_job(launcher):
    return Job(launcher, [*ENDLESS, TIMEOUT, "training.micro_batch_size=2", "output_dir=many"], "ids")


@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_to_one_rank_stops_and_saves(rank):
    with endless_job([*MPIRUN, *NO_PAUSE, "-n", "2"]) as job:
        job.wait_until(has_saved)
        job.signal(rank, signal.SIGTERM)
        status, said = job.end()
    assert status == 128 + signal.SIGTERM, said
    assert Path(f"many/checkpoints/step-{lines('many/metrics.jsonl')[-1]['step']}").exists()
    assert json.loads(Path("many/summary.json").read_text())["status"] == "stopped"


def test_a_frozen_leader_is_named():
    with endless_job([*MPIRUN, *NO_PAUSE, "-n", "2"]) as job:
        job.wait_until(has_saved)
        job.signal(0, signal.SIGSTOP)
        status, said = job.end()
    assert status == 1
    assert "rank 0 on " in said and "stopped answering" in said


def test_a_rank_that_never_starts_ends_the_job():
    error = the_error(run_unlike(command([*LLAMA, TIMEOUT]), ["sleep", "1000"], status=1).stderr)
    assert "for MPI to start on every rank" in error


def test_a_rank_that_hangs_is_named(talker):
    """It opens a pipe that nobody reads, and so waits as it might for a dead disk."""
    os.mkfifo("pipe")
    error = the_error(run(["generate", *talker, "output=pipe", TIMEOUT], ranks=2, status=1).stderr)
    assert error.startswith("error: rank 0 on ")
    assert "made no progress" in error and "raise distributed.timeout_seconds" in error


@pytest.fixture
def hosts(tmp_path):
    with Hosts(tmp_path) as pair:
        yield pair


def test_a_killed_rank_on_another_host(hosts):
    with endless_job(hosts.mpirun()) as job:
        job.wait_until(has_saved)
        job.signal(1, signal.SIGKILL)
        status, said = job.end()
    assert status != 0
    assert "rank 1 on second stopped answering" in the_error(said)
    assert_resumes(hosts.mpirun())


def test_a_cut_link(hosts):
    with endless_job(hosts.mpirun()) as job:
        job.wait_until(has_saved)
        hosts.set_link("down")
        job.wait_until(lambda: not job.is_running(0) and not job.is_running(1))
        hosts.set_link("up")  # mpirun's own messages take it too
        status, said = job.end()
    assert status != 0
    assert "error: rank 1 on second stopped answering" in said
    assert Path(f"many/checkpoints/step-{lines('many/metrics.jsonl')[-1]['step']}").exists()
    assert_resumes(hosts.mpirun())

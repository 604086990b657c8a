"""Ranks on emulated GPUs, over an emulated NCCL. They need the build of `./test.sh cuda`."""

import math
import os
from pathlib import Path

import pytest
from ranks import (
    MODELS,
    MPIRUN,
    NO_PAUSE,
    ROOT,
    SFT,
    assert_same_run,
    finish,
    lines,
    mesh,
    rows_a_step,
    the_error,
)

EMULATED = Path(os.environ.get("BURNISH_EMULATED_BUILD", ROOT / "build/sanitize")) / "burnish"
pytestmark = pytest.mark.skipif(not EMULATED.exists(), reason="./test.sh cuda builds the emulated GPU")

WORDS = [*SFT, f"model={MODELS / 'gemma3'}", "data.max_length=32", "data.limit=3", "data.eval_fraction=0"]


def run_on_gpus(machines, words, status=0):
    """A rank on each. A machine is its name, and then any variables."""
    launch = [*MPIRUN, *NO_PAUSE]
    for machine in machines:
        name, *variables = machine.split()
        # Open MPI leaks.
        variables += [f"BURNISH_EMULATED_GPU={name}", "ASAN_OPTIONS=detect_leaks=0"]
        launch += ["-n", "1", "env", *variables, EMULATED, *words, "threads=1", ":"]
    return finish(launch[:-1], status).stderr


def test_fsdp_and_tp_over_nccl():
    axes = {"fsdp": 2, "tp": 2}
    words = [*WORDS, "precision=fp32", "model.quantization=nf4"]
    finish([EMULATED, *words, "device=cpu", rows_a_step(2, {}), "output_dir=one"])
    said = run_on_gpus(["server_sm_80"] * 4, [*words, mesh(**axes), rows_a_step(2, axes), "output_dir=many"])
    assert "over NCCL 2.28.9" in said
    assert "rank 3 on " in said and "cuda:3" in said
    assert_same_run("many", "one", rounding=1e-3)


def assert_close_to_the_cpu(bound):
    finish([EMULATED, *WORDS, "device=cpu", rows_a_step(2, {}), "output_dir=one"])
    for line, expected in zip(lines("many/metrics.jsonl"), lines("one/metrics.jsonl"), strict=True):
        assert math.isclose(line["loss"], expected["loss"], rel_tol=bound / 10)
        assert math.isclose(line["grad_norm"], expected["grad_norm"], rel_tol=bound)


def test_unlike_gpus_take_a_precision_that_all_have():
    said = run_on_gpus(
        ["server_sm_80", "server_sm_75"], [*WORDS, mesh(tp=2), rows_a_step(2, {}), "output_dir=many"]
    )
    assert "over NCCL" in said
    assert "sm_80, fp16" in said and "sm_75, fp16" in said
    assert_close_to_the_cpu(8e-3)  # as for one GPU in fp16


def test_without_nccl_tensors_go_through_mpi():
    said = run_on_gpus(["sm_87"] * 2, [*WORDS, mesh(tp=2), rows_a_step(2, {}), "output_dir=many"])
    assert "has no NCCL of version 2.13 or later, so tensors go through the hosts' memory" in said
    assert "sm_87, bf16" in said
    assert_close_to_the_cpu(6e-2)  # as for one GPU in bf16


def test_ranks_that_share_a_gpu_do_not_use_nccl():
    said = run_on_gpus(["server_sm_80"] * 2, [*WORDS, "device=cuda:1", "--dry-run"])
    assert "shares its GPU with another" in said and "over MPI" in said


def test_a_rank_without_a_gpu_is_refused():
    assert 'the device is "the CPU" for rank 1' in the_error(run_on_gpus(["server_sm_80", "none"], WORDS, 2))


def test_a_failure_of_nccl_ends_a_rank_that_waits_in_its_gpu():
    machines = ["server_sm_80", "server_sm_80 BURNISH_EMULATED_NCCL_CALLS=4"]
    error = the_error(run_on_gpus(machines, [*WORDS, mesh(tp=2), "distributed.timeout_seconds=15"], 1))
    assert error.startswith("error: rank 1 on ") and "NCCL failed while summing" in error

"""Trains on one rank of one thread and on two, in turns, and compares speed and memory. It needs Open MPI."""

import argparse
import json
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from workloads import DEFAULT_MODEL, PROGRAM, WORKLOADS, as_overrides, random_rows

WORKLOAD = WORKLOADS["dense"]
MESHES = {"One rank": (1, "dp"), "`dp` on two": (2, "dp"), "`fsdp` on two": (2, "fsdp")}


@dataclass
class Run:
    steps: list[dict[str, float]]  # the leader's metrics
    weights_bytes: int


def train(arguments: argparse.Namespace, mesh: str, folder: Path) -> Run:
    """Every mesh takes the same rows in each step."""
    ranks, axis = MESHES[mesh]
    output = Path(tempfile.mkdtemp(dir=folder))
    settings = {
        "device": "cpu",
        "threads": 1,
        "model": arguments.model,
        "data": folder / "rows.jsonl",
        "output_dir": output,
        "model.mesh_shape": f"[[{ranks}],[{axis}]]",
        "training.micro_batch_size": WORKLOAD.rows // ranks,
        "data.eval_fraction": 0,
        "scheduler": "constant",
    }
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    command = [*launcher, arguments.program, "sft", *as_overrides(settings)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    steps = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    plan = json.loads((output / "summary.json").read_text())["plan"]
    return Run(steps, plan["memory"]["weights_bytes"])


def require_same_work(mesh: str, run: Run, alone: Run) -> None:
    for step, expected in zip(run.steps, alone.steps, strict=True):
        if not math.isclose(step["loss"], expected["loss"], rel_tol=1e-4):
            sys.exit(f"{mesh} did other work than one rank: a loss is {step['loss']}, not {expected['loss']}")


def speed(runs: list[Run]) -> float:
    """A run's first step warms up."""
    return statistics.median(step["tokens"] / step["seconds"] for run in runs for step in run.steps[1:])


def compare(arguments: argparse.Namespace) -> None:
    runs: dict[str, list[Run]] = {mesh: [] for mesh in MESHES}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        rows = random_rows(WORKLOAD, arguments.steps * WORKLOAD.rows)
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        for _ in range(arguments.rounds):
            for mesh in runs:
                runs[mesh].append(train(arguments, mesh, folder))
    alone = runs["One rank"]
    print("| Mesh | Tokens/s | Ratio | Weights on a rank, MiB | Ratio | All of rank 0, MiB |")
    print("|---" * 6 + "|")
    for mesh, own in runs.items():
        require_same_work(mesh, own[0], alone[0])
        weights, memory = own[0].weights_bytes, own[0].steps[-1]["memory_bytes"]
        print(
            f"| {mesh} | {speed(own):,.0f} | {speed(own) / speed(alone):.2f}x | {weights / 2**20:,.0f} "
            f"| {weights / alone[0].weights_bytes:.2f} | {memory / 2**20:,.0f} |"
        )


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each mesh")
    parser.add_argument("--steps", type=int, default=3, help="in each run; the first is not timed")
    arguments = parser.parse_args(words)
    if arguments.steps < 2 or arguments.rounds < 1:
        parser.error("--steps must be at least 2, since the first is not timed, and --rounds at least 1")
    if not shutil.which("mpirun"):
        sys.exit("mpirun is missing. Install Open MPI: on Debian, openmpi-bin")
    compare(arguments)


if __name__ == "__main__":
    main()

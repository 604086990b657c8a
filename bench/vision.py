"""Tunes a model on pictures with Burnish and with Transformers + PEFT, in turns, and compares their epochs.

Both sides have the same rows in order, one tile a picture, and a frozen tower. The peer's pictures are
decoded and resized before its clock starts; Burnish's are not.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from random_model import RANK
from workloads import PROGRAM, as_overrides

from train import Measurement, measure_cpu_peer, measure_training

ROWS_A_STEP = 8
EPOCHS = 2


def run_burnish(program: str, model: str, rows: Path) -> Measurement:
    settings = {
        "device": "cpu",
        "model": model,
        "data": rows,
        "data.cache_dir": tempfile.mkdtemp(dir=rows.parent),  # each round starts without the tower's outputs
        "data.max_image_tokens": 64,
        "data.eval_fraction": 0,
        "data.shuffle": False,
        "model.lora_rank": RANK,
        "training.micro_batch_size": ROWS_A_STEP,
        "training.num_epochs": EPOCHS,
    }
    return measure_training([program, "sft", *as_overrides(settings)], "cpu", rows.parent)


def run_peer(model: str, rows: Path) -> Measurement:
    return measure_cpu_peer("peer_vision.py", model, rows, ROWS_A_STEP, EPOCHS)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--steps", type=int, default=5, help="of an epoch. The very first is not timed")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args(words)
    with tempfile.TemporaryDirectory() as folder:
        drawing = Path(__file__).parents[1] / "examples/draw_parts.py"
        subprocess.run(
            [sys.executable, drawing, folder, f"--rows={arguments.steps * ROWS_A_STEP}"], check=True
        )
        rows = Path(folder, "rows.jsonl")
        rounds = [
            (run_burnish(str(arguments.program), arguments.model, rows), run_peer(arguments.model, rows))
            for _ in range(arguments.rounds)
        ]
    print("| Seconds a step | First epoch | Later | Peak MiB |\n|---|---|---|---|")
    names = ["Burnish", f"PEFT in {rounds[0][1].first_step['precision']}"]
    epochs = [slice(arguments.steps - 1), slice(arguments.steps - 1, None)]
    for name, runs in zip(names, zip(*rounds, strict=True), strict=True):
        first, later = (
            statistics.median(statistics.fmean(run.step_seconds[part]) for run in runs) for part in epochs
        )
        print(f"| {name} | {first:.2f} | {later:.2f} | {max(run.peak_mib for run in runs):,.0f} |")


if __name__ == "__main__":
    main()

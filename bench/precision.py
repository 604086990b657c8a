"""Trains SmolLM2 on GSM8K in each precision and with several seeds, and scores each adapter in fp32."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from workloads import DEFAULT_MODEL, PROGRAM

PRECISIONS = ["fp32", "bf16", "int8"]


def burnish(program: str, *words: str) -> Any:
    result = subprocess.run([program, *words, "--json"], capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    return json.loads(result.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path, help="a folder with GSM8K's train.jsonl and test.jsonl")
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=40, help="of 4 rows")
    parser.add_argument("--held-out", type=int, default=60, help="rows")
    arguments = parser.parse_args()
    common = [f"model={arguments.model}", "device=cpu"]

    def loss_of(*keys: str) -> float:
        rows = [f"data={arguments.gsm8k / 'test.jsonl'}", f"data.limit={arguments.held_out}"]
        with tempfile.TemporaryDirectory() as folder:
            words = [*common, *rows, *keys, "precision=fp32", "evaluation.task=loss", f"output_dir={folder}"]
            return float(burnish(arguments.program, "evaluate", *words)["eval_loss"])

    def loss_after_training(precision: str, seed: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            settings = {
                "data": arguments.gsm8k / "train.jsonl",
                "data.eval_fraction": 0,
                "training.micro_batch_size": 4,
                "training.num_batches": arguments.steps,
                "training.sample_answers": 0,
                "optimizer.learning_rate": 1e-3,
                "precision": precision,
                "seed": seed,
                "output_dir": folder,
            }
            burnish(arguments.program, "sft", *common, *(f"{key}={value}" for key, value in settings.items()))
            return loss_of(f"adapter={folder}/adapter")

    print(f"The held-out loss starts at {loss_of():.4f}.\n")
    print("| Seed |", " | ".join(PRECISIONS), "|\n" + "|---" * (1 + len(PRECISIONS)) + "|")
    for seed in arguments.seeds:
        exact, *others = (loss_after_training(precision, seed) for precision in PRECISIONS)
        cells = [f"{exact:.4f}", *(f"{loss:.4f} ({loss / exact - 1:+.2%})" for loss in others)]
        print(f"| {seed} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

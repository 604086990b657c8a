"""Trains SmolLM2 on GSM8K in each precision and with several seeds, and scores each adapter in fp32."""

import argparse
import array
import json
import math
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from workloads import DEFAULT_MODEL, PROGRAM, as_overrides

PRECISIONS = ["fp32", "bf16", "int8"]


def burnish(program: str, *words: str) -> Any:
    result = subprocess.run([program, *words, "--json"], capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    return json.loads(result.stdout)


def first_moment(run: Path) -> list[float]:
    """After one step, Adam's first moment is a multiple of the gradient."""
    content = (run / "checkpoints/step-1/optimizer.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    first, end = json.loads(content[8:start])["first_moment"]["data_offsets"]
    return array.array("f", content[start + first : start + end]).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path, help="a folder with GSM8K's train.jsonl and test.jsonl")
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=30, help="of 4 rows")
    parser.add_argument("--held-out", type=int, default=40, help="rows")
    arguments = parser.parse_args()
    common = [f"model={arguments.model}", "device=cpu"]
    temporary = tempfile.TemporaryDirectory()

    def train(precision: str, seed: int, steps: int, *keys: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=temporary.name))
        settings = {
            "data": arguments.gsm8k / "train.jsonl",
            "data.eval_fraction": 0,
            "training.micro_batch_size": 4,
            "training.num_batches": steps,
            "training.sample_answers": 0,
            "optimizer.learning_rate": 1e-3,
            "precision": precision,
            "seed": seed,
            "output_dir": folder,
        }
        burnish(arguments.program, "sft", *common, *keys, *as_overrides(settings))
        return folder

    def held_out_loss(*keys: str) -> float:
        words = [
            f"data={arguments.gsm8k / 'test.jsonl'}",
            f"data.limit={arguments.held_out}",
            "precision=fp32",
        ]
        words += ["evaluation.task=loss", f"output_dir={tempfile.mkdtemp(dir=temporary.name)}"]
        return float(burnish(arguments.program, "evaluate", *common, *words, *keys)["loss"])

    print(f"The held-out loss starts at {held_out_loss():.4f}.\n")
    print(
        "| Seed | Held-out loss: fp32 | bf16 | int8 | A gradient's error: bf16 | int8 |\n" + "|---" * 6 + "|"
    )
    for seed in arguments.seeds:
        adapters = [
            f"adapter={train(precision, seed, arguments.steps) / 'adapter'}" for precision in PRECISIONS
        ]
        exact, *others = map(held_out_loss, adapters)
        cells = [f"{exact:.4f}", *(f"{loss:.4f} ({loss / exact - 1:+.2%})" for loss in others)]
        # From fp32's adapter, on other rows.
        gradient, *narrow = (first_moment(train(each, seed + 100, 1, adapters[0])) for each in PRECISIONS)
        cells += [f"{math.dist(gradient, each) / math.hypot(*gradient):.1%}" for each in narrow]
        print(f"| {seed} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

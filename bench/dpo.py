"""Takes DPO steps with Burnish and with TRL's DPOTrainer, in turns, and compares their time and memory.

Both sides have the same model and the same pairs, in order, as conversations. A step is the reference pass
and the update.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from random_model import RANK
from workloads import DEFAULT_MODEL, PROGRAM, as_overrides

from train import Measurement, measure_cpu_peer, measure_training

PAIRS_A_STEP = 8


def write_pairs(source: Path, path: Path, count: int) -> None:
    """`source` is a JSON list of rows with instruction, input, chosen and rejected."""
    rows = [row for row in json.loads(source.read_text()) if row["chosen"] != row["rejected"]][:count]
    with path.open("w") as file:
        for row in rows:
            question = "\n\n".join(filter(None, [row["instruction"], row["input"]]))
            sides = {side: [{"role": "assistant", "content": row[side]}] for side in ("chosen", "rejected")}
            print(json.dumps({"prompt": [{"role": "user", "content": question}]} | sides), file=file)


def run_burnish(program: str, model: str, pairs: Path) -> Measurement:
    settings = {
        "device": "cpu",
        "model": model,
        "data": pairs,
        "data.rules": "trl",
        "data.eval_fraction": 0,
        "data.shuffle": False,
        "model.lora_rank": RANK,
        "training.micro_batch_size": PAIRS_A_STEP,
    }
    return measure_training([program, "dpo", *as_overrides(settings)], "cpu", pairs.parent)


def run_peer(model: str, pairs: Path) -> Measurement:
    return measure_cpu_peer("peer_dpo.py", model, pairs, PAIRS_A_STEP)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="a JSON list of rows: instruction, input, chosen, rejected")
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--steps", type=int, default=5, help="that are timed, after one that is not")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args(words)
    with tempfile.TemporaryDirectory() as folder:
        pairs = Path(folder, "pairs.jsonl")
        write_pairs(arguments.pairs, pairs, (arguments.steps + 1) * PAIRS_A_STEP)
        rounds = [
            (run_burnish(str(arguments.program), arguments.model, pairs), run_peer(arguments.model, pairs))
            for _ in range(arguments.rounds)
        ]
    print("| | Seconds a step | Peak MiB |\n|---|---|---|")
    names = ["Burnish", f"TRL in {rounds[0][1].first_step['precision']}"]
    for name, runs in zip(names, zip(*rounds, strict=True), strict=True):
        seconds = statistics.median(statistics.fmean(run.step_seconds) for run in runs)
        print(f"| {name} | {seconds:.2f} | {max(run.peak_mib for run in runs):,.0f} |")


if __name__ == "__main__":
    main()

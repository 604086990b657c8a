"""Takes GRPO steps with Burnish and with TRL's GRPOTrainer, in turns, and compares their time and memory.

Both sides have the same model, prompts and group size, and every completion runs to its full length. A step
is the rollouts, the rewards, the reference pass, and the update.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from random_model import RANK
from workloads import DEFAULT_MODEL, PROGRAM, as_overrides

from train import PEER_ENVIRONMENT, Measurement, measure, measure_training

WORDS = "the a of and to in is was for on with as by at from that it had her his more each day"


@dataclass(frozen=True)
class Rollouts:
    model: str
    device: str
    peer_precision: str
    steps: int
    prompts: int  # in a step
    generations: int  # for a prompt
    tokens: int  # in a completion


def write_prompts(path: Path, count: int, words: int) -> None:
    generator = random.Random(0)
    texts = (" ".join(generator.choices(WORDS.split(), k=words)) for _ in range(count))
    path.write_text(
        "".join(json.dumps({"prompt": [{"role": "user", "content": text}]}) + "\n" for text in texts)
    )


def grpo_command(program: str, work: Rollouts, rows: Path) -> list[str]:
    settings = {
        "device": work.device,
        "model": work.model,
        "data": rows,
        "data.eval_fraction": 0,
        "model.lora_rank": RANK,
        "model.lora_alpha": RANK,
        "training.micro_batch_size": work.prompts,
        "grpo.num_generations": work.generations,
        "grpo.rewards": "[{type: length, unit: characters, max: 1}]",
        "generation.max_generation_steps": work.tokens,
        "generation.eos_tokens": "[]",
    }
    return [program, "grpo", "--json", *as_overrides(settings)]


def run_burnish(program: str, work: Rollouts, rows: Path, overrides: list[str]) -> Measurement:
    return measure_training([*grpo_command(program, work, rows), *overrides], work.device, rows.parent)


def run_trl(work: Rollouts, rows: Path) -> Measurement:
    words = [work.model, rows, work.device, work.peer_precision]
    sizes = [work.steps, work.prompts, work.generations, work.tokens]
    command = [sys.executable, Path(__file__).with_name("peer_grpo.py"), *words, *sizes]
    return measure(list(map(str, command)), work.device, PEER_ENVIRONMENT)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=2, help="runs of each side")
    parser.add_argument("--steps", type=int, default=3, help="in each run; the first is not timed")
    parser.add_argument("--prompts", type=int, default=2, help="in a step")
    parser.add_argument("--generations", type=int, default=4)
    parser.add_argument(
        "--words", type=int, default=100, help="in a prompt, before the template; a token each"
    )
    parser.add_argument("--tokens", type=int, default=64, help="in a completion")
    arguments = parser.parse_args(words)
    sizes = [arguments.steps, arguments.prompts, arguments.generations, arguments.tokens]
    work = Rollouts(arguments.model, arguments.device, "fastest", *sizes)
    runs: dict[str, list[Measurement]] = {"Burnish": [], "TRL": []}
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder) / "rows.jsonl"
        write_prompts(rows, arguments.steps * arguments.prompts, arguments.words)
        for _ in range(arguments.rounds):
            runs["Burnish"].append(run_burnish(arguments.program, work, rows, []))
            runs["TRL"].append(run_trl(work, rows))
    seconds = {
        name: statistics.median(step for run in runs[name] for step in run.step_seconds) for name in runs
    }
    print("| Side | Seconds a step | Peak MiB |\n|---|---|---|")
    for name in runs:
        print(
            f"| {name} | {seconds[name]:.1f} | {statistics.median(run.peak_mib for run in runs[name]):,.0f} |"
        )
    print(f"\nBurnish is {seconds['TRL'] / seconds['Burnish']:.2f} times as fast.")


if __name__ == "__main__":
    main()

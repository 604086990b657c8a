"""What surrounds the steps: the wait for the first one, and the Python package beside the command.

Both run the default model. The package is the one in build/package, beside the program.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import DEFAULT_MODEL, PROGRAM, WORKLOADS, random_rows

SCRIPT = """
import sys
from burnish import FastLanguageModel, SFTConfig, SFTTrainer
model, _ = FastLanguageModel.from_pretrained(sys.argv[1], load_in_4bit=False)
args = SFTConfig(sys.argv[3], per_device_train_batch_size=2, num_train_epochs=1, logging_steps=1)
SFTTrainer(FastLanguageModel.get_peft_model(model), args, train_dataset=sys.argv[2]).train()
"""


def step_ends(command: list[str], output: Path) -> list[tuple[float, dict[str, float]]]:
    """Each line of a run's metrics, with the seconds from the start of the process until it was there."""
    start, metrics = time.monotonic(), output / "metrics.jsonl"
    ends: list[tuple[float, dict[str, float]]] = []
    with tempfile.TemporaryFile("w+") as log:
        process, is_running = subprocess.Popen(command, stdout=log, stderr=log), True
        while is_running:
            time.sleep(0.01)
            is_running = process.poll() is None
            lines = metrics.read_text().split("\n")[len(ends) : -1] if metrics.exists() else []
            ends += [(time.monotonic() - start, json.loads(line)) for line in lines]
        if process.returncode != 0:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()}")
    return ends


def seconds_to_first_step(program: str, output: Path) -> float:
    command = [program, "sft", f"output_dir={output}", "training.num_batches=2", "training.sample_answers=0"]
    end, step = step_ends(command, output)[0]
    return end - step["seconds"]


def speeds(command: list[str], output: Path) -> list[float]:
    """From one step's end to the next, so that all that happens between steps counts."""
    ends = step_ends(command, output)
    return [step["tokens"] / (end - ends[before][0]) for before, (end, step) in enumerate(ends[1:])]


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side")
    parser.add_argument("--steps", type=int, default=5, help="in each run; the first is not timed")
    arguments = parser.parse_args(words)
    os.environ["PYTHONPATH"] = str(Path(arguments.program).with_name("package"))
    waits, of_command, of_package = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.jsonl")
        lines = map(json.dumps, random_rows(WORKLOADS["dense"], 2 * arguments.steps))
        rows.write_text("\n".join(lines))
        keys = [f"data={rows}", "data.eval_fraction=0", "training.micro_batch_size=2"]
        for number in range(arguments.rounds):
            first, second, third = (Path(folder, f"{number}-{side}") for side in range(3))
            waits.append(seconds_to_first_step(arguments.program, first))
            of_command += speeds([arguments.program, "sft", f"output_dir={second}", *keys], second)
            of_package += speeds([sys.executable, "-c", SCRIPT, DEFAULT_MODEL, str(rows), str(third)], third)
    wait, command, package = map(statistics.median, (waits, of_command, of_package))
    print("| Seconds to step 1 | The command's tokens/s | The package's | Ratio |\n|---|---|---|---|")
    print(f"| {wait:.2f} | {command:,.0f} | {package:,.0f} | {package / command:.3f} |")


if __name__ == "__main__":
    main()

"""Decodes greedily with Burnish, Transformers and llama.cpp, in turns, and compares tokens per second.

The model has SmolLM2-135M's shape and random weights. Reading the prompts is not timed. llama.cpp is timed if
llama-cpp-python and gguf are installed; build the first from source, so that it suits the processor.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from peer_decode import Decoded, write_adapter, write_gguf
from workloads import PROGRAM, SMOLLM2_135M, Workload, write_model

from train import PEER_ENVIRONMENT

BURNISH = {
    "Burnish, bf16": [],
    "Burnish, bf16 + LoRA": ["adapter={folder}/adapter"],
    "Burnish, NF4": ["model.quantization=nf4"],
    "Burnish, NF4 in int8": ["model.quantization=nf4", "precision=int8"],
}
TRANSFORMERS = {"Transformers, fp32": "float32", "Transformers, bf16": "bfloat16"}
LLAMA_CPP = {"llama.cpp, f16": "f16", "llama.cpp, q4_0": "q4_0"}
RATIOS = [
    ("Burnish, bf16", "Transformers, fp32"),
    ("Burnish, bf16", "Transformers, bf16"),
    ("Burnish, bf16", "llama.cpp, f16"),
    ("Burnish, NF4", "llama.cpp, q4_0"),
    ("Burnish, NF4 in int8", "llama.cpp, q4_0"),
]


def run(command: list[str], environment: dict[str, str]) -> Any:
    result = subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return json.loads(result.stdout)


def run_burnish(side: str, folder: Path, batch: int, arguments: argparse.Namespace) -> Decoded:
    """The time for the later tokens is that of a whole run, less that of a run that stops at the first."""
    output, seconds = folder / "answers.jsonl", []
    for tokens in (1, 1 + arguments.tokens):
        output.unlink(missing_ok=True)
        settings = {
            "model": folder,
            "data": folder / "rows.jsonl",
            "data.limit": batch,
            "output": output,
            "generation.batch_size": batch,
            "generation.max_generation_steps": tokens,
            "generation.eos_tokens": "[]",
        }
        overrides = [word.format(folder=folder) for word in BURNISH[side]] + arguments.set
        words = [f"{key}={value}" for key, value in settings.items()] + overrides
        seconds.append(run([arguments.program, "generate", "--json", *words], {})["seconds"])
    ids = [json.loads(line)["completion_ids"] for line in output.read_text().splitlines()]
    return Decoded(seconds[1] - seconds[0], ids)


def run_side(side: str, folder: Path, arguments: argparse.Namespace) -> list[Decoded]:
    """A result for each batch size."""
    if side in BURNISH:
        return [run_burnish(side, folder, batch, arguments) for batch in arguments.batches]
    script = Path(__file__).with_name("peer_decode.py")
    words = [script, (TRANSFORMERS | LLAMA_CPP)[side], folder, arguments.tokens, *arguments.batches]
    return [Decoded(**result) for result in run([sys.executable, *map(str, words)], PEER_ENVIRONMENT)]


def write_inputs(folder: Path, sides: list[str], rows: int, prompt_tokens: int) -> None:
    write_model(Workload(SMOLLM2_135M), folder)
    if "Burnish, bf16 + LoRA" in sides:
        write_adapter(folder)
    if set(sides) & set(LLAMA_CPP):
        write_gguf(folder)
    generator = random.Random(0)
    with (folder / "rows.jsonl").open("w") as file:
        for _ in range(rows):
            ids = [generator.randrange(3, SMOLLM2_135M["vocab_size"]) for _ in range(prompt_tokens)]
            print(json.dumps({"input_ids": ids}), file=file)


def measure(sides: list[str], arguments: argparse.Namespace) -> dict[str, list[float]]:
    """Each side's median tokens per second at each batch size."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with multiprocessing.Pool(1) as pool:
            pool.apply(write_inputs, (folder, sides, max(arguments.batches), arguments.prompt))
        rounds = [
            {side: run_side(side, folder, arguments) for side in sides} for _ in range(arguments.rounds)
        ]
    ours, theirs = (rounds[0].get(side) for side in ("Burnish, bf16", "Transformers, fp32"))
    if ours and theirs and not arguments.set and ours[0].ids != theirs[0].ids:
        sys.exit(f"the two sides did different work: {ours[0].ids} and {theirs[0].ids}")
    return {
        side: [
            batch * arguments.tokens / statistics.median(results[side][index].seconds for results in rounds)
            for index, batch in enumerate(arguments.batches)
        ]
        for side in sides
    }


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", default=[""], help="parts of names, such as Burnish or fp32")
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--prompt", type=int, default=32, help="tokens in each prompt")
    parser.add_argument("--tokens", type=int, default=64, help="timed steps of decoding")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="an override for Burnish"
    )
    arguments = parser.parse_args(words)
    sides = [*BURNISH, *TRANSFORMERS]
    if all(importlib.util.find_spec(name) for name in ("llama_cpp", "gguf")):
        sides += LLAMA_CPP
    else:
        print("llama.cpp is left out: llama-cpp-python or gguf is not installed", file=sys.stderr)
    if unknown := [part for part in arguments.sides if not any(part in side for side in sides)]:
        parser.error(f"no side is named {unknown[0]}; choose from {'; '.join(sides)}")

    speeds = measure([side for side in sides if any(part in side for part in arguments.sides)], arguments)
    print("| Tokens/s |", " | ".join(f"Batch {batch}" for batch in arguments.batches), "|")
    print("|---" * (1 + len(arguments.batches)) + "|")
    for side, row in speeds.items():
        print(f"| {side} |", " | ".join(f"{speed:,.1f}" for speed in row), "|")
    for ours, theirs in RATIOS:
        if ours in speeds and theirs in speeds:
            ratios = (f"{a / b:.2f}x" for a, b in zip(speeds[ours], speeds[theirs], strict=True))
            print(f"| {ours} over {theirs} |", " | ".join(ratios), "|")


if __name__ == "__main__":
    main()

"""Decodes greedily with Burnish, Transformers and llama.cpp, in turns, and compares tokens per second.

The model has random weights, and SmolLM2-135M's shape on a CPU or Qwen3 0.6B's on a GPU. Reading the prompts
is not timed. On a CPU, llama.cpp is timed if llama-cpp-python and gguf are installed; build the first from
source, so that it suits the processor.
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
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peer_decode import Decoded, write_gguf
from random_model import Config, write_adapter, write_model
from workloads import PROGRAM, QWEN3_0_6B, SMOLLM2_135M, as_overrides

from train import PEER_ENVIRONMENT

BURNISH = {
    "Burnish, fp32": ["precision=fp32"],
    "Burnish, bf16": [],
    "Burnish, bf16 + LoRA": ["adapter={folder}/start"],
    "Burnish, NF4": ["model.quantization=nf4"],
    "Burnish, NF4 in int8": ["model.quantization=nf4", "precision=int8"],
}
TRANSFORMERS = {
    "Transformers, fp32": "float32",
    "Transformers, bf16": "bfloat16",
    "Transformers, fastest": "fastest",
}
LLAMA_CPP = {"llama.cpp, f16": "f16", "llama.cpp, q4_0": "q4_0"}
SIDES = {
    "cpu": [*BURNISH, "Transformers, fp32", "Transformers, bf16"],
    "cuda": ["Burnish, bf16", "Burnish, bf16 + LoRA", "Burnish, NF4", "Transformers, fastest"],
}
RATIOS = [
    ("Burnish, bf16", "Transformers, fastest"),
    ("Burnish, bf16", "Transformers, fp32"),
    ("Burnish, bf16", "Transformers, bf16"),
    ("Burnish, bf16", "llama.cpp, f16"),
    ("Burnish, NF4", "llama.cpp, q4_0"),
    ("Burnish, NF4 in int8", "llama.cpp, q4_0"),
]


@dataclass(frozen=True)
class Decoding:
    config: Config
    device: str
    batches: list[int]
    prompt_tokens: int
    tokens: int  # that are timed
    overrides: list[str] = field(default_factory=list)  # for Burnish


def run(command: list[str], environment: dict[str, str]) -> Any:
    result = subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed with status {result.returncode}:\n{result.stderr}")
    return json.loads(result.stdout)


def generate_command(
    program: str, side: str, work: Decoding, folder: Path, batch: int, tokens: int
) -> list[str]:
    settings = {
        "device": work.device,
        "model": folder,
        "data": folder / "rows.jsonl",
        "data.limit": batch,
        "output": folder / "answers.jsonl",
        "generation.batch_size": batch,
        "generation.max_generation_steps": tokens,
        "generation.eos_tokens": "[]",
    }
    overrides = [word.format(folder=folder) for word in BURNISH[side]] + work.overrides
    return [program, "generate", "--json", *as_overrides(settings), *overrides]


def run_burnish(program: str, side: str, work: Decoding, folder: Path, batch: int) -> Decoded:
    """The time for the later tokens is that of a whole run, less that of a run that stops at the first."""
    output = folder / "answers.jsonl"
    for _ in range(5):  # a pause in the shorter run can outlast all of a small model's tokens
        seconds = []
        for tokens in (1, 1 + work.tokens):
            output.unlink(missing_ok=True)
            seconds.append(run(generate_command(program, side, work, folder, batch, tokens), {})["seconds"])
        if seconds[1] > seconds[0]:
            break
    else:
        sys.exit(f"{side}: {work.tokens} tokens are too few to time on this machine")
    ids = [json.loads(line)["completion_ids"] for line in output.read_text().splitlines()]
    output.unlink()
    return Decoded(seconds[1] - seconds[0], ids)


def run_peer(side: str, work: Decoding, folder: Path) -> list[Decoded]:
    script = Path(__file__).with_name("peer_decode.py")
    words = [script, (TRANSFORMERS | LLAMA_CPP)[side], work.device, folder, work.tokens, *work.batches]
    return [Decoded(**result) for result in run([sys.executable, *map(str, words)], PEER_ENVIRONMENT)]


def run_side(program: str, side: str, work: Decoding, folder: Path) -> list[Decoded]:
    """A result for each batch size."""
    if side in BURNISH:
        return [run_burnish(program, side, work, folder, batch) for batch in work.batches]
    return run_peer(side, work, folder)


def write_inputs(work: Decoding, folder: Path) -> None:
    write_model(work.config, folder)
    write_adapter(work.config, folder)
    generator = random.Random(0)
    with (folder / "rows.jsonl").open("w") as file:
        for _ in range(max(work.batches)):
            ids = [generator.randrange(3, work.config["vocab_size"]) for _ in range(work.prompt_tokens)]
            print(json.dumps({"input_ids": ids}), file=file)


def measure(program: str, sides: list[str], work: Decoding, round_count: int) -> dict[str, list[float]]:
    """Each side's median tokens per second at each batch size."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_inputs(work, folder)
        if set(sides) & set(LLAMA_CPP):
            with multiprocessing.Pool(1) as pool:
                pool.apply(write_gguf, (folder,))
        rounds = [{side: run_side(program, side, work, folder) for side in sides} for _ in range(round_count)]
    ours, theirs = (rounds[0].get(side) for side in ("Burnish, fp32", "Transformers, fp32"))
    if ours and theirs and not work.overrides and ours[0].ids != theirs[0].ids:
        sys.exit(f"the two sides did different work: {ours[0].ids} and {theirs[0].ids}")
    return {
        side: [
            batch * work.tokens / statistics.median(results[side][index].seconds for results in rounds)
            for index, batch in enumerate(work.batches)
        ]
        for side in sides
    }


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", default=[""], help="parts of names, such as Burnish or fp32")
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--device", choices=list(SIDES), default="cpu")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--prompt", type=int, default=32, help="tokens in each prompt")
    parser.add_argument("--tokens", type=int, default=64, help="timed steps of decoding")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="an override for Burnish"
    )
    arguments = parser.parse_args(words)
    sides, on_cpu = list(SIDES[arguments.device]), arguments.device == "cpu"
    if on_cpu and all(importlib.util.find_spec(name) for name in ("llama_cpp", "gguf")):
        sides += LLAMA_CPP
    elif on_cpu:
        print("llama.cpp is left out: llama-cpp-python or gguf is not installed", file=sys.stderr)
    if unknown := [part for part in arguments.sides if not any(part in side for side in sides)]:
        parser.error(f"no side is named {unknown[0]}; choose from {'; '.join(sides)}")

    config = SMOLLM2_135M if on_cpu else QWEN3_0_6B
    work = Decoding(
        config, arguments.device, arguments.batches, arguments.prompt, arguments.tokens, arguments.set
    )
    chosen = [side for side in sides if any(part in side for part in arguments.sides)]
    speeds = measure(arguments.program, chosen, work, arguments.rounds)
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

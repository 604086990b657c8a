"""Trains each workload with Burnish and with Transformers + PEFT, in turns, and compares speed and memory."""

import argparse
import json
import math
import multiprocessing.pool
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ceilings import SIMD_HELP, describe_processor, hold_peers_to, peak_flops
from random_model import write_adapter, write_model
from workloads import PROGRAM, WORKLOADS, Row, Workload, as_overrides, gsm8k_rows, random_rows, useful_flops

# Without these the peer spends much of its time returning memory to the system and faulting it in again.
PEER_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}


@dataclass
class Measurement:
    step_seconds: list[float]
    peak_mib: float
    first_step: dict[str, Any]
    last_step: dict[str, Any]
    output: str
    errors: str


def measure(
    command: list[str], device: str, environment: dict[str, str], metrics: Path | None = None
) -> Measurement:
    """Runs a process that reports a JSON line for each step, in `metrics` or else on its output."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, env={**os.environ, **environment}, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        errors.seek(0)
        printed, complaints = output.read(), errors.read()
    if status != 0:
        sys.exit(f"{' '.join(command)} failed with status {os.waitstatus_to_exitcode(status)}:\n{complaints}")
    steps = [json.loads(line) for line in (metrics.read_text() if metrics else printed).splitlines()]
    seconds = [step["seconds"] for step in steps]
    timed = seconds[1:] or seconds  # the first step warms up
    peak = steps[-1]["memory_bytes"] if device == "cuda" else usage.ru_maxrss * 1024
    return Measurement(timed, peak / (1 << 20), steps[0], steps[-1], printed, complaints)


def measure_training(command: list[str], device: str, folder: Path) -> Measurement:
    """Runs one of Burnish's training commands, whose run goes into a new folder below `folder`."""
    output = Path(tempfile.mkdtemp(dir=folder))
    return measure([*command, f"output_dir={output}"], device, {}, output / "metrics.jsonl")


def measure_cpu_peer(script: str, *words: object) -> Measurement:
    command = [sys.executable, Path(__file__).with_name(script), *words]
    return measure(list(map(str, command)), "cpu", PEER_ENVIRONMENT)


def sft_command(program: str, workload: Workload, folder: Path) -> list[str]:
    settings = {
        "device": workload.device,
        "model": folder,
        "data": folder / "rows.jsonl",
        "adapter": "null" if workload.full else folder / "start",
        "model.tuning": "full" if workload.full else "lora",
        "model.quantization": "nf4" if workload.nf4 else "none",
        "training.micro_batch_size": workload.rows,
        "training.recompute": "auto" if workload.device == "cuda" else str(workload.recompute).lower(),
        "data.eval_fraction": 0,
        "data.max_length": max(workload.tokens, 1024),
        "data.shuffle": "false",
        "scheduler": "constant",
    }
    return [program, "sft", "--json", *as_overrides(settings)]


def run_burnish(program: str, workload: Workload, folder: Path, overrides: list[str]) -> Measurement:
    return measure_training([*sft_command(program, workload, folder), *overrides], workload.device, folder)


def run_peer(workload: Workload, folder: Path) -> Measurement:
    script = Path(__file__).with_name("peer_train.py")
    (folder / "workload.json").write_text(json.dumps(asdict(workload)))
    return measure([sys.executable, str(script), str(folder)], workload.device, PEER_ENVIRONMENT)


def median_rate(amounts: list[int], runs: list[Measurement]) -> float:
    """Of all the timed steps, given an amount for each step of a run."""
    return statistics.median(
        amount / seconds
        for run in runs
        for amount, seconds in zip(amounts[-len(run.step_seconds) :], run.step_seconds, strict=True)
    )


def require_same_work(name: str, ours: Measurement, theirs: Measurement) -> None:
    are_exact = theirs.first_step["precision"] == "float32" and ", fp32" in ours.errors
    tolerance = 1e-4 if are_exact else 5e-3
    for key, allowed in [("loss", tolerance), ("grad_norm", 10 * tolerance)]:
        found, expected = ours.first_step[key], theirs.first_step[key]
        if found is None or not math.isclose(found, expected, rel_tol=allowed):
            sys.exit(f"{name}: the two sides did different work: the first {key} is {found} and {expected}")


def write_rows_and_adapter(
    workload: Workload, folder: Path, steps: int, gsm8k: str | None
) -> list[list[Row]]:
    """Returns each step's rows."""
    write_adapter(workload.config, folder)
    count = steps * workload.rows
    rows = gsm8k_rows(gsm8k, count) if workload.gsm8k else random_rows(workload, count)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [rows[first : first + workload.rows] for first in range(0, count, workload.rows)]


def compare(
    name: str, workload: Workload, arguments: argparse.Namespace, writer: multiprocessing.pool.Pool
) -> list[str]:
    """The cells of a line of the table, after its name."""
    ours, theirs, peaks = [], [], []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_model(workload.config, folder)
        steps = writer.apply(write_rows_and_adapter, (workload, folder, arguments.steps, arguments.gsm8k))
        for _ in range(arguments.rounds):
            if workload.device == "cpu":
                peaks.append(peak_flops(arguments.program, arguments.simd))
            ours.append(
                run_burnish(arguments.program, workload, folder, [f"simd={arguments.simd}", *arguments.set])
            )
            if workload.has_peer and not arguments.no_peer:
                theirs.append(run_peer(workload, folder))
    tokens = [sum(len(row["input_ids"]) for row in rows) for rows in steps]
    flops = [sum(useful_flops(workload.config, row) for row in rows) for rows in steps]
    speed, memory = median_rate(tokens, ours), statistics.median(run.peak_mib for run in ours)
    share = (
        f"{median_rate(flops, ours) / max(peaks):.0%} of {max(peaks) / 1e9:.0f}"
        if peaks and not workload.full
        else ""
    )
    if not theirs:
        return [f"{speed:,.1f}", "", "", f"{memory:,.0f}", "", "", share]
    if not workload.nf4:
        require_same_work(name, ours[0], theirs[0])
    peer_speed, peer_memory = median_rate(tokens, theirs), statistics.median(run.peak_mib for run in theirs)
    return [
        *(
            f"{speed:,.0f}",
            f"{peer_speed:,.0f} in {theirs[0].first_step['precision']}",
            f"{speed / peer_speed:.2f}x",
        ),
        *(f"{memory:,.0f}", f"{peer_memory:,.0f}", f"{memory / peer_memory:.2f}"),
        share,
    ]


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["dense"], help=f"out of {', '.join(WORKLOADS)}")
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side")
    parser.add_argument("--steps", type=int, default=6, help="in each run; the first is not timed")
    parser.add_argument("--rows", type=int, help="in each step, in place of the workload's")
    parser.add_argument("--tokens", type=int, nargs="+", help="in each row, in place of the workload's")
    parser.add_argument("--simd", default="auto", help=SIMD_HELP)
    parser.add_argument("--no-peer", action="store_true", help="run Burnish alone")
    parser.add_argument("--gsm8k", help="GSM8K's train.jsonl; without it, its rows come from the Hub")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="an override for Burnish"
    )
    arguments = parser.parse_args(words)
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {', '.join(sorted(unknown))}; choose from {', '.join(WORKLOADS)}")
    print(f"On {describe_processor()}. The peer has its fastest precision.\n")
    print(
        "| Workload | Tokens/s | Peer's | Ratio | Peak MiB | Peer's | Ratio | Share of fp32's peak GFLOP/s |"
    )
    print("|---" * 8 + "|")
    hold_peers_to(arguments.simd)
    # Another process imports what GSM8K needs: a child's peak memory starts at its parent's size.
    with multiprocessing.Pool(1) as writer:
        for name in arguments.workloads:
            for tokens in arguments.tokens or [None]:
                usual = WORKLOADS[name]
                workload = replace(usual, rows=arguments.rows or usual.rows, tokens=tokens or usual.tokens)
                title = f"`{name}`, {workload.rows} x {tokens:,}" if tokens else f"`{name}`"
                print("|", " | ".join([title, *compare(name, workload, arguments, writer)]), "|", flush=True)


if __name__ == "__main__":
    main()

"""The stages that time Burnish beside its peers, with the scripts of bench/.

Burnish always goes first and is reported at once, so its figures outlast a peer that fails or hangs.
"""

import contextlib
import json
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import decode
import grpo
import random_model
from machine import GIB, NOT_ENOUGH, Kind, Machine, missing_packages, run_for_json, warnings_in
from peer_decode import Decoded
from random_model import Config
from results import table
from runner import Failed, Partial, Report, Skipped
from workloads import QWEN3_0_6B, WORKLOADS, Workload

import train

# The rows of a step, and the tokens of a row.
STEP_SIZES = {Kind.SERVER: (8, 2048), Kind.CARD: (4, 1024), Kind.SMALL: (2, 512), Kind.REHEARSAL: (2, 64)}
STEP_SIZES_8B = STEP_SIZES | {Kind.CARD: (1, 1024), Kind.SMALL: (1, 512)}
TRAINING_STEPS = 5
DECODED_TOKENS = {Kind.SERVER: 512, Kind.CARD: 256, Kind.SMALL: 64, Kind.REHEARSAL: 64}
BATCHES = [1, 16, 64]
PROMPT_TOKENS = 32
# The prompts of a step, the completions of a prompt, and the tokens of a completion.
ROLLOUT_SIZES = {
    Kind.SERVER: (4, 4, 256),
    Kind.CARD: (4, 4, 64),
    Kind.SMALL: (2, 4, 32),
    Kind.REHEARSAL: (2, 4, 16),
}
GRPO_STEPS = 3
PROMPT_WORDS = 32
REHEARSAL_SHAPE = {"vocab_size": 4096, "hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 2}
# A profiled GPU waits for each kernel, so a profile is a run of its own.
PROFILED = ["training.profile=true", "training.num_batches=2"]


def shape_for(machine: Machine, config: Config) -> Config:
    return config | REHEARSAL_SHAPE if machine.rehearsal else config


def plan_of(command: list[str]) -> dict[str, Any]:
    """Burnish's own plan says whether a job fits, before any weights are written."""
    status, plan, complaints = run_for_json([*command, "--dry-run"])
    if status == NOT_ENOUGH or plan.get("fits") is False:
        if not plan:
            raise Skipped(complaints.partition("\n")[0])
        needed, budget = plan["memory"]["total_bytes"] / GIB, plan["budget_bytes"] / GIB
        raise Skipped(f"it needs {needed:.1f} GiB, and {budget:.1f} are available")
    if status != 0:
        raise Failed(f"the dry run ended with status {status}")
    return plan


def need_disk(config: Config, folder: Path) -> None:
    needed, free = 1.1 * random_model.weight_bytes(config), shutil.disk_usage(folder).free
    if needed > free:
        raise Skipped(f"it needs {needed / GIB:.1f} GiB of disk, and TMPDIR has {free / GIB:.1f} free")


def report_burnish(report: Report, run: train.Measurement, figures: str) -> None:
    report.add(f"Burnish: {figures}. {describe_steps(run)}")
    for warning in warnings_in(run.errors):
        report.add(warning)
    if None in (run.last_step["loss"], run.last_step["grad_norm"]):
        raise Failed("the last step's loss or gradient is not finite")


def describe_steps(run: train.Measurement) -> str:
    seconds = ", ".join(f"{step:.3f}" for step in [run.first_step["seconds"], *run.step_seconds])
    return f"Its steps took {seconds} s, and its peak was {run.peak_mib:,.0f} MiB."


def describe_profile(run: train.Measurement) -> str:
    profile = json.loads(run.output)["profile"]
    total = sum(phase["seconds"] for phase in profile["phases"])

    def cells(line: dict[str, Any]) -> list[str]:
        seconds = line["seconds"]
        rate = f"{line['flops'] / seconds / 1e9:,.0f}" if line["flops"] and seconds else ""
        return [line["name"], f"{line['calls']:,}", f"{1000 * seconds:,.1f}", f"{seconds / total:.1%}", rate]

    peak = profile["peak_flops_per_second"] / 1e9
    parts = [f"The profile of a run's first steps. One large product reaches {peak:,.0f} GFLOP/s."]
    for title, key in [("Phase", "phases"), ("Kernel", "kernels")]:
        parts.append(table([title, "Calls", "ms", "Share", "GFLOP/s"], map(cells, profile[key])))
    return "\n\n".join(parts)


@contextlib.contextmanager
def peer(report: Report, ours: str, name: str, packages: list[str]) -> Iterator[None]:
    """Whatever stops the peer leaves the stage partial, with Burnish's figures as its detail."""
    if missing := missing_packages("torch", "transformers", "accelerate", *packages):
        raise Partial(f"{ours}; {missing}")
    report.the_rest_is_optional(f"{ours}; {name} ran out of time")
    print(f"Running {name}")
    try:
        yield
    except (SystemExit, ValueError) as error:  # it failed, or printed what is not JSON
        print(error)
        raise Partial(f"{ours}; {name} failed") from error


def training(name: str, machine: Machine, report: Report) -> str:
    usual = WORKLOADS[name]
    rows, tokens = (STEP_SIZES if usual.config == QWEN3_0_6B else STEP_SIZES_8B)[machine.kind()]
    config = shape_for(machine, usual.config)
    workload = replace(usual, config=config, rows=rows, tokens=tokens, device=machine.device)
    folder = Path(tempfile.mkdtemp())
    random_model.write_config(config, folder)
    train.write_rows_and_adapter(workload, folder, TRAINING_STEPS, None)
    plan = plan_of(train.sft_command(machine.program(), workload, folder))
    need_disk(config, folder)
    report.add(
        f"{plan['parameters']:,} parameters on {plan['device']}. A step is {rows} x {tokens:,} tokens, "
        f"in passes of {plan['tokens_per_pass']:,}{', recomputing' if plan['recompute'] else ''}."
    )
    print("Writing the weights")
    random_model.write_model(config, folder)

    print("Running Burnish")
    ours = train.run_burnish(machine.program(), workload, folder, [])
    speed = rows * tokens / statistics.median(ours.step_seconds)
    figures = f"{speed:,.0f} tokens/s"
    report_burnish(report, ours, f"{figures}, {describe_first_step(ours)}")
    report.the_rest_is_optional(f"{figures}; the profile ran out of time")
    report.add(describe_profile(train.run_burnish(machine.program(), workload, folder, PROFILED)))

    theirs = train_peer(workload, folder, figures, machine, report)
    peer_speed, chosen = rows * tokens / statistics.median(theirs.step_seconds), theirs.last_step
    report.add(
        f"PyTorch in {chosen['precision']}, in passes of {chosen['rows_at_once'] * tokens:,}"
        f"{', recomputing' if chosen['recompute'] else ''}: {peer_speed:,.0f} tokens/s, "
        f"{describe_first_step(theirs)}. {describe_steps(theirs)}"
    )
    if not workload.nf4:
        train.require_same_work(name, ours, theirs)
    memory = f"{ours.peak_mib:,.0f} MiB to its {theirs.peak_mib:,.0f}"
    return f"{figures}, {speed / peer_speed:.2f}x PyTorch's; {memory}"


def describe_first_step(run: train.Measurement) -> str:
    loss, norm = (run.first_step[key] for key in ("loss", "grad_norm"))
    loss, norm = ("not finite" if value is None else f"{value:.5g}" for value in (loss, norm))
    return f"first loss {loss}, first gradient's norm {norm}"


def train_peer(
    workload: Workload, folder: Path, ours: str, machine: Machine, report: Report
) -> train.Measurement:
    available = machine.available_bytes()
    if available and random_model.weight_bytes(workload.config) > 0.85 * available:
        raise Partial(f"{ours}; PyTorch's 16-bit weights do not fit")
    with peer(report, ours, "PyTorch", ["peft"]):
        return train.run_peer(workload, folder)


def decoding(machine: Machine, report: Report) -> str:
    config, tokens = shape_for(machine, QWEN3_0_6B), DECODED_TOKENS[machine.kind()]
    work = decode.Decoding(config, machine.device, BATCHES, PROMPT_TOKENS, tokens)
    folder = Path(tempfile.mkdtemp())
    need_disk(config, folder)
    decode.write_inputs(work, folder)
    *our_sides, peer_side = decode.SIDES["cuda"]

    def fits(batch: int) -> bool:
        """A batch that does not fit is made smaller, which would be timed under the wrong name."""
        command = decode.generate_command(machine.program(), our_sides[0], work, folder, batch, 1 + tokens)
        plan = plan_of(command)
        return bool(plan["batch_size"] >= batch and plan["cache_tokens"] >= batch * (PROMPT_TOKENS + tokens))

    work = replace(work, batches=[batch for batch in BATCHES if fits(batch)])
    left_out = "".join(f" A batch of {batch} does not fit." for batch in BATCHES if batch not in work.batches)
    report.add(f"{tokens} tokens after a prompt of {PROMPT_TOKENS}.{left_out}")

    def describe(results: list[Decoded]) -> str:
        speeds = " / ".join(f"{len(result.ids) * tokens / result.seconds:,.0f}" for result in results)
        return f"{speeds} tokens/s at batch {' / '.join(map(str, work.batches))}"

    ours = {}
    for side in our_sides:
        print(f"Running {side}")
        ours[side] = decode.run_side(machine.program(), side, work, folder)
        report.add(f"{side}: {describe(ours[side])}")
    plain = ours[our_sides[0]]
    with peer(report, describe(plain), "Transformers", []):
        theirs = decode.run_peer(peer_side, work, folder)
    report.add(f"Transformers in {theirs[0].precision}: {describe(theirs)}")
    ratios = " / ".join(f"{b.seconds / a.seconds:.2f}x" for a, b in zip(plain, theirs, strict=True))
    return f"{describe(plain)}, {ratios} Transformers'"


def grpo_steps(machine: Machine, report: Report) -> str:
    config = shape_for(machine, QWEN3_0_6B)
    prompts, generations, tokens = ROLLOUT_SIZES[machine.kind()]
    folder = Path(tempfile.mkdtemp())
    work = grpo.Rollouts(str(folder), machine.device, "fastest", GRPO_STEPS, prompts, generations, tokens)
    rows = folder / "rows.jsonl"
    grpo.write_prompts(rows, GRPO_STEPS * prompts, PROMPT_WORDS)
    random_model.write_config(config, folder)
    random_model.write_tokenizer(config, folder)
    plan = plan_of(grpo.grpo_command(machine.program(), work, rows))
    need_disk(config, folder)
    report.add(
        f"{plan['parameters']:,} parameters on {plan['device']}. A step has {generations} completions "
        f"of {tokens} tokens for each of {prompts} prompts."
    )
    random_model.write_model(config, folder)

    print("Running Burnish")
    ours = grpo.run_burnish(machine.program(), work, rows, [])
    seconds = statistics.median(ours.step_seconds)
    figures = f"{seconds:.2f} s a step"
    report_burnish(report, ours, figures)
    report.the_rest_is_optional(f"{figures}; the profile ran out of time")
    report.add(describe_profile(grpo.run_burnish(machine.program(), work, rows, PROFILED)))

    with peer(report, figures, "TRL", ["peft", "trl", "datasets"]):
        theirs = grpo.run_trl(work, rows)
    peer_seconds = statistics.median(theirs.step_seconds)
    report.add(
        f"TRL in {theirs.last_step['precision']}: {peer_seconds:.2f} s a step. {describe_steps(theirs)}"
    )
    return f"{figures}, {peer_seconds / seconds:.2f}x as fast as TRL"

"""Checks and times a real GPU, and leaves one file of results. With no stage named, the default ones run."""

import argparse
import difflib
import importlib.metadata
import os
import platform
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "bench"))

import checks  # noqa: E402
import timings  # noqa: E402
from doctor import doctor  # noqa: E402
from machine import Machine  # noqa: E402
from results import ResultsFile  # noqa: E402
from runner import Report, Stage, run_stages  # noqa: E402

# For a stage that is named. With the doctor before it, it still ends within ten minutes.
SECONDS_ALONE = 520
PEERS = ["torch", "transformers", "peft", "trl"]


@dataclass(frozen=True)
class Entry:
    summary: str
    work: Callable[[Machine, Report], str]
    seconds: int = SECONDS_ALONE


# The most telling come first. Their seconds add up to less than ten minutes.
DEFAULT_STAGES = {
    "doctor": Entry("The machine, and each kernel against the CPU's. It always runs", doctor, 50),
    "train": Entry(
        "Qwen3 0.6B's shape beside PyTorch, with a profile", partial(timings.training, "qwen3_0_6b"), 150
    ),
    "parity": Entry("Steps of four families against PEFT's", checks.parity, 80),
    "operations": Entry("Each operation against the reference", partial(checks.group, checks.OPERATIONS), 45),
    "models": Entry("Each family's tiny model against the CPU", partial(checks.group, checks.MODELS), 45),
    "others": Entry("The tests that no other stage runs", partial(checks.group, checks.OTHERS), 45),
    "leaks": Entry("Memory over a thousand small jobs", partial(checks.group, checks.LEAKS), 40),
    "memcheck": Entry("The operations and a tiny model, for overruns", checks.memcheck, 55),
    "racecheck": Entry(
        "The operations, for races in shared memory", partial(checks.check_threads, "racecheck"), 35
    ),
    "synccheck": Entry(
        "The operations, for misused barriers", partial(checks.check_threads, "synccheck"), 25
    ),
}
FURTHER_STAGES = {
    "8b": Entry("Qwen3 8B's shape in 16 bits, beside PyTorch", partial(timings.training, "qwen3_8b")),
    "8b-nf4": Entry("The same in NF4", partial(timings.training, "qwen3_8b_nf4")),
    "decoding": Entry(
        "Batches of 1, 16 and 64; plain, with LoRA and in NF4; beside Transformers", timings.decoding
    ),
    "grpo": Entry("GRPO's steps beside TRL's, with a profile", timings.grpo_steps),
    "huge": Entry("Tensors of 2^31 elements, on a GPU with 20 GiB available", checks.huge),
}
STAGES = DEFAULT_STAGES | FURTHER_STAGES


def print_list() -> None:
    for title, entries in [("By default", DEFAULT_STAGES), ("By name", FURTHER_STAGES)]:
        print(f"{title}:")
        for name, entry in entries.items():
            print(f"  {name:<12}{entry.seconds:>3} s  {entry.summary}")


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="`list` shows them")
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="on the CPU, with small shapes; every stage, unless some are named",
    )
    parser.add_argument("--kit", type=Path, default=ROOT, help="an unpacked kit, whose programs are used")
    # For ./test.sh, which should not build for minutes and then refuse a name.
    parser.add_argument("--only-check-arguments", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    for name in arguments.stages if arguments.stages != ["list"] else ():
        if name not in STAGES:
            guess = "".join(f" Did you mean '{near}'?" for near in difflib.get_close_matches(name, STAGES, 1))
            parser.exit(2, f"There is no stage '{name}'.{guess} Choose from: {' '.join(STAGES)}\n")
    return arguments


def choose_stages(names: list[str], machine: Machine) -> list[Stage]:
    def on_device(entry: Entry, report: Report) -> str:
        machine.need_device()
        return entry.work(machine, report)

    usual = STAGES if machine.rehearsal else DEFAULT_STAGES
    stages = []
    for name in dict.fromkeys(["doctor", *(names or usual)]):  # the others take their sizes from the doctor
        is_alone = name in names and (name != "doctor" or names == ["doctor"])
        seconds = SECONDS_ALONE if is_alone else STAGES[name].seconds
        stages.append(Stage(name, seconds, partial(on_device, STAGES[name])))
    return stages


def version_of(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


def describe_run(machine: Machine) -> str:
    title = "Rehearsal on the CPU, with small shapes" if machine.rehearsal else "Burnish on a GPU"
    commit = (machine.kit / "commit").read_text().strip()
    versions = ", ".join([f"Python {platform.python_version()}", *map(version_of, PEERS)])
    now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    return f"# {title}, {now}\n\nPrograms of {commit}. {versions}."


def main() -> int:
    arguments = read_arguments()
    if arguments.only_check_arguments:
        return 0
    if arguments.stages == ["list"]:
        print_list()
        return 0
    kit = arguments.kit.resolve()
    if not (kit / "bin/burnish").exists():
        print(f"{kit} is not an unpacked kit. Use ./test.sh gpu, or name one with --kit", file=sys.stderr)
        return 2
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    os.environ.update(BURNISH_FIXTURES=str(kit / "tests/fixtures"), HF_HUB_OFFLINE="1")
    if arguments.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    with tempfile.TemporaryDirectory(prefix="burnish-gpu-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")  # the user's token cache is not for random rows
        machine = Machine(kit, arguments.rehearse, scratch / "diagnosis.json")
        results = ResultsFile({"<scripts>": ROOT, "<kit>": kit, "<scratch>": scratch})
        try:
            results.add(describe_run(machine))
        except OSError as error:
            print(f"{error.filename}: {error.strerror}. OUT can name another folder", file=sys.stderr)
            return 2
        try:
            stages = choose_stages(arguments.stages, machine)
            status = 0 if run_stages(stages, results, scratch, share_time=not arguments.stages) else 1
        except KeyboardInterrupt:
            results.add("**The run was stopped here.**")
            status = 130
    print(f"The results are in {results.path.resolve()}")
    return status


if __name__ == "__main__":
    sys.exit(main())

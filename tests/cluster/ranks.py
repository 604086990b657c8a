"""Starts the program on real MPI ranks, and compares what it wrote."""

import array
import json
import math
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("BURNISH_BUILD", ROOT / "build")) / "burnish"
MODELS = ROOT / "tests/fixtures/models"
PATIENCE = 120  # seconds; far beyond any job here, so reaching it means a hang

# On Debian, plain mpirun may be MPICH's.
LAUNCHER = "mpirun.openmpi" if shutil.which("mpirun.openmpi") else "mpirun"
# ob1 spares each rank a search for fast networks.
MPIRUN = [LAUNCHER, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
# When a rank fails, mpirun takes two seconds over killing the others.
NO_PAUSE = ["--mca", "odls_base_sigkill_timeout", "0"]

# Nine rows to train on, in steps of four and a last of one, so that ranks are left without rows.
SFT = [
    "sft",
    f"data={MODELS / 'rows.jsonl'}",
    "data.eval_fraction=0.25",
    "training.num_epochs=2",
    "optimizer.learning_rate=3e-3",
    "optimizer.epsilon=1e-5",  # or Adam would turn the rounding of a gradient near zero into a whole step
    "scheduler=constant",
    "model.lora_rank=4",
    "model.lora_dropout=0.1",
]


def mesh(**axes):
    return f"model.mesh_shape=[[{','.join(map(str, axes.values()))}],[{','.join(axes)}]]"


def rows_a_step(rows, axes):
    return f"training.micro_batch_size={rows // (axes.get('dp', 1) * axes.get('fsdp', 1))}"


def command(words, ranks=1, options=NO_PAUSE, program=PROGRAM):
    own = [program, words[0], "threads=1", "device=cpu", *words[1:]]
    return own if ranks == 1 else [*MPIRUN, *options, "-n", str(ranks), *own]


def finish(words, status=0, **options):
    result = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert result.returncode == status, result.stderr
    return result


def run(words, ranks=1, status=0):
    return finish(command(words, ranks), status)


def run_on(axes, words, status=0):
    return run([*words, mesh(**axes)], math.prod(axes.values()), status)


def the_error(stderr):
    """However many ranks there are, it is told once."""
    errors = re.findall("^error: .*", stderr, re.MULTILINE)
    assert len(errors) == 1, stderr
    return errors[0]


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def adapter_of(folder):
    """Or its whole model."""
    files = [Path(folder) / "adapter/adapter_model.safetensors", Path(folder) / "model/model.safetensors"]
    content = next(file for file in files if file.exists()).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: array.array("f", content[start + tensor["data_offsets"][0] : start + tensor["data_offsets"][1]])
        for name, tensor in json.loads(content[8:start]).items()
        if name != "__metadata__"
    }


def figures_of(line):
    """A figure of each layer is taken apart, since pytest compares nothing nested."""
    figures = {}
    for key, value in line.items():
        figures |= (
            {(key, layer): each for layer, each in enumerate(value)}
            if isinstance(value, list)
            else {key: value}
        )
    return {
        key: value
        for key, value in figures.items()
        if value is not None and key not in ("seconds", "memory_bytes")
    }


def assert_same_run(found, expected, rounding=1e-4):
    """Every figure of every step, and each matrix of the adapter."""
    steps = lines(Path(expected) / "metrics.jsonl")
    assert len(steps) > 1
    for line, wanted in zip(lines(Path(found) / "metrics.jsonl"), steps, strict=True):
        assert figures_of(line) == pytest.approx(figures_of(wanted), rel=rounding, abs=rounding / 100)
    matrices = adapter_of(found)
    for name, wanted in adapter_of(expected).items():
        assert math.dist(matrices[name], wanted) < rounding * math.hypot(*wanted), name


class Job:
    """A job in the background. Each rank leaves its process id in `folder`, and none outlives the block."""

    def __init__(self, launcher, words, folder):
        self.folder = Path(folder).absolute()
        self.folder.mkdir()
        note_id = ["sh", "-c", 'echo $$ >"$0/$OMPI_COMM_WORLD_RANK" && exec "$@"', self.folder]
        self.errors = self.folder / "stderr"
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                [*launcher, *note_id, *command(words)], stdout=subprocess.DEVNULL, stderr=errors
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for file in self.folder.glob("[0-9]*"):
            if self.is_running(file.name):
                self.signal(file.name, 9)
        self.process.kill()
        self.process.wait()

    def id_of(self, rank):
        return int((self.folder / str(rank)).read_text())

    def is_running(self, rank):
        try:
            return Path(f"/proc/{self.id_of(rank)}/exe").readlink() == PROGRAM.resolve()
        except OSError:
            return False

    def signal(self, rank, number):
        os.kill(self.id_of(rank), number)

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None or condition(), self.errors.read_text()
            assert time.monotonic() < deadline, self.errors.read_text()
            time.sleep(0.01)

    def end(self):
        """The launcher's status, and all that was said."""
        return self.process.wait(PATIENCE), self.errors.read_text()

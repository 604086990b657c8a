"""What the stages run on: the kit's programs, and the GPU that `burnish doctor` described."""

import importlib.util
import json
import shlex
import subprocess
import sys
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from runner import Skipped

GIB = 1 << 30
NOT_ENOUGH = 3  # Burnish's status when a device is missing, or a job does not fit


class Kind(Enum):
    """It decides how large a timed job is, so that the job ends in its time."""

    SERVER = auto()  # an A100 or an H100
    CARD = auto()  # a T4 or an RTX
    SMALL = auto()  # a Jetson, a card of 8 GB, or a GPU that the doctor could not describe
    REHEARSAL = auto()


@dataclass(frozen=True)
class Machine:
    kit: Path
    rehearsal: bool
    diagnosis_file: Path  # the first stage writes it for the others, which are other processes

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    def program(self, name: str = "burnish") -> str:
        return str(self.kit / "bin" / name)

    def diagnosis(self) -> dict[str, Any]:
        return json.loads(self.diagnosis_file.read_text()) if self.diagnosis_file.exists() else {}

    def gpu(self) -> dict[str, Any]:
        return next(iter(self.diagnosis().get("gpus", [])), {})

    def available_bytes(self) -> int | None:
        return (self.diagnosis() if self.rehearsal else self.gpu()).get("available_bytes")

    def kind(self) -> Kind:
        if self.rehearsal:
            return Kind.REHEARSAL
        gpu = self.gpu()
        if not gpu or gpu["integrated"] or gpu["total_bytes"] < 10 * GIB:
            return Kind.SMALL
        return Kind.SERVER if gpu["total_bytes"] >= 38 * GIB else Kind.CARD

    def need_device(self) -> None:
        if self.diagnosis().get("refused"):
            raise Skipped("there is no GPU that can be used")


def missing_packages(*names: str) -> str | None:
    """Says which of them this Python lacks, if any."""
    missing = [name for name in names if not importlib.util.find_spec(name)]
    return f"this Python has no {', '.join(missing)}" if missing else None


def run_logged(command: list[str]) -> tuple[int, str]:
    """Its status, and all that it printed. That is logged line by line, so a hang shows where it was."""
    print("$", shlex.join(command))
    lines = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            sys.stdout.write(line)
            lines.append(line)
    return process.returncode, "".join(lines)


def run_for_json(command: list[str]) -> tuple[int, dict[str, Any], str]:
    """Its status, the object that it printed if any, and its complaints."""
    print("$", shlex.join(command))
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    sys.stdout.write(result.stderr)
    return result.returncode, json.loads(result.stdout or "{}"), result.stderr.strip()


def warnings_in(complaints: str) -> list[str]:
    return [line for line in complaints.splitlines() if line.startswith("warning:")]

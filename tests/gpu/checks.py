"""The stages that check results: the C++ tests, alone and under compute-sanitizer, and parity with PEFT."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from machine import GIB, Machine, missing_packages, run_logged
from runner import TAIL_BYTES, Failed, Report, Skipped

# What compute-sanitizer says where it cannot work at all. On a Jetson it needs root, or the group `debug`.
SANITIZER_REFUSALS = ("Device not supported", "GPU debugging features are not enabled")
HUGE_BYTES = 20 * GIB


@dataclass(frozen=True)
class Tests:
    program: str
    pattern: str


@dataclass(frozen=True)
class Group:
    """Some of cuda_test, and the CPU's tests that take their place in a rehearsal."""

    pattern: str
    stand_in: Tests

    def on(self, machine: Machine) -> Tests:
        return self.stand_in if machine.rehearsal else Tests("cuda_test", self.pattern)


HUGE = "Huge.*"
OPERATIONS = Group("Operations.*", Tests("backends_test", "Operations.*"))
MODELS = Group("Families/*", Tests("commands_test", "Families/TinyModel.*"))
LEAKS = Group("Leaks.*", Tests("cli_test", "Grpo.MemoryIsFlat*"))
# By exclusion, so that a new suite is run without being named here.
OTHERS = Group(
    "-" + ":".join([OPERATIONS.pattern, MODELS.pattern, LEAKS.pattern, HUGE]),
    Tests("backends_test", "-Operations.*"),
)
ONE_MODEL = Tests("cuda_test", "Families/OnGpu.*/gemma2")


def run_tests(machine: Machine, tests: Tests, sanitizer: Sequence[str] = ()) -> str:
    command = [*sanitizer, machine.program(tests.program), f"--gtest_filter={tests.pattern}"]
    status, output = run_logged(command)
    for refusal in SANITIZER_REFUSALS if sanitizer else ():
        if refusal in output:
            raise Skipped(f"compute-sanitizer says: {refusal}")
    if status != 0:
        raise failure(status, output)
    passed = re.search(r"^\[ +PASSED +\] (\d+)", output, re.MULTILINE)
    if not passed or passed[1] == "0":
        raise Failed(f"no test of {tests.program} ran for {tests.pattern}")
    return f"{passed[1]} passed in {tests.program}"


def failure(status: int, output: str) -> Failed:
    if len(output) > TAIL_BYTES:  # the first fault tells most, and the log's tail would not reach it
        faults = re.sub(r"^\[ RUN +\] .*\n\[ +OK \] .*\n", "", output, flags=re.MULTILINE)
        print("--- How it began, without the tests that passed ---")
        print(faults[: TAIL_BYTES // 2].rpartition("\n")[0])
    names = dict.fromkeys(re.findall(r"^\[ +FAILED +\] ([\w/]+\.[\w/]+)", output, re.MULTILINE))
    return Failed(", ".join(names) or f"status {status}")


def group(tests: Group, machine: Machine, _: Report) -> str:
    return run_tests(machine, tests.on(machine))


def huge(machine: Machine, _: Report) -> str:
    status, listed = run_logged(
        [machine.program("cuda_test"), "--gtest_list_tests", f"--gtest_filter={HUGE}"]
    )
    if status != 0:
        raise Failed(f"cuda_test could not list its tests: status {status}")
    if HUGE.removesuffix("*") not in listed.splitlines():
        raise Skipped(f"cuda_test has no test called {HUGE}")
    if machine.rehearsal:
        raise Skipped("these tests are of the GPU's indices, and the CPU has none like them")
    if (available := machine.available_bytes() or 0) < HUGE_BYTES:
        raise Skipped(f"it needs {HUGE_BYTES // GIB} GiB, and the GPU has {available / GIB:.1f} available")
    return run_tests(machine, Tests("cuda_test", HUGE))


def sanitizer_command(machine: Machine, tool: str) -> list[str]:
    if machine.rehearsal:
        raise Skipped("compute-sanitizer needs a GPU")
    folders = [*os.get_exec_path(), os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin"]
    sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if not sanitizer:
        raise Skipped("there is no compute-sanitizer")
    # Some tests are refused memory on purpose. The kit's programs start through a shell.
    options = ["--error-exitcode", "1", "--report-api-errors", "no", "--target-processes", "all"]
    return [sanitizer, "--tool", tool, *options]


def memcheck(machine: Machine, report: Report) -> str:
    # Each tensor gets an allocation of its own, and the padding keeps an overrun from landing in the next.
    os.environ["BURNISH_CHECK_MEMORY"] = "1"
    sanitizer = [*sanitizer_command(machine, "memcheck"), "--padding", "256"]
    operations = f"operations: {run_tests(machine, OPERATIONS.on(machine), sanitizer)}"
    report.the_rest_is_optional(f"{operations}; no time for a tiny model")
    return f"{operations}; a tiny model: {run_tests(machine, ONE_MODEL, sanitizer)}"


def check_threads(tool: str, machine: Machine, _: Report) -> str:
    # Without the filter, it would spend its time in cuBLAS.
    sanitizer = [*sanitizer_command(machine, tool), "--kernel-name", "kns=burnish"]
    return run_tests(machine, OPERATIONS.on(machine), sanitizer)


def parity(machine: Machine, _: Report) -> str:
    if missing := missing_packages("torch", "transformers", "peft", "pytest"):
        raise Skipped(missing)
    os.environ.update(BURNISH_BUILD=str(machine.kit / "bin"), BURNISH_PARITY_DEVICE=machine.device)
    options = ["-q", "--tb=short", "--show-capture=no", "--disable-warnings", "-p", "no:cacheprovider"]
    test = Path(__file__).with_name("test_parity.py")
    status, output = run_logged([sys.executable, "-m", "pytest", *options, str(test)])
    summary = output.strip().rpartition("\n")[2]
    if status != 0:
        raise Failed(summary or f"status {status}")
    return summary

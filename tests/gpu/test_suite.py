"""The suite's own logic. It needs no GPU: scripts stand in for the kit's programs, or the CPU for the GPU."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
GIB = 1 << 30
PASSES = 'echo "[  PASSED  ] 3 tests."'
HANGS = 'echo "[ RUN ] Operations.Stuck"; sleep 600 & cd "$OUT"; echo $! >pid.new; mv pid.new pid; wait'


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def diagnosis(gibibytes, passed=True):
    check = {"operation": "attention", "error": 0.001 if passed else 0.5, "passed": passed}
    gpu = {"name": "Tesla T4", "architecture": "sm_75", "integrated": False}
    gpu |= {"total_bytes": gibibytes * GIB, "available_bytes": gibibytes * GIB}
    return {
        "version": "1.2.3",
        "compiler": "GCC",
        "system": "Linux",
        "surroundings": {"linux": "Ubuntu 22.04", "variables": "LD_PRELOAD=/opt/mine.so"},
        "cpu": {"backend": "AVX2", "simd": []},
        "cuda": {"runtime": "13.0"},
        "gpus": [gpu | {"precisions": {"fp16": {"checks": [check], "fault": None}}}],
    }


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


class Kit:
    def __init__(self, folder):
        self.folder, self.out, self.scratch = folder / "gpu-kit", folder / "out", folder / "scratch"
        for path in (self.folder, self.out, self.scratch):
            path.mkdir()
        (self.folder / "commit").write_text("abc1234\n")
        self.tools = folder / "tools"
        self.environment = os.environ | {"OUT": str(self.out), "TMPDIR": str(self.scratch)}
        self.environment["PATH"] = f"{self.tools}:{os.environ['PATH']}"
        self.set_gpu(diagnosis(15))
        self.set_program("cuda_test", PASSES)
        self.set_sanitizer('while [ "${1##*/}" != cuda_test ]; do shift; done; exec "$@"')

    def set_program(self, name, body):
        write_script(self.folder / "bin" / name, body)

    def set_gpu(self, described, status=0, other_commands="exit 1"):
        self.set_program(
            "burnish",
            f"[ $1 = doctor ] || {{ {other_commands}; }}\necho '{json.dumps(described)}'; exit {status}",
        )

    def set_sanitizer(self, body):
        write_script(self.tools / "compute-sanitizer", body)

    def use_real_program(self):
        self.set_program("burnish", f'exec "{ROOT}/build/burnish" "$@"')

    def set_peers(self, torch):
        """Packages that come before any real ones."""
        for name in ("torch", "transformers", "accelerate", "peft"):
            (self.tools / f"{name}.py").write_text(torch)
        self.environment["PYTHONPATH"] = str(self.tools)

    def command(self, *words, change=""):
        """`change` is a statement that alters the suite before it runs. -S hides the installed packages."""
        program = f"import sys; sys.path.insert(0, '{HERE}'); import suite\n{change}\nsys.exit(suite.main())"
        return [sys.executable, "-S", "-c", program, "--kit", str(self.folder), *words]

    def run(self, *words, change=""):
        command = self.command(*words, change=change)
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=120)

    def results(self):
        return (self.out / "gpu-results.md").read_text()

    def verdicts(self):
        rows = self.results().rpartition("## Summary")[2].strip().splitlines()[2:]
        return dict(row.removeprefix("| ").split(" | ")[:2] for row in rows)


@pytest.fixture
def kit(tmp_path):
    return Kit(tmp_path)


def test_the_list_keeps_every_run_under_ten_minutes(kit):
    usual, further = (
        {name: int(seconds) for name, seconds in re.findall(r"^  (\S+) +(\d+) s", part, re.MULTILINE)}
        for part in kit.run("list").stdout.split("By name")
    )
    assert list(usual)[:3] == ["doctor", "train", "parity"]
    assert {"8b", "8b-nf4", "decoding", "grpo", "huge"} <= set(further)
    assert sum(usual.values()) <= 580
    assert usual["doctor"] + max(further.values()) <= 580
    page = (ROOT / "docs/gpu-testing.md").read_text()
    assert [name for name in usual | further if f"`{name}`" not in page] == []
    assert not list(kit.out.iterdir())


def test_an_unknown_stage_is_refused_before_anything_runs(kit):
    result = kit.run("operations", "decode")
    assert result.returncode == 2
    assert "no stage 'decode'. Did you mean 'decoding'? Choose from: doctor train" in result.stderr
    assert not list(kit.out.iterdir())


def test_a_failed_stage_hides_no_other_and_leaves_its_output(kit):
    failing = 'echo "0.5 for 0.25"; echo "[  FAILED  ] Operations.Rotation (3 ms)"; exit 1'
    kit.set_program(
        "cuda_test", f"case $1 in *=Operations*) {failing};; *=Leaks*) kill -SEGV $$;; esac; {PASSES}"
    )
    assert kit.run("operations", "leaks", "models").returncode == 1
    assert kit.verdicts() == {"doctor": "ok", "operations": "FAILED", "leaks": "FAILED", "models": "ok"}
    for part in [
        "abc1234",
        "Tesla T4, sm_75",
        "Ubuntu 22.04",
        "0.5 for 0.25",
        "**FAILED**: Operations.Rotation",
    ]:
        assert part in kit.results()
    assert [path.name for path in kit.out.iterdir()] == ["gpu-results.md"]
    assert not list(kit.scratch.iterdir())


def test_the_first_fault_of_a_long_output_is_kept(kit):
    kit.set_program("cuda_test", "echo the first fault; seq 9000; exit 1")
    kit.run("operations")
    assert "the first fault" in kit.results() and "\n9000\n" in kit.results()


def test_a_stage_that_runs_no_test_fails(kit):
    kit.set_program("cuda_test", 'echo "[  PASSED  ] 0 tests."')
    assert kit.run("models").returncode == 1


def test_the_default_stages_leave_out_only_the_huge_tests(kit):
    kit.set_program("cuda_test", f'echo "${{1#*=}}" >>"$OUT/filters"; {PASSES}')
    kit.run()
    filters = set((kit.out / "filters").read_text().split())
    (others,) = (pattern for pattern in filters if pattern.startswith("-"))
    assert set(others[1:].split(":")) - filters == {"Huge.*"}
    assert kit.verdicts()["synccheck"] == "ok"


def test_a_wrong_kernel_is_shown_and_the_run_goes_on(kit):
    kit.set_gpu(diagnosis(15, passed=False), status=1)
    assert kit.run("operations").returncode == 1
    assert kit.verdicts() == {"doctor": "FAILED", "operations": "ok"}
    assert "| attention | 5.0e-01 FAILED |" in kit.results()


def test_without_a_gpu_the_machine_is_described_and_the_rest_skipped(kit):
    kit.use_real_program()
    kit.environment["CUDA_VISIBLE_DEVICES"] = "-1"
    assert kit.run().returncode == 1
    doctor, *others = kit.verdicts().values()
    assert (doctor, set(others)) == ("FAILED", {"skipped"})
    assert "| system | Linux" in kit.results()


def test_a_hung_stage_is_ended_with_its_children_and_the_next_runs(kit):
    kit.set_program("cuda_test", f"case $1 in *=Operations*) {HANGS};; esac; {PASSES}")
    assert kit.run("operations", "models", change="suite.SECONDS_ALONE = 3").returncode == 1
    assert kit.verdicts() == {"doctor": "ok", "operations": "TIMED OUT", "models": "ok"}
    assert "Operations.Stuck" in kit.results()
    wait_until(lambda: has_ended(int((kit.out / "pid").read_text())))


def test_a_default_stage_gets_the_time_that_earlier_ones_left(kit):
    kit.set_program("cuda_test", f"case $1 in *=Families/?) sleep 1;; esac; {PASSES}")
    change = "suite.STAGES['models'] = suite.Entry('', suite.STAGES['models'].work, seconds=0)"
    kit.run(change=change)
    assert kit.verdicts()["models"] == "ok"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_leaves_its_results_and_no_process(kit, number):
    kit.set_program("cuda_test", f"case $1 in *=Operations*) {HANGS};; esac; {PASSES}")
    with subprocess.Popen(kit.command("models", "operations"), env=kit.environment) as run:
        wait_until((kit.out / "pid").exists)
        run.send_signal(number)
    assert "**ok**: 3 passed" in kit.results() and "## operations" in kit.results()
    wait_until(lambda: has_ended(int((kit.out / "pid").read_text())))


def test_a_second_run_adds_to_the_file(kit):
    kit.run("models")
    kit.run("leaks")
    assert "## models" in kit.results() and kit.verdicts() == {"doctor": "ok", "leaks": "ok"}


def test_nothing_private_reaches_the_file(kit):
    kit.environment |= {"HOME": "/data/ada", "SERVICE_TOKEN": "opensesame42"}
    leaked = "$HOME/models /home/grace/x $SERVICE_TOKEN $TMPDIR/f https://ada:pw@example.com (ada@laptop) $0"
    kit.set_program("cuda_test", f'echo "said: {leaked}"; exit 1')
    kit.run("models")
    assert "said: ~/models ~/x <secret> <scratch>/" in kit.results()
    for private in [
        "ada:",
        "ada@",
        "/ada",
        "grace",
        "opensesame",
        "laptop",
        "LD_PRELOAD",
        str(kit.folder.parent),
    ]:
        assert private not in kit.results()


def test_memcheck_separates_the_tensors_and_its_model_is_optional(kit):
    kit.set_program(
        "cuda_test",
        f'[ "$BURNISH_CHECK_MEMORY" = 1 ] || exit 1; case $1 in *=Families*) {HANGS};; esac; {PASSES}',
    )
    kit.run("memcheck", "racecheck", change="suite.SECONDS_ALONE = 3")
    assert kit.verdicts() == {"doctor": "ok", "memcheck": "partial", "racecheck": "FAILED"}


def test_a_sanitizer_that_refuses_the_gpu_is_skipped(kit):
    kit.set_sanitizer("echo '========= Error: Device not supported'; exit 1")
    assert kit.run("racecheck").returncode == 0
    assert kit.verdicts()["racecheck"] == "skipped"


@pytest.mark.parametrize(
    ("gibibytes", "listed", "verdict"),
    [(80, "Huge.", "**ok**: 3"), (15, "Huge.", "it needs 20 GiB"), (80, "", "has no test called")],
)
def test_huge_tests_run_if_they_exist_and_fit(kit, gibibytes, listed, verdict):
    kit.set_gpu(diagnosis(gibibytes))
    kit.set_program("cuda_test", f"if [ $1 = --gtest_list_tests ]; then echo {listed}; else {PASSES}; fi")
    assert kit.run("huge").returncode == 0
    assert verdict in kit.results()


def test_a_model_that_does_not_fit_is_skipped_with_the_reason(kit):
    kit.set_gpu(diagnosis(15), other_commands=f'exec "{ROOT}/build/burnish" "$@" plan_for=t4')
    assert kit.run("8b").returncode == 0
    assert re.search(r"\*\*skipped\*\*: it needs 1\d\.\d GiB, and 14\.6 are available", kit.results())


def test_burnish_is_timed_without_pytorch(kit):
    kit.use_real_program()
    assert kit.run("--rehearse", "train", "8b-nf4", "decoding", "grpo").returncode == 0, kit.results()
    assert list(kit.verdicts().values()) == ["ok", *4 * ["partial"]]
    assert len(re.findall(r"\*\*partial\*\*: [\d.,]+ .*this Python has no torch", kit.results())) == 4
    assert kit.results().count("| Kernel | Calls |") == 3


@pytest.mark.parametrize(
    ("torch", "detail"),
    [
        ("raise ImportError('a broken wheel')", "a broken wheel"),
        ("import time; time.sleep(600)", "ran out of time"),
    ],
)
def test_burnish_is_timed_though_pytorch_fails_or_hangs(kit, torch, detail):
    kit.use_real_program()
    kit.set_peers(torch)
    assert kit.run("--rehearse", "train", change="suite.SECONDS_ALONE = 8").returncode == 0
    assert re.search(r"\*\*partial\*\*: [\d,]+ tokens/s; PyTorch", kit.results())
    assert detail in kit.results()


@pytest.fixture
def checkout(kit, tmp_path):
    """Runs `./test.sh gpu` in a copy of the scripts, where nothing can be built."""
    folder = tmp_path / "checkout"
    for part in ("scripts", "bench", "tests/gpu"):
        shutil.copytree(ROOT / part, folder / part)
    for part in ("build", "cmake", "conf", "src"):
        (folder / part).mkdir()
    for part in ("test.sh", "CMakeLists.txt", "CMakePresets.json"):
        shutil.copy(ROOT / part, folder)
    kit.environment |= {"PYTHON": sys.executable, "CUDACXX": str(tmp_path / "no-nvcc")}

    def run(line):
        command = ["bash", "-c", line]
        return subprocess.run(
            command, cwd=folder, env=kit.environment, capture_output=True, text=True, timeout=60
        )

    return run


def test_with_no_network_and_no_kit_it_says_how_to_pack(kit, checkout):
    for tool, body in {"nvcc": "", "dpkg-query": "exit 1", "apt-get": "exit 100"}.items():
        write_script(kit.tools / tool, body)
    kit.environment["CUDACXX"] = "nvcc"
    result = checkout("./test.sh gpu")
    assert result.returncode == 3
    assert "apt reaches no server" in result.stderr and "./test.sh gpu pack" in result.stderr
    assert checkout("./test.sh gpu list").returncode == 0
    assert checkout("./test.sh gpu modles").returncode == 2


def test_a_kit_is_used_as_it_is_with_the_checkouts_scripts(kit, checkout):
    packed = checkout(
        f"source scripts/common.sh; source scripts/gpu.sh; cp -r '{kit.folder}' build\n"
        "kit_fingerprint >build/gpu-kit/fingerprint; archive_kit"
    )
    assert packed.returncode == 0, packed.stderr
    edited = checkout("sed -i 's/Burnish on a GPU/An edited title/' tests/gpu/suite.py; ./test.sh gpu models")
    assert (edited.returncode, edited.stderr) == (0, "")
    assert "An edited title" in kit.results()
    stale = checkout("echo >src/new.cpp; ./test.sh gpu models")
    assert stale.returncode == 0 and "built from other C++ sources" in stale.stderr
    assert "abc1234, and not of the checkout's" in kit.results()


def test_a_kit_above_the_limit_is_refused(checkout):
    result = checkout(
        "source scripts/common.sh; source scripts/gpu.sh; mkdir build/gpu-kit\n"
        "head -c 51M /dev/urandom >build/gpu-kit/noise; (archive_kit) || ls build"
    )
    assert "the limit is 50" in result.stderr
    assert result.stdout.split() == ["gpu-kit"]

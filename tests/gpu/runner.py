"""Runs stages one after another, each in a process group of its own that ends with it."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from multiprocessing.connection import Connection
from pathlib import Path

from results import ResultsFile, table

TAIL_BYTES = 6000


class Verdict(Enum):
    OK = "ok"
    PARTIAL = "partial"
    SKIPPED = "skipped"
    FAILED = "FAILED"
    TIMED_OUT = "TIMED OUT"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str
    shows_output: bool = False


@dataclass(frozen=True)
class IfStopped:
    """What a stage's outcome is from now on, if its time runs out."""

    outcome: Outcome


class Skipped(Exception):
    """The stage cannot run on this machine."""


class Failed(Exception):
    """Burnish is at fault."""


class Partial(Exception):
    """Burnish did its part, but something beside it could not run."""


class Report:
    """How a stage reaches the results file. What it prints goes to a log, whose tail is kept on a failure."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, paragraph: str) -> None:
        self._connection.send(paragraph)

    def the_rest_is_optional(self, detail: str) -> None:
        """From here on, running out of time leaves the stage partial, with this detail."""
        self._connection.send(IfStopped(Outcome(Verdict.PARTIAL, detail, shows_output=True)))


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    work: Callable[[Report], str]  # returns the detail of its line in the summary


def end_with_the_runner(folder: Path) -> None:
    """A runner that is killed outright cannot end its stage, which would keep the GPU and the disk."""
    runner = multiprocessing.parent_process()
    assert runner is not None
    runner.join()
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def outcome_of(stage: Stage, report: Report) -> Outcome:
    try:
        return Outcome(Verdict.OK, stage.work(report))
    except Skipped as reason:
        return Outcome(Verdict.SKIPPED, str(reason))
    except Partial as reason:
        return Outcome(Verdict.PARTIAL, str(reason), shows_output=reason.__cause__ is not None)
    except Failed as reason:
        return Outcome(Verdict.FAILED, str(reason), shows_output=True)
    except SystemExit as reason:  # as the scripts of bench/ fail
        print(reason)
        return Outcome(Verdict.FAILED, str(reason).strip().rpartition("\n")[2], shows_output=True)
    except Exception as error:
        traceback.print_exc()
        return Outcome(Verdict.FAILED, repr(error), shows_output=True)


def be_the_stage(stage: Stage, connection: Connection, folder: Path) -> None:
    os.setsid()
    threading.Thread(target=end_with_the_runner, args=(folder,), daemon=True).start()
    with (folder / "log").open("a", buffering=1) as log:
        sys.stdout = sys.stderr = log
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
        connection.send(outcome_of(stage, Report(connection)))


@contextlib.contextmanager
def started(stage: Stage, folder: Path) -> Iterator[Connection]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=be_the_stage, args=(stage, sender, folder))
    process.start()
    sender.close()
    assert process.pid is not None
    try:
        yield receiver
    finally:
        process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join(5)


def follow(messages: Connection, seconds: float, results: ResultsFile) -> Outcome:
    deadline = time.monotonic() + seconds
    if_stopped = Outcome(Verdict.TIMED_OUT, f"not done in {seconds:.0f} s", shows_output=True)
    while (left := deadline - time.monotonic()) > 0 and messages.poll(left):
        try:
            message = messages.recv()
        except EOFError:
            return Outcome(Verdict.FAILED, "its process was killed, perhaps for want of memory", True)
        if isinstance(message, Outcome):
            return message
        if isinstance(message, IfStopped):
            if_stopped = message.outcome
        else:
            results.add(message)
    return if_stopped


def tail_of(log: Path) -> str:
    """In whole lines, since half a path would not be known as private."""
    with log.open("rb") as file:
        if file.seek(max(0, log.stat().st_size - TAIL_BYTES)) > 0:
            file.readline()
        return file.read().decode(errors="replace").strip()


def run_stage(stage: Stage, seconds: float, results: ResultsFile, scratch: Path) -> Outcome:
    results.add(f"## {stage.name}")
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        log = Path(folder, "log")
        log.touch()
        with started(stage, Path(folder)) as messages:
            outcome = follow(messages, seconds, results)
        if outcome.shows_output and (tail := tail_of(log)):
            results.add(f"The end of its output:\n\n````\n{tail}\n````")
        results.add(f"**{outcome.verdict.value}**: {outcome.detail}")
    return outcome


def run_stages(stages: Sequence[Stage], results: ResultsFile, scratch: Path, share_time: bool) -> bool:
    """Says whether none failed. With `share_time`, a stage also gets the seconds that earlier ones left."""
    rows, passed, spare = [], True, 0.0
    for stage in stages:
        start = time.monotonic()
        outcome = run_stage(stage, stage.seconds + spare, results, scratch)
        seconds = time.monotonic() - start
        if share_time:
            spare += stage.seconds - seconds
        passed &= outcome.verdict not in (Verdict.FAILED, Verdict.TIMED_OUT)
        rows.append([stage.name, outcome.verdict.value, f"{seconds:.0f}", outcome.detail])
    results.add("## Summary\n\n" + table(["Stage", "Result", "Seconds", "Detail"], rows))
    return passed

"""Sends a run's figures to W&B or MLflow while it trains, or afterwards: `python -m burnish.follow RUN`."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .errors import BurnishError, InputError
from .run_folder import RunFolder
from .trackers import MLflowCallback, Tracker, WandbCallback

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_TO_START = 600  # for a run that was launched together with this
_SECONDS_TO_RESUME = 5


def _read_object(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def _wait_for_start(run: RunFolder) -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    if not (run.path / "summary.json").exists():
        print(f"Waiting for a run to start in {run.path}", file=sys.stderr)
    while not (run.path / "summary.json").exists():
        if time.monotonic() > deadline and not run.is_in_use():
            raise InputError(f"{run.path} holds no run. Give the output_dir of a command that trains")
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    # A run that is being resumed has its summary before it has taken its lock.
    deadline = time.monotonic() + _SECONDS_TO_RESUME
    while (
        _read_object(run.path / "summary.json").get("status") != "finished"
        and not run.is_in_use()
        and time.monotonic() < deadline
    ):
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _lines_until_the_end(run: RunFolder) -> Iterator[dict[str, Any]]:
    """Ends when no process holds the run's lock, so also for a run that was killed."""
    file, offset = run.path / "metrics.jsonl", 0
    while True:
        is_going = run.is_in_use()
        if file.exists():
            with file.open("rb") as lines:
                lines.seek(offset)
                for line in lines:
                    if line.endswith(b"\n"):  # else it is still being written
                        offset += len(line)
                        yield json.loads(line)
        if not is_going:
            return
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _settings(run: RunFolder) -> dict[str, Any]:
    """Those of the model card, which hold no secrets. A run has them from its first checkpoint on."""
    for folder in (run.path / "adapter", run.path / "model", *run.path.glob("checkpoints/step-*")):
        if records := _read_object(folder / "burnish.json").get("training"):
            record = records[-1]
            data = [source["name"] for source in record["data"]]
            return {"model": record["base"]["name"], "data": data, **record["settings"]}
    return {}


def follow(run: RunFolder, tracker: Tracker, name: str) -> None:
    _wait_for_start(run)
    tracker.open(name, {"command": _read_object(run.path / "summary.json").get("command")})
    has_failed = True
    try:
        for line in _lines_until_the_end(run):
            step = line.pop("step")
            tracker.log(step, {key: value for key, value in line.items() if isinstance(value, int | float)})
        summary = _read_object(run.path / "summary.json")
        tracker.open(name, _settings(run) | {"verdict": summary.get("verdict")})
        has_failed = summary.get("status") not in ("finished", "stopped")
    finally:
        tracker.close(has_failed)


def main() -> None:
    trackers = {"wandb": WandbCallback, "mlflow": MLflowCallback}
    parser = argparse.ArgumentParser(prog="python -m burnish.follow", description=__doc__)
    parser.add_argument("run", help="the run's output_dir")
    parser.add_argument("--to", choices=list(trackers), default="wandb")
    parser.add_argument("--name", help="of the run in the tracker; by default its folder's")
    options = parser.parse_args()
    run = RunFolder(options.run)
    try:
        follow(run, trackers[options.to](), options.name or run.path.resolve().name)
    except BurnishError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

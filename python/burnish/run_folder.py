"""`output_dir` as Transformers' users treat it: used again and again, with `checkpoint-N` folders in it."""

import contextlib
import fcntl
import filecmp
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from . import ranks
from .dated_rows import DatedRows
from .errors import InputError, warn
from .folders import staged
from .images import copy_stored
from .keys import to_json

_COMPUTED = "computed_metrics.jsonl"
_OF_A_RUN = (
    "summary.json metrics.jsonl completions.jsonl config.yaml report.html tensorboard adapter "
    "trained_rows.bin rows adapter_config.json adapter_model.safetensors burnish.json reference.safetensors "
    + _COMPUTED
)


def _checkpoints(run: Path) -> dict[int, Path]:
    steps = {path.name.removeprefix("step-"): path for path in run.glob("checkpoints/step-*")}
    return {int(step): path for step, path in steps.items() if step.isdigit()}


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def _links(self) -> list[Path]:
        return [path for path in self.path.glob("checkpoint-*") if path.is_symlink()]

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step}"

    def link_checkpoints(self) -> None:
        if ranks.company() > 1 and not ranks.leads():
            return
        with contextlib.suppress(OSError):  # Colab's Drive has no links
            for link in self._links():
                if not link.exists():
                    link.unlink()
            for step, folder in _checkpoints(self.path).items():
                if not (link := self.path / f"checkpoint-{step}").exists():
                    link.symlink_to(folder.relative_to(self.path))

    def write_rows(self, name: str, rows: Iterable[object], dates: DatedRows, resume: bool | Path) -> Path:
        """The tokens stay with the run, so the command can evaluate or resume it. None are replaced."""
        folder = self.path / "rows"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"output_dir={self.path} cannot be written: {error.strerror}. Choose another"
            ) from None
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging:
            write_lines(new := Path(staging, f"{name}.jsonl"), rows, folder)
            if resume:  # as `claimed` gave it: this run, or a view whose logs lead to another
                run = (
                    resume.joinpath("metrics.jsonl").readlink().parent
                    if isinstance(resume, Path)
                    else self.path
                )
                dates.restore(new, run / "rows")
            dates.record(folder)
            places = (
                folder / f"{name}{f'-{number}' if number > 1 else ''}.jsonl" for number in itertools.count(1)
            )
            file = next(one for one in places if not one.exists() or filecmp.cmp(one, new, shallow=False))
            if not file.exists():
                new.rename(file)
        return file

    @contextlib.contextmanager
    def _dropping_unused_rows(self) -> Iterator[None]:
        """Those that were written for a run that was then refused."""
        before = set(self.path.glob("rows/*.jsonl"))
        try:
            yield
        finally:
            config = self.path / "config.yaml"
            used = config.read_text(errors="replace") if config.exists() else ""
            for file in set(self.path.glob("rows/*.jsonl")) - before:
                if f"/{file.name}" not in used:
                    file.unlink()

    def write_json(self, name: str, value: object) -> None:
        def write() -> None:
            with staged(self.path) as folder:
                (folder / name).write_text(json.dumps(value, indent=2, default=float) + "\n")

        ranks.once(f"saving {name}", self.path, write)

    def _lines_of(self, name: str) -> list[dict[str, Any]]:
        file = self.path / name
        return [json.loads(line) for line in file.read_bytes().splitlines()] if file.exists() else []

    def metrics(self) -> list[dict[str, Any]]:
        """A line for each step, with what `compute_metrics` gave there."""
        computed = {line["step"]: line for line in self._lines_of(_COMPUTED)}
        return [line | computed.get(line["step"], {}) for line in self._lines_of("metrics.jsonl")]

    def add_computed_metrics(self, step: int, metrics: Mapping[str, object]) -> None:
        with (self.path / _COMPUTED).open("a") as lines:
            lines.write(json.dumps({"step": step, **metrics}, default=str) + "\n")

    def is_in_use(self) -> bool:
        try:
            with (self.path / ".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            return False
        return False

    @contextlib.contextmanager
    def _earlier_run_set_aside(self) -> Iterator[Path]:
        """Gives where that run is now. If the new one never starts, it is put back."""
        has_run = all((self.path / name).exists() for name in ("summary.json", "config.yaml"))
        if not (has_run or _checkpoints(self.path) or (self.path / "burnish.json").exists()):
            yield self.path
            return
        places = (self.path / "earlier" / str(number) for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        place.mkdir(parents=True)
        entries = [self.path / name for name in _OF_A_RUN.split() if (self.path / name).exists()]
        if (self.path / "summary.json").exists() and b'"tuned_model"' in (
            self.path / "summary.json"
        ).read_bytes():
            entries += [
                *self.path.glob("model"),
                *self.path.glob("model*.safetensors*"),
                *self.path.glob("*config.json"),
            ]
            entries = list(dict.fromkeys(entries))
        entries += [*_checkpoints(self.path).values(), *self._links()]
        (place / "checkpoints").mkdir()
        moved = {entry: entry.rename(place / entry.relative_to(self.path)) for entry in entries}
        try:
            warn(f"output_dir held an earlier run, which is moved to {place}")
            yield place
        finally:
            if not (self.path / "summary.json").exists():
                for entry, aside in moved.items():
                    entry.parent.mkdir(exist_ok=True)
                    aside.rename(entry)
                (place / "checkpoints").rmdir()
                place.rmdir()

    def _find(self, checkpoint: str | os.PathLike[str] | bool) -> Path:
        given = self.path if checkpoint is True or checkpoint is False else Path(checkpoint).expanduser()
        if given.name.startswith("checkpoint-") and not given.exists():
            given = given.parent / "checkpoints" / given.name.replace("checkpoint-", "step-")
        if (given / "state.json").exists():
            return given.resolve()
        if not (saved := _checkpoints(given)):
            raise InputError(
                f"resume_from_checkpoint: {given} holds no checkpoint of Burnish's. "
                "Leave it out to start anew; "
                "from_pretrained(FOLDER) trains any adapter further"
            )
        return saved[max(saved)].resolve()

    @contextlib.contextmanager
    def claimed(self, checkpoint: str | os.PathLike[str] | bool | None) -> Iterator[bool | Path]:
        """Makes room for a run, and gives the value of the key `resume`."""
        if self.is_in_use():
            raise InputError(f"another run is writing to output_dir={self.path}. Choose another folder")
        step = self._find(checkpoint) if checkpoint else None
        own = _checkpoints(self.path)
        if step is not None and own and step == own[max(own)].resolve():
            with self._dropping_unused_rows():
                yield True
            return
        with self._earlier_run_set_aside() as earlier, self._dropping_unused_rows():
            if step is None:
                yield False
                return
            if step.parent.parent == self.path.resolve():
                step = earlier.resolve() / "checkpoints" / step.name
            with self._view_of(step) as view:
                yield view

    @contextlib.contextmanager
    def _view_of(self, step: Path) -> Iterator[Path]:
        """The core resumes a run's newest checkpoint, so it is shown a run that has only this one."""
        self.path.mkdir(parents=True, exist_ok=True)
        # Other hosts cannot read this one's /tmp; and Colab's Drive has no links.
        with tempfile.TemporaryDirectory(
            dir=self.path if ranks.get_world_size() > 1 else None, prefix="."
        ) as name:
            view, number = Path(name), json.loads((step / "state.json").read_bytes())["step"]
            (view / "checkpoints").mkdir()
            (view / "checkpoints" / f"step-{number}").symlink_to(step)
            for log in ("metrics.jsonl", "completions.jsonl", "trained_rows.bin"):
                (view / log).symlink_to(step.parent.parent / log)
            for line in RunFolder(step.parent.parent)._lines_of(_COMPUTED):
                if line["step"] <= number and ranks.leads():
                    self.add_computed_metrics(line.pop("step"), line)
            yield view


def write_lines(file: Path, rows: Iterable[Any], folder: Path) -> None:
    """Their images go to `folder`, where the file is to lie."""
    with file.open("w") as lines:
        for row in rows:
            copy_stored(row.get("images", ()), folder)
            lines.write(to_json(row, file.stem) + "\n")

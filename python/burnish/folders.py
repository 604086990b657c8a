"""Saving into a folder that may hold an earlier save, as notebooks expect."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .errors import InputError


@contextlib.contextmanager
def staged(target: str | os.PathLike[str], stale: tuple[str, ...] = ()) -> Iterator[Path]:
    """Gives an empty folder. Once it is filled, its files replace those of their names in `target`, and those
    that match `stale` go. If the filling fails, `target` keeps what it had."""
    folder = Path(target).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        staging = tempfile.TemporaryDirectory(dir=folder, prefix=".saving-")
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another folder") from None
    with staging as name:
        yield Path(name)
        old = {path for pattern in stale for path in folder.glob(pattern)}
        for file in [path for path in Path(name).rglob("*") if path.is_file()]:
            destination = folder / file.relative_to(name)
            destination.parent.mkdir(exist_ok=True)
            old.discard(file.replace(destination))
        for path in old:
            path.unlink()

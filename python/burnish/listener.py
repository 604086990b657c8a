"""Shows what a job reports, in a terminal, a log or a notebook."""

import shutil
import sys
import time
from types import TracebackType
from typing import TextIO

from . import ranks
from .errors import warn


class Listener:
    """The core calls these methods on the thread that called it. One that raises stops the job."""

    def __init__(self, *, quiet: bool = False, redraws: bool = True) -> None:
        in_notebook = "ipykernel" in sys.modules
        # A notebook paints stderr red, and ignores the code that clears a line.
        self._stream: TextIO | None = (
            None if quiet or not ranks.leads() else sys.stdout if in_notebook else sys.stderr
        )
        self._redraws = redraws and (in_notebook or (self._stream is not None and self._stream.isatty()))
        self._width = 200 if in_notebook else shutil.get_terminal_size().columns - 1
        self._shown = 0  # characters, of a line that will be redrawn
        self._last_line = time.monotonic()

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.clear()

    def _write(self, text: str) -> None:
        if self._stream is not None:
            self._stream.write(text)
            self._stream.flush()

    def clear(self) -> None:
        if self._shown:
            self._write("\r" + " " * self._shown + "\r")
        self._shown = 0

    def say(self, text: str) -> None:
        self.clear()
        self._write("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text) + "\n")
        self._last_line = time.monotonic()

    def status(self, text: str) -> None:
        if self._redraws:
            line = text[: self._width].ljust(self._shown)
            self._write("\r" + line)
            self._shown = len(line)
        elif time.monotonic() - self._last_line > 30:
            self.say(text)

    def on_note(self, message: str) -> None:
        self.say(message)

    def on_warning(self, message: str) -> None:
        self.clear()
        warn(message)

    def on_download(self, file: str, done: int, total: int) -> None:
        self.status(f"Downloading {file}: {done / 2**20:,.0f} of {total / 2**20:,.0f} MiB")

    def on_phase(self, phase: str, share: float) -> None:
        self.status(f"{phase} {bar(share)}")

    def wants_stop(self) -> bool:
        return False


def bar(share: float) -> str:
    return f"[{'=' * round(20 * share):<20}] {share:.0%}"

"""The one file that a run leaves. It is meant to be sent to strangers, so what is private is taken out."""

import os
import re
import socket
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

FILE_NAME = "gpu-results.md"
SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY|PROXY", re.IGNORECASE)
SHORTEST_SECRET = 8  # shorter values are switches, such as `1` or `false`
PRIVATE_PATTERNS = {
    r"/(home|Users)/[^/\s]+": "~",
    r"\bhf_\w{20,}": "<secret>",
    r"(?<=://)[^/\s]+@": "",
    r"\b[\w.-]+@[A-Za-z][\w.-]*": "<user>",  # a driver names who built it
}


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


class ResultsFile:
    """Each paragraph is written at once, so a run that is killed leaves all that it had found."""

    def __init__(self, places: dict[str, Path]) -> None:
        """`places` are folders of this machine, each under the name that stands for it in the file."""
        folder = os.environ.get("OUT", "")
        self.path = Path(folder if Path(folder).is_dir() else "", FILE_NAME)
        places = places | {"~": Path.home()}
        if sys.prefix != "/usr":
            places["<python>"] = Path(sys.prefix)
        private = {str(path): name for name, path in places.items() if path != path.parent}
        private[socket.gethostname()] = "<host>"
        for name, value in os.environ.items():
            if SECRET_NAME.search(name) and len(value) >= SHORTEST_SECRET:
                private[value] = "<secret>"
        longest_first = sorted(filter(None, private), key=len, reverse=True)
        self._patterns = {rf"(?<![A-Za-z]){re.escape(text)}(?!\w)": private[text] for text in longest_first}
        self._patterns |= PRIVATE_PATTERNS

    def add(self, paragraph: str) -> None:
        """It is printed too."""
        for pattern, replacement in self._patterns.items():
            paragraph = re.sub(pattern, replacement, paragraph)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(paragraph + "\n\n")
        print(paragraph, end="\n\n", flush=True)

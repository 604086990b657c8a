"""Runs clang-tidy over a build folder's sources, skipping each whose content has passed before.

Usage: tidy.py CLANG_TIDY BUILD_FOLDER JOBS
"""

import hashlib
import json
import os
import platform
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "burnish" / "tidy"


def fingerprint(entry: dict[str, str], settings: bytes) -> str:
    """Covers the command, and every file of ours that it reads, wherever the checkout lies."""
    words = shlex.split(entry["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    rule = subprocess.run([*words, "-MM"], cwd=entry["directory"], check=True, capture_output=True, text=True)
    digest = hashlib.sha256(settings + entry["command"].replace(str(ROOT), "").encode())
    for name in shlex.split(rule.stdout.replace("\\\n", " "))[1:]:
        digest.update(Path(entry["directory"], name).read_bytes().replace(bytes(ROOT), b""))
    return digest.hexdigest()


def passes(tidy: str, entry: dict[str, str], settings: bytes) -> bool:
    marker = CACHE / fingerprint(entry, settings)
    if marker.exists():
        return True
    flags = [word for word in shlex.split(entry["command"])[1:] if word != entry["file"]]
    # The system's headers, also for a clang-tidy that came with its own.
    flags += [f"--target={platform.machine()}-linux-gnu", "--sysroot=/", "--gcc-toolchain=/usr", "-w"]
    command = [tidy, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", entry["file"], "--", *flags]
    result = subprocess.run(command, cwd=entry["directory"], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    marker.touch()
    return True


def main(tidy: str, build: str, jobs: str) -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    settings = subprocess.check_output([tidy, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    # The kernels appear once for each instruction set; once is enough.
    entries = {entry["file"]: entry for entry in json.loads(Path(build, "compile_commands.json").read_text())}
    ours = [entry for file, entry in entries.items() if "/nanobind-static" not in file]
    with ThreadPoolExecutor(int(jobs)) as pool:
        results = list(pool.map(lambda entry: passes(tidy, entry, settings), ours))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Runs the commands of every page in docs/guides, in order, in an empty folder.

A fenced block's first line says what becomes of it:

    ```sh             Bash runs it. Any failure in it fails the test, as does an HTTP error in curl.
    ```python         Python runs it.
    ```sh download    It needs a network. The files in tests/fixtures/guides/PAGE stand in for what it makes.
    ```sh manual      It is not run, as it needs another program or the reader's own files.
    ```text           It is only shown, as are json and yaml.

A block with `burnish serve` must end with that command. The server then stays up on a free port, which
replaces http://127.0.0.1:8000 in later blocks. Every guide must train a model and call its server.

The commands are shrunk in two ways: SmolVLM and each model in TINY_MODELS is a tiny random one, and the keys
in SHRINKING are added after the page's own. A page that names another model fails, as the hub is turned off.

BURNISH_GUIDES=FOLDER runs the pages as they are written, on their real models and data, and the last run of
each must learn. A page works in FOLDER/PAGE, where transcript.txt gets the output. If that folder exists, it
must hold only the page's downloads, which are then skipped.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from server import PROGRAM
from tiny import FIXTURES, ROOT

GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
REAL_FOLDER = Path(os.environ["BURNISH_GUIDES"]).resolve() if "BURNISH_GUIDES" in os.environ else None
KINDS = ("sh", "python", "sh download", "sh manual", "text", "json", "yaml")
ADDRESS = "http://127.0.0.1:8000"
# From a name on the hub to one of the `models` fixture. A folder of that name wins over the hub.
TINY_MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "llama",
    "unsloth/mistral-7b-instruct-v0.3": "mistral",
}
SHRINKING = {
    "sft|dpo|kto|distill": "threads=1 training.num_batches=2",
    "grpo": "threads=1 training.num_batches=2 generation.max_generation_steps=4",
    "evaluate|generate|chat|serve": "threads=1 generation.max_generation_steps=4",
}


def blocks(page):
    return re.findall(r"^```([^\n]*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def bash(code):
    program = shlex.join(PROGRAM)
    shrinking = {} if REAL_FOLDER else SHRINKING
    cases = "".join(f'{commands}) set -- "$@" {keys} ;; ' for commands, keys in shrinking.items())
    prelude = f"""
        set -euo pipefail
        python3() {{ {shlex.quote(sys.executable)} "$@"; }}
        curl() {{ command curl --fail-with-body --noproxy 127.0.0.1 "$@"; }}
        burnish() {{
          case $1 in {cases} esac
          if [[ $1 == serve ]]; then exec {program} "$@" serve.port=0 --json; fi
          {program} "$@"
        }}
    """
    return ["bash", "-c", prelude + code]


@contextlib.contextmanager
def serving(code, transcript):
    with subprocess.Popen(bash(code), stdout=subprocess.PIPE, stderr=transcript, text=True) as process:
        try:
            ready = process.stdout.readline()
            assert ready, Path(transcript.name).read_text()
            yield json.loads(ready)["url"]
        finally:
            process.terminate()
    assert process.returncode == 0


def follow(page, downloads):
    """Runs the blocks in the working folder, and returns how many of them called a server."""
    url, calls = None, 0
    shutil.copytree(ROOT / "examples", "examples", dirs_exist_ok=True)
    with Path("transcript.txt").open("a", buffering=1) as transcript, contextlib.ExitStack() as servers:
        for kind, code in blocks(page):
            assert kind in KINDS, f"{page.name} has a block of an unknown kind, which would not be run"
            if kind not in ("sh", "python") and not (kind == "sh download" and downloads):
                continue
            transcript.write(f"\n$ {code}")
            if "burnish serve" in code:
                url = servers.enter_context(serving(code, transcript))
                continue
            if "127.0.0.1" in code:
                assert url and code.count("127.0.0.1") == code.count(ADDRESS), f"No server for {code}"
                code, calls = code.replace(ADDRESS, url), calls + 1
            command = [sys.executable, "-c", code] if kind == "python" else bash(code)
            result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=transcript, stderr=transcript)
            assert result.returncode == 0, Path(transcript.name).read_text()
    return calls


def trained_runs():
    """Their summaries, in the order of their training."""
    files = sorted(Path().glob("outputs/**/summary.json"), key=lambda file: file.stat().st_mtime)
    return [json.loads(file.read_text()) for file in files]


@pytest.mark.skipif(REAL_FOLDER is not None, reason="BURNISH_GUIDES asks for the real models")
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_goes_from_data_to_a_served_model(page, models, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", "no_cache")
    for name, family in TINY_MODELS.items():
        shutil.copytree(models[family], name)
    shutil.copytree(FIXTURES / "vision/smolvlm", "HuggingFaceTB/SmolVLM-256M-Instruct")
    if any(kind == "sh download" for kind, _ in blocks(page)):
        shutil.copytree(FIXTURES / "guides" / page.stem, ".", dirs_exist_ok=True)

    assert follow(page, downloads=False) > 0
    assert {run["status"] for run in trained_runs()} == {"finished"}


@pytest.mark.skipif(REAL_FOLDER is None, reason="BURNISH_GUIDES names no folder")
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_teaches_its_real_model(page, monkeypatch):
    folder = REAL_FOLDER / page.stem
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(folder)
    monkeypatch.delenv("BURNISH_AUTO_PRECISION")
    monkeypatch.delenv("XDG_CACHE_HOME")  # so that the hub's cache is the usual one

    assert follow(page, downloads=is_new) > 0
    assert trained_runs()[-1]["verdict"] == "learned"

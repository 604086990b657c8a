"""Times `burnish serve` on SmolLM2-135M under several clients, and llama.cpp's server beside it.

Each client sends one request after another: a prompt of its own, of 48 tokens, and 64 new tokens, drawn
greedily. Reading the prompts is timed too. The servers take turns.
"""

import argparse
import contextlib
import json
import os
import random
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from random_model import write_adapter
from workloads import DEFAULT_MODEL, PROGRAM, SMOLLM2_135M

PROMPT_TOKENS = 48
NEW_TOKENS = 64
ADAPTERS = ["a", "b", "c", "d"]
PERSON = {"name": {"type": "string"}, "age": {"type": "integer"}, "role": {"enum": ["guest", "staff"]}}
# No answer can end before its limit.
SCHEMA = {"type": "array", "minItems": 20, "items": {"properties": PERSON, "required": list(PERSON)}}


@dataclass(frozen=True)
class Side:
    is_ours: bool = True
    models: list[str] = field(default_factory=lambda: ["base"])
    more: dict[str, Any] = field(default_factory=dict)


SIDES = {
    "base": Side(),
    "llama-server": Side(is_ours=False),
    "one adapter": Side(models=ADAPTERS[:1]),
    "four adapters": Side(models=ADAPTERS),
    "schema": Side(more={"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}),
}
RATIOS = [("base", "llama-server"), ("four adapters", "one adapter"), ("schema", "base")]


@contextlib.contextmanager
def started(command: list[str]) -> Iterator[str]:
    """`{port}` in a word is filled in. Gives the server's URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [word.replace("{port}", str(port)) for word in command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_up(f"http://127.0.0.1:{port}"):
                if process.poll() is not None:
                    raise SystemExit(f"{' '.join(words)} ended with status {process.returncode}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def is_up(url: str) -> bool:
    try:
        urllib.request.urlopen(f"{url}/health").close()
    except urllib.error.URLError:
        return False
    return True


def tokens_per_second(url: str, side: Side, clients: int, requests: int, seed: int) -> float:
    def client(number: int) -> None:
        chance = random.Random(f"{seed} {number} {side}")
        for _ in range(requests):
            body = {
                "model": side.models[number % len(side.models)],
                "prompt": [chance.randrange(100, 20_000) for _ in range(PROMPT_TOKENS)],
                "max_tokens": NEW_TOKENS,
                "temperature": 0,
                "ignore_eos": True,
            }
            data = json.dumps(body | side.more).encode()
            request = urllib.request.Request(
                f"{url}/v1/completions", data, {"Content-Type": "application/json"}
            )
            with urllib.request.urlopen(request) as response:
                if (tokens := json.load(response)["usage"]["completion_tokens"]) != NEW_TOKENS:
                    raise SystemExit(f"an answer had {tokens} tokens")

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return clients * requests * NEW_TOKENS / (time.perf_counter() - start)


def our_command(options: argparse.Namespace, folder: Path) -> list[str]:
    for name in ADAPTERS:
        (folder / name).mkdir()
        write_adapter(SMOLLM2_135M, folder / name)
    adapters = ",".join(f"{name}:{folder / name / 'start'}" for name in ADAPTERS)
    words = [
        f"model={DEFAULT_MODEL}",
        f"serve.adapters={{{adapters}}}",
        "serve.name=base",
        "check_base=false",
    ]
    return [options.program, "serve", "device=cpu", "serve.port={port}", *words, *options.set]


def peer_command(options: argparse.Namespace, folder: Path) -> list[str]:
    file = str(folder / "model.gguf")
    words = [f"model={DEFAULT_MODEL}", "format=gguf", f"output={file}", f"quantization={options.peer_type}"]
    subprocess.run([options.program, "export", *words], check=True, capture_output=True)
    sizes = ["--parallel", str(options.clients), "--ctx-size", str(256 * options.clients)]
    return [
        options.llama_server,
        "--model",
        file,
        "--port",
        "{port}",
        "--threads",
        str(len(os.sched_getaffinity(0))),
        *sizes,
        *options.peer_words,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--set", nargs="*", default=[], help="keys for Burnish")
    parser.add_argument("--llama-server", help="its path; build it with GGML_NATIVE=ON")
    parser.add_argument("--peer-type", default="f16", help="of its GGUF")
    parser.add_argument("--peer-words", type=str.split, default=[], help="more of its options")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--requests", type=int, default=2, help="of each client, in each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as servers:
        urls = {True: servers.enter_context(started(our_command(options, Path(folder))))}
        if options.llama_server:
            urls[False] = servers.enter_context(started(peer_command(options, Path(folder))))
        rates: dict[str, list[float]] = {name: [] for name, side in SIDES.items() if side.is_ours in urls}
        for seed in range(options.rounds):
            for name, found in rates.items():
                side = SIDES[name]
                found.append(
                    tokens_per_second(urls[side.is_ours], side, options.clients, options.requests, seed)
                )
    medians = {name: statistics.median(found) for name, found in rates.items()}
    for name, found in rates.items():
        print(f"{name:<16}{medians[name]:8.1f} tokens/s   ({min(found):.1f} to {max(found):.1f})")
    for one, other in RATIOS:
        if other in medians:
            print(f"{one} / {other}: {medians[one] / medians[other]:.2f}")


if __name__ == "__main__":
    main()

"""Runs llama.cpp and Ollama, which ./test.sh installs. Each server gets a free port on this machine."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
from program import BUILD

THREADS = str(min(4, len(os.sched_getaffinity(0))))
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # on a busy machine, threads that spin starve each other


def tool(name):
    path = BUILD / "conda" / ("ollama" if name == "ollama" else "llama.cpp") / "bin" / name
    if not path.exists():
        pytest.skip(f"no {name}; ./test.sh peers installs it")
    return path


def run(name, *words, **options):
    result = subprocess.run([tool(name), *words], capture_output=True, text=True, errors="replace", **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout + result.stderr


class Server:
    def __init__(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]

    def ask(self, path, **body):
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/{path}", data, {"Content-Type": "application/json"}
        )
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=180
            ) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise ConnectionError(error.read().decode()) from error

    @contextmanager
    def running(self, words, log, health, environment=None):
        with log.open("w") as output:
            process = subprocess.Popen(words, stdout=output, stderr=output, env=environment)
        try:
            deadline = time.monotonic() + 120
            while not self.answers(health):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.05)
            yield self
        finally:
            process.terminate()
            process.wait()

    def answers(self, path):
        try:
            self.ask(path)
        except OSError:
            return False
        return True


class LlamaServer(Server):
    def serving(self, gguf, *options):
        words = [tool("llama-server"), "--model", gguf, "--host", "127.0.0.1", "--port", str(self.port)]
        words += ["--ctx-size", "512", "--parallel", "1", "--threads", THREADS, "--no-warmup", "--offline"]
        return self.running([*words, *options], gguf.with_suffix(".log"), "health")

    def ids(self, text, add_special=False):
        return self.ask("tokenize", content=text, add_special=add_special, parse_special=True)["tokens"]

    def chat_ids(self, messages, **more):
        """As the server reads a conversation, with the file's own template."""
        # Llama 3.1's template has this date unless it is given one, and llama.cpp would give today's.
        reply = self.ask(
            "apply-template", messages=messages, chat_template_kwargs={"date_string": "26 Jul 2024"}, **more
        )
        return self.ids(reply["prompt"], add_special=True)


def greedy(gguf, prompt, count, context=512, lora="none"):
    """llama.cpp's likeliest tokens, and the logits that each was chosen from."""
    library = tool("llama-server").parents[1] / "lib" / "libllama.so"
    words = [
        sys.executable,
        Path(__file__).with_name("llama_greedy.py"),
        library,
        gguf,
        lora,
        context,
        count,
        *prompt,
    ]
    result = subprocess.run([str(word) for word in words], capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


class Ollama(Server):
    def serving(self, folder):
        self.environment = os.environ | {
            "HOME": str(folder),
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
            "OLLAMA_NO_CLOUD": "1",
        }
        return self.running([tool("ollama"), "serve"], folder / "ollama.log", "api/version", self.environment)

    def create(self, name, modelfile):
        run("ollama", "create", name, "--file", modelfile, env=self.environment)

    def chat(self, name, messages, **more):
        return self.ask("api/chat", model=name, messages=messages, stream=False, **more)


def quantize(source, target, mix):
    run("llama-quantize", source, target, mix, THREADS)
    return target


def perplexity(gguf, text, context, chunks):
    words = ["--model", gguf, "--file", text, "--ctx-size", str(context), "--batch-size", str(context)]
    output = run("llama-perplexity", *words, "--chunks", str(chunks), "--threads", THREADS, "--no-warmup")
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", output)[1])

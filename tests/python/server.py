"""Starts `burnish serve`, and speaks to it with OpenAI's client or with bare sockets."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time

import openai
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 120  # seconds; far beyond any request here, so reaching it means a hang
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
# Another build of the program, such as the sanitizers'.
PROGRAM = (
    [os.environ["BURNISH_PROGRAM"]] if "BURNISH_PROGRAM" in os.environ else [sys.executable, "-m", "burnish"]
)


class Server:
    def __init__(self, process, key):
        self.process = process
        line = process.stdout.readline()
        assert line, process.stderr.read()
        self.ready = json.loads(line)
        self.port = int(self.ready["url"].rsplit(":", 1)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=PATIENCE)

    def request(self, path, body=None, headers=None, method=None):
        """The status, and the body as text."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as link:
            data = json.dumps(body) if isinstance(body, dict) else body
            link.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
            response = link.getresponse()
            return response.status, response.read().decode()

    def connect(self, sent=b""):
        link = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)
        link.sendall(sent)
        return link

    def metric(self, name):
        families = text_string_to_metric_families(self.request("/metrics")[1])
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"burnish_{name}"
        )

    def wait_for(self, name, value):
        deadline = time.monotonic() + PATIENCE
        while self.metric(name) != value:
            assert time.monotonic() < deadline
            time.sleep(0.005)


def raw_post(body, path=CHAT):
    data = json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


@contextlib.contextmanager
def serving(*words, key=None):
    """It must end well, on SIGTERM."""
    environment = os.environ | {"BURNISH_API_KEY": key or ""}
    command = [*PROGRAM, "serve", "serve.port=0", "threads=1", *map(str, words), "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            server = Server(process, key or "none")
            yield server
            process.terminate()
            server.said = process.communicate(timeout=PATIENCE)[1]
            assert process.returncode == 0, server.said
        finally:
            process.kill()

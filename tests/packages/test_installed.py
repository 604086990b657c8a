"""An installed program, with the libraries that it carries. `./test.sh wheel` runs this on each package."""

import contextlib
import http.server
import json
import os
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
from server import PROGRAM, serving


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words, **variables):
    return subprocess.run(
        [*PROGRAM, *words, "--json"], capture_output=True, text=True, env=os.environ | variables
    )


def result_of(*words):
    finished = run(*words)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def test_it_learns_the_built_in_task_and_serves_the_result():
    summary = result_of("sft", "optimizer.learning_rate=1e-3")
    assert summary["before"]["exact_match"] == 0
    assert summary["after"]["exact_match"] >= 90
    question = {"role": "user", "content": "At 6pm on Wednesday, Clara wants a table for eight."}
    with serving() as server:
        model = server.client.models.list().data[0].id
        answer = server.client.chat.completions.create(model=model, messages=[question], temperature=0)
    booking = json.loads(answer.choices[0].message.content)
    assert booking == {"name": "Clara", "people": 8, "day": "Wed", "time": "6pm"}


def test_it_starts_with_no_gpu_and_has_the_machine_code_that_was_asked_for():
    found = result_of("doctor")
    assert found["passed"]
    if "BURNISH_EXPECTED_CUDA" in os.environ:
        assert "{runtime}: {machine_code}".format(**found["cuda"]) == os.environ["BURNISH_EXPECTED_CUDA"]


def test_it_reads_an_old_encoding():
    text = "明日の天気は晴れです。傘を持って行く必要はありません。"
    Path("rows.csv").write_text("text\n" + f"{text}\n" * 20, encoding="shift_jis")
    shown = run("inspect", "data=rows.csv", "data.encoding=shift_jis")
    assert shown.returncode == 0, shown.stderr
    assert text in json.loads(shown.stdout.splitlines()[0])["text"]


@contextlib.contextmanager
def empty_hub(asked):
    """An HTTPS server with a certificate of its own, in hub.pem."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404)

        do_GET = do_HEAD

    certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*certify.split(), "-keyout", "hub.key", "-out", "hub.pem"], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("hub.pem", "hub.key")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.socket = context.wrap_socket(hub.socket, server_side=True)
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{hub.server_port}"
        hub.shutdown()


def test_it_trusts_the_systems_certificates_or_those_that_are_named(monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    asked = []
    with empty_hub(asked) as address:
        hub = {"HF_ENDPOINT": address, "HF_HOME": str(Path("hf").resolve()), "no_proxy": "127.0.0.1"}
        # It gets as far as judging the server only if it has found certificates to judge it by.
        assert "self-signed certificate" in run("inspect", "model=some/model", **hub).stderr
        assert not asked
        run("inspect", "model=some/model", SSL_CERT_FILE="hub.pem", **hub)
        assert "some/model" in asked[0]

"""Who may use the server, its limits, and clients that misbehave."""

import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from server import CHAT, HELLO, raw_post, serving
from tiny import python

SHORT = {"messages": HELLO, "max_tokens": 2}
LONG = {"messages": HELLO, "max_tokens": 2000, "n": 128, "ignore_eos": True}


@pytest.fixture(scope="module")
def server(models):
    with serving(f"model={models['llama']}", "serve.allowed_hosts=[llm.example.org]") as started:
        yield started


def read_all(link):
    with link:
        return b"".join(iter(lambda: link.recv(65536), b""))


def test_it_listens_only_on_this_machine(server):
    assert server.ready["url"].startswith("http://127.0.0.1:")


def test_another_address_needs_a_key(models):
    result = python("-m", "burnish", "serve", f"model={models['llama']}", "serve.host=0.0.0.0", "--dry-run")
    assert result.returncode == 2
    assert "needs a key" in result.stderr


def test_the_key_is_checked_and_never_shown(models):
    with serving(f"model={models['llama']}", key="s3cret") as server:
        assert server.client.models.list().data
        with pytest.raises(openai.AuthenticationError):
            server.client.with_options(api_key="s3cre").models.list()
        statuses = [server.request(path)[0] for path in ("/", "/health", "/metrics", "/v1/models")]
        assert statuses == [200, 200, 401, 401]
        assert server.request(CHAT, SHORT)[0] == 401
    assert "s3cret" not in server.said + json.dumps(server.ready)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1", "Origin": "http://[::1]:1"}, 200),
        ({"Host": "LLM.example.org", "Origin": "https://llm.example.org"}, 200),
        ({"Origin": "https://llm.example.org"}, 200),
        ({"Host": "other.example.org"}, 403),
        ({"Host": "localhost.example.org"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "https://other.example.org"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_page_of_another_origin_cannot_use_it(server, headers, status):
    assert server.request(CHAT, SHORT, headers)[0] == status


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "not valid JSON"),
        (b"[]", 400, "expected a JSON object"),
        (b'{"messages": "\xff"}', 400, "not valid JSON"),
        (b"[" * 100_000, 400, "nested more than 128"),
        (json.dumps({"metadata": dict.fromkeys(map(str, range(100_000)), 0)}), 400, "limit is 5000"),
        ({"messages": [{"role": "user", "content": "word " * 3000}]}, 400, "context_length_exceeded"),
        (b" " * (3 << 20), 413, "limit of 2"),
        (iter([b" " * (1 << 20)] * 3), 413, "limit of 2"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_refused(server, body, status, words):
    found, text = server.request(CHAT, body)
    assert (found, words in text) == (status, True), text


def test_bad_http_is_refused(server):
    start = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"
    assert read_all(server.connect(start + b"Content-Length: 99999999999\r\n\r\n")).startswith(
        b"HTTP/1.1 413"
    )
    assert read_all(server.connect(start + b"A: " + b"a" * 20_000)).startswith(b"HTTP/1.1 400")
    assert read_all(server.connect(b"nonsense\r\n\r\n")).startswith(b"HTTP/1.1 400")
    assert [server.request(path)[0] for path in ("/../config.json", CHAT)] == [404, 405]


def test_requests_may_follow_each_other_on_one_connection(server):
    last = b"GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    assert (
        read_all(server.connect(raw_post(SHORT) + raw_post(SHORT | {"stream": True}) + last)).count(
            b" 200 OK"
        )
        == 3
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_place(server, stream):
    answered = server.metric("completion_tokens_total")
    with server.connect(raw_post(LONG | {"stream": stream})):
        server.wait_for("answers_running", 12)
    server.wait_for("requests_open", 0)
    assert server.metric("completion_tokens_total") == answered


def test_a_large_n_leaves_room_for_others(server):
    with server.connect(raw_post(LONG)):
        server.wait_for("answers_running", 12)
        before = server.metric("completion_tokens_total")
        assert server.request(CHAT, SHORT)[0] == 200
        assert server.metric("completion_tokens_total") == before + 2
    server.wait_for("requests_open", 0)


def test_the_queue_and_the_connections_have_limits(models):
    limits = ["generation.batch_size=1", "serve.max_queue=1", "serve.max_connections=4"]
    with serving(f"model={models['llama']}", *limits) as server:
        with server.connect(raw_post(LONG)), server.connect(raw_post(LONG)):
            server.wait_for("requests_open", 2)
            assert server.request(CHAT, SHORT)[0] == 429
        server.wait_for("requests_open", 0)
        slow = [server.connect(b"POST /v1/comp") for _ in range(8)]
        assert server.request(CHAT, SHORT)[0] == 200
        assert read_all(slow[0]).startswith(b"HTTP/1.1 429")
        for link in slow:
            link.close()


def test_a_client_that_stalls_is_dropped(models):
    with serving(f"model={models['llama']}", "serve.client_timeout_seconds=0.5") as server:
        assert read_all(server.connect(raw_post(SHORT)[:-3])) == b""
        with server.connect(raw_post(LONG | {"stream": True})) as deaf:
            deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            assert server.request(CHAT, SHORT)[0] == 200
            server.wait_for("requests_open", 0)
        assert server.metric("completion_tokens_total") == 2


@pytest.mark.filterwarnings("ignore:deprecated")
def test_sigterm_finishes_what_is_running(models):
    with (
        serving(f"model={models['llama']}") as server,
        server.client.completions.create(
            model="llama", prompt="Hi", n=16, max_tokens=500, stream=True, extra_body={"ignore_eos": True}
        ) as stream,
    ):
        next(stream)
        server.process.terminate()
        assert [chunk.choices[0].finish_reason for chunk in stream].count("length") == 16


def test_many_clients_of_every_kind(server):
    """No answer is wrong, and the second half takes no more memory than the first."""
    schemas = [{"type": "array", "items": {"type": "integer", "maximum": most}} for most in range(24)]

    def body_of(case):
        own = [
            {},
            {"choices": ["a", "b c"]},
            {"response_format": {"type": "json_schema", "json_schema": {"schema": schemas[case // 3]}}},
        ]
        return {
            "messages": [{"role": "user", "content": "Hi " * case}],
            "seed": case,
            "temperature": 1,
            "max_tokens": 6,
        } | own[case % 3]

    def answer(case):
        status, text = server.request(CHAT, body_of(case))
        assert status == 200, text
        return json.loads(text)["choices"]

    def visit(seed):
        chance = random.Random(seed)
        case, kind = chance.randrange(len(expected)), chance.random()
        if kind < 0.1:
            whole = raw_post(body_of(case) | {"stream": True, "max_tokens": 500})
            server.connect(whole[: chance.choice([len(whole), chance.randrange(len(whole))])]).close()
        elif kind < 0.2:
            text = json.dumps(body_of(case))
            assert server.request(CHAT, text[: chance.randrange(len(text))])[0] == 400
        else:
            assert answer(case) == expected[case]

    expected = [answer(case) for case in range(72)]
    memory = []
    for seeds in (range(5000), range(5000, 10_000)):
        with ThreadPoolExecutor(64) as pool:
            list(pool.map(visit, seeds))
        server.wait_for("requests_open", 0)
        memory.append(server.metric("resident_memory_bytes"))
    assert memory[1] < memory[0] + (4 << 20)

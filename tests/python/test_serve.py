"""Each feature of the API, through OpenAI's own client."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pydantic
import pytest
from server import HELLO, serving
from tiny import chat, command, python

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": ["Oslo", "Lima"]}},
            "required": ["city"],
        },
    },
}
CLOCK = {"type": "function", "function": {"name": "clock", "description": "The time"}}
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
PAIR = {
    "type": "function",
    "function": {
        "name": "pair",
        "parameters": {"properties": {"a": {"enum": [1, 2]}, "b": {"const": 3}}, "required": ["a", "b"]},
        "strict": True,
    },
}
PAIRS = [
    {"type": "function", "function": {"name": "pair", "arguments": one}}
    for one in ({"b": 3, "a": 2}, {"a": 7})
]
TAUGHT = [
    {"messages": [*chat("Both"), {"role": "assistant", "content": "", "tool_calls": PAIRS}], "tools": [PAIR]},
    {
        "messages": [*chat("Rain?"), {"role": "assistant", "content": "I will look.", "tool_calls": [CALL]}],
        "tools": [WEATHER],
    },
    {"messages": chat("Hi", "No <tool here"), "tools": [WEATHER]},
    {
        "messages": [
            *chat("Why?"),
            {"role": "assistant", "reasoning_content": "Let me see.", "content": "Because."},
        ]
    },
]


def train(folder, model, rows, *words):
    data = folder.with_suffix(".jsonl")
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    usual = [
        "training.num_epochs=2",
        "optimizer.learning_rate=1e-2",
        "data.eval_fraction=0",
        "training.sample_answers=0",
    ]
    command(
        "sft",
        f"model={model}",
        f"data={data}",
        f"output_dir={folder}",
        "data.cache_dir=null",
        "threads=1",
        *usual,
        *words,
    )
    return folder


@pytest.fixture(scope="module")
def runs(models, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    rows = [{"prompt": f"Say {i}", "completion": "no" * i} for i in range(1, 9)]
    kinds = {
        "plain": [],
        "narrow": ["model.lora_rank=3", "model.lora_targets=[v_proj,down_proj]", "system=Be brief."],
        "wrapped": ["data.prompt_template=Intent of: {{ prompt }}"],
        "dora": ["model.use_dora=true"],
        "head": ["model.modules_to_save=[lm_head]"],
    }
    return {name: train(root / name, models["llama"], rows, *words) for name, words in kinds.items()}


@pytest.fixture(scope="module")
def server(runs):
    adapters = ",".join(f"{name}:{folder}" for name, folder in runs.items())
    with serving(f"serve.adapters={{{adapters}}}", "serve.name=base") as started:
        yield started


@pytest.fixture(scope="module")
def caller(models, tmp_path_factory):
    """It has learned TAUGHT by heart."""
    words = ["training.num_epochs=150", "model.tuning=full", "scheduler=constant"]
    with serving(
        f"run={train(tmp_path_factory.mktemp('caller') / 'run', models['qwen3_moe'], TAUGHT, *words)}"
    ) as started:
        yield started


def ask(server, model="base", messages=HELLO, **options):
    return server.client.chat.completions.create(
        model=model, messages=messages, **{"max_tokens": 12} | options
    )


def streamed(server, messages=HELLO, **options):
    with server.client.chat.completions.stream(
        messages=messages, **{"model": "base", "max_tokens": 12} | options
    ) as stream:
        for _ in stream:
            pass
        return stream.current_completion_snapshot


def test_the_models_are_listed(server, runs):
    assert [model.id for model in server.client.models.list()] == [*runs, "base"]
    assert server.client.models.retrieve("dora").id == "dora"
    with pytest.raises(openai.NotFoundError, match="The models are plain, narrow"):
        ask(server, "other")


def test_each_model_is_asked_as_generate_asks_it(server, runs, models):
    sources = {name: f"run={folder}" for name, folder in runs.items()} | {"base": f"model={models['llama']}"}
    for name, source in sources.items():
        alone = command(
            "generate", source, "prompt=Hello", "generation.max_generation_steps=12", "generation.logprobs=0"
        )
        choice = ask(server, name, logprobs=True).choices[0]
        assert (choice.message.content, choice.finish_reason) == (alone["completion"], alone["finish_reason"])
        for served, wanted in zip(choice.logprobs.content, alone["logprobs"], strict=False):
            assert served.logprob == pytest.approx(wanted["logprob"], abs=1e-4)


def test_an_answer_is_the_same_alone_and_among_others(server, runs):
    def answer(case):
        name, seed = case
        options = {"temperature": seed % 3 / 2, "top_p": 0.9, "frequency_penalty": seed % 2, "max_tokens": 40}
        return ask(
            server, name, chat("Hello " * (1 + 9 * seed)), seed=seed, logprobs=True, **options
        ).choices[0]

    cases = [(name, seed) for seed in range(5) for name in [*runs, "base"]]
    with ThreadPoolExecutor(24) as pool:
        together = list(pool.map(answer, cases))
    assert together == [answer(case) for case in cases]
    assert len({choice.message.content for choice in together}) > 15


def test_a_stream_adds_up_to_the_whole_answer(server):
    options = {"n": 3, "seed": 5, "temperature": 1, "logprobs": True, "top_logprobs": 2}
    whole = ask(server, **options)
    pieces = streamed(server, stream_options={"include_usage": True}, **options)
    assert pieces.usage == whole.usage
    assert whole.usage.total_tokens == whole.usage.prompt_tokens + 36
    assert len({choice.message.content for choice in whole.choices}) == 3
    for one, other in zip(pieces.choices, whole.choices, strict=True):
        assert (one.message.content, one.finish_reason) == (other.message.content, "length")
        assert one.logprobs.content == other.logprobs.content


def test_without_a_seed_answers_differ(server):
    assert len({ask(server, temperature=1).choices[0].message.content for _ in range(3)}) == 3


def test_stop_ends_the_answer_before_it(server):
    text = (
        server.client.completions.create(model="base", prompt="Hi", seed=1, temperature=1, max_tokens=60)
        .choices[0]
        .text
    )
    stop = next(letter for letter in text[5:] if letter.isascii() and letter.isalpha())
    choice = server.client.completions.create(
        model="base", prompt="Hi", seed=1, temperature=1, max_tokens=60, stop=[stop]
    ).choices[0]
    assert (choice.text, choice.finish_reason) == (text[: text.index(stop)], "stop")


@pytest.mark.parametrize(("frequency", "presence"), [(0, 0), (0.4, 0), (0, 1.5), (-0.2, 0.7)])
def test_the_penalties_and_the_bias_are_openais(server, frequency, presence):
    first = ask(server, logprobs=True, top_logprobs=3).choices[0].logprobs.content[0].top_logprobs
    bias = {first[2].id: 3}
    choice = ask(
        server,
        max_tokens=30,
        logprobs=True,
        top_logprobs=20,
        frequency_penalty=frequency,
        presence_penalty=presence,
        logit_bias=bias,
    ).choices[0]
    drawn = []
    for token in choice.logprobs.content:
        scores = {
            one.id: one.logprob
            + bias.get(one.id, 0)
            - frequency * drawn.count(one.id)
            - presence * (one.id in drawn)
            for one in [token, *token.top_logprobs]
        }
        assert scores[token.id] == pytest.approx(max(scores.values()), abs=1e-5)
        drawn.append(token.id)
    assert first[2].id in drawn


def test_completions_take_texts_and_ids(server):
    create = server.client.completions.create
    both = create(model="base", prompt=["One", "Two"], n=2, logprobs=2, temperature=0)
    assert [choice.index for choice in both.choices] == [0, 1, 2, 3]
    assert both.choices[2].text == create(model="base", prompt="Two").choices[0].text != both.choices[0].text
    logprobs = both.choices[0].logprobs
    assert logprobs.token_logprobs == [max(top.values()) for top in logprobs.top_logprobs]
    assert (len(logprobs.tokens), logprobs.text_offset[0]) == (16, 3)
    assert create(model="base", prompt=[5, 6, 7]).usage.prompt_tokens == 3
    echoed = "".join(
        chunk.choices[0].text for chunk in create(model="base", prompt="One", echo=True, stream=True)
    )
    assert echoed == "One" + both.choices[0].text


def test_only_answers_count_as_work_and_each_before_it_arrives(models):
    with serving(f"model={models['llama']}") as server:
        for done in range(1, 201):
            assert server.request("/v1/completions", {"prompt": [5, 6, 7], "max_tokens": 1})[0] == 200
            assert server.metric("computed_tokens_total") == 3 * done


def test_a_shared_prefix_is_computed_once(server):
    long = "A long preamble. " * 20
    tokens = ask(server, messages=chat(long + "One"), max_tokens=1).usage.prompt_tokens
    before = server.metric("computed_tokens_total")
    ask(server, messages=chat(long + "Two"), max_tokens=1)
    assert server.metric("computed_tokens_total") - before < 48 < tokens / 2


def test_response_format(server):
    class Review(pydantic.BaseModel):
        good: bool
        stars: int = pydantic.Field(ge=1, le=5)

    parsed = server.client.chat.completions.parse(
        model="plain", messages=HELLO, response_format=Review, temperature=1
    )
    assert 1 <= parsed.choices[0].message.parsed.stars <= 5
    assert ask(server, response_format={"type": "json_object"}).choices[0].message.content.startswith("{")
    with pytest.raises(openai.BadRequestError, match='"allOf" is not supported'):
        ask(
            server,
            response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": {"allOf": []}}},
        )


def test_choices_come_with_their_probabilities(server, runs):
    choices = ["no", "nono", "yes é"]
    choice = ask(server, "plain", extra_body={"choices": choices}, logprobs=True).choices[0]
    alone = command(
        "generate",
        f"run={runs['plain']}",
        "prompt=Hello",
        f"generation.choices={json.dumps(choices, ensure_ascii=False)}",
    )
    assert choice.probabilities == pytest.approx(alone["probabilities"], rel=1e-3)
    assert math.fsum(choice.probabilities.values()) == pytest.approx(1)
    assert choice.message.content == max(choices, key=choice.probabilities.get)


def test_the_keys_restrict_every_request(models):
    with serving(f"model={models['llama']}", "generation.choices=[yes,no]") as server:
        assert ask(server, "llama").choices[0].message.content in ("yes", "no")
        assert ask(server, "llama", extra_body={"choices": ["other"]}).choices[0].message.content == "other"


@pytest.mark.parametrize("answer", [ask, streamed])
def test_tools_and_reasoning(caller, answer):
    def first(question, **options):
        return answer(caller, model="tuned", messages=chat(question), max_tokens=200, **options).choices[0]

    called = first("Rain?", tools=[WEATHER])
    assert (called.finish_reason, called.message.content) == ("tool_calls", "I will look.")
    assert [
        (call.function.name, json.loads(call.function.arguments)) for call in called.message.tool_calls
    ] == [("weather", {"city": "Oslo"})]
    plain = first("Hi", tools=[WEATHER])
    assert (plain.finish_reason, plain.message.content, plain.message.tool_calls) == (
        "stop",
        "No <tool here",
        None,
    )
    reasoned = first("Why?").message
    assert (reasoned.reasoning_content, reasoned.content) == ("Let me see.", "Because.")


def test_only_the_call_that_breaks_a_strict_schema_is_replaced(caller):
    calls = ask(caller, "tuned", chat("Both"), tools=[PAIR], max_tokens=200).choices[0].message.tool_calls
    arguments = [json.loads(call.function.arguments) for call in calls]
    assert arguments[0] == {"a": 2, "b": 3}
    assert arguments[1:] in ([], [{"a": 1, "b": 3}])


def test_logprobs_are_of_the_content(caller):
    choice = ask(caller, "tuned", chat("Why?"), logprobs=True, max_tokens=200).choices[0]
    assert "".join(token.token for token in choice.logprobs.content) == choice.message.content == "Because."


def test_a_completion_keeps_its_first_space(models):
    with serving(f"model={models['mistral']}") as server:
        vocabulary = json.loads((Path(models["mistral"]) / "tokenizer.json").read_text())["model"]["vocab"]
        options = {"prompt": "Hello", "echo": True, "max_tokens": 2, "logit_bias": {vocabulary["▁the"]: 100}}
        assert server.client.completions.create(model="mistral", **options).choices[0].text == "Hello the the"


def test_a_call_and_its_result_go_back_in(caller):
    options = {"model": "tuned", "tools": [WEATHER], "max_tokens": 200}
    first = ask(caller, messages=chat("Rain?"), **options)
    message = first.choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Dry"}
    second = ask(caller, messages=[*chat("Rain?"), message, result], **options)
    assert second.usage.prompt_tokens > first.usage.prompt_tokens + 30
    assert (
        not ask(caller, messages=chat("Rain?"), tool_choice="none", **options).choices[0].message.tool_calls
    )


def test_reasoning_effort_reaches_the_template(models, server):
    Path("switch.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n"
        "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% else %}<think>\n{% endif %}{% endif %}"
    )
    with serving(
        f"model={models['llama']}", "model.chat_template=switch.jinja", "serve.name=base"
    ) as thinker:
        high, none = (ask(thinker, reasoning_effort=effort).choices[0].message for effort in ("high", "none"))
        assert (high.content, none.model_extra) == ("", {})
        assert high.reasoning_content and none.content
    with pytest.raises(openai.BadRequestError, match="no switch for reasoning"):
        ask(server, reasoning_effort="high")


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma4", "lfm2", "qwen3_5", "qwen3_moe"])
def test_a_required_call_is_made_even_by_a_random_model(models, family):
    with serving(f"model={models[family]}", "serve.name=base") as server:
        options = {"tools": [WEATHER, CLOCK], "temperature": 2, "n": 4, "max_tokens": 100, "seed": 0}
        for choice in ask(server, tool_choice="required", **options).choices:
            [call] = choice.message.tool_calls
            made = (choice.finish_reason, call.function.name, json.loads(call.function.arguments).get("city"))
            assert made in [
                ("tool_calls", "clock", None),
                ("tool_calls", "weather", "Oslo"),
                ("tool_calls", "weather", "Lima"),
            ]
        named = ask(server, tool_choice={"type": "function", "function": {"name": "weather"}}, **options)
        assert {choice.message.tool_calls[0].function.name for choice in named.choices} == {"weather"}
        # A restriction holds where no call is made.
        assert ask(server, tools=[CLOCK], extra_body={"choices": ["a b"]}).choices[0].message.content == "a b"


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"web_search_options": {}}, "web_search_options"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"temperature": 3}, "temperature"),
        ({"n": 0}, "n"),
        ({"top_logprobs": 3}, "logprobs"),
        ({"logit_bias": {"99999": 1}}, "logit_bias"),
        ({"max_tokens": 5000}, "messages"),
        ({"tool_choice": "required"}, "tools"),
        ({"extra_body": {"choices": ["a", "a"]}}, "choices"),
        ({"extra_body": {"choices": ["a"]}, "presence_penalty": 1}, "choices"),
        ({"messages": []}, "messages"),
        (
            {"messages": chat([{"type": "image_url", "image_url": {"url": "file:///a.png"}}])},
            "messages[0].content[0].image_url.url",
        ),
    ],
)
def test_what_would_change_the_answer_is_refused_by_name(server, options, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(server, **options)
    assert refusal.value.param == param


def test_what_cannot_change_the_answer_is_accepted(server):
    idle = {
        "user": "a",
        "metadata": {"a": "b"},
        "store": False,
        "modalities": ["text"],
        "service_tier": "auto",
        "seed": None,
    }
    assert (
        ask(server, **idle).choices == ask(server, messages=chat([{"type": "text", "text": "Hello"}])).choices
    )


def test_adapters_that_cannot_share_a_base_are_refused(models, runs):
    other = train(
        Path("other"), models["llama"], [{"prompt": "a", "completion": "b"}], "model.quantization=nf4"
    )
    result = python(
        "-m", "burnish", "serve", f"serve.adapters={{a:{runs['plain']},b:{other}}}", "serve.port=0"
    )
    assert result.returncode == 2
    assert "different precisions" in result.stderr

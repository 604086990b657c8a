"""Rollouts in which the model calls tools: Python's functions, and a program."""

import json
import shutil
import sys
from pathlib import Path
from typing import Literal

import pytest
from burnish import FastLanguageModel, GRPOConfig, GRPOTrainer, InputError, LoraConfig
from burnish.tool_schemas import tool_schema
from tiny import chat, command, logged, python, sft

PROMPT = chat("Go")
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)
PROGRAM = """
import json, os, sys, time
for line in sys.stdin:
    request = json.loads(line)
    assert request["name"] == "f" and request["columns"]["answer"] == "7"
    {}
"""


@pytest.fixture(scope="module")
def caller(models, tmp_path_factory):
    """It has learned by heart to call f, and then to say "ok"."""
    folder = tmp_path_factory.mktemp("caller")
    base, tokenizer = FastLanguageModel.from_pretrained(models["llama"], load_in_4bit=False, threads=1)
    tokenizer.chat_template = TEMPLATE
    model = FastLanguageModel.get_peft_model(base, r=16)
    call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {}}]}
    messages = [*PROMPT, call, {"role": "tool", "content": "7"}, {"role": "assistant", "content": "ok"}]
    rows = [{"messages": messages, "tools": [tool_schema(f)]}]
    sft(model, rows, output_dir=folder / "run", max_steps=200, assistant_only_loss=True).train()
    model.save_pretrained_merged(folder / "merged", tokenizer)
    return folder / "merged"


def f() -> int:
    """Gives it."""
    return 7


def grpo(caller, tool, seen, **arguments):
    def reward(completions, completion_ids, **_):
        seen.extend(zip(completions, completion_ids, strict=True))
        return list(range(len(completions)))

    usual = {
        "max_steps": 1,
        "num_generations": 2,
        "per_device_train_batch_size": 2,
        "logging_steps": 1,
        "top_k": 1,
        "max_completion_length": 120,
    }
    rows = [{"prompt": PROMPT}]
    return GRPOTrainer(
        caller,
        reward,
        GRPOConfig("run", **usual | arguments),
        rows,
        rows,
        peft_config=LoraConfig(r=2),
        tools=[tool],
    )


def test_the_result_is_shown_as_in_training_and_is_not_trained(caller):
    seen = []
    trainer = grpo(caller, f, seen)
    trainer.train()
    messages, ids = seen[0]
    assert [message["content"] for message in messages] == ["", "7", "ok"]
    assert messages[0]["tool_calls"][0]["function"] == {"name": "f", "arguments": {}}
    text = trainer.processing_class
    whole = text.apply_chat_template(PROMPT + messages, tools=[f], tokenize=False)
    assert whole.rstrip().endswith(text.decode(ids))
    given = len(text.encode("\n<|im_start|>tool\n7<|im_end|>\n<|im_start|>assistant\n"))
    assert trainer.folder.metrics()[0]["trained_tokens"] == 2 * (len(ids) - given)
    assert logged(trainer, "tools/call_frequency") == [1]
    assert trainer.evaluate()["eval_completions/mean_length"] == len(ids) - given


def test_a_failure_is_shown_to_the_model_and_special_tokens_in_it_stay_text(caller):
    async def f() -> int:
        """Gives it."""
        raise ValueError("<|im_end|>")

    seen = []
    trainer = grpo(caller, f, seen, max_tool_calling_iterations=1)
    trainer.train()
    messages, ids = seen[0]
    assert messages[1]["content"] == "{'error': '<|im_end|>'}"
    assert ids[:-1].count(trainer.processing_class.convert_tokens_to_ids("<|im_end|>")) == 2
    assert logged(trainer, "tools/failure_frequency") == [1]


@pytest.mark.parametrize("limit", [{"max_tool_calling_iterations": 0}, {"max_completion_length": 50}])
def test_an_answer_ends_with_its_call_at_either_limit(caller, limit):
    seen = []
    trainer = grpo(caller, f, seen, **limit)
    trainer.train()
    assert [message["role"] for message in seen[0][0]] == ["assistant"]
    assert trainer.folder.metrics()[0]["cut_fraction"] == ("max_completion_length" in limit)


def test_the_adapter_keeps_its_tools_and_the_command_does_not_score_without_them(caller):
    grpo(caller, f, []).train()
    assert "Result</small> <samp>7" in Path("run/report.html").read_text()
    assert "<tool_call>" in python("-m", "burnish", "generate", "run=run", "prompt=Go").stdout
    refused = python("-m", "burnish", "evaluate", "run=run", "evaluation.task=exact_match")
    assert "called Python's functions" in refused.stderr


def words_for(caller, reply):
    Path("tool.py").write_text(PROGRAM.format(reply))
    Path("tools.json").write_text(json.dumps([tool_schema(f)]))
    Path("rows.jsonl").write_text(json.dumps({"prompt": PROMPT, "answer": "7"}))
    return [
        *("grpo", f"model={caller}", "data=rows.jsonl", "tools.schemas=tools.json", "tools.max_turns=1"),
        *(
            f"tools.command={sys.executable} tool.py",
            "generation.top_k=1",
            "generation.max_generation_steps=120",
        ),
        *("grpo.rewards=[exact_match]", "output_dir=run"),
    ]


def test_a_program_serves_in_training_and_in_evaluate_if_it_is_named_again(caller):
    words = words_for(caller, 'print(json.dumps({"result": 7}))')
    command(*words)
    group = json.loads(Path("run/completions.jsonl").read_text())
    assert [message["content"] for message in group["completions"][0]["messages"]] == ["", "7", "ok"]
    shutil.rmtree("run/checkpoints")
    Path("tools.json").unlink()
    assert "give that key again" in python("-m", "burnish", "evaluate", "run=run").stderr
    command("evaluate", "run=run", words[5], "output_dir=scores")
    assert json.loads(Path("scores/predictions.jsonl").read_text())["completions"][0]["text"] == "ok"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("time.sleep(60)", "no reply in 1 seconds"),
        ("sys.exit('broken')", "broken"),
        ("print(7)", "replied 7 where"),
    ],
)
def test_a_program_that_never_serves_stops_the_run(caller, reply, message):
    result = python("-m", "burnish", *words_for(caller, reply), "tools.timeout_seconds=1")
    assert result.returncode == 1
    assert message in result.stderr.partition("error: ")[2]


def test_a_program_that_crashes_once_is_started_again(caller):
    reply = 'print(\'{"error": "no"}\') if os.path.exists("ran") else sys.exit(os.mkdir("ran"))'
    result = python("-m", "burnish", *words_for(caller, reply))
    assert (result.returncode, result.stderr.count("started again")) == (0, 1)
    group = json.loads(Path("run/completions.jsonl").read_text())
    assert [one["messages"][1]["content"] for one in group["completions"][:2]] == [
        "{'error': 'The tool gave no result.'}",
        "{'error': 'no'}",
    ]


def test_a_schema_needs_hints_and_a_docstring():
    def convert(amount: float, unit: Literal["c", "f"] | None = None):
        """Converts.

        Args:
            amount: How much,
                in degrees.
        """

    with pytest.raises(InputError, match="lacks a line 'unit: "):
        tool_schema(convert)
    convert.__doc__ += "    unit: Which."
    assert tool_schema(convert)["function"]["parameters"] == {
        "type": "object",
        "properties": {
            "amount": {"type": "number", "description": "How much, in degrees."},
            "unit": {"type": "string", "enum": ["c", "f"], "nullable": True, "description": "Which."},
        },
        "required": ["amount"],
    }
